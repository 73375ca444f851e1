"""Clips as the symbols, speaker and log-mel that Tacotron trains on."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import Dataset

from dalsegno.audio import MelTransform
from dalsegno.audio.io import non_silent_range
from dalsegno.data.clips import Clip
from dalsegno.errors import DataError
from dalsegno.recipes.tts import corpus_text
from dalsegno.recipes.tts.config import TTSConfig
from dalsegno.recipes.tts.metadata import TTSMetadata
from dalsegno.text import Symbols

_MAX_CACHED_SECONDS = 3600  # About 100 MB of mels.


class UtteranceDataset(Dataset[dict[str, Any]]):
    """A data set of each clip's symbol ids, speaker and log-mel. A speaker whom the model lacks becomes its first."""

    def __init__(self, clips: Sequence[Clip], config: TTSConfig, metadata: TTSMetadata) -> None:
        self.clips, self._trim_db, self._to_mel = clips, config.trim_db, MelTransform(config.mel)
        self._speakers = [metadata.speaker_id(clip.speaker) for clip in clips]
        read, table = corpus_text.build_frontend(config, metadata.language), Symbols(metadata.symbols)
        self._ids = []
        for clip in clips:
            try:
                self._ids.append(table.encode(read(clip.text or "")))
            except DataError as error:
                raise DataError(f"{clip.path}: its text does not suit this run's model. {error}") from error
        self._caches_mels = sum(clip.seconds for clip in clips) <= _MAX_CACHED_SECONDS
        self._mels: dict[int, Tensor] = {}

    def __len__(self) -> int:
        return len(self.clips)

    def __getitem__(self, index: int) -> dict[str, Any]:
        mel = self._mels[index] if index in self._mels else self.mel(index)
        if self._caches_mels:
            self._mels[index] = mel
        return {"ids": torch.tensor(self._ids[index]), "speaker": self._speakers[index], "mel": mel}

    def mel(self, index: int) -> Tensor:
        """A clip's log-mel `[n_mels, frames]`, without the silence at either end."""
        wave = self.clips[index].load(self._to_mel.mel.sample_rate)
        result: Tensor = self._to_mel(wave[non_silent_range(wave.numpy(), self._trim_db)] if self._trim_db else wave)
        return result
