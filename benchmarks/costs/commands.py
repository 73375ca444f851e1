"""Whole commands, start-up included."""

import itertools
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import soundfile
from timing import Row, interleaved, timed

from dalsegno import data

SCRIPT = Path(__file__).with_name("with_librosa.py")


def python(*words):
    return timed(lambda: subprocess.run([sys.executable, *map(str, words)], check=True, capture_output=True))


def help_text(test_data, scratch):
    turns = {"ours": python("-m", "dalsegno", "--help"), "`import torch`": python("-c", "import torch")}
    yield Row("`dalsegno --help`", interleaved(9, turns), 1 / 5)


def an_hour(test_data, scratch):
    """LJ Speech clips, again and again, each a little shifted so that none is a duplicate."""
    source, out, seconds = scratch / "hour", scratch / "out", 0
    source.mkdir()
    for number, clip in enumerate(itertools.cycle(data.read(test_data / "ljspeech"))):
        samples, rate = soundfile.read(clip.path, dtype="int16")
        soundfile.write(source / f"{number}.wav", np.roll(samples, number), rate)
        if (seconds := seconds + len(samples) / rate) >= 3600:
            break
    turns = {"ours": python("-m", "dalsegno", "check", source), "a librosa script": python(SCRIPT, source)}
    yield Row(f"`check` an hour, in {number + 1} clips", interleaved(5, turns), 1 / 2)
    turns = {
        "ours": python("-m", "dalsegno", "prepare", source, "--out", out, "--sample-rate", 16000),
        "a librosa script": python(SCRIPT, source, out),
    }
    turns = {name: lambda t=turn: shutil.rmtree(out, ignore_errors=True) or t() for name, turn in turns.items()}
    yield Row("`prepare` them at 16 kHz", interleaved(5, turns), 1 / 2)
