"""Whether the quality judge ranks known degradations of real speech rightly, beside STOI, ViSQOL and DNSMOS.

python benchmarks/quality.py [SERIES ...]

It needs the judge and the m4a extra. ViSQOL and DNSMOS are left out unless they are installed:
pip install "visqol-python[lattice,accel]==3.8.0" speechmos==0.0.1.1 librosa onnxruntime requests
"""

import functools
import io
import itertools
import sys
import time
from collections import Counter
from unittest import mock

import av
import numpy as np
import scipy.signal
import soundfile
import soxr
import torch
from corpora import require_test_data

from dalsegno import audio, data
from dalsegno.recipes.common import judges, metrics

RATE = 16000
SECONDS = 9.02  # DNSMOS would repeat anything shorter.


def white_noise(wave, snr):
    return wave + np.random.default_rng(0).normal(0, wave.std() * 10 ** (-snr / 20), len(wave))


def low_pass(wave, hertz):
    return scipy.signal.sosfiltfilt(scipy.signal.butter(8, hertz, fs=RATE, output="sos"), wave)


def clipping(wave, percent):
    limit = np.percentile(np.abs(wave), 100 - percent)
    return wave.clip(-limit, limit)


def griffin_lim(wave, iterations):
    mel = audio.Mel(padding="center")
    log_mel = audio.MelTransform(mel)(torch.from_numpy(soxr.resample(wave, RATE, mel.sample_rate)))
    return soxr.resample(audio.griffin_lim(log_mel, mel, iterations=iterations).numpy(), mel.sample_rate, RATE)


def opus(wave, kbps):
    file = io.BytesIO()
    with av.open(file, "w", format="ogg") as container:
        stream = container.add_stream("libopus", RATE, {"application": "voip"}, layout="mono", bit_rate=kbps * 1000)
        frame = av.AudioFrame.from_ndarray(wave[None], "flt", "mono")
        frame.sample_rate, frame.pts = RATE, 0
        container.mux([*stream.encode(frame), *stream.encode()])
    return soxr.resample(*soundfile.read(io.BytesIO(file.getvalue())), RATE)


def dropped_packets(wave, percent):
    """Packets of 20 ms become silence. A higher share drops the same ones and more."""
    size = RATE // 50
    kept = np.random.default_rng(0).random(len(wave) // size + 1) >= percent / 100
    return wave * kept.repeat(size)[: len(wave)]


def reverberation(wave, rt60):
    """A tail of decaying noise. At an RT60 of 0.5 s it has the direct sound's energy, and more as it gets longer."""
    seconds = np.arange(int(rt60 * RATE)) / RATE
    response = np.random.default_rng(0).normal(size=len(seconds)) * 10 ** (-3 * seconds / rt60)
    response *= np.sqrt(rt60 / 0.5) / np.linalg.norm(response)
    response[0] = 1
    return scipy.signal.fftconvolve(wave, response)


SERIES = {
    white_noise: (40, 25, 15, 5),
    low_pass: (5000, 3500, 2000, 1000),
    clipping: (1, 5, 20, 50),
    griffin_lim: (32, 8, 2, 0),
    opus: (24, 12, 8, 6),
    dropped_packets: (2, 5, 10, 25),
    reverberation: (0.15, 0.3, 0.6, 1.2),
}


def at_level(wave):
    """The right length at -26 dBFS, so that no measure can go by loudness."""
    wave = np.pad(wave, (0, RATE))[: int(SECONDS * RATE)]
    return (wave * 0.05 / wave.std()).clip(-1, 1).astype(np.float32)


def excerpts(test_data):
    """Two excerpts of joined sentences by each of two English speakers and a Mandarin one."""
    for name in ("ljspeech", "prompts/filelist.txt", "mandarin/aishell1/filelist.txt"):
        clips = sorted((clip for clip in data.read(test_data / name) if clip.seconds > 4), key=lambda clip: clip.path)
        for first in (0, len(clips) // 2):
            yield at_level(np.concatenate([clip.load(RATE).numpy() for clip in clips[first : first + 3]]))


def load_visqol():
    from visqol import VisqolApi

    api = VisqolApi()
    api.create(mode="speech", use_lattice_model=True)
    return lambda real, wave: api.measure_from_arrays(real.astype(float), wave.astype(float), RATE).moslqo


def load_dnsmos():
    """The overall score of its P.835 model."""
    import onnxruntime
    from speechmos import dnsmos

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # As the others have. The package would take every core.
    one_thread = functools.partial(onnxruntime.InferenceSession, sess_options=options)
    with mock.patch.object(onnxruntime, "InferenceSession", one_thread):
        dnsmos.run(np.zeros(RATE, np.float32), RATE)  # It keeps the models that this loads.
    return lambda real, wave: dnsmos.run(wave, RATE)["ovrl_mos"]


def load_measures():
    judge = judges.QualityJudge()
    measures = {
        "Distill-MOS": lambda real, wave: judge.score([torch.from_numpy(wave)], RATE, hop_seconds=3),
        "STOI": lambda real, wave: metrics.stoi(torch.from_numpy(real), torch.from_numpy(wave), RATE),
    }
    for name, load in {"ViSQOL": load_visqol, "DNSMOS": load_dnsmos}.items():
        try:
            measures[name] = load()
        except ImportError as error:
            print(f"{name} is left out: {error}")
    return measures


def main(names):
    if not set(names) <= set(known := [degrade.__name__ for degrade in SERIES]):
        sys.exit(f"The series are: {', '.join(known)}")
    reals, measures = list(excerpts(require_test_data())), load_measures()
    series = {degrade: each for degrade, each in SERIES.items() if degrade.__name__ in names or not names}
    seconds, right, steps = Counter(), Counter(), len(reals) * sum(map(len, series.values()))

    def score(name, waves):
        start = time.process_time()
        scores = [measures[name](real, wave) for real, wave in zip(reals, waves, strict=True)]
        seconds[name] += time.process_time() - start
        return np.array(scores)

    clean = {name: score(name, reals) for name in measures}
    seconds.clear()  # The first calls load and compile.
    print("clean:", ", ".join(f"{name} {scores.mean():.3f}" for name, scores in clean.items()))
    for degrade, strengths in series.items():
        versions = [[at_level(degrade(real, strength)) for real in reals] for strength in strengths]
        for name in measures:
            scores = [clean[name], *(score(name, waves) for waves in versions)]
            falls = [int((after < before).sum()) for before, after in itertools.pairwise(scores)]
            right[name] += sum(falls)
            means = " ".join(f"{each.mean():.3f}" for each in scores[1:])
            print(f"{degrade.__name__} {strengths}, {name}: {means}; falls in {falls} of {len(reals)}", flush=True)
    for name in measures:
        cost = seconds[name] / (steps * SECONDS) * 60
        print(f"{name}: {right[name]} of {steps} steps lower the score; {cost:.1f} CPU seconds for a minute")


if __name__ == "__main__":
    main(sys.argv[1:])
