"""How often the voice recipe finds accompaniment, and how often it warns of none.

python benchmarks/voice_accompaniment.py [MUSIC]

MUSIC is a folder of instrumental WAV files, such as those of Debian's asterisk-moh-opsound-wav. The thresholds were
set on the `tuning` half of everything, and only the `scoring` half is scored. The song's halves share their singer.
"""

import sys
from pathlib import Path

import numpy as np
import scipy.signal
import soxr
import torch
from corpora import require_test_data

from dalsegno import audio
from dalsegno.recipes.engine import configure
from dalsegno.recipes.voice.accompaniment import find_accompaniment
from dalsegno.recipes.voice.content import RATE
from dalsegno.recipes.voice.features import FeatureExtractor
from dalsegno.recipes.voice.spool import SpooledWave

CONFIG = configure.build_config("voice", None, (), preset="tiny")
FRAME_RATE = CONFIG.mel.sample_rate / CONFIG.mel.hop_length


def load(paths):
    return [audio.load(path, RATE)[0].numpy() for path in paths]


def half(items, part):
    return items[: len(items) // 2] if part == "tuning" else items[len(items) // 2 :]


def voices(test_data, part):
    """Clean recordings by their kind. The song comes in stretches of 8 s that start 2 s apart."""
    song = half(load(test_data.glob("singing/vocadito/*.flac"))[0], part)
    found = {"singing": [song[start : start + 8 * RATE] for start in range(0, len(song) - 8 * RATE, 2 * RATE)]}
    found["speech"] = [
        wave
        for folder in ("ljspeech", "prompts", "mandarin/aishell1", "mandarin/aishell3")
        for wave in load(half(sorted((test_data / folder).rglob("*.[fw][la]*")), part))
    ]
    if part == "scoring":
        found["speech"] += load(sorted(test_data.glob("wav-forms/found/*_*")))
    return found


def melody(note, length, rng, seconds=(0.4, 1.2)):
    """A recorded note, played at random degrees of a scale, each for a time in the range of `seconds`."""
    note, notes = note[np.argmax(np.abs(note) > 0.1 * np.abs(note).max()) :], []
    while sum(map(len, notes)) < length:
        played = soxr.resample(note, RATE * 2 ** (rng.choice([-5, -3, -1, 0, 2, 4, 5, 7]) / 12), RATE)
        played = played[: int(rng.uniform(*seconds) * RATE)]
        notes.append(played * scipy.signal.windows.tukey(len(played), 0.1))
    return np.concatenate(notes)[:length]


def accompaniments(test_data, music, part):
    """Functions from a length and a generator to a wave. The trumpet is heard only in scoring."""
    bass, flute = load(sorted(test_data.glob("singing/tinysol/*.flac")))

    def excerpt(waves):
        def cut(length, rng):
            wave = waves[rng.integers(len(waves))]
            return np.resize(np.roll(wave, -rng.integers(len(wave))), length)

        return cut

    found = {
        "flute": lambda length, rng: melody(flute, length, rng),
        "fast flute": lambda length, rng: melody(flute[RATE:], length, rng, (0.1, 0.25)),
        "contrabass": lambda length, rng: melody(bass, length, rng),
        "both": lambda length, rng: sum(melody(note / note.std(), length, rng) for note in (bass, flute)),
    }
    if part == "scoring":
        found["trumpet"] = excerpt(load(test_data.glob("singing/trumpet/*.ogg")))
    if music:
        found["music"] = excerpt(load(half(sorted(Path(music).rglob("*.wav")), part)))
    return found


def cases(test_data, music, part):
    """Each row's name and its waves."""
    clean, rng = voices(test_data, part), np.random.default_rng(part == "scoring")
    for kind, waves in clean.items():
        yield f"{kind}, clean", waves
    yield "speech, clean, all in one file", [np.concatenate([0.05 * wave / wave.std() for wave in clean["speech"]])]
    yield "singing, an octave up", [soxr.resample(wave, 2 * RATE, RATE) for wave in clean["singing"]]
    yield "singing, with vibrato", [vibrato(wave) for wave in clean["singing"]]
    for level in (-20, -10):
        yield f"singing, echo at {level} dB", [mix(wave, echo(wave, rng), level) for wave in clean["singing"]]
    long = [wave for wave in clean["speech"] if len(wave) > 4 * RATE]
    for kind, waves in {"singing": clean["singing"] * 2, "speech": long[:: len(long) // 10][:10]}.items():
        yield f"{kind}, noise at -15 dB", [mix(wave, rng.standard_normal(len(wave)), -15) for wave in waves]
        for name, play in accompaniments(test_data, music, part).items():
            for level in (0, -10, -20):
                yield f"{kind}, {name} at {level} dB", [mix(wave, play(len(wave), rng), level) for wave in waves]


def vibrato(wave):
    """A semitone either way, 5.5 times a second."""
    times, speed = np.arange(len(wave)), 2 * np.pi * 5.5 / RATE
    fine = soxr.resample(wave, RATE, 8 * RATE)
    return np.interp(times + 0.06 / speed * np.sin(speed * times), np.arange(len(fine)) / 8, fine).astype(np.float32)


def echo(wave, rng):
    """What a room adds whose sound dies away by 60 dB in a second."""
    return scipy.signal.fftconvolve(wave, rng.standard_normal(RATE) * np.logspace(0, -3, RATE))[: len(wave)]


def mix(voice, other, decibels):
    return (voice + other * voice.std() / other.std() * 10 ** (decibels / 20)).astype(np.float32)


def analyse(wave):
    """The arguments of `find_accompaniment`, as `generate` makes them."""
    spooled = SpooledWave([wave], RATE).resample(CONFIG.mel.sample_rate)
    resampled = spooled.resample(RATE)
    return resampled, FeatureExtractor(CONFIG, torch.device("cpu")).stream(spooled, resampled)[0], FRAME_RATE


if __name__ == "__main__":
    for name, waves in cases(require_test_data(), sys.argv[1] if sys.argv[1:] else None, "scoring"):
        found = sum(find_accompaniment(*analyse(wave)) is not None for wave in waves)
        print(f"{name}: {found} of {len(waves)}, {sum(map(len, waves)) / RATE:.0f} s", flush=True)
