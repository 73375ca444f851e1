"""Using a trained voice: on a wave, on files, and measuring it."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from dalsegno import audio
from dalsegno.audio import decoding, encoding, framing
from dalsegno.data.clips import Clip
from dalsegno.errors import ConfigError, listing, suggest, whole_number
from dalsegno.recipes import outputs, voicing
from dalsegno.recipes.voice import rendering
from dalsegno.recipes.voice.config import VoiceConfig
from dalsegno.recipes.voice.evaluation import Evaluation
from dalsegno.recipes.voice.features import Analyser, Features
from dalsegno.recipes.voice.model import Voice

_MOST_SEMITONES = 36
_MARGIN = 2 ** (1 / 12)
_STRAY_SHARE = 0.02  # As many frames as this may be the tracker's mistakes.


class Converter:
    """A trained voice.

    Attributes:
        speakers: The names that `speaker` takes.
        sample_rate: Of the waves that `convert` takes and gives.
    """

    def __init__(
        self, config: VoiceConfig, weights: Mapping[str, Any], conventions: Mapping[str, Any], device: torch.device
    ) -> None:
        self.speakers: list[str] = list(conventions["speakers"])
        self.sample_rate = config.mel.sample_rate
        self._config, self._conventions, self._device = config, conventions, device
        self._voice = Voice(config, conventions["content"]["width"], len(self.speakers))
        self._voice.load_state_dict(weights)
        self._voice.to(device).eval()

    def convert(
        self,
        wave: Tensor,
        *,
        speaker: str | None = None,
        transpose: float = 0,
        vocoder: voicing.Vocoder | None = None,
        seed: int = 0,
        encoder: str | None = None,
    ) -> Tensor:
        """`[samples]` at `sample_rate` in the voice of `speaker`, as long, as loud, and `transpose` semitones higher.

        With a `vocoder`, that voices the refiner's mel. Without one, this is the synthesiser's own wave. `encoder`
        is where the content encoder is, if it has moved since training.
        """
        samples = framing.checked(wave, self.sample_rate, 1, "A voice")
        return self._conversion(speaker, transpose, vocoder, seed, encoder)("The wave", torch.from_numpy(samples))

    def generate(
        self,
        source: str,
        out: Path,
        *,
        speaker: str | None = None,
        transpose: float = 0,
        vocoder: voicing.Vocoder | None = None,
        seed: int = 0,
        encoder: str | None = None,
    ) -> list[Path]:
        """Convert a recording, or each one in a folder."""
        jobs = outputs.pairs(Path(source), Path(out), decoding.SUFFIXES, ".wav")
        conversion = self._conversion(speaker, transpose, vocoder, seed, encoder)

        def convert(path: Path, target: Path) -> None:
            encoding.written_as(target)
            audio.save(target, conversion(str(path), audio.load(path, self.sample_rate)[0]), self.sample_rate)

        return outputs.converted(jobs, convert)

    def evaluate(
        self,
        clips: Sequence[Clip],
        *,
        vocoder: voicing.Vocoder | None = None,
        whisper: str | None = None,
        encoder: str | None = None,
    ) -> dict[str, Any]:
        """How well each stage rebuilds the clips, follows a pitch, and turns one speaker into another."""
        self._check(vocoder)
        whisper = None if whisper == "none" else whisper
        return Evaluation(self._config, self._voice, self._conventions, vocoder, whisper)(
            clips, self._analyser(encoder)
        )

    def _check(self, vocoder: object) -> None:
        if vocoder is not None and not isinstance(vocoder, voicing.Vocoder):
            raise ConfigError(f"vocoder is a {type(vocoder).__name__}. Give what recipes.load gives for a vocoder.")
        voicing.voicer(self._config.mel, vocoder)

    def _analyser(self, encoder: str | None) -> Analyser:
        """Not before it is needed, so that opening a model downloads nothing."""
        analyse = Analyser(self._config, self._device, moved=encoder)
        analyse.insist_on(self._conventions["content"]["identity"])
        return analyse

    def _conversion(
        self, speaker: str | None, transpose: float, vocoder: voicing.Vocoder | None, seed: int, encoder: str | None
    ) -> Callable[[str, Tensor], Tensor]:
        """From a wave, with its name for warnings, to the result. The options are checked first."""
        if not abs(transpose) <= _MOST_SEMITONES:
            raise ConfigError(f"transpose is in semitones, at most {_MOST_SEMITONES} either way, not {transpose:g}.")
        if whole_number(seed, "seed", least=0) >= 2**63:
            raise ConfigError(f"seed must be below 2**63, not {seed}.")
        self._check(vocoder)
        number, analyse = self._number_of(speaker), self._analyser(encoder)

        def converted(name: str, wave: Tensor) -> Tensor:
            features = analyse(wave).transposed(transpose)
            if complaint := self._off_range(features, number, transpose):
                warnings.warn(f"{name}: {complaint}", stacklevel=3)
            made = rendering.synthesise(self._voice, features, number, seed)[: len(wave)]
            if vocoder is not None:
                rough = rendering.mel_of(audio.MelTransform(self._config.mel), made, len(features.hertz))
                made = vocoder.synthesise(rendering.refine(self._voice, rough, features, number, seed))[: len(wave)]
            if (peak := made.abs().max().item()) > 1:
                excess = 20 * math.log10(peak)
                warnings.warn(f"{name}: the result is turned down by {excess:.1f} dB, or it would clip.", stacklevel=3)
            return made / max(peak, 1)

        return converted

    def _number_of(self, speaker: str | None) -> int:
        if speaker is None and len(self.speakers) > 1:
            names = listing(self.speakers, limit=20)
            raise ConfigError(f"This voice has several speakers. Name one with --speaker: {names}.")
        if speaker is not None and speaker not in self.speakers:
            raise ConfigError(f"This voice has no speaker '{speaker}'. {suggest(speaker, self.speakers)}")
        return 0 if speaker is None else self.speakers.index(speaker)

    def _off_range(self, features: Features, speaker: int, transpose: float) -> str | None:
        if not len(hertz := features.hertz[features.voiced > 0]):
            return "no pitch was found, so the result is a whisper or silence. Give one unaccompanied voice."
        low, middle, high = self._conventions["pitch"][speaker]

        def outside(shift: float) -> float:
            moved = hertz * 2 ** (shift / 12)
            return float(((moved < low / _MARGIN) | (moved > high * _MARGIN)).float().mean())

        if (share := outside(0)) <= _STRAY_SHARE:
            return None
        centred = 12 * math.log2(middle / hertz.median().item())
        shifts = range(-_MOST_SEMITONES, _MOST_SEMITONES + 1)
        best = min(shifts, key=lambda total: (outside(total - transpose), abs(total - transpose - centred)))
        remedy = f"--transpose {best} fits best" if outside(best - transpose) < share else "No --transpose fits better"
        whose = f"'{self.speakers[speaker]}'" if len(self.speakers) > 1 else "this voice"
        return (
            f"{share:.0%} of the pitch is outside the range that {whose} was trained on, {low:.0f} to {high:.0f} Hz, "
            f"and may sound unnatural. {remedy}."
        )
