"""Using a trained voice: on a wave, on files, and measuring it."""

import math
import warnings
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from dalsegno.audio import decoding, encoding, framing
from dalsegno.audio.decoding import Samples
from dalsegno.data.clips import Clip
from dalsegno.errors import ConfigError, DataError, format_list, require_int, suggest
from dalsegno.recipes.common import outputs, vocoding
from dalsegno.recipes.voice import accompaniment, content, inference
from dalsegno.recipes.voice.config import VoiceConfig
from dalsegno.recipes.voice.evaluation import VoiceEvaluator
from dalsegno.recipes.voice.features import FeatureExtractor, FrameFeatures
from dalsegno.recipes.voice.model import VoiceModel
from dalsegno.recipes.voice.spool import SpooledWave, read_recording

_MAX_SEMITONES = 36
_MARGIN = 2 ** (1 / 12)
_MAX_OUTLIER_SHARE = 0.02  # As many frames as this may be the tracker's mistakes.


class VoiceConverter:
    """A trained voice conversion model.

    Attributes:
        speakers: The names that `speaker` takes.
        sample_rate: Of the waves that `convert` takes and gives.
    """

    def __init__(
        self, config: VoiceConfig, weights: Mapping[str, Any], metadata: Mapping[str, Any], device: torch.device
    ) -> None:
        self.speakers: list[str] = list(metadata["speakers"])
        self.sample_rate = config.mel.sample_rate
        self._config, self._metadata, self._device = config, metadata, device
        self._voice = VoiceModel(config, metadata["content"]["width"], len(self.speakers))
        self._voice.load_state_dict(weights)
        self._voice.to(device).eval()

    def convert(
        self,
        wave: Tensor,
        *,
        speaker: str | None = None,
        transpose: float = 0,
        vocoder: vocoding.MelVocoder | None = None,
        seed: int = 0,
        encoder: str | None = None,
    ) -> Tensor:
        """Return a wave in another speaker's voice, with the same length and loudness.

        Args:
            wave: Mono float samples `[samples]`, at `sample_rate`.
            speaker: The name of the speaker to convert to.
            transpose: The semitones to raise the pitch by.
            vocoder: A loaded vocoder, to turn the result's mel into sound. Without one, the synthesizer is heard.
            seed: The seed of the noise.
            encoder: Where the content encoder is, if it has moved since training.
        """
        samples = framing.validate_wave(wave, self.sample_rate, 1, "A voice")
        conversion = self._build_conversion(speaker, transpose, vocoder, seed, encoder)
        blocks = conversion("The wave", SpooledWave([samples], self.sample_rate), None)
        return torch.cat(list(map(torch.from_numpy, blocks)))

    def generate(
        self,
        source: str,
        out: Path,
        *,
        speaker: str | None = None,
        transpose: float = 0,
        vocoder: Path | vocoding.MelVocoder | None = None,
        seed: int = 0,
        encoder: str | None = None,
    ) -> list[Path]:
        """Convert audio files, as `dalsegno generate` does, and return the paths that were written.

        Args:
            source: A recording, or a folder of them.
            out: The audio file or the folder to write.
            speaker: The name of the speaker to convert to.
            transpose: The semitones to raise the pitch by.
            vocoder: The model that turns the result's mel into sound, after the refiner if there is one. Without one,
                the synthesizer is heard.
            seed: The seed of the noise.
            encoder: Where the content encoder is, if it has moved since training.
        """
        vocoder = vocoding.load_vocoder(vocoder, self._device)
        jobs = outputs.pair_with_outputs(Path(source), Path(out), decoding.SUFFIXES, ".wav")
        conversion = self._build_conversion(speaker, transpose, vocoder, seed, encoder)

        def convert(path: Path, target: Path) -> None:
            encoding.output_format(target)
            # Beside the output, since the system's temporary folder may itself be in memory.
            folder = next(parent for parent in target.absolute().parents if parent.is_dir())
            wave = read_recording(path, self.sample_rate, folder)
            with closing(wave), closing(conversion(str(path), wave, folder)) as blocks:
                encoding.write_blocks(target, blocks, self.sample_rate)

        return outputs.convert_all(jobs, convert)

    def evaluate(
        self,
        clips: Sequence[Clip],
        *,
        vocoder: Path | vocoding.MelVocoder | None = None,
        whisper: str | None = None,
        encoder: str | None = None,
    ) -> dict[str, Any]:
        """Measure how well each stage rebuilds the clips, follows a pitch, and turns one speaker into another.

        Args:
            clips: The recordings to measure on.
            vocoder: The model that turns the result's mel into sound, after the refiner if there is one.
            whisper: The speech recognizer, by its Hugging Face name or folder, or none.
            encoder: Where the content encoder is, if it has moved since training.
        """
        vocoder = vocoding.load_vocoder(vocoder, self._device)
        self._check_vocoder(vocoder)
        whisper = None if whisper == "none" else whisper
        return VoiceEvaluator(self._config, self._voice, self._metadata, vocoder, whisper)(
            clips, self._load_extractor(encoder)
        )

    def _check_vocoder(self, vocoder: object) -> None:
        if vocoder is not None and not isinstance(vocoder, vocoding.MelVocoder):
            raise ConfigError(f"vocoder is a {type(vocoder).__name__}. Give what recipes.load gives for a vocoder.")
        vocoding.mel_to_wave(self._config.mel, vocoder)

    def _load_extractor(self, encoder: str | None) -> FeatureExtractor:
        """Not before it is needed, so that opening a model downloads nothing."""
        extractor = FeatureExtractor(self._config, self._device, encoder_path=encoder)
        extractor.require_encoder(self._metadata["content"]["identity"])
        return extractor

    def _build_conversion(
        self, speaker: str | None, transpose: float, vocoder: vocoding.MelVocoder | None, seed: int, encoder: str | None
    ) -> Callable[[str, SpooledWave, Path | None], Generator[Samples, None, None]]:
        """From a name for warnings, a wave and a folder to spool in, to the result. The options are checked first."""
        if not abs(transpose) <= _MAX_SEMITONES:
            raise ConfigError(f"transpose is in semitones, at most {_MAX_SEMITONES} either way, not {transpose:g}.")
        if require_int(seed, "seed", least=0) >= 2**63:
            raise ConfigError(f"seed must be below 2**63, not {seed}.")
        self._check_vocoder(vocoder)
        speaker_id, extractor = self._speaker_id(speaker), self._load_extractor(encoder)

        def convert(name: str, wave: SpooledWave, folder: Path | None) -> Generator[Samples, None, None]:
            with closing(wave.resample(content.RATE)) as resampled:
                features, contents = extractor.stream(wave, resampled)
                warning = self._accompaniment_warning(resampled, features)
                features = features.transpose(transpose)
                # With accompaniment the pitch is not the singer's, and says nothing of their range.
                if warning := warning or self._pitch_range_warning(features, speaker_id, transpose):
                    warnings.warn(f"{name}: {warning}", stacklevel=3)
                blocks = inference.stream_conversion(
                    self._voice, features, contents, wave.length, speaker=speaker_id, vocoder=vocoder, seed=seed
                )
                output = SpooledWave((block.numpy() for block in blocks), self.sample_rate, folder)
            with closing(output):
                if not math.isfinite(output.mean):
                    raise DataError(f"{name}: the result holds NaN or infinity. Check the model and the vocoder.")
                if output.peak > 1:
                    excess = 20 * math.log10(output.peak)
                    message = f"{name}: the result is turned down by {excess:.1f} dB, or it would clip."
                    warnings.warn(message, stacklevel=3)
                for block in output:
                    yield block / max(output.peak, 1)

        return convert

    def _speaker_id(self, speaker: str | None) -> int:
        if speaker is None and len(self.speakers) > 1:
            names = format_list(self.speakers, limit=20)
            raise ConfigError(f"This voice has several speakers. Name one with --speaker: {names}.")
        if speaker is not None and speaker not in self.speakers:
            raise ConfigError(f"This voice has no speaker '{speaker}'. {suggest(speaker, self.speakers)}")
        return 0 if speaker is None else self.speakers.index(speaker)

    def _accompaniment_warning(self, resampled: SpooledWave, features: FrameFeatures) -> str | None:
        start = accompaniment.find_accompaniment(resampled, features, self.sample_rate / self._config.mel.hop_length)
        if start is None:
            return None
        minutes, seconds = divmod(int(start), 60)
        return (
            f"there seems to be accompaniment, first at {minutes}:{seconds:02}. Its notes will be taken for the "
            f"singer's. {accompaniment.REMEDY}"
        )

    def _pitch_range_warning(self, features: FrameFeatures, speaker: int, transpose: float) -> str | None:
        if not len(f0 := features.f0[features.voiced > 0]):
            return "no pitch was found, so the result is a whisper or silence. Give one unaccompanied voice."
        low, middle, high = self._metadata["pitch"][speaker]

        def share_outside(shift: float) -> float:
            moved = f0 * 2 ** (shift / 12)
            return float(((moved < low / _MARGIN) | (moved > high * _MARGIN)).float().mean())

        if (share := share_outside(0)) <= _MAX_OUTLIER_SHARE:
            return None
        centered = 12 * math.log2(middle / f0.median().item())
        shifts = range(-_MAX_SEMITONES, _MAX_SEMITONES + 1)
        best = min(shifts, key=lambda total: (share_outside(total - transpose), abs(total - transpose - centered)))
        remedy = (
            f"--transpose {best} fits best" if share_outside(best - transpose) < share else "No --transpose fits better"
        )
        whose = f"'{self.speakers[speaker]}'" if len(self.speakers) > 1 else "this voice"
        return (
            f"{share:.0%} of the pitch is outside the range that {whose} was trained on, {low:.0f} to {high:.0f} Hz, "
            f"and may sound unnatural. {remedy}."
        )
