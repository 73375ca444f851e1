"""Training as a user does, and scoring what a model makes of recordings by every measure that is installed."""

import os
import subprocess
import sys

import numpy as np
import soxr
from quality import RATE, load_measures

from dalsegno import audio
from dalsegno.recipes.common import judges


def train(*words):
    """A run that is finished already is not trained again."""
    before = os.times()
    subprocess.run([sys.executable, "-m", "dalsegno", "train", *map(str, words)], check=True)
    print(f"training: {(sum(os.times()[2:4]) - sum(before[2:4])) / 60:.1f} CPU minutes", flush=True)


class Scorer:
    """Prints a row of scores. Quality is Distill-MOS on pairs of clips joined, and the others are means over clips."""

    def __init__(self, folder):
        self.folder, self.judge = folder, judges.QualityJudge()
        self.measures = {name: measure for name, measure in load_measures().items() if name != "Distill-MOS"}

    def __call__(self, name, reals, waves, rate):
        """The waves also stay in the folder, for listening."""
        waves = [wave[: len(real)].clamp(-1, 1) for real, wave in zip(reals, waves, strict=True)]
        for number, wave in enumerate(waves):
            audio.save(self.folder / name.replace("/", " per ") / f"{number:02}.wav", wave, rate)
        scores = {"quality": [self.judge.score(waves[at : at + 2], rate) for at in range(0, len(waves), 2)]}
        pairs = [
            [soxr.resample(each[: len(wave)].numpy(), rate, RATE).clip(-1, 1) for each in (real, wave)]
            for real, wave in zip(reals, waves, strict=True)
        ]
        for measure_name, measure in self.measures.items():
            scores[measure_name] = [score for pair in pairs if (score := measure(*pair)) is not None]
        print(f"{name}:", *(f"{key} {np.mean(values):.3f}" for key, values in scores.items()), sep="  ", flush=True)
