"""The small vocoder on five clips of LJ Speech that it has not heard, beside its baselines.

python benchmarks/vocoder.py OUT

It trains the default generator and the Fourier one into OUT, unless that holds the finished runs.
"""

import sys
from pathlib import Path

from corpora import require_test_data, split_lj_speech
from scores import Scorer, train

from dalsegno import audio, recipes
from dalsegno.recipes.vocoder import config, model


def main(test_data, out):
    out.mkdir(parents=True, exist_ok=True)
    options, clips = split_lj_speech(test_data, out)
    default, score = config.VocoderConfig(recipe="vocoder"), Scorer(out / "judged")
    rate, untrained = default.mel.sample_rate, model.build_generator(default).eval()
    reals = [clip.load(rate) for clip in clips]
    mels = [audio.MelTransform(default.mel)(real) for real in reals]
    score("recordings", reals, reals, rate)
    score("Griffin-Lim", reals, [audio.griffin_lim(mel, default.mel) for mel in mels], rate)
    score("untrained", reals, [model.synthesize(untrained, mel) for mel in mels], rate)
    for generator in ("source-filter", "fourier"):
        train("vocoder", *options, "--out", out / generator, f"generator={generator}")
        vocoder = recipes.load(out / generator)
        score(generator, reals, [vocoder.synthesize(mel) for mel in mels], rate)


if __name__ == "__main__":
    main(require_test_data(), Path(sys.argv[1]))
