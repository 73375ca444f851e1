"""The small codec at each of its rates, beside Opus, on an unheard voice, and on long recordings. POSIX only.

python benchmarks/codec.py runs/codec

It trains into that folder, unless that holds the finished run. Opus comes from PyAV, in the m4a extra.
"""

import io
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import av
import numpy as np
import soundfile
import soxr
import torch
from corpora import require_test_data
from data import measured

from dalsegno import data
from dalsegno.recipes.common.metrics import stoi
from dalsegno.recipes.engine.loaded_model import LoadedModel

RATE = 16000


def through_opus(wave, bit_rate, milliseconds):
    """The bytes of the packets alone, and the decoded wave. Ogg's headers would count heavily against short clips."""
    file, options = io.BytesIO(), {"application": "voip", "frame_duration": str(milliseconds), "vbr": "on"}
    with av.open(file, "w", format="ogg") as container:
        stream = container.add_stream("libopus", RATE, options, layout="mono", bit_rate=bit_rate)
        frame = av.AudioFrame.from_ndarray(wave.numpy()[None], "flt", "mono")
        frame.sample_rate, frame.pts = RATE, 0
        packets = [*stream.encode(frame), *stream.encode()]
        size = sum(packet.size for packet in packets)
        container.mux(packets)
    samples, rate = soundfile.read(io.BytesIO(file.getvalue()), dtype="float32")
    samples = np.pad(soxr.resample(samples, rate, RATE), (0, len(wave)))[: len(wave)]
    return size, torch.from_numpy(samples)


def opus(clips):
    waves = [clip.load(RATE) for clip in clips]
    for bit_rate, milliseconds in [(6000, 20), (6000, 60), (8000, 60), (12000, 60)]:
        sizes, made = zip(*(through_opus(wave, bit_rate, milliseconds) for wave in waves), strict=True)
        kbps = 8 * sum(sizes) * RATE / sum(map(len, waves)) / 1000
        scores = [score for pair in zip(waves, made, strict=True) if (score := stoi(*pair, RATE)) is not None]
        print(f"Opus set to {bit_rate}, {milliseconds} ms frames: {kbps:.2f} kbit/s, STOI {np.mean(scores):.3f}")


def long_recordings(run, clips, scratch):
    joined = np.concatenate([soundfile.read(clip.path, dtype="int16")[0] for clip in clips])
    for minutes in (3, 30):
        soundfile.write(scratch / "long.wav", np.resize(joined, minutes * 60 * RATE + 1), RATE)
        for source, out in [("long.wav", "long.dsc"), ("long.dsc", "back.wav")]:
            before = os.times()
            peak = measured("generate", run, scratch / source, "--out", scratch / out)[1]
            print(f"{minutes} min, {source} to {out}: {cpu_since(before):.0f} s, {peak:.0f} MiB")
        assert soundfile.info(scratch / "back.wav").frames == minutes * 60 * RATE + 1


def cpu_since(before):
    now = os.times()
    return now.children_user + now.children_system - before.children_user - before.children_system


def main(test_data, run, scratch):
    before = os.times()
    words = ["train", "codec", "--data", test_data / "prompts", "--out", run]
    subprocess.run([sys.executable, "-m", "dalsegno", *words], check=True)
    print(f"training: {cpu_since(before) / 60:.1f} min of CPU time")
    trained = LoadedModel(run, None, "cpu")
    print(trained.description)
    with trained.evaluation_clips(None, None, print) as clips:
        print("held-out prompts", *trained.model.evaluate(clips)["rates"], sep="\n")
        opus(clips)
    unheard = data.read(test_data / "ljspeech")[:8]
    print("an unheard voice", trained.model.evaluate(unheard)["rates"][-1], sep="\n")
    opus(unheard)
    long_recordings(run, data.read(test_data / "prompts"), scratch)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(require_test_data(), Path(sys.argv[1]), Path(folder))
