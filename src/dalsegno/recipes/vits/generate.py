"""Using a VITS voice: speaking text, and measuring how well it does."""

import functools
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from dalsegno import seeding
from dalsegno.data.clips import Clip
from dalsegno.errors import ConfigError, format_list, suggest
from dalsegno.recipes.common import speech_output
from dalsegno.recipes.vits.config import VitsConfig
from dalsegno.recipes.vits.evaluation import evaluate_voice
from dalsegno.recipes.vits.load_weights import build_synthesizer, has_adapter
from dalsegno.recipes.vits.metadata import require_known_version
from dalsegno.recipes.vits.networks.synthesizer import Scales, Synthesizer
from dalsegno.recipes.vits.phonemes import Phonemizer, validate_lexicon
from dalsegno.recipes.vits.sentences import split_sentences
from dalsegno.text import lexicon as lexicons

_PAUSE = 0.2
_MAX_NOISE = 2


class VitsVoice:
    """A VITS voice, with its `config`, `metadata`, `sample_rate` and the names of its `speakers`."""

    def __init__(
        self, config: VitsConfig, weights: Mapping[str, Any], metadata: Mapping[str, Any], device: torch.device
    ) -> None:
        require_known_version(metadata)
        self.config, self.metadata, self.sample_rate = config, metadata, config.sample_rate
        self.speakers: list[str] = [name for name in metadata["speakers"] if name]
        self._weights, self._device = weights, device
        self._phonemizer = Phonemizer(config.phonemes, metadata)
        self._built: tuple[float | None, Synthesizer] | None = None

    def speak(self, text: str, **options: Any) -> Tensor:
        """Return the whole wave for a text, on the CPU.

        Args:
            text: What to say. It may have any length.
            **options: The options of `stream`.
        """
        return torch.cat(list(self.stream(text, **options)))

    def stream(
        self,
        text: str,
        *,
        speaker: str | None = None,
        likeness: float | None = None,
        speed: float = 1,
        pause: float = _PAUSE,
        noise: float | None = None,
        duration_noise: float | None = None,
        seed: int = 0,
    ) -> Iterator[Tensor]:
        """Yield the wave of each sentence, with the pause after it, on demand. The text is checked at once.

        Args:
            text: What to say. It may have any length.
            speaker: The speaker's name or number, if the voice has several.
            likeness: From 0, the base voice, to 1, the fine-tuned one. Lower values may sound cleaner.
            speed: The speaking rate, from 0.25 to 4. The pitch stays the same.
            pause: The seconds of silence between sentences.
            noise: How much the sound varies, from 0 to 2. The default is the voice's own, usually 0.667.
            duration_noise: How much the rhythm varies, from 0 to 2. The default is the voice's own, usually 0.8.
            seed: The seed of both kinds of noise.
        """
        speech_output.check_timing(speed, pause)
        scales, speaker_id = self._scales(speed, noise, duration_noise), self._speaker_id(speaker)
        return self._stream(self._phonemizer, self._synthesizer(likeness), scales, speaker_id, pause, seed, text)

    def generate(
        self,
        source: str,
        out: Path,
        *,
        speaker: str | None = None,
        likeness: float | None = None,
        speed: float = 1,
        pause: float = _PAUSE,
        noise: float | None = None,
        duration_noise: float | None = None,
        seed: int = 0,
        lexicon: Path | None = None,
    ) -> list[Path]:
        """Speak into audio files, as `dalsegno generate` does, and return the paths that were written.

        Args:
            source: A text, `-` for standard input, a `.txt` file, or a folder of those.
            out: The audio file or the folder to write.
            speaker: The speaker's name or number, if the voice has several.
            likeness: From 0, the base voice, to 1, the fine-tuned one. Lower values may sound cleaner.
            speed: The speaking rate, from 0.25 to 4. The pitch stays the same.
            pause: The seconds of silence between sentences.
            noise: How much the sound varies, from 0 to 2. The default is the voice's own, usually 0.667.
            duration_noise: How much the rhythm varies, from 0 to 2. The default is the voice's own, usually 0.8.
            seed: The seed of both kinds of noise.
            lexicon: A file of words and their pronunciations, which take precedence over the voice's own.
        """
        speech_output.check_timing(speed, pause)
        scales, speaker_id = self._scales(speed, noise, duration_noise), self._speaker_id(speaker)
        phonemizer, phonemes = self._phonemizer, self.config.phonemes
        if lexicon:
            entries = phonemes.lexicon | validate_lexicon(lexicons.read(lexicon))
            phonemizer = Phonemizer(phonemes.model_copy(update={"lexicon": entries}), self.metadata)
        synthesizer = self._synthesizer(likeness)
        stream = functools.partial(self._stream, phonemizer, synthesizer, scales, speaker_id, pause, seed)
        return speech_output.speak_to_files(source, out, stream, self.sample_rate)

    def phonemes(self, text: str) -> list[str]:
        """Return how `speak` would pronounce a text, as a string of phonemes for each sentence.

        Args:
            text: The text to pronounce.
        """
        return ["".join(sentence) for sentence in split_sentences(self._phonemizer, text)]

    def apply_lexicon(self, text: str) -> str:
        """Return the text to give Piper, which has no lexicon, so that it says the words as this voice does.

        Args:
            text: A text that may have words from the voice's lexicon.
        """
        return self._phonemizer.lexicon.apply(text)

    def evaluate(
        self,
        clips: Sequence[Clip],
        *,
        likeness: float | None = None,
        recognizer: str | None = None,
        max_clips: int = 50,
    ) -> dict[str, Any]:
        """Speak each clip's text, and return its metrics beside those of the base voice and of the recordings.

        Args:
            clips: The transcribed recordings to measure on.
            likeness: From 0, the base voice, to 1, the fine-tuned one.
            recognizer: A Whisper or wav2vec 2.0 model, by its Hugging Face name or folder, or none.
            max_clips: The most clips to use, evenly spaced.
        """
        is_adapted = has_adapter(self._weights)
        return evaluate_voice(
            self,
            clips,
            likeness=likeness,
            recognizer=recognizer,
            max_clips=max_clips,
            is_adapted=is_adapted,
            device=str(self._device),
        )

    def _stream(
        self,
        phonemizer: Phonemizer,
        synthesizer: Synthesizer,
        scales: Scales,
        speaker_id: int,
        pause: float,
        seed: int,
        text: str,
    ) -> Iterator[Tensor]:
        def synthesize(phonemes: list[str]) -> Tensor:
            ids = phonemizer.to_ids(phonemes)
            tokens, lengths, speakers = (torch.tensor([x], device=self._device) for x in (ids, len(ids), speaker_id))
            with torch.no_grad(), seeding.fork_rng("vits", seed):  # So it sounds the same whatever stands before it.
                waves: Tensor = synthesizer(tokens, lengths, scales, speakers)
            return waves[0].cpu()

        sentences = split_sentences(phonemizer, text)
        return speech_output.add_pauses(map(synthesize, sentences), [pause] * (len(sentences) - 1), self.sample_rate)

    def _scales(self, speed: float, noise: float | None, duration_noise: float | None) -> Scales:
        scales = dict(self.metadata["scales"])
        for name, value in {"noise": noise, "duration_noise": duration_noise}.items():
            if value is None:
                continue
            if not 0 <= value <= _MAX_NOISE:
                raise ConfigError(f"{name} cannot be {value}. Give 0 to {_MAX_NOISE}; this voice has {scales[name]}.")
            scales[name] = value
        return Scales(scales["noise"], scales["length"] / speed, scales["duration_noise"])

    def _synthesizer(self, likeness: float | None) -> Synthesizer:
        if self._built is None or self._built[0] != likeness:
            with seeding.fork_rng("vits"):  # New layers draw their first weights.
                self._built = likeness, build_synthesizer(self.config, self._weights, likeness).to(self._device)
        return self._built[1]

    def _speaker_id(self, speaker: str | None) -> int:
        names: list[str] = self.metadata["speakers"]
        if speaker is None:
            if len(names) > 1:
                warnings.warn(
                    f"Speaking as {names[0]!r}. --speaker chooses: {format_list(self.speakers)}.", stacklevel=3
                )
            return 0
        if speaker not in names:
            if len(names) > 1 and speaker in map(str, range(len(names))):
                return int(speaker)
            remedy = suggest(speaker, self.speakers) if self.speakers else "It names none, so leave out --speaker."
            raise ConfigError(f"The voice has no speaker named '{speaker}'. {remedy}")
        return names.index(speaker)
