"""The arguments of `Run`, checked and in one form each."""

import dataclasses
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

from dalsegno import files, units
from dalsegno.checkpoint.retention import Best, Keep
from dalsegno.config.values import fields_of, to_plain
from dalsegno.errors import ConfigError, require_int
from dalsegno.files import StrPath
from dalsegno.journal.sinks import Sink, validate_sinks
from dalsegno.mirror.storage import mirror_url
from dalsegno.run.save_interval import SaveInterval


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunOptions:
    """The options that a script gave its `Run`.

    Attributes:
        folder: The folder with links followed, so that re-pointing one does not move the run.
        given_folder: The folder as the script named it, made absolute.
        deadline: The value of `time.monotonic()` at which the time limit runs out, if there is one.
        mirror: The URL of the mirror, if there is one.
    """

    folder: Path
    given_folder: Path
    config: dict[str, Any]
    seed: int
    save_interval: SaveInterval
    keep: Keep
    best: Best | None
    allow_changes: list[str]
    restart: bool
    sinks: tuple[Sink, ...]
    media_budget: int
    deadline: float | None
    mirror: str | None

    @classmethod
    def from_arguments(
        cls,
        folder: StrPath,
        config: Any,
        *,
        seed: int,
        save_every: int | str | None,
        keep: Keep,
        best: Best | None,
        allow_changes: Iterable[str],
        restart: bool,
        sinks: Iterable[Sink],
        media_budget: int | str,
        time_limit: float | str | None,
        mirror: StrPath | None,
    ) -> Self:
        """Raise `ConfigError` for a bad argument, before anything is written."""
        if config is not None and fields_of(config) is None:
            raise ConfigError(
                f"config must be a mapping, dataclass, model or Namespace, not {config!r}. See load_config."
            )
        if not isinstance(keep, Keep) or not isinstance(best, Best | None):
            raise ConfigError("Write keep= and best= like keep=ds.Keep(last=5), best=ds.lowest('val/loss').")
        files.refuse_url(folder)
        given_folder = Path(folder).expanduser().absolute()
        return cls(
            save_interval=SaveInterval(save_every),
            deadline=None if time_limit is None else time.monotonic() + units.to_seconds(time_limit, "time_limit"),
            seed=require_int(seed, "seed", least=0),
            folder=files.real_path(given_folder),
            given_folder=given_folder,
            config=to_plain({} if config is None else config),
            mirror=None if mirror is None else mirror_url(mirror, files.real_path(given_folder)),
            keep=keep,
            best=best,
            allow_changes=[allow_changes] if isinstance(allow_changes, str) else list(allow_changes),
            restart=restart,
            sinks=validate_sinks(sinks),
            media_budget=files.parse_size(media_budget, "media_budget"),
        )

    def is_permanent(self, step: int) -> bool:
        """Whether `Keep(every=...)` asks for a checkpoint of this step that is never pruned."""
        return bool(self.keep.every and step and step % self.keep.every == 0)
