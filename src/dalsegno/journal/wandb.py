"""A sink for Weights & Biases."""

import importlib
import json
import uuid
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from dalsegno import files
from dalsegno.errors import ConfigError, FileInUse, missing_extra_message
from dalsegno.folder_handle import FolderHandle
from dalsegno.journal import media_store, metrics
from dalsegno.journal.sinks import Sink

STATE = "wandb.json"
_STEP = "dalsegno/step"


class WandB(Sink):
    """A sink that sends a run's logged values to Weights & Biases. It needs the `wandb` extra.

    A resumed run continues the same W&B run. W&B cannot take a step back, so steps that it has already are not sent
    again; on an exact resume their values are the same.

    If your script has started a W&B run itself, finishing it is up to the script. Without `options`, the values go into
    that run, and with them into a second one.

    Args:
        **options: Arguments for `wandb.init`, such as `project="tts"`.
    """

    def __init__(self, **options: Any) -> None:
        try:
            self._wandb = importlib.import_module("wandb")
        except ImportError:
            raise ConfigError(f"ds.WandB {missing_extra_message('wandb')}") from None
        self._options = options

    def start(self, folder: Path, config: Mapping[str, Any], step: int) -> None:
        self._folder, self._step = FolderHandle(folder), -1
        self._state: dict[str, Any] = {"id": uuid.uuid4().hex[:12], "sent": -1}
        if step:
            with suppress(OSError, ValueError):
                self._state |= json.loads((folder / STATE).read_bytes())
        self._is_borrowed = self._wandb.run is not None and not self._options
        self._names: set[str] = set()
        if self._is_borrowed:
            self._run, self._first_step = self._wandb.run, 0
            self._run.config.setdefaults({str(key): value for key, value in config.items()})
            return
        settings = self._wandb.Settings(console="off", silent=True)
        defaults = {
            "id": self._state["id"],
            "name": folder.name,
            "dir": folder,
            "resume": "allow",
            "settings": settings,
        }
        if self._wandb.run is not None:
            defaults["reinit"] = "create_new"
        self._run = self._wandb.init(**defaults | self._options)
        self._run.config.update({str(key): value for key, value in config.items()}, allow_val_change=True)
        # The server knows how far it got. Offline there is only our own note.
        self._first_step = self._state["sent"] + 1 if self._run.offline else self._run.step
        self._save_state()

    def write(self, row: Mapping[str, Any]) -> None:
        if row["step"] < self._first_step:
            return
        values: dict[str, Any] = dict(metrics.numbers_in(row))
        for name, entry in row.items():
            if isinstance(entry, dict) and "cells" in entry:
                values[name] = self._wandb.Table(columns=entry["cells"][0], data=entry["cells"][1:])
            elif isinstance(entry, dict) and "counts" in entry:
                edges = np.linspace(entry["range"][0], entry["range"][1], len(entry["counts"]) + 1)
                values[name] = self._wandb.Histogram(np_histogram=(entry["counts"], edges))
            elif path := media_store.find_file(self._folder.path, entry):
                values[name] = (self._wandb.Audio if entry["type"] == "audio" else self._wandb.Image)(str(path))
            elif isinstance(entry, dict) and entry["type"] == "text":
                values[name] = entry["text"]
        if self._is_borrowed:  # The script's own calls advance W&B's step, so these values have an axis of their own.
            for name in values.keys() - self._names:
                self._run.define_metric(name, step_metric=_STEP)
            self._names |= values.keys()
            self._run.log(values | {_STEP: row["step"]})
            return
        self._run.log(values, step=row["step"])
        self._step = row["step"]
        if self._run.offline:
            self._state["sent"] = row["step"] - 1  # W&B holds a step back until the next one comes.
            self._save_state()

    def close(self) -> None:
        if self._is_borrowed:
            return
        self._run.finish()
        self._state["sent"] = max(self._state["sent"], self._step)
        self._save_state()

    def _save_state(self) -> None:
        self._folder.check()
        # If a viewer holds the file, the next row brings it up to date.
        with suppress(FileInUse), files.atomic_write(self._folder.path / STATE, durable=False) as temporary:
            temporary.write_text(json.dumps(self._state))
