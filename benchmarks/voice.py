"""The pitch tracker against an annotation, and the voice recipe's sound, band, memory and conversions.

python benchmarks/voice.py OUT [pitch] [song] [digits] [encoders] [default] [band] [memory] [joins]

Runs stay in OUT, and one that is finished there is not trained again. `joins` needs `memory`. The judges are other
projects': librosa's pYIN and MFCCs, scikit-learn's logistic regression, Distill-MOS, Resemblyzer and Whisper.
The sounds that `default` scores stay in OUT/judged.
"""

import os
import random
import subprocess
import sys
import warnings
from pathlib import Path
from unittest import mock

import librosa
import numpy as np
import scipy.signal
import soundfile
import soxr
import torch
from corpora import require_test_data, split_lj_speech
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from dalsegno import audio, data, recipes
from dalsegno.recipes.common import judges
from dalsegno.recipes.common.asr import SpeechRecognizer, count_word_edits
from dalsegno.recipes.voice import inference
from dalsegno.recipes.voice.mels import stream_mel

LAYER_7_AND_REFINER = "content.layer=7", "refiner=true"
MINUTES = {"cepstra": (6, 60), "default": (2, 12), "vocoded": (6, 60)}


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
    dalsegno("train", "voice", "--data", out / "song.wav", "--out", out / "song", *LAYER_7_AND_REFINER, "steps=1500")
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
    dalsegno("train", "voice", *lists, "--out", out / "digits", *LAYER_7_AND_REFINER)
    dalsegno("train", "vocoder", *lists, "--out", out / "vocoder", "steps=600")
    dalsegno("evaluate", out / "digits", "--data", out / "test.txt", "--vocoder", out / "vocoder")

    voice, vocoder = recipes.load(out / "digits"), recipes.load(out / "vocoder")
    rate, test, train = voice.sample_rate, parts["test"], parts["train"]
    known = np.stack([timbre(clip.load(rate), rate) for clip in train])
    classifiers = {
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
        right = [f"{judge.score(points[:, taken], speakers):.0%} by {by}" for by, (judge, taken) in classifiers.items()]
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


def other_speakers(test_data, *, scoring):
    """Sentences in English and in Mandarin by unheard speakers: some to choose on, some to score."""
    english = [clip for clip in data.read(test_data / "prompts/filelist.txt") if 4 < clip.seconds < 8]
    mandarin = data.read(test_data / "mandarin/aishell1/filelist.txt")
    return {"en": english[scoring::2][:8], "zh": mandarin[scoring::2][:8]}


class Listener:
    """Quality on pairs of clips joined, and similarity to the centroid of the real clips."""

    def __init__(self, real, rate):
        self.rate, self.quality, self.speaker = rate, judges.QualityJudge(), judges.SpeakerJudge()
        self.real = [self.speaker.embed(wave, rate) for wave in real]

    def __call__(self, waves):
        quality = np.mean([self.quality.score(waves[n : n + 2], self.rate) for n in range(0, len(waves), 2)])
        similarity = np.mean([judges.speaker_similarity(self.speaker.embed(w, self.rate), self.real) for w in waves])
        return f"quality {quality:.2f}, similarity {similarity:.3f}"


def in_range(voice, wave, target):
    """The wave converted, with its median pitch moved to that of the `target` wave."""
    tracks = (audio.pitch(each, voice.sample_rate, 256) for each in (wave, target))
    source, wanted = (track.hertz[track.voiced].median() for track in tracks)
    return voice.convert(wave, transpose=round(12 * np.log2(float(wanted / source))))


def untrained(run):
    """The voice as it was at step 0, when both filters are flat."""
    voice = recipes.load(run)
    synthesiser = voice._voice.synthesiser
    for weight in (*synthesiser.stack.head.parameters(), synthesiser.colours.weight):
        torch.nn.init.zeros_(weight)
    return voice


def encoders(test_data, out):
    """Short runs on LJ Speech with the layers that voice_encoders.py leaves in the running."""
    lists, _ = split_lj_speech(test_data, out)
    real = [clip.load(22050) for clip in data.read(out / "lj-val.txt")]
    listen, sources = Listener(real, 22050), other_speakers(test_data, scoring=False)
    candidates = {"facebook/wav2vec2-base-960h": (3, 7), "openai/whisper-base": (3, 5)}
    for name, layer in ((name, layer) for name, layers in candidates.items() for layer in layers):
        run = out / f"{Path(name).name}-{layer}"
        dalsegno(
            "train", "voice", *lists, "--out", run, f"content.encoder={name}", f"content.layer={layer}", "steps=400"
        )
        voice = recipes.load(run)
        for language, clips in sources.items():
            waves = [in_range(voice, clip.load(22050), real[0]) for clip in clips]
            print(f"encoders, {run.name}, {language}: {listen(waves)}", flush=True)


def default(test_data, out):
    """The default voice on LJ Speech: it rebuilds five unheard clips, and converts other speakers."""
    lists, held_out = split_lj_speech(test_data, out)
    dalsegno("train", "voice", *lists, "--out", out / "default")
    voice, flat = recipes.load(out / "default"), untrained(out / "default")
    rate, to_mel = voice.sample_rate, audio.MelTransform(audio.Mel())
    real = [clip.load(rate) for clip in held_out]
    versions = {
        "recordings": real,
        "griffin-lim": [audio.griffin_lim(to_mel(wave), to_mel.mel) for wave in real],
        "untrained": [flat.convert(wave) for wave in real],
        "rebuilt": [voice.convert(wave) for wave in real],
    }
    for language, clips in other_speakers(test_data, scoring=True).items():
        sources = [clip.load(rate) for clip in clips]
        pair = {f"{language}-source": sources, f"{language}-converted": [in_range(voice, w, real[0]) for w in sources]}
        for name, waves in pair.items():
            heard = zip(clips, SpeechRecognizer(language).transcribe(waves, rate), strict=True)
            edits = [count_word_edits(clip.text, text, language) for clip, text in heard]
            # At most 100% a clip, since Whisper may repeat a phrase without end.
            rate_of_errors = np.average([min(each.rate, 1) for each in edits], weights=[each.words for each in edits])
            print(f"default, {name}: word error {rate_of_errors:.0%}", flush=True)
        versions |= pair
    listen = Listener(real, rate)
    for name, waves in versions.items():
        for number, wave in enumerate(waves):
            audio.save(out / "judged" / name / f"{number}.wav", wave, rate)
        print(f"default, {name}: {listen(waves)}", flush=True)


def band(test_data, out):
    """`small-44k` on the song's first three quarters. It sings the last, and the high bands are compared."""
    wave, rate, _, _ = annotated(test_data)
    first = len(wave) * 3 // 4
    audio.save(out / "song-44k.wav", wave[:first], rate)
    dalsegno(
        "train", "voice", "--preset", "small-44k", "--data", out / "song-44k.wav", "--out", out / "44k", "steps=300"
    )
    real, voice = wave[first:], recipes.load(out / "44k")
    made = voice.convert(real)

    def through(mel):
        resampled = torch.from_numpy(soxr.resample(made.numpy(), rate, mel.sample_rate))
        return soxr.resample(audio.griffin_lim(audio.MelTransform(mel)(resampled), mel).numpy(), mel.sample_rate, rate)

    def band_powers(samples):
        hertz, _, power = scipy.signal.spectrogram(np.asarray(samples)[: len(real) - 2048], rate, "hann", 2048, 1024)
        return [power[(hertz >= a) & (hertz < b)].sum(0) + 1e-20 for a, b in ((8.2e3, 11e3), (11e3, 16e3), (16e3, 2e4))]

    versions = {
        "small-44k": made,
        "untrained": untrained(out / "44k").convert(real),
        "through its mel": through(voice._config.mel),
        "through the mel of small": through(audio.Mel()),
        "the recording at 22.05 kHz": soxr.resample(soxr.resample(real.numpy(), rate, 22050), 22050, rate),
    }
    for name, samples in versions.items():
        cells = [
            f"{10 * np.log10(ours.sum() / true.sum()):+.1f} dB, r {np.corrcoef(np.log(ours), np.log(true))[0, 1]:.2f}"
            for ours, true in zip(band_powers(samples), band_powers(real), strict=True)
        ]
        print(f"band, {name}, in 8.2-11, 11-16 and 16-20 kHz:", " | ".join(cells), flush=True)


def memory(test_data, out):
    """The peak memory of `generate` with briefly trained models, on LJ Speech repeated to each length."""
    lists, _ = split_lj_speech(test_data, out)
    dalsegno("train", "voice", *lists, "--out", out / "brief-cepstra", "steps=200", "content.encoder=cepstra")
    dalsegno("train", "voice", *lists, "--out", out / "brief-default", "steps=200")
    dalsegno("train", "voice", *lists, "--out", out / "brief-vocoded", "--preset", "tiny")
    dalsegno("train", "vocoder", *lists, "--out", out / "brief-vocoder", "--preset", "tiny")
    speech = np.concatenate([clip.load(44100).numpy() for clip in data.read(test_data / "ljspeech")])
    relay = "import resource as r, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    relay += "u = r.getrusage(r.RUSAGE_CHILDREN); print(u.ru_maxrss, u.ru_utime + u.ru_stime)"
    for name, lengths in MINUTES.items():
        options = ["--vocoder", out / "brief-vocoder"] if name == "vocoded" else []
        for minutes in lengths:
            source, target = out / f"{minutes}min.wav", out / f"{minutes}min-{name}.wav"
            soundfile.write(source, np.resize(speech, minutes * 60 * 44100), 44100)
            words = "-m", "dalsegno", "generate", out / f"brief-{name}", source, "--out", target, *options
            printed = subprocess.check_output(
                [sys.executable, "-c", relay, sys.executable, *map(str, words)], text=True
            )
            peak, seconds = map(float, printed.split()[-2:])
            mib = peak / (2**20 if sys.platform == "darwin" else 1024)
            print(f"memory, {name}, {minutes} minutes: {mib:.0f} MiB, {seconds:.0f} CPU seconds", flush=True)


def joins(test_data, out):
    """The longer outputs' mel error where chunks meet, beside that of as many frames at every other offset."""

    def log_mel(name):
        wave = audio.load(out / name, 22050)[0]
        return torch.cat(list(stream_mel(audio.MelTransform(audio.Mel()), wave.split(2**20), len(wave) // 256)), 1)

    # The model, and in frames the joins' period, how far before it they begin, and their width.
    places = {
        "the synthesiser's joins": ("cepstra", 2048, 2, 4),
        "the encoder's fades": ("default", 8 * 22050 / 256, 0, 2 * 22050 / 256),
        "the refiner's joins": ("vocoded", 2048, 2, 4),
        "the vocoder's joins": ("vocoded", 1536, 2, 12),
    }
    for place, (name, period, lead, width) in places.items():
        length = f"{MINUTES[name][-1]}min"
        errors = (log_mel(f"{length}-{name}.wav") - log_mel(f"{length}.wav")).abs().mean(0).numpy()
        starts = (np.arange(1, len(errors) // period - 1) * period).round().astype(int) - lead
        frames = starts[:, None] + np.arange(round(width))
        others = [errors[frames + shift].mean() for shift in range(round(width), round(period - width))]
        low, high = np.percentile(others, [2.5, 97.5])
        print(f"joins, {len(starts)} of {place}: {errors[frames].mean():.3f}; elsewhere {low:.3f} to {high:.3f}")

    voice, wave = recipes.load(out / "brief-cepstra"), audio.load(out / "2min.wav", 22050)[0]
    chunked = voice.convert(wave)
    with mock.patch.object(inference, "CHUNK", len(wave) // 256 + 1):
        print(f"joins, two minutes in chunks and in one pass: {(voice.convert(wave) - chunked).abs().max():.1e} apart")


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "The wave: ")  # Leaving the trained range is the point here.
    test_data, out = require_test_data(), Path(sys.argv[1]).resolve()
    out.mkdir(parents=True, exist_ok=True)
    parts = {part.__name__: part for part in (pitch, song, digits, encoders, default, band, memory, joins)}
    for name in sys.argv[2:] or parts:
        parts[name](test_data, out)
