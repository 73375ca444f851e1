"""What `load` returns, whoever wrote the file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dalsegno.config.values import Config, freeze
from dalsegno.errors import CheckpointError, suggest


class NameNotTracked(CheckpointError, KeyError):
    """The error for a name that a checkpoint does not hold."""

    __str__ = Exception.__str__


class Checkpoint(dict[str, Any]):
    """A checkpoint as `load` returns it, which is a dict from each tracked name to that object's state.

    Pass a state to the object's `load_state_dict`, as in `model.load_state_dict(checkpoint["model"])`. Its tensors are
    on the CPU. A missing name raises an error that is both a `KeyError` and a `CheckpointError`.

    Args:
        states: The dict's contents.

    Attributes:
        path: The folder or file that it was read from.
        step: The step after which it was saved.
        config: The run's config at that step, as a read-only `Config`.
        metrics: The numbers that were logged at that step, by name.
    """

    def __init__(
        self, states: Mapping[str, Any], path: Path, step: int, config: Mapping[str, Any], metrics: dict[str, float]
    ) -> None:
        super().__init__(states)
        self.path = path
        self.step, self.metrics = step, metrics
        self.config: Config = freeze(dict(config))

    def __missing__(self, name: str) -> Any:
        raise NameNotTracked(f"The checkpoint of step {self.step} has no {name!r}. {suggest(name, self)}")

    def __repr__(self) -> str:
        return f"<checkpoint of step {self.step}: {', '.join(self)}>"
