"""Turning a recipe's log-mels into sound, with the vocoder that it was handed or else with Griffin-Lim."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Protocol, runtime_checkable

import torch
from torch import Tensor

from dalsegno import audio, recipes
from dalsegno.config.values import diff_configs, to_plain
from dalsegno.errors import ConfigError
from dalsegno.recipes.common import streams

_CHUNK, _CONTEXT, _FADE = 1536, 256, 8  # Frames. The context is more than any built-in vocoder sees.


@runtime_checkable
class MelVocoder(Protocol):
    """The interface of a model that turns log-mels into a wave."""

    mel: audio.Mel

    def synthesise(self, log_mel: Tensor) -> Tensor:
        """The wave for `[n_mels, frames]`, on the CPU."""


def load_vocoder(vocoder: MelVocoder | Path | None, device: torch.device) -> MelVocoder | None:
    """The model itself, where the command line has given its path."""
    if isinstance(vocoder, Path):
        loaded: MelVocoder = recipes.load(vocoder, device=str(device), recipe="vocoder")
        return loaded
    return vocoder


def mel_to_wave(mel: audio.Mel, vocoder: MelVocoder | None) -> Callable[[Tensor], Tensor]:
    """From `[n_mels, frames]` of this definition to a wave on the CPU. A vocoder of another one is refused."""
    if vocoder is None:
        return lambda log_mel: audio.griffin_lim(log_mel.float().cpu(), mel)
    if differences := diff_configs(to_plain(mel), to_plain(vocoder.mel)):
        lines = "".join(
            f"\n  mel.{each.key}: {each.old} in the model, {each.new} in the vocoder" for each in differences
        )
        settings = " ".join(f"mel.{each.key}={'null' if each.old is None else each.old}" for each in differences)
        raise ConfigError(
            f"The vocoder was trained on another kind of mel:{lines}\n"
            f"Leave out --vocoder, or train one with: {settings}"
        )
    return vocoder.synthesise


def stream_wave(vocoder: MelVocoder, log_mels: Iterable[Tensor]) -> Iterator[Tensor]:
    """The wave for a log-mel that comes in blocks `[n_mels, frames]`.

    Each chunk fades into the next. That changes nothing where they agree, and leaves no click where they do not.
    """
    hop, tail = vocoder.mel.hop_length, torch.zeros(0)
    for window, before in streams.windows(log_mels, _CHUNK, _CONTEXT):
        wave = vocoder.synthesise(window)[before * hop :]
        faded = tail.lerp(wave[: len(tail)], torch.linspace(0, 1, len(tail)))
        yield torch.cat([faded, wave[len(tail) : _CHUNK * hop]])
        tail = wave[_CHUNK * hop : (_CHUNK + _FADE) * hop]
