"""How many planted defects `check` finds, and how many untouched clips it flags.

python benchmarks/defects.py [--half tuning] [--plain] [--rounds 5]

Each corpus is halved by a hash of its file names. The thresholds were set on the `tuning` half, and the `scored` half
gives the figures. In each round, one prompt of the half gets each defect at each strength, and the rest are untouched.
"""

import argparse
import contextlib
import dataclasses
import io
import json
import tempfile
import zlib
from collections import Counter
from pathlib import Path

import numpy as np
import scipy.signal
import soundfile
import soxr
from corpora import require_test_data

from dalsegno import cli, data

RATE = 16000
# Each defect's weak and strong form, and the kinds of problem that name it rightly.
DEFECTS = {
    "swapped_text": (("of the same length", "any"), {"wrong-text"}),
    "wrong_words": ((1, 3), {"wrong-text"}),
    "missing_words": ((1, 3), {"wrong-text"}),
    "extra_words": ((1, 3), {"wrong-text"}),
    "cut_off": ((0.2, 0.6), {"cut-off"}),
    "no_speech": (("music", "noise"), {"no-speech"}),
    "other_speaker": (("woman", "man"), {"other-voice"}),
    "two_speakers": ((-12, -3), {"other-voice"}),
    "hiss": ((-30, -15), {"hiss"}),
    "hum": ((-30, -15), {"hum"}),
    "music": ((-20, -10), {"background"}),
    "reverberation": ((0.4, 0.9), {"reverberation"}),
    "gap": ((1.5, 4), {"long-pause"}),
    "clipping": ((0.01, 0.1), {"clipped"}),
}


def half_of(clips, half):
    return [clip for clip in clips if zlib.crc32(clip.path.name.encode()) % 2 == (half == "scored")]


def load(path):
    wave, rate = soundfile.read(path, always_2d=True)
    return soxr.resample(wave.mean(1), rate, RATE)


