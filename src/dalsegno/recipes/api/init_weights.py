"""What a trainer is given for `--init`."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import nn

from dalsegno.checkpoint.loaded import Checkpoint
from dalsegno.errors import CheckpointError
from dalsegno.state.warm_start import Rows, StateDictMismatch, load_matching


@dataclasses.dataclass(frozen=True, kw_only=True)
class InitWeights:
    """The checkpoint of `--init`, to take a model's first weights from. Only the engine makes one.

    Attributes:
        weights: The state dict of the recipe's model.
        metadata: That model's, as `Recipe.fit_metadata` found it.
        checkpoint: All of it, for parts such as discriminators, which an export or a published model lacks.
    """

    weights: Mapping[str, Any]
    metadata: Mapping[str, Any]
    checkpoint: Checkpoint
    _skip: Sequence[str]
    _info: Callable[[str], None]
    _matched: set[str]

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
        """Load `state` as `warm_start` does, honouring the user's `init_skip`, and say what was done.

        If `state` is `None`, or the user skips `name`, the module keeps its weights.
        """
        self._matched.add(name)
        if state is None:
            self._info(f"{name}: --init has no weights for this, so it starts anew.")
            return
        if name in self._skip:
            self._info(f"{name}: skipped, so it starts anew.")
            return
        try:
            report, unmatched = load_matching(module, state, rename or {}, rows or {}, [*skip, *self._skip])
        except StateDictMismatch as error:
            raise CheckpointError(
                f"--init {self.checkpoint.path} does not fit the {name}. {error.summary}\nSet the config to the "
                f"shape of that model, or start those weights anew: 'init_skip=[{','.join(error.prefixes)}]'"
            ) from error
        self._matched.update(set(self._skip) - set(unmatched))
        self._info(f"{name}: {report}")
