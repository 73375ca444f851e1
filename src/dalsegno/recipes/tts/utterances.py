"""Clips as the symbols, speaker and log-mel that Tacotron trains on."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import Dataset

from dalsegno.audio import MelTransform
from dalsegno.audio.io import _loud_part
from dalsegno.data.clips import Clip
from dalsegno.errors import DataError
from dalsegno.recipes.tts import transcripts
from dalsegno.recipes.tts.config import TTSConfig
from dalsegno.recipes.tts.conventions import Conventions
from dalsegno.text import Symbols

_REMEMBERED_SECONDS = 3600  # About 100 MB of mels.


class Utterances(Dataset[dict[str, Any]]):
    """A clip of a speaker whom the model lacks is given its first speaker."""

    def __init__(self, clips: Sequence[Clip], config: TTSConfig, conventions: Conventions) -> None:
        self.clips, self._trim_db, self._to_mel = clips, config.trim_db, MelTransform(config.mel)
        self._speakers = [conventions.row(clip.speaker) for clip in clips]
        read, table = transcripts.frontend_of(config, conventions.language), Symbols(conventions.symbols)
        self._ids = []
        for clip in clips:
            try:
                self._ids.append(table.encode(read(clip.text or "")))
            except DataError as error:
                raise DataError(f"{clip.path}: its text does not suit this run's model. {error}") from error
        self._remembers = sum(clip.seconds for clip in clips) <= _REMEMBERED_SECONDS
        self._mels: dict[int, Tensor] = {}

    def __len__(self) -> int:
        return len(self.clips)

    def __getitem__(self, index: int) -> dict[str, Any]:
        mel = self._mels[index] if index in self._mels else self.mel(index)
        if self._remembers:
            self._mels[index] = mel
        return {"ids": torch.tensor(self._ids[index]), "speaker": self._speakers[index], "mel": mel}

    def mel(self, index: int) -> Tensor:
        """`[n_mels, frames]`, without the silence at either end."""
        wave = self.clips[index].load(self._to_mel.mel.sample_rate)
        result: Tensor = self._to_mel(wave[_loud_part(wave.numpy(), self._trim_db)] if self._trim_db else wave)
        return result
