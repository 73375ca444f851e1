"""What a trainer is given for `--init`."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import nn

import dalsegno as ds
from dalsegno.checkpoint.contents import Checkpoint
from dalsegno.run.warm import Misfit, Rows, loaded


@dataclasses.dataclass(frozen=True, kw_only=True)
class Init:
    """A checkpoint to take first weights from.

    Attributes:
        weights, conventions: Those of the model itself, in the recipe's terms.
        checkpoint: All of it, for parts such as discriminators that an export or a published model lacks.
        skip: What the user allows to stay unloaded.
        used: Those of `skip` that have matched something so far.
    """

    weights: Mapping[str, Any]
    conventions: Mapping[str, Any]
    checkpoint: Checkpoint
    skip: Sequence[str]
    tell: Callable[[str], None]
    used: set[str] = dataclasses.field(default_factory=set)

    def load(
        self,
        name: str,
        module: nn.Module,
        state: Mapping[str, Any] | None,
        *,
        rename: Mapping[str, str] | None = None,
        rows: Mapping[str, Rows] | None = None,
        skip: Sequence[str] = (),
    ) -> None:
        """As `warm_start`, and say what was done. Without `state`, or if the user skips `name`, nothing is loaded."""
        self.used.add(name)
        if state is None or name in self.skip:
            self.tell(f"{name}: {'--init has no weights for this' if state is None else 'skipped'}, so it starts anew.")
            return
        try:
            report, idle = loaded(module, state, rename or {}, rows or {}, [*skip, *self.skip])
        except Misfit as error:
            raise ds.CheckpointError(
                f"--init {self.checkpoint._path} does not fit the {name}. {error.summary}\nSet the config to the "
                f"shape of that model, or start those weights anew: 'init_skip=[{','.join(error.prefixes)}]'"
            ) from error
        self.used.update(set(self.skip) - set(idle))
        self.tell(f"{name}: {report}")
