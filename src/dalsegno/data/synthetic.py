"""A small speech-like corpus from a formant synthesiser, for trying things without recordings."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dalsegno import audio

_RATE = 22050
_CLIPS = 32
# The first three formants of each vowel, and the centre of each consonant's noise, in Hz.
_VOWELS = {
    "a": (780, 1250, 2650),
    "e": (480, 1950, 2600),
    "i": (300, 2300, 3000),
    "o": (480, 850, 2550),
    "u": (330, 750, 2400),
}
_NOISES = {"s": 6500, "sh": 3200, "f": 4800, "h": 1500}
_NASALS = {"m": (260, 1000, 2300), "n": (260, 1600, 2700)}


def write(folder: Path) -> Path:
    """Put the corpus in `folder`, with a transcript beside each clip. Clips that are there already stay."""
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(_CLIPS):
        path = folder / f"babble-{number:02d}.wav"
        if not path.exists():
            text, wave = synthesize_utterance(
                np.random.RandomState(number)
            )  # Its streams are frozen; Generator's are not.
            path.with_suffix(".txt").write_text(text + "\n", encoding="utf-8")
            audio.save(path, wave, _RATE)
    return folder


def synthesize_utterance(rng: np.random.RandomState) -> tuple[str, NDArray[np.float64]]:
    syllables = [(str(rng.choice([*_NOISES, *_NASALS])), str(rng.choice([*_VOWELS]))) for _ in range(rng.randint(5, 9))]
    # Targets to glide between: seconds since the last, voicing, noise, its centre, pitch, formants.
    pitch = rng.uniform(130, 190)
    targets: list[tuple[float, ...]] = [(0, 0, 0, 3000, pitch, *_VOWELS["a"]), (0.08, 0, 0, 3000, pitch, *_VOWELS["a"])]
    for consonant, vowel in syllables:
        pitch *= rng.uniform(0.93, 1.03)
        center, accent = _NOISES.get(consonant, 3000), pitch * rng.uniform(0.9, 1.25)
        onset = (
            (0.35, 0, center, pitch, *_NASALS[consonant])
            if consonant in _NASALS
            else (0, 1, center, pitch, *_VOWELS[vowel])
        )
        targets += [(0.04, *onset), (0.05, *onset), (0.04, 1, 0.02, center, accent, *_VOWELS[vowel])]
        targets.append((rng.uniform(0.07, 0.18), 0.8, 0.02, center, pitch, *_VOWELS[vowel]))
    targets += [(0.06, 0, 0, *targets[-1][3:]), (0.08, 0, 0, *targets[-1][3:])]
    gaps, *columns = np.array(targets).T
    times = np.arange(int(gaps.sum() * _RATE)) / _RATE
    voicing, hiss, centers, f0, *formants = (np.interp(times, gaps.cumsum(), column) for column in columns)

    phase, wave = 2 * np.pi * f0.cumsum() / _RATE, np.zeros_like(times)
    for harmonic in range(1, int(5000 / f0.max())):
        resonance = sum(0.6**rank / (1 + ((harmonic * f0 - peak) / 90) ** 2) for rank, peak in enumerate(formants))
        wave += voicing * (resonance + 0.3 / harmonic**2) * np.sin(harmonic * phase)
    rumble = np.convolve(rng.standard_normal(len(times)), np.hanning(16) / 12, "same")
    wave += hiss * rumble * np.sin(2 * np.pi * centers.cumsum() / _RATE) + (
        1e-3 + 0.01 * voicing
    ) * rng.standard_normal(len(times))
    return " ".join(map("".join, syllables)), wave * rng.uniform(0.4, 0.8) / np.abs(wave).max()
