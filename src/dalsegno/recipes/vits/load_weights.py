"""The network that speaks, built from a checkpoint's weights."""

import dataclasses
from collections.abc import Callable, Mapping

from torch import Tensor

from dalsegno.errors import CheckpointError, ConfigError, format_list
from dalsegno.recipes.vits.config import VitsConfig
from dalsegno.recipes.vits.networks.adapter import ADAPTER, AdaptedSynthesizer
from dalsegno.recipes.vits.networks.synthesizer import TRAINING_ONLY, Synthesizer
from dalsegno.recipes.vits.weight_norm import fold_weight_norm


def build_synthesizer(config: VitsConfig, weights: Mapping[str, Tensor], likeness: float | None = None) -> Synthesizer:
    """The voice in evaluation mode. `likeness` goes from 0, the base voice, to 1, which `None` also means."""
    if likeness is not None and not has_adapter(weights):
        raise ConfigError("Only a voice that was fine-tuned with method=adapt has a likeness. Leave out --likeness.")
    if likeness is not None and not 0 <= likeness <= 1:
        raise ConfigError(f"likeness cannot be {likeness}. Give 0 for the base voice, 1 for yours, or a value between.")
    # The data decides how many speakers a trained voice has, after its config is fixed.
    speakers = len(weights["emb_g.weight"]) if "emb_g.weight" in weights else 1
    sizes = dataclasses.replace(config.model, speakers=speakers)
    is_adapted = has_adapter(weights) and likeness != 0
    synthesizer = AdaptedSynthesizer(sizes, config.sample_rate) if is_adapted else Synthesizer(sizes)
    result = synthesizer.load_state_dict(fold_weight_norm(weights), strict=False)
    if missing := [name for name in result.missing_keys if not name.startswith(TRAINING_ONLY)]:
        raise CheckpointError(f"The voice lacks the weights {format_list(missing)}. Use a complete copy of it.")
    if isinstance(synthesizer, AdaptedSynthesizer) and likeness is not None:
        synthesizer.adapter.scale(likeness)
    return synthesizer.eval()


def has_adapter(weights: Mapping[str, Tensor]) -> bool:
    """Whether the voice was fine-tuned with `method: adapt`."""
    return any(name.startswith(ADAPTER) for name in weights)


def base_weights(weights: Mapping[str, Tensor], info: Callable[[str], None]) -> dict[str, Tensor]:
    """The plain weights that a new run starts from. An adapter suits only its own frozen base, so it is left behind."""
    if has_adapter(weights):
        info("--init is a base voice with an adapter. This run starts from that base voice, without the adapter.")
    return {name: tensor for name, tensor in fold_weight_norm(weights).items() if not name.startswith(ADAPTER)}
