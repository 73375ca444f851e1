"""What `load` returns, whoever wrote the file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dalsegno.config.values import Config, freeze
from dalsegno.errors import CheckpointError, suggest


class NotTracked(CheckpointError, KeyError):
    """A checkpoint has no such name."""

    __str__ = Exception.__str__


class Checkpoint(dict[str, Any]):
    """Tracked names, each with what its `load_state_dict` takes, on the CPU.

    Attributes:
        step: The step after which it was saved.
        config: The run's config then, read-only.
        metrics: The numbers logged at that step.
    """

    def __init__(
        self, states: Mapping[str, Any], path: Path, step: int, config: Mapping[str, Any], metrics: dict[str, float]
    ) -> None:
        super().__init__(states)
        self._path = path
        self.step, self.metrics = step, metrics
        self.config: Config = freeze(dict(config))

    def __missing__(self, name: str) -> Any:
        raise NotTracked(f"The checkpoint of step {self.step} has no {name!r}. {suggest(name, self)}")

    def __repr__(self) -> str:
        return f"<checkpoint of step {self.step}: {', '.join(self)}>"
