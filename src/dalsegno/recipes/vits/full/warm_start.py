"""Loading `--init` for full training, and finding which of the networks that training needs it lacks."""

from collections.abc import Callable, Mapping, Sequence

from torch import Tensor

from dalsegno.recipes import InitWeights
from dalsegno.recipes.vits import load_weights
from dalsegno.recipes.vits.networks.discriminators import VitsDiscriminators
from dalsegno.recipes.vits.networks.synthesizer import Synthesizer
from dalsegno.recipes.vits.speakers import change_speakers
from dalsegno.recipes.vits.weight_norm import redraw_zero_directions

# The parts of the generator that only training uses, with the prefixes of their weights.
_PARTS = {"posterior": ("enc_q.",), "durations": ("dp.post_*", "dp.flows.1.")}


def load_generator(
    init: InitWeights, generator: Synthesizer, speakers: Sequence[str], info: Callable[[str], None]
) -> list[str]:
    """Loads the voice for these `speakers`, and returns the names of the parts that it lacks."""
    weights = init.weights
    if load_weights.has_adapter(weights):
        weights = load_weights.base_weights(weights, info)
    missing = [part for part, prefixes in _PARTS.items() if not _below(weights, prefixes[-1])]
    skip = [prefix for part in missing for prefix in _PARTS[part]]
    weights = change_speakers(weights, init.metadata["speakers"], speakers, generator.sizes)
    init.load("generator", generator, weights, skip=skip)
    redraw_zero_directions(generator)
    return missing


def load_discriminators(init: InitWeights, discriminators: VitsDiscriminators) -> bool:
    """Loads those of one of our runs, a `D_` file or a Piper checkpoint, and returns whether there were any to load."""
    checkpoint = init.checkpoint
    stored = checkpoint.get("discriminators") or checkpoint.get("discriminator")
    stored = stored or _below(checkpoint.get("state_dict", {}), "model_d.")
    fits = _bias_shapes(stored) == _bias_shapes(discriminators.state_dict())
    init.load("discriminators", discriminators, stored if fits else None)
    return fits


def _below(state: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in state.items() if name.startswith(prefix)}


def _bias_shapes(state: Mapping[str, Tensor]) -> dict[str, Sequence[int]]:
    """These tell the layout, and unlike the weights they have the same names under any normalisation."""
    return {name: tensor.shape for name, tensor in state.items() if name.endswith(".bias")}
