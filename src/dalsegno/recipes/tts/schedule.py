"""The learning-rate schedule, with early stopping."""

import math
from collections.abc import Mapping
from typing import Any

from dalsegno.recipes.tts.config import TTSOptimConfig

_THRESHOLD = 1e-3  # A new best must be lower by this share.


class PlateauSchedule:
    """A learning-rate schedule: exponential decay by the step, with cuts on plateaus of the held-out loss."""

    def __init__(self, config: TTSOptimConfig, stop_patience: int | None) -> None:
        self._config, self._stop_patience = config, stop_patience
        self._state: dict[str, Any] = {"best": math.inf, "stale": 0, "cuts": 0, "held_out": None}

    def lr(self, step: int) -> float:
        """The learning rate for a step counted from 1."""
        config = self._config
        decay = math.exp(-config.decay * max(step - config.decay_after, 0))
        factor = decay * config.plateau_factor ** self._state["cuts"]
        return float(max(config.lr * factor, min(config.min_lr, config.lr)))

    def step_on_validation(self, loss: float, held_out: object) -> str | None:
        """Take a validation's loss, and return the reason to stop if there is one.

        `held_out` tells what it was measured on: losses on other clips cannot be compared.
        """
        state = self._state
        if loss < state["best"] * (1 - _THRESHOLD) or held_out != state["held_out"]:
            state.update(best=loss, stale=0, held_out=held_out)
            return None
        state["stale"] += 1
        if state["stale"] % self._config.plateau_patience == 0:
            state["cuts"] += 1
        if self._stop_patience is None or state["stale"] < self._stop_patience:
            return None
        stale, state["stale"] = state["stale"], 0  # A run that is reopened has its patience again.
        return f"val/loss has not fallen below {state['best']:.4g} in {stale} validations (stop_patience)"

    def state_dict(self) -> dict[str, Any]:
        """The state that `run.track` saves."""
        return dict(self._state)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore what `state_dict` returned."""
        self._state = dict(state)
