"""A sink for Weights & Biases."""

import importlib
import json
import uuid
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from dalsegno import files
from dalsegno.errors import ConfigError, extra_needed
from dalsegno.journal import metrics, shelf

STATE = "wandb.json"


class WandB:
    """Mirrors a run to one Weights & Biases run, over all its starts: `Run(..., sinks=[WandB(project="x")])`.

    W&B cannot take a step back. So after a resume, the steps that it has already are not sent again; on an exact
    resume their values are the same. `options` go to `wandb.init`.
    """

    def __init__(self, **options: Any) -> None:
        try:
            self._wandb = importlib.import_module("wandb")
        except ImportError:
            raise ConfigError(f"ds.WandB {extra_needed('wandb')}") from None
        self._options = options

    def start(self, folder: Path, config: Mapping[str, Any], step: int) -> None:
        self._folder, self._step = folder, -1
        self._state: dict[str, Any] = {"id": uuid.uuid4().hex[:12], "sent": -1}
        if step:
            with suppress(OSError, ValueError):
                self._state |= json.loads((folder / STATE).read_bytes())
        settings = self._wandb.Settings(console="off", silent=True)
        ours = {"id": self._state["id"], "name": folder.name, "dir": folder, "resume": "allow", "settings": settings}
        self._run = self._wandb.init(**ours | self._options)
        self._run.config.update({str(key): value for key, value in config.items()}, allow_val_change=True)
        # The server knows how far it got. Offline there is only our own note.
        self._first = self._state["sent"] + 1 if self._run.offline else self._run.step
        self._note()

    def write(self, row: Mapping[str, Any]) -> None:
        if row["step"] < self._first:
            return
        values: dict[str, Any] = dict(metrics.numbers(row))
        for name, entry in row.items():
            if path := shelf.file_of(self._folder, entry):
                values[name] = (self._wandb.Audio if entry["type"] == "audio" else self._wandb.Image)(str(path))
            elif isinstance(entry, dict) and entry["type"] == "text":
                values[name] = entry["text"]
        self._run.log(values, step=row["step"])
        self._step = row["step"]
        if self._run.offline:
            self._state["sent"] = row["step"] - 1  # W&B holds a step back until the next one comes.
            self._note()

    def close(self) -> None:
        self._run.finish()
        self._state["sent"] = max(self._state["sent"], self._step)
        self._note()

    def _note(self) -> None:
        with files.replacing(self._folder / STATE, durable=False) as draft:
            draft.write_text(json.dumps(self._state))
