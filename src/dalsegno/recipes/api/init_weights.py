"""What a trainer is given for `--init`."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import nn

from dalsegno import shell
from dalsegno.checkpoint.loaded import Checkpoint
from dalsegno.errors import CheckpointError
from dalsegno.state.warm_start import Rows, StateDictMismatch, load_matching


@dataclasses.dataclass(frozen=True, kw_only=True)
class InitWeights:
    """The model that `--init` names, from which a trainer takes its first weights. Only dalsegno makes one.

    Attributes:
        weights: That model's state dict.
        metadata: That model's metadata, as `Recipe.fit_metadata` found it.
        checkpoint: The whole checkpoint, for parts such as discriminators. An export or a published model lacks those.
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
        """Load weights as `warm_start` does, leaving out what the user's `init_skip` names, and print what was done.

        Args:
            name: The module's name in messages and in `init_skip`.
            module: The module to load the weights into.
            state: Its state dict. With `None`, the module keeps the weights that it has.
            rename: Prefixes of names to replace, as for `warm_start`.
            rows: Tables whose rows are copied by name, as for `warm_start`.
            skip: Prefixes or patterns of tensors to leave out, as for `warm_start`.
        """
        self._matched.add(name)
        if state is None:
            self._info(f"{name}: --init has no weights for this, so it starts from scratch.")
            return
        if name in self._skip:
            self._info(f"{name}: skipped, so it starts from scratch.")
            return
        try:
            report, unmatched = load_matching(module, state, rename or {}, rows or {}, [*skip, *self._skip])
        except StateDictMismatch as error:
            raise CheckpointError(
                f"--init {self.checkpoint.path} does not fit the {name}. {error.summary}\nSet the config to the "
                f"shape of that model, or leave those weights unloaded: "
                + shell.quote(f"init_skip=[{','.join(error.prefixes)}]")
            ) from error
        self._matched.update(set(self._skip) - set(unmatched))
        self._info(f"{name}: {report}")
