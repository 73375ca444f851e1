"""Train the small text-to-speech model on joined recordings, and measure it on strings that it has not seen.

    python benchmarks/tts.py digits WORK [key=value ...]
    python benchmarks/tts.py syllables WORK [key=value ...]

WORK keeps the strings and the run, so a second call only measures.
"""

import json
import os
import random
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import torch
from corpora import require_test_data

from dalsegno import audio, data, recipes
from dalsegno.text import Frontend

RATE, GAP_SECONDS = 22050, 0.1
TRAINING_STRINGS, TEST_STRINGS = 1500, 50
SPEAKER, TEST_TAKES = "jackson", range(5)
DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
# A character for each recorded syllable, tones 1 to 4.
HANZI = "妈麻马骂八拔靶爸衣姨椅亿屋吴五雾迂鱼雨玉诗十史市汤糖躺烫清晴请庆灰回毁汇靴学雪穴"


def strings(rng, words, count, unlike=()):
    """Strings of two to five words, none of them in `unlike`."""
    made = []
    while len(made) < count:
        if (string := tuple(rng.choices(words, k=rng.randint(2, 5)))) not in unlike:
            made.append(string)
    return made


def write(folder, chosen, takes, rng):
    """A corpus with a random take of each word, and silence around the words."""
    gap, rows = torch.zeros(round(GAP_SECONDS * RATE)), []
    for number, string in enumerate(chosen):
        wave = torch.cat([gap, *(part for word in string for part in (rng.choice(takes[word]), gap))])
        audio.save(folder / f"{number:04d}.wav", wave, RATE)
        rows.append(f"{number:04d}.wav|{' '.join(string)}\n")
    (folder / "filelist.txt").write_text("".join(rows), encoding="utf-8")


def train(work, overrides):
    """The model, and the CPU minutes that this call spent on training it."""
    before = os.times()
    command = ["train", "tts", "--data", work / "train" / "filelist.txt", "--out", work / "run", *overrides]
    subprocess.run([sys.executable, "-m", "dalsegno", *command], check=True, stdout=sys.stderr)
    after = os.times()
    spent = after.children_user + after.children_system - before.children_user - before.children_system
    return recipes.load(work / "run"), round(spent / 60, 1)


def digits(source, work, overrides):
    rng = random.Random(0)
    test = strings(rng, DIGITS, TEST_STRINGS)
    training = strings(rng, DIGITS, TRAINING_STRINGS, set(test))
    for name, chosen, numbers in (("train", training, range(5, 50)), ("test", test, TEST_TAKES)):
        if not (work / name / "filelist.txt").exists():
            takes = {
                word: [audio.load(source / "recordings" / f"{digit}_{SPEAKER}_{n}.flac", RATE)[0] for n in numbers]
                for digit, word in enumerate(DIGITS)
            }
            write(work / name, chosen, takes, random.Random(name))
    model, minutes = train(work, overrides)
    return {"cpu_minutes": minutes, **model.evaluate(data.read(work / "test" / "filelist.txt"))}


def syllables(source, work, overrides):
    takes = {clip.text: [clip.load(RATE)] for clip in data.read(source / "filelist.txt")}
    rng, read, test = random.Random(0), Frontend("zh"), {}
    while len(test) < TEST_STRINGS:
        text = "".join(strings(rng, HANZI, 1)[0])
        # The tones are those after sandhi. A pair that makes a word with a neutral tone has no recording.
        if set(said := tuple(read(text).pronunciation.split())) <= takes.keys():
            test[text] = said
    if not (work / "train" / "filelist.txt").exists():
        write(work / "train", strings(rng, list(takes), TRAINING_STRINGS, set(test.values())), takes, rng)
    model, minutes = train(work, overrides)
    to_mel = audio.MelTransform(model.mel)
    references = {
        name: sounds(to_mel, torch.nn.functional.pad(wave, (2205, 2205)))[0] for name, (wave,) in takes.items()
    }
    right = miscounted = 0
    with warnings.catch_warnings(record=True, action="always") as endless:
        for text, said in test.items():
            parts = sounds(to_mel, model.speak(text))
            if len(parts) != len(said):  # Then none of the string's syllables counts as right.
                miscounted += 1
                continue
            for part, name in zip(parts, said, strict=True):
                right += name == min(references, key=lambda other: distance(part, references[other]))
    total = sum(map(len, test.values()))
    figures = {"syllables": total, "right": right, "share": right / total, "strings_miscounted": miscounted}
    return {"cpu_minutes": minutes, **figures, "stop_failures": len(endless)}


def sounds(to_mel, wave):
    """The log-mels `[frames, bands]` of the stretches between silences."""
    mel = to_mel(wave).T.numpy()
    loud = np.concatenate([[False], mel.mean(1) > np.log(to_mel.mel.floor) + 1.5, [False]])
    edges = np.flatnonzero(np.diff(loud)).reshape(-1, 2)
    return [mel[start:end] for start, end in edges if end - start > 5]


def distance(first, second):
    """The mean absolute difference along the best warping of time."""
    cost = np.abs(first[:, None] - second[None]).mean(2)
    row = cost[0].cumsum()
    for line in cost[1:]:
        entry = np.minimum(row, np.concatenate([[np.inf], row[:-1]])) + line
        along = line.cumsum()
        row = np.minimum.accumulate(entry - along) + along
    return row[-1] / sum(cost.shape)


if __name__ == "__main__":
    task, work, *overrides = sys.argv[1:]
    source = require_test_data() / {"digits": "digits", "syllables": "mandarin/syllables"}[task]
    print(json.dumps({"digits": digits, "syllables": syllables}[task](source, Path(work), overrides), indent=2))
