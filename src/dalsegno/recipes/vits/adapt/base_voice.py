"""Taking the voice of `--init` as the frozen base of an adapted one."""

import dataclasses
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from dalsegno.errors import ConfigError, format_list, suggest
from dalsegno.recipes import InitWeights, TrainContext
from dalsegno.recipes.vits.adapt.substitutes import find_substitutes
from dalsegno.recipes.vits.config import VitsConfig
from dalsegno.recipes.vits.load_weights import base_weights
from dalsegno.recipes.vits.networks.adapter import ADAPTER, AdaptedSynthesizer
from dalsegno.recipes.vits.networks.synthesizer import TRAINING_ONLY
from dalsegno.recipes.vits.speakers import change_speakers


def drop_training_parts(voice: AdaptedSynthesizer) -> None:
    """Removes the weights that only the paper's training uses, so that no checkpoint holds random ones for them."""
    for name, _ in list(voice.named_parameters()):
        if name.startswith(TRAINING_ONLY):
            owner, _, attribute = name.rpartition(".")
            voice.get_submodule(owner).register_parameter(attribute, None)


def load(init: InitWeights, config: VitsConfig, voice: AdaptedSynthesizer, context: TrainContext) -> None:
    """Every speaker of `voice` begins as one speaker of the base, and only the adapter will tell them apart."""
    if config.init_skip:
        raise ConfigError(
            "With method=adapt the base voice stays frozen, so init_skip would leave a part of it random. "
            "Remove init_skip, or use --preset base."
        )
    info = context.info
    names, chosen = init.metadata["speakers"], _choose_speaker(config.adapt.base_speaker, init.metadata, info)
    weights = {
        name: each for name, each in base_weights(init.weights, info).items() if not name.startswith(TRAINING_ONLY)
    }
    weights = change_speakers(weights, names, [chosen], dataclasses.replace(voice.sizes, speakers=1))
    weights = change_speakers(weights, [chosen], [chosen] * voice.sizes.speakers, voice.sizes)
    adapter = {f"{ADAPTER}{name}": tensor for name, tensor in voice.adapter.state_dict().items()}
    init.load("voice", voice, weights | adapter)
    _substitute_phonemes(voice, context.metadata["phoneme_id_map"])
    base, language = init.metadata["base"], config.phonemes.language
    if base and base["language"].partition("-")[0] != language.partition("-")[0]:
        warnings.warn(
            f"The base voice speaks '{base['language']}', and the data is read as '{language}'. The result will have "
            "a heavy accent, and may be hard to understand. Choose a base voice in your language if there is one, "
            "or use --preset base on a GPU.",
            stacklevel=2,
        )


@torch.no_grad()
def _substitute_phonemes(voice: AdaptedSynthesizer, id_map: Mapping[str, Sequence[int]]) -> None:
    embeddings = voice.enc_p.emb.weight
    for phoneme, substitute in find_substitutes(embeddings, id_map).items():
        row, other = id_map[phoneme][0], id_map[substitute][0]
        voice.adapter.pronunciation.weight[row] = embeddings[other] - embeddings[row]


def _choose_speaker(name: str | None, metadata: Mapping[str, Any], info: Callable[[str], None]) -> str:
    names: list[str] = metadata["speakers"]
    if name is None:
        if len(names) > 1:
            info(f"Starting from the speaker {names[0]!r}. adapt.base_speaker chooses: {format_list(names)}.")
        return names[0]
    if name not in names:
        remedy = suggest(name, names) if len(names) > 1 else "It has only one, so remove adapt.base_speaker."
        raise ConfigError(f"The base voice has no speaker named '{name}'. {remedy}")
    return name
