"""Filling in missing text with Whisper."""

from collections.abc import Sequence
from pathlib import Path

from dalsegno.audio import decoding
from dalsegno.errors import ConfigError, extra_needed

MAX_SECONDS = 30
RATE = 16000


class Whisper:
    """A model from Hugging Face by its name, or from a folder. Only safetensors weights are read."""

    def __init__(self, name: str, language: str | None) -> None:
        try:
            import transformers
        except ImportError:
            raise ConfigError(f"Whisper {extra_needed('transcribe')}") from None
        import torch

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self.name = name
        self._device = "cuda" if torch.cuda.is_available() else "cpu"
        try:
            self._processor = transformers.WhisperProcessor.from_pretrained(name)
            self._model = transformers.WhisperForConditionalGeneration.from_pretrained(name, use_safetensors=True)
        except (OSError, ValueError) as error:
            reason = str(error).splitlines()[0]
            raise ConfigError(f"The Whisper model '{name}' cannot be loaded: {reason} Check --whisper.") from error
        self._model.float().to(self._device)
        known = getattr(self._model.generation_config, "lang_to_id", None) or {}
        if language and f"<|{language.lower()}|>" not in (known or ["<|en|>"]):
            raise ConfigError(f"{name} has no language '{language}'. Give a code such as en or zh.")
        self._options = {"task": "transcribe", "language": language and language.lower()} if known else {}

    def __call__(self, paths: Sequence[Path]) -> list[str]:
        """The text of each file."""
        return self.hear([decoding.resample(*decoding.read(path), RATE) for path in paths])

    def hear(self, waves: Sequence[decoding.Samples]) -> list[str]:
        """The text of each wave of up to `MAX_SECONDS` at `RATE`, greedily decoded."""
        inputs = self._processor.feature_extractor(list(waves), sampling_rate=RATE, return_tensors="pt")
        # No speech has 12 tokens a second; the limit ends the loops that Whisper can fall into.
        limit = min(16 + 12 * max(map(len, waves)) // RATE, 440)
        tokens = self._model.generate(inputs.input_features.to(self._device), max_new_tokens=limit, **self._options)
        return [text.strip() for text in self._processor.batch_decode(tokens, skip_special_tokens=True)]
