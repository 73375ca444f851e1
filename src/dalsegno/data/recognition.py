"""Pretrained speech recognisers: Whisper for text, and CTC models for the probability of each letter in each frame.

They come by their Hugging Face names or from folders. Only safetensors weights are read, and no code of theirs is run.
"""

import contextlib
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dalsegno.audio import decoding
from dalsegno.errors import ConfigError, missing_extra_message
from dalsegno.text import characters

MAX_SECONDS = 30
RATE = 16000
DEFAULT_WHISPER = "openai/whisper-small"
DEFAULT_CTC_MODEL = "facebook/wav2vec2-base-960h"
# Attention costs the square of the length, so a long wave is heard in windows, each with context on both sides.
_WINDOW_FRAMES, _CONTEXT_FRAMES = 800, 50


class Whisper:
    """A Whisper speech recogniser. `option` is the flag that named it, for error messages."""

    def __init__(self, name: str, language: str | None, option: str = "--whisper", device: str | None = None) -> None:
        transformers = import_transformers("Whisper")
        self.name = name
        with loading_errors(f"The Whisper model '{name}'", option):
            self._processor = transformers.WhisperProcessor.from_pretrained(name)
            self._model = load_weights(transformers.WhisperForConditionalGeneration, name, device)
        known = getattr(self._model.generation_config, "lang_to_id", None) or {}
        if language and f"<|{language.lower()}|>" not in (known or ["<|en|>"]):
            raise ConfigError(f"{name} has no language '{language}'. Give a code such as en or zh.")
        self._options = {"task": "transcribe", "language": language and language.lower()} if known else {}

    @property
    def first_layer(self) -> Any:
        """The first Transformer layer of its encoder."""
        return self._model.model.encoder.layers[0]

    def __call__(self, paths: Sequence[Path]) -> list[str]:
        """The text of each file."""
        return self.transcribe_waves([decoding.resample(*decoding.read(path), RATE) for path in paths])

    def transcribe_waves(self, waves: Sequence[decoding.Samples]) -> list[str]:
        """The text of each wave of up to `MAX_SECONDS` at `RATE`, greedily decoded."""
        inputs = self._processor.feature_extractor(list(waves), sampling_rate=RATE, return_tensors="pt")
        # No speech has 12 tokens a second; the limit ends the loops that Whisper can fall into.
        limit = min(16 + 12 * max(map(len, waves)) // RATE, 440)
        features = inputs.input_features.to(self._model.device)
        tokens = self._model.generate(features, max_new_tokens=limit, **self._options)
        return [text.strip() for text in self._processor.batch_decode(tokens, skip_special_tokens=True)]


class CtcRecognizer:
    """A CTC speech recogniser of the wav2vec 2.0 family, whose tokens are characters.

    Attributes:
        vocabulary: The number of each character that it can write. The boundary between words is `" "`.
        blank: The number of the blank.
        hop_length: Samples at `RATE` from one frame to the next.
    """

    def __init__(self, name: str = DEFAULT_CTC_MODEL, option: str = "--recognizer", device: str | None = None) -> None:
        transformers = import_transformers("Recognising speech")
        self.name = name
        with loading_errors(f"The CTC model '{name}'", option):
            config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
            if not hasattr(config, "conv_stride") or "ForCTC" not in str(config.architectures):
                raise ValueError("It is not a wav2vec 2.0, HuBERT or WavLM model with a CTC head.")
            tokenizer = transformers.Wav2Vec2CTCTokenizer.from_pretrained(name)
            self._extractor = transformers.Wav2Vec2FeatureExtractor.from_pretrained(name)
            self._model = load_weights(transformers.AutoModelForCTC, name, device)
        self.blank: int = tokenizer.pad_token_id
        self.hop_length: int = math.prod(config.conv_stride)
        self.vocabulary: dict[str, int] = {
            " " if token == tokenizer.word_delimiter_token else token.lower(): number
            for token, number in tokenizer.get_vocab().items()
            if len(token) == 1 and number != self.blank
        }

    @property
    def frame_seconds(self) -> float:
        """The time from one frame to the next."""
        return self.hop_length / RATE

    @property
    def first_layer(self) -> Any:
        """Its first Transformer layer."""
        return self._model.base_model.encoder.layers[0]

    def log_probs(self, wave: decoding.Samples) -> NDArray[np.float32]:
        """`[frames, tokens]` for a mono wave at `RATE` of any length but 0. Frame `i` starts at `i * hop_length`."""
        return np.concatenate(list(self.stream_log_probs([wave])))

    def stream_log_probs(self, blocks: Iterable[decoding.Samples]) -> Iterator[NDArray[np.float32]]:
        """Yield `log_probs` in parts, for a wave that comes in blocks of any size. One window is held at a time."""
        hop, heard = self.hop_length, 0  # `heard` counts the frames of `pending` that are context, and already given.
        pending: decoding.Samples = np.zeros(0, np.float32)
        for block in blocks:
            pending = np.concatenate([pending, block])
            while len(pending) > (end := (heard + _WINDOW_FRAMES + _CONTEXT_FRAMES) * hop):
                yield self._window_log_probs(pending[:end])[heard : heard + _WINDOW_FRAMES]
                pending, heard = pending[end - 2 * _CONTEXT_FRAMES * hop :], _CONTEXT_FRAMES
        if len(pending):
            yield self._window_log_probs(pending)[heard:]

    def encode(self, text: str) -> list[int]:
        """The tokens of a text whose numbers are spelled out. Case, punctuation and unknown letters do not count."""
        known = self.vocabulary
        letters = "".join(each if each in known else characters.strip_accents(each) for each in text.lower())
        words = "".join(each if each in known or each.isalpha() else " " for each in letters.replace("’", "'")).split()
        spelled = ("".join(each for each in word.strip("'") if each in known) for word in words)
        return [known[each] for each in " ".join(filter(None, spelled)) if each in known]

    def decode(self, log_probs: NDArray[np.float32]) -> str:
        """The text of the likeliest token of each frame, in lower case."""
        letters = {number: letter for letter, number in self.vocabulary.items()}
        text = "".join(letters.get(number, "") for number, _ in itertools.groupby(log_probs.argmax(1).tolist()))
        return " ".join(text.split())

    def _window_log_probs(self, wave: decoding.Samples) -> NDArray[np.float32]:
        import torch

        frames = -(-len(wave) // self.hop_length)
        values = self._extractor(wave, sampling_rate=RATE, return_tensors="pt").input_values
        # A frame sees a little more than one hop, so the last ones need padding.
        values = torch.nn.functional.pad(values, (0, (frames + 1) * self.hop_length - len(wave)))
        with torch.inference_mode():
            logits = self._model(values.to(self._model.device)).logits[0, :frames]
        return np.asarray(logits.log_softmax(-1).cpu().numpy(), np.float32)


def import_transformers(purpose: str) -> Any:
    """The transformers package, silenced. If it is missing, the error says that `purpose` needs it."""
    try:
        import transformers
    except ImportError:
        raise ConfigError(f"{purpose} {missing_extra_message('transcribe')}") from None
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


@contextlib.contextmanager
def loading_errors(model: str, option: str) -> Iterator[None]:
    """Turn a failure to find or read a model into a `ConfigError` that names the option to correct."""
    try:
        yield
    except (OSError, ValueError) as error:
        raise ConfigError(f"{model} cannot be loaded: {str(error).splitlines()[0]} Check {option}.") from error


def load_weights(model_class: Any, name: str, device: str | None) -> Any:
    """A pretrained model in float32. Without a `device`, it is on the GPU if there is one."""
    import torch

    model = model_class.from_pretrained(name, use_safetensors=True, trust_remote_code=False)
    return model.float().to(device or ("cuda" if torch.cuda.is_available() else "cpu"))
