"""From clips to training items, and what the model must remember of them: its speakers and their ranges."""

import dataclasses
import itertools
import math
import multiprocessing
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.data import Dataset

from dalsegno import progress
from dalsegno.audio.levels import SILENCE
from dalsegno.data.clips import Clip
from dalsegno.errors import DataError, listing
from dalsegno.recipes.recipe import Setup
from dalsegno.recipes.voice import content, synthesis
from dalsegno.recipes.voice.config import VoiceConfig
from dalsegno.recipes.voice.features import Analyser, Features

UNNAMED = "unnamed"
_PIECE_SECONDS = 15
_PAUSE = 0.01  # Of the amplitude of a recording's loudest part.
_MEMORY_BYTES = 2**31


class Item(NamedTuple):
    """A segment, or a batch of them."""

    features: Features
    speaker: Tensor
    comb: Tensor
    wave: Tensor


def speaker_of(clip: Clip) -> str:
    """The name that a clip is trained under."""
    return clip.speaker or UNNAMED


def pieces(
    clips: Iterable[Clip], tell: Callable[[str], None] = lambda text: None, most_seconds: float = _PIECE_SECONDS
) -> list[Clip]:
    """Each clip, and a long one in equal parts, so that memory stays bounded.

    Parts that are all pause are left out. Each part is analysed at its own level, so the hum in one, or what is left
    of an accompaniment, would pass for the voice.
    """
    result: list[Clip] = []
    pauses: list[Clip] = []
    for clip in clips:
        seconds = clip.seconds
        edges = np.linspace(clip.start, clip.start + seconds, math.ceil(seconds / most_seconds) + 1).tolist()
        parts = [dataclasses.replace(clip, start=a, end=b, text=None) for a, b in itertools.pairwise(edges)]
        if len(parts) <= 1:
            result.append(clip)
            continue
        spreads = [part.load(content.RATE).std().item() for part in parts]
        least = _PAUSE * max(spreads)
        for part, spread in zip(parts, spreads, strict=True):
            (pauses if spread < least else result).append(part)
    if pauses:
        names = listing(dict.fromkeys(str(part.path) for part in pauses))
        tell(f"Left out {sum(part.seconds for part in pauses):,.0f} s of long pauses in {names}.")
    return result


def survey(config: VoiceConfig, setup: Setup) -> dict[str, Any]:
    """The content encoder's fingerprint, and each speaker with the lowest, middle and highest of their pitch in Hz."""
    analyse, parts = Analyser(config, setup.updates.device, setup.cache), pieces(setup.clips, setup.tell)
    sung: dict[str, list[Tensor]] = {}
    for part in progress.counted(parts, len(parts), "Analysing"):
        features = analyse(part.load(config.mel.sample_rate))
        sung.setdefault(speaker_of(part), []).append(features.hertz[features.voiced > 0])
    ranges = {}
    for name in sorted(sung):
        if not len(hertz := torch.cat(sung[name]).numpy()):
            raise DataError(
                f"The clips of the speaker '{name}' have no pitch between {config.pitch.f_min:g} and "
                f"{config.pitch.f_max:g} Hz. Train on one unaccompanied voice, or widen pitch.f_min and pitch.f_max."
            )
        ranges[name] = [round(float(value), 1) for value in np.percentile(hertz, [1, 50, 99])]
    shown = (f"{name} ({low:.0f} to {high:.0f} Hz)" for name, (low, _, high) in ranges.items())
    setup.tell(f"Speakers: {listing(shown)}.")
    return {
        "speakers": list(ranges),
        "pitch": list(ranges.values()),
        "content": {"identity": analyse.encoder.identity, "width": analyse.encoder.width},
    }


class Excerpts(Dataset[Item]):
    """Random segments with their features. An epoch is about as long as the audio.

    The first 2 GiB stay in memory. The rest come from the cache each time.

    Attributes:
        frames: How many each speaker has, by their number.
    """

    def __init__(self, config: VoiceConfig, clips: Sequence[Clip], conventions: Mapping[str, Any], cache: Path) -> None:
        self._config, self._cache, self._pieces = config, cache, pieces(clips)
        self._speakers = {name: number for number, name in enumerate(conventions["speakers"])}
        if new := sorted({speaker_of(clip) for clip in clips} - self._speakers.keys()):
            raise DataError(
                f"The data has speakers that this run did not start with: {listing(new)}. Take them out, or train "
                "a new run on all of it, with --init and this run."
            )
        frames = [piece.seconds * config.mel.sample_rate / config.mel.hop_length for piece in self._pieces]
        self.frames: dict[int, float] = defaultdict(float)
        for piece, count in zip(self._pieces, frames, strict=True):
            self.frames[self._speakers[speaker_of(piece)]] += count
        self._owners = np.repeat(np.arange(len(frames)), np.maximum(np.array(frames) // config.segment, 1).astype(int))
        self._kept: dict[int, tuple[Features, Tensor]] = {}
        self._analyser: Analyser | None = None

    def prepare(self, analyse: Analyser) -> Iterator[tuple[int, Tensor]]:
        """Fill the cache, on whatever device `analyse` has, and give each piece's speaker and content on the way."""
        # A forked worker shares our memory. One that is started anew would be sent a copy.
        start = multiprocessing.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]
        room = 0 if self._config.workers and start != "fork" else _MEMORY_BYTES
        for number, piece in enumerate(progress.counted(self._pieces, len(self._pieces), "Reading features")):
            features = analyse(wave := piece.load(self._config.mel.sample_rate))
            if (room := room - features.content.nbytes - wave.nbytes) > 0:
                self._kept[number] = features, wave
            yield self._speakers[speaker_of(piece)], features.content

    def __len__(self) -> int:
        return len(self._owners)

    def clip(self, index: int) -> Clip:
        """The clip that an item is cut from."""
        return self._pieces[int(self._owners[index])]

    def __getitem__(self, index: int) -> Item:
        mel, length, piece = self._config.mel, self._config.segment, self.clip(index)
        features, wave = self._kept.get(int(self._owners[index])) or self._read(piece)
        count = len(features.hertz)
        # A segment may hang over either end, into silence, so that the ends are drawn as often as the middle.
        frames = torch.arange(length) + torch.randint(-(length // 4), max(count - 3 * length // 4, 0) + 1, ())
        inside = frames.clamp(0, count - 1)
        features = features.each(lambda values: values[inside])
        features = features._replace(
            voiced=features.voiced * (frames == inside), loudness=features.loudness.where(frames == inside, SILENCE)
        )
        first, samples = int(frames[0]) * mel.hop_length, length * mel.hop_length
        wave = functional.pad(wave[max(first, 0) : first + samples], (max(-first, 0), samples))[:samples]
        comb = synthesis.comb(features.hertz, mel.sample_rate, mel.hop_length)
        return Item(features, torch.tensor(self._speakers[speaker_of(piece)]), comb, wave)

    def _read(self, piece: Clip) -> tuple[Features, Tensor]:
        # On the CPU, since a worker cannot use its parent's GPU. The encoder runs only if the cache was deleted.
        self._analyser = self._analyser or Analyser(self._config, torch.device("cpu"), self._cache)
        wave = piece.load(self._config.mel.sample_rate)
        return self._analyser(wave), wave