def frame_powers(wave):
    return wave[: len(wave) // 160 * 160].reshape(-1, 160).var(1)


def speech_level(wave):
    """The root mean square of the part within 30 dB of the loudest."""
    powers = frame_powers(wave)
    return np.sqrt(powers[powers > powers.max() / 1000].mean())


def at_level(sound, wave, decibels=0):
    return sound * speech_level(wave) / speech_level(sound) * 10 ** (decibels / 20)


class Planter:
    """Makes defects. Each public method takes a wave, its text and a strength, and returns a wave and a text."""

    def __init__(self, test_data, half, rng):
        self.rng = rng
        self.texts = [clip.text for clip in half_of(data.read(test_data / "prompts"), half)]
        self.words = sorted({word.lower() for text in self.texts for word in text.split() if word.isalpha()})
        self.woman = half_of(data.read(test_data / "ljspeech"), half)
        man = "theo" if half == "scored" else "jackson"
        self.man = [clip for clip in data.read(test_data / "digits") if man in clip.path.name]
        self.notes = [load(path) for path in sorted((test_data / "singing/tinysol").rglob("*.flac"))]

    def swapped_text(self, wave, text, which):
        others = [each for each in self.texts if each.lower() != text.lower()]
        if which != "any":
            others = sorted(others, key=lambda each: abs(len(each) - len(text)))[:5]
        return wave, self._pick(others)

    def wrong_words(self, wave, text, count):
        words = text.split()
        for place in self.rng.choice(self._spoken(words), count, replace=False):
            words[place] = self._pick([each for each in self.words if each not in words[place].lower()])
        return wave, " ".join(words)

    def missing_words(self, wave, text, count):
        words = text.split()
        gone = self.rng.choice(self._spoken(words), count, replace=False)
        return wave, " ".join(word for place, word in enumerate(words) if place not in gone)

    def extra_words(self, wave, text, count):
        words = text.split()
        for _ in range(count):
            words.insert(self.rng.integers(len(words) + 1), self._pick(self.words))
        return wave, " ".join(words)

    def cut_off(self, wave, text, seconds):
        """So much of the speech is lost, at one end or the other."""
        powers = frame_powers(wave)
        first, last = np.flatnonzero(powers > powers.max() / 300)[[0, -1]] * 160
        lost = round(seconds * RATE)
        return (wave[first + lost :] if self.rng.random() < 0.5 else wave[: last - lost]), text

    def no_speech(self, wave, text, sound):
        noise = scipy.signal.lfilter([1], [1, -0.9], self.rng.normal(size=len(wave)))
        return at_level(self._tune(len(wave)) if sound == "music" else noise, wave, -6), text

    def other_speaker(self, wave, text, who):
        """With the right text and level. The woman is filtered to the prompt's spectrum, as by one microphone."""
        clips = [self._pick(self.woman)] if who == "woman" else [self._pick(self.man) for _ in range(5)]
        other = np.concatenate([np.pad(load(clip.path), 800) for clip in clips])
        other += at_level(self.rng.normal(size=len(other)), other, -65)  # So that digital silence gives nothing away.
        if who == "woman":
            (hertz, wanted), (_, own) = (scipy.signal.welch(each, RATE, nperseg=64) for each in (wave, other))
            other = np.convolve(other, scipy.signal.firwin2(65, hertz, np.sqrt(wanted / own), fs=RATE), "same")
        return at_level(other, wave), " ".join(clip.text for clip in clips)

    def two_speakers(self, wave, text, decibels):
        """Another voice talks over half of the clip."""
        other = np.resize(load(self._pick(self.woman).path), len(wave) // 2)
        other *= scipy.signal.windows.tukey(len(other), 0.05)
        start = self.rng.integers(len(wave) - len(other))
        return wave + np.pad(at_level(other, wave, decibels), (start, len(wave) - len(other) - start)), text

    def hiss(self, wave, text, decibels):
        noise = scipy.signal.lfilter([1], [1, -self.rng.uniform(0, 0.7)], self.rng.normal(size=len(wave)))
        return wave + at_level(noise, wave, decibels), text

    def hum(self, wave, text, decibels):
        phase = 2 * np.pi * (self._pick([50, 60]) + self.rng.uniform(-0.1, 0.1)) * np.arange(len(wave)) / RATE
        hum = sum(self.rng.uniform(0.2, 1) / k * np.sin(k * phase + self.rng.uniform(0, 7)) for k in range(1, 7))
        return wave + at_level(hum, wave, decibels), text

    def music(self, wave, text, decibels):
        return wave + at_level(self._tune(len(wave)), wave, decibels), text

    def reverberation(self, wave, text, seconds):
        """A room that takes so long to fall by 60 dB. At 0.9 s it returns as much energy as comes directly."""
        times = np.arange(round(seconds * RATE)) / RATE
        response = self.rng.normal(size=len(times)) * 10 ** (-3 * times / seconds) * (times > 0.005)
        response *= np.sqrt(seconds / 0.9) / np.linalg.norm(response)
        response[0] = 1
        return at_level(scipy.signal.fftconvolve(wave, response)[: len(wave) + RATE // 5], wave), text

    def gap(self, wave, text, seconds):
        """At the quietest point of the middle half, filled with noise at the level of the clip's quietest part."""
        powers = frame_powers(wave)
        at = 160 * (len(powers) // 4 + powers[len(powers) // 4 : -len(powers) // 4].argmin())
        pause = self.rng.normal(size=round(seconds * RATE)) * np.sqrt(np.quantile(powers, 0.02))
        return np.concatenate([wave[:at], pause, wave[at:]]), text

    def clipping(self, wave, text, share):
        """This share of the samples is clipped, and the clip is at its old level."""
        limit = np.quantile(np.abs(wave), 1 - share)
        return wave.clip(-limit, limit), text

    def _tune(self, length):
        """Random notes of a real flute and a real double bass."""
        parts = []
        for note in self.notes:
            size = self.rng.integers(RATE // 4, RATE // 2)
            rates = RATE / 2 ** (self.rng.integers(0, 13, length // size + 1) / 12)
            played = [soxr.resample(note[RATE // 2 :], RATE, rate)[:size] for rate in rates]
            part = np.concatenate([each * scipy.signal.windows.tukey(size, 0.1) for each in played])[:length]
            parts.append(part / part.std())
        return sum(parts)

    def _spoken(self, words):
        return [place for place, word in enumerate(words) if any(map(str.isalnum, word))]

    def _pick(self, items):
        return items[self.rng.integers(len(items))]


def plant(test_data, half, number, folder):
    """The clips of one round, and the defect and strength of each path that has one."""
    rng = np.random.default_rng([number, half == "scored"])
    planter, clips, planted = Planter(test_data, half, rng), half_of(data.read(test_data / "prompts"), half), {}
    sentences = [index for index, clip in enumerate(clips) if sum(map(str.isalpha, clip.text.split())) >= 4]
    chosen = iter(rng.permutation(sentences))
    for defect, (strengths, _) in DEFECTS.items():
        for strength in strengths:
            index = next(chosen)
            wave, text = getattr(planter, defect)(load(clips[index].path), clips[index].text, strength)
            path = folder / f"{half}-{number}-{len(planted)}.wav"
            soundfile.write(path, np.round(wave / max(np.abs(wave).max() / 0.97, 1) * 32768).astype(np.int16), RATE)
            clips[index], planted[str(path)] = (
                dataclasses.replace(clips[index], path=path, text=text),
                (defect, strength),
            )
    return clips, planted


def check(clips, folder, plain):
    """The kinds of problem that `dalsegno check` reports for each path."""
    rows = [json.dumps({"path": str(clip.path), "text": clip.text}) for clip in clips]
    (folder / "list.jsonl").write_text("\n".join(rows))
    with contextlib.redirect_stdout(io.StringIO()) as output, contextlib.suppress(SystemExit):
        cli.main(["check", str(folder / "list.jsonl"), "--json", *["--listen"] * (not plain)])
    kinds = {str(clip.path): set() for clip in clips}
    for problem in json.loads(output.getvalue())["problems"]:
        kinds.get(problem["path"], set()).add(problem["kind"])
    return kinds


def main(test_data, folder, half, rounds, plain):
    found, named, bystanders = Counter(), Counter(), []
    for number in range(rounds):
        clips, planted = plant(test_data, half, number, folder)
        for path, kinds in check(clips, folder, plain).items():
            if path in planted:
                found[planted[path]] += bool(kinds)
                named[planted[path]] += bool(kinds & DEFECTS[planted[path][0]][1])
            else:
                bystanders.append(bool(kinds))
    print(f"Of {rounds} each: found (and named rightly)")
    for defect, (strengths, _) in DEFECTS.items():
        cells = (f"{each!s:>20}: {found[defect, each]} ({named[defect, each]})" for each in strengths)
        print(f"{defect:15}", *cells)
    total = 2 * len(DEFECTS) * rounds
    print(f"Found {found.total()} of {total} ({found.total() / total:.1%}), and named {named.total()} rightly.")
    print(f"Flagged {np.mean(bystanders):.1%} of the untouched prompts beside them.")
    for name in ("prompts", "ljspeech", "mandarin/aishell1"):
        clips = half_of(data.read(test_data / name), half)
        flagged = {Path(path).name: sorted(kinds) for path, kinds in check(clips, folder, plain).items() if kinds}
        print(f"Untouched {name}: {len(flagged)} of {len(clips)} flagged. {flagged or ''}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--half", choices=["scored", "tuning"], default="scored")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--plain", action="store_true", help="check without --listen")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(require_test_data(), Path(scratch), **vars(options))
