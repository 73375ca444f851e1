"""The pitch tracker against an annotation, and the voice recipe on a song and on two speakers' digits.

python benchmarks/voice.py OUT [pitch] [song] [digits]

Runs stay in OUT, and one that is finished there is not trained again. The judges are other projects' and never see
the recipe's features: librosa's pYIN and MFCCs, scikit-learn's logistic regression, and Whisper.
"""

import os
import random
import subprocess
import sys
import warnings
from pathlib import Path

import librosa
import numpy as np
import soxr
import torch
from corpora import require_test_data
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from dalsegno import audio, data, recipes
from dalsegno.recipes.common.asr import SpeechRecognizer

ENCODER = "content.encoder=facebook/wav2vec2-base-960h"


def dalsegno(*words):
    before = os.times()
    subprocess.run([sys.executable, "-m", "dalsegno", *map(str, words)], check=True)
    print(f"dalsegno {words[0]}: {sum(os.times()[2:4]) - sum(before[2:4]):.0f} CPU seconds", flush=True)


def annotated(test_data):
    """The song, its rate, and its annotation's times and pitch."""
    folder = test_data / "singing/vocadito"
    return *audio.load(folder / "vocadito_1.flac"), *np.loadtxt(folder / "vocadito_1_f0.csv", delimiter=",").T


def share_right(hertz, voiced, truth):
    """Of the frames that `truth` has as voiced, those that are found voiced and within 50 cents."""
    sung = truth > 0
    return np.mean(np.asarray(voiced)[sung] & (np.abs(1200 * np.log2(np.asarray(hertz)[sung] / truth[sung])) <= 50))


def pitch(test_data, out):
    wave, rate, _, truth = annotated(test_data)
    found = audio.pitch(wave, rate, 256)
    false = found.voiced.numpy()[truth == 0].mean()
    print(f"pitch: {share_right(*found, truth):.1%} of voiced frames right, {false:.1%} of unvoiced ones called voiced")


def song(test_data, out):
    """Train on the first three quarters, and sing the last."""
    wave, rate, _, truth = annotated(test_data)
    first = len(truth) * 3 // 4 // 2 * 2
    audio.save(out / "song.wav", wave[: first * 256], rate)
    audio.save(out / "rest.wav", wave[first * 256 :], rate)
    dalsegno("train", "voice", "--data", out / "song.wav", "--out", out / "song", ENCODER, "steps=1500")
    voice = recipes.load(out / "song")
    rest, truth = audio.load(out / "rest.wav", voice.sample_rate)[0], truth[first::2]
    sung = {"real": (rest, 0)} | {f"{n:+}": (voice.convert(rest, transpose=n), n) for n in (-5, 0, 5)}
    for name, (made, semitones) in sung.items():
        asked = truth * 2 ** (semitones / 12)
        ours = audio.pitch(made, voice.sample_rate, 256)
        pyin = librosa.pyin(made.numpy(), fmin=60, fmax=500, sr=voice.sample_rate, frame_length=1024, hop_length=256)
        shares = (share_right(found[0][: len(asked)], found[1][: len(asked)], asked) for found in (ours, pyin))
        print("song, {}: {:.1%} by our tracker, {:.1%} by pYIN".format(name, *shares), f"of {(asked > 0).sum()} frames")


def digits(test_data, out):
    """Train on takes 10 to 49, choose the checkpoint on 5 to 9, and convert the corpus's test takes, 0 to 4."""
    clips = data.read(test_data / "digits/filelist_speakers.txt")
    parts = {"test": range(5), "val": range(5, 10), "train": range(10, 50)}
    parts = {name: [c for c in clips if int(c.path.stem.split("_")[2]) in takes] for name, takes in parts.items()}
    for name, part in parts.items():
        (out / f"{name}.txt").write_text("".join(f"{c.path}|{c.speaker}|{c.text}\n" for c in part), encoding="utf-8")
    lists = "--data", out / "train.txt", "--val-data", out / "val.txt"
    dalsegno("train", "voice", *lists, "--out", out / "digits", ENCODER)
    dalsegno("train", "vocoder", *lists, "--out", out / "vocoder", "steps=600")
    dalsegno("evaluate", out / "digits", "--data", out / "test.txt", "--vocoder", out / "vocoder")

    voice, vocoder = recipes.load(out / "digits"), recipes.load(out / "vocoder")
    rate, test, train = voice.sample_rate, parts["test"], parts["train"]
    known = np.stack([timbre(clip.load(rate), rate) for clip in train])
    judges = {
        name: (
            make_pipeline(StandardScaler(), LogisticRegression()).fit(known[:, taken], [c.speaker for c in train]),
            taken,
        )
        for name, taken in {"MFCC 1-19": slice(2, None), "with MFCC 0": slice(None)}.items()
    }
    random.Random(0).shuffle(test)
    test.sort(key=lambda clip: clip.speaker)
    real, others = [c.load(rate) for c in test], [{"jackson": "theo", "theo": "jackson"}[c.speaker] for c in test]

    def converted(semitones, **options):
        pairs = zip(real, others, strict=True)
        return [
            voice.convert(w, speaker=s, transpose=semitones * (1 if s == "theo" else -1), **options) for w, s in pairs
        ]

    versions = {
        "real": (real, [c.speaker for c in test]),
        "synthesiser": (converted(4), others),  # The speakers' median pitches are 109 and 136 Hz.
        "refiner+vocoder": (converted(4, vocoder=vocoder), others),
        "synthesiser, not transposed": (converted(0), others),
    }
    recogniser = SpeechRecognizer("en")
    for name, (waves, speakers) in versions.items():
        points = np.stack([timbre(wave, rate) for wave in waves])
        right = [f"{judge.score(points[:, taken], speakers):.0%} by {by}" for by, (judge, taken) in judges.items()]
        # Twenty digits to a window: Whisper is made for sentences, and pays for 30 seconds anyway.
        groups = [slice(start, start + 20) for start in range(0, len(test), 20)]
        strings = [
            torch.cat([torch.cat([w / w.abs().max(), torch.zeros(rate // 2)]) for w in waves[g]]) for g in groups
        ]
        errors = recogniser.errors(strings, rate, [" ".join(c.text for c in test[g]) for g in groups])
        print(f"digits, {name}: the target is picked for {', '.join(right)}; word error {errors.rate:.0%}")


def timbre(wave, rate):
    """The mean and spread of each of 20 MFCCs, in the band that the real clips have, and at one level.

    One speaker was recorded 23 dB below the other, which would tell them apart without hearing a voice.
    """
    samples = soxr.resample((wave / wave.std()).numpy(), rate, 8000)
    cepstra = librosa.feature.mfcc(y=samples, sr=8000, n_mfcc=20, n_fft=256, hop_length=80, n_mels=40)
    return np.column_stack([cepstra.mean(1), cepstra.std(1)]).flatten()


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "The wave: ")  # Leaving the trained range is the point here.
    test_data, out = require_test_data(), Path(sys.argv[1]).resolve()
    out.mkdir(parents=True, exist_ok=True)
    for name in sys.argv[2:] or ("pitch", "song", "digits"):
        {"pitch": pitch, "song": song, "digits": digits}[name](test_data, out)
