"""The small codec at each of its rates, beside Opus, on an unheard voice, and on long recordings. POSIX only.

python benchmarks/codec.py OUT

It trains into OUT, unless that holds the finished run. Opus comes from PyAV, in the m4a extra.
"""

import io
import os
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
from scores import Scorer, train

from dalsegno import data
from dalsegno.recipes.codec.baseline import GriffinLimCodec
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


def compare(codec, name, clips, score):
    reals = [clip.load(RATE) for clip in clips]
    score(f"{name}, recordings", reals, reals, RATE)
    for kbps in (3, 6):
        made = [codec.decode(codec.encode(real, RATE, kbps=kbps), length=len(real)) for real in reals]
        score(f"{name}, this codec up to {kbps} kbit/s", reals, made, RATE)
    baseline = GriffinLimCodec(RATE, codec.rates[-1])
    score(f"{name}, Griffin-Lim at {baseline.kbps} kbit/s", reals, list(map(baseline.round_trip, reals)), RATE)
    for bit_rate in (6000, 8000, 12000):
        sizes, made = zip(*(through_opus(real, bit_rate, 60) for real in reals), strict=True)
        score(f"{name}, Opus at {8 * sum(sizes) * RATE / sum(map(len, reals)) / 1000:.2f} kbit/s", reals, made, RATE)


def long_recordings(run, clips, scratch):
    joined = np.concatenate([soundfile.read(clip.path, dtype="int16")[0] for clip in clips])
    for minutes in (6, 60):
        soundfile.write(scratch / "long.wav", np.resize(joined, minutes * 60 * RATE + 1), RATE)
        for source, out in [("long.wav", "long.dsc"), ("long.dsc", "back.wav")]:
            before = os.times()
            peak = measured("generate", run, scratch / source, "--out", scratch / out)[1]
            print(f"{minutes} min, {source} to {out}: {cpu_since(before):.0f} s, {peak:.0f} MiB")
        assert soundfile.info(scratch / "back.wav").frames == minutes * 60 * RATE + 1


def cpu_since(before):
    now = os.times()
    return now.children_user + now.children_system - before.children_user - before.children_system


def main(test_data, out, scratch):
    run, score = out / "run", Scorer(out / "judged")
    train("codec", "--data", test_data / "prompts", "--out", run)
    trained = LoadedModel(run, None, "cpu")
    print(trained.description)
    with trained.evaluation_clips(None, None, print) as clips:
        print("held-out prompts", *trained.model.evaluate(clips)["rates"], sep="\n")
        compare(trained.model, "prompts", clips, score)
    compare(trained.model, "LJ Speech", data.read(test_data / "ljspeech")[:8], score)
    long_recordings(run, data.read(test_data / "prompts"), scratch)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(require_test_data(), Path(sys.argv[1]), Path(folder))
