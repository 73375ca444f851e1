"""Predicted quality and speaker similarity of speech. They measure and choose, and give no gradient to train on.

The weights come with the makers' own packages. Those depend on torchaudio and on a C compiler, so they are installed
without their dependencies and never imported: only the file of weights is read.
"""

import hashlib
import importlib.metadata
import io
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from dalsegno import seeding
from dalsegno.audio import decoding
from dalsegno.errors import ConfigError
from dalsegno.recipes.common import judge_networks
from dalsegno.recipes.common.judge_networks import DistillMOS, SpeakerEncoder

RATE = judge_networks.RATE
_LEVEL = 0.05


class _PackagedWeights(NamedTuple):
    package: str
    version: str
    file: str
    sha256: str


_DISTILL_MOS = _PackagedWeights(
    "distillmos",
    "0.9.1",
    "distillmos/weights/distill_mos_v7.pt",
    "b18b3ac60227267cfb91e5d00ce22cc7b73716fd92f269484da1446e27031a40",
)
_RESEMBLYZER = _PackagedWeights(
    "resemblyzer",
    "0.1.4",
    "resemblyzer/pretrained.pt",
    "39373b86598fa3da9fcddee6142382efe09777e8d37dc9c0561f41f0070f134e",
)
REQUIREMENTS = " ".join(f"{each.package}=={each.version}" for each in (_DISTILL_MOS, _RESEMBLYZER))


class QualityJudge:
    """Distill-MOS, which predicts the score from 1 to 5 that listeners would give to the sound of speech.

    Raises:
        ConfigError: Its weights are not installed.
    """

    def __init__(self) -> None:
        checkpoint = _read_weights(_DISTILL_MOS)
        with seeding.fork_rng("judges"):
            self._network = DistillMOS().eval()
        self._network.load_published(checkpoint)

    @torch.no_grad()
    def score(self, waves: Sequence[Tensor], sample_rate: int, *, hop_seconds: float = 1) -> float:
        """The score of mono waves played one after the other, each at the same level.

        It is the mean over windows of 7.68 s, at most `hop_seconds` apart. Less sound is padded with silence.
        """
        wave = torch.cat([standardize(each, sample_rate) for each in waves])
        wave = functional.pad(wave, (0, max(DistillMOS.WINDOW - len(wave), 0)))
        spare = len(wave) - DistillMOS.WINDOW
        hops = math.ceil(spare / (hop_seconds * RATE))
        starts = [spare * number // max(hops, 1) for number in range(hops + 1)]
        return sum(float(self._network(wave[None, at : at + DistillMOS.WINDOW])) for at in starts) / len(starts)


class SpeakerJudge:
    """Resemblyzer's encoder, whose embeddings lie close together for speech of one speaker.

    Raises:
        ConfigError: Its weights are not installed.
    """

    def __init__(self) -> None:
        checkpoint = _read_weights(_RESEMBLYZER)
        with seeding.fork_rng("judges"):
            self._network = SpeakerEncoder().eval()
        self._network.load_published(checkpoint)

    @torch.no_grad()
    def embed(self, wave: Tensor, sample_rate: int) -> Tensor:
        """The unit vector for a mono wave."""
        embedding: Tensor = self._network(standardize(wave, sample_rate))
        return embedding


def speaker_similarity(embedding: Tensor, references: Sequence[Tensor]) -> float:
    """The cosine between an embedding and the centroid of a speaker's. 1 is the most alike."""
    return float(functional.cosine_similarity(embedding, torch.stack(list(references)).mean(0), dim=0))


def standardize(wave: Tensor, sample_rate: int) -> Tensor:
    """A mono wave on the CPU, at `RATE` and at one level, so that neither decides a score. Silence stays silent."""
    samples = wave.detach().float().cpu().nan_to_num(0, 0, 0).numpy()
    resampled = torch.from_numpy(decoding.resample(samples, sample_rate, RATE))
    return resampled * (_LEVEL / resampled.square().mean().sqrt().clamp_min(1e-8))


def _read_weights(weights: _PackagedWeights) -> Any:
    """Only the known file is accepted, since scores from other weights could not be compared with earlier ones."""
    try:
        data = Path(str(importlib.metadata.distribution(weights.package).locate_file(weights.file))).read_bytes()
    except (importlib.metadata.PackageNotFoundError, OSError):
        raise ConfigError(f"The scoring models are not installed. Run: pip install --no-deps {REQUIREMENTS}") from None
    if hashlib.sha256(data).hexdigest() != weights.sha256:
        raise ConfigError(
            f"The installed {weights.file} is not that of version {weights.version}. "
            f"Run: pip install --no-deps --force-reinstall {REQUIREMENTS}"
        )
    return torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
