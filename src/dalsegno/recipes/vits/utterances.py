"""Clips as the wave, phoneme ids and speaker that VITS trains on."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.data import Dataset

from dalsegno.audio.io import non_silent_range
from dalsegno.data.clips import Clip
from dalsegno.errors import DataError
from dalsegno.recipes.vits.config import VitsConfig
from dalsegno.recipes.vits.phonemes import Phonemizer


class Utterance(NamedTuple):
    """A clip's samples, its int64 phoneme ids, and its speaker's row in the embedding."""

    wave: Tensor
    ids: Tensor
    speaker: int


class Utterances(Dataset[Utterance]):
    """A data set of clips, without the silence at their ends. A speaker whom the model lacks becomes its first.

    A wave is a whole number of frames. Silence is added where it would have fewer than `min_frames`, or fewer than
    its text has tokens, so that every item can be aligned.

    Attributes:
        ids, speakers: Those of each item, to read without loading its audio.
    """

    def __init__(
        self, clips: Sequence[Clip], config: VitsConfig, metadata: Mapping[str, Any], *, min_frames: int = 1
    ) -> None:
        self.clips, self._config, self._min_frames = clips, config, min_frames
        rows = {name: row for row, name in enumerate(metadata["speakers"])}
        self.speakers = [rows.get(clip.speaker or "", 0) for clip in clips]
        phonemizer = Phonemizer(config.phonemes, metadata)
        self.ids: list[list[int]] = []
        for clip in clips:
            try:
                self.ids.append(phonemizer.clip_ids(clip.text or ""))
            except DataError as error:
                raise DataError(f"{clip.path}: its text does not suit this run's model. {error}") from error

    def __len__(self) -> int:
        return len(self.clips)

    def __getitem__(self, index: int) -> Utterance:
        config, ids = self._config, self.ids[index]
        wave = self.clips[index].load(config.sample_rate)
        if config.trim_db:
            wave = wave[non_silent_range(wave.numpy(), config.trim_db)]
        frames = max(len(wave) // config.model.hop_length, len(ids), self._min_frames)
        wave = functional.pad(wave, (0, frames * config.model.hop_length - len(wave)))
        return Utterance(wave, torch.tensor(ids), self.speakers[index])

    def clip(self, index: int) -> Clip:
        """The clip behind an item."""
        return self.clips[index]
