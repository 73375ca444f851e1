"""The peak memory of the vocoder on six minutes and on an hour, and whether its blocks leave seams. POSIX only.

python benchmarks/vocoder_memory.py MODEL
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import soundfile
import torch
from corpora import require_test_data
from data import measured

import dalsegno as ds
from dalsegno.recipes.vocoder.recordings import covering_mel

RATE = 16000  # No preset's, so the recording is resampled too.


def main(model, scratch):
    vocoder = ds.recipes.load(model)
    to_mel, out = ds.audio.MelTransform(vocoder.mel), scratch / "out.wav"
    speech = np.concatenate([clip.load(RATE) for clip in ds.data.read(require_test_data() / "ljspeech")])
    soundfile.write(scratch / "6.wav", np.resize(speech, 360 * RATE), RATE)
    soundfile.write(scratch / "60.wav", np.resize(speech, 3600 * RATE), RATE)
    log_mel = covering_mel(to_mel, ds.audio.load(scratch / "6.wav", vocoder.mel.sample_rate)[0])
    np.save(scratch / "6.npy", log_mel.contiguous())
    np.save(scratch / "60.npy", log_mel.tile(10))
    with torch.no_grad():
        at_once = vocoder._generator(log_mel[None])[0].clamp(-1, 1)
    for suffix in (".wav", ".npy"):
        _, short = measured("generate", model, scratch / f"6{suffix}", "--out", out)
        in_blocks = ds.audio.load(out)[0]
        difference = (in_blocks - at_once[: len(in_blocks)]).abs().max()
        _, long = measured("generate", model, scratch / f"60{suffix}", "--out", out)
        print(f"{suffix}: {short:.0f} MiB for six minutes and {long:.0f} MiB for an hour, {long / short:.2f} times")
        print(f"      six minutes in blocks differ from one pass by at most {difference:.1e}; a 16-bit step is 3.1e-05")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(sys.argv[1], Path(folder))
