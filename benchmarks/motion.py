"""Trains the motion recipe's small preset on cmu16, and measures its likelihood and its walk.

python benchmarks/motion.py FOLDER [FURTHER]

The run, the walks and their frames stay in FOLDER, and a finished run is reused. FURTHER has other clips of the same
person. The held-out clips have had a say in the preset, so only these give a clean likelihood.
"""

import dataclasses
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import default_collate

import dalsegno as ds
from dalsegno import motion
from dalsegno.journal import reels
from dalsegno.motion import paths, waypoints
from dalsegno.motion.gait import Gait
from dalsegno.recipes import corpus
from dalsegno.recipes.motion import data, flow
from dalsegno.recipes.recipe import Setup
from dalsegno.recipes.trained import Trained

DATA = Path(__file__).resolve().parents[2] / "shared" / "data" / "motion" / "cmu16"
METRE = 1 / 0.0564
# Seconds and metres: right and left angles, a bend, a stop of three seconds, and a brisk last stretch.
ROUTE = [(0, 0, 0), (4, 0, 4.4), (8, -4.4, 4.4), (11.5, -7.4, 7), (15, -7.4, 10.6), (18, -7.4, 10.6)]
ROUTE += [(21, -7.4, 13.6), (25, -2.8, 13.6), (30, 3, 9.4)]
STANDING = slice(16 * 20, 17 * 20)

out = Path(sys.argv[1])
run, table = out / "run", out / "route.csv"
command = [sys.executable, "-m", "dalsegno", "train", "motion", "--data", DATA, "--out", run]
subprocess.run(command, check=True, env=os.environ | {"OMP_NUM_THREADS": "1"}, stdout=subprocess.DEVNULL)
print(f"Training took {os.times().children_user + os.times().children_system:.0f} CPU seconds in this start.")

trained = Trained(run, "latest", "cpu")  # Not the best, which the held-out clips have chosen.
config, walker, body = trained.config, trained.model, trained.model._body
clips, items = corpus.divide(corpus.checked(config, DATA, None), dict(ds.load(run)["split"]["held_out"]), print)
measured = {"held out": [item.clip for item in items]}
if sys.argv[2:]:
    measured["further"] = [item.clip for item in corpus.checked(config, Path(sys.argv[2]), None).kept]
for name, each in measured.items():
    print(f"{name.capitalize()}:", *(clip.path.stem for clip in each), walker.evaluate(each))


def examples(clips):
    """All their frames to predict, and the conditions."""
    encoded = [data.encoded(clip, body) for clip in clips]
    pairs = [(body.poses(each.poses)[None], body.control(each.control)[None]) for each in encoded]
    return (
        torch.cat([poses[:, context:] for poses, _ in pairs], 1),
        torch.cat([motion.conditions(*pair, context) for pair in pairs], 1),
    )


# The baseline gets the same inputs and augmented data, and the ridge and spread that suit the held-out clips best.
torch.manual_seed(0)
unused = dict.fromkeys(field.name for field in dataclasses.fields(Setup))
setup = Setup(**unused | {"clips": clips, "conventions": ds.load(run)["conventions"], "cache": out / "cache"})
windows, context = data.Windows(config, setup, body), config.model.context
x, told = data.examples(default_collate([windows[index % len(windows)] for index in range(5000)]), context)
tests = {name: examples(each) for name, each in measured.items()}
linear, scores = flow.Linear(x.shape[2], told.shape[2]), {None: [], config.model.degrees: []}
for ridge in (1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1):
    linear.fit(x, told, ridge)
    for _ in range(30):
        for degrees, rows in scores.items():
            rows.append([flow.surprise(*linear(*test), degrees).mean().item() for test in tests.values()])
        linear.whitening *= 0.95
for degrees, rows in scores.items():
    noise = f"Student's t of {degrees:g} degrees" if degrees else "Gaussian"
    results = ", ".join(f"{name} {score:.3f}" for name, score in zip(tests, min(rows), strict=True))
    print(f"The linear model, {noise}, tuned on the held-out clips, in nats a component: {results}.")


def skate(animation):
    """The mean ground speed of the lower toe, in heights a second. Unlike `slide`, no loss is made of it."""
    toes = animation.positions()[:, [animation.skeleton.names.index(f"{side}ToeBase") for side in ("Left", "Right")]]
    speeds = np.linalg.norm(np.diff(toes[..., ::2], axis=0), axis=2) * animation.frame_rate / animation.skeleton.height
    return np.take_along_axis(speeds, toes[1:, :, 1].argmin(1)[:, None], 1).mean()


labels = dict(line.split("\t")[::2] for line in (DATA / "index.tsv").read_text().splitlines()[1:])
real = {name: motion.load(DATA / name).resampled(config.frame_rate) for name in labels}
for title, names in (("walks", [name for name in labels if "walk" in labels[name]]), ("clips", list(labels))):
    speeds = [[Gait(real[name], "y").slide(), skate(real[name])] for name in names]
    slide, toe = np.average(speeds, 0, [len(real[name]) for name in names])
    tilt = max(Gait(real[name], "y").tilt() for name in names)
    print(f"The {len(names)} real {title}: slide {slide:.3f}, lower toe {toe:.3f}, tilt up to {tilt:.0f} degrees.")

table.write_text("time,x,z\n" + "".join(f"{t},{x * METRE:.2f},{z * METRE:.2f}\n" for t, x, z in ROUTE))
target = paths.on_ground(paths.through(*waypoints.read(table, "y", walker.pace), config.frame_rate))
for temperature in (0.7, 1.0):
    rows, began = [], time.process_time()
    for seed in range(10):
        (file,) = walker.generate(table, out / f"walk_{temperature}_{seed}.bvh", temperature=temperature, seed=seed)
        gait, standing = Gait(made := motion.load(file), "y"), Gait(made[STANDING], "y")
        astray = np.linalg.norm((made.positions()[:, 0] - target)[:, ::2], axis=1).max() / METRE
        steps = len(gait.steps()), gait.alternation(), len(standing.steps())
        rows.append([gait.slide(), skate(made), *steps, gait.tilt(), astray])
    print(f"Temperature {temperature}, {(time.process_time() - began) / 10:.1f} CPU seconds a walk:")
    names = ("slide", "lower toe", "steps", "alternation", "steps while standing", "tilt", "metres from the path")
    for name, values in zip(names, np.array(rows).T, strict=True):
        print(f"  {name:<21} {values.mean():.3f}, from {values.min():.3f} to {values.max():.3f}")

places, parents = motion.load(out / "walk_0.7_0.bvh").positions(), list(walker.skeleton.parents)
for first in range(0, 600, 60):
    (out / f"frames_{first:03d}.png").write_bytes(reels.sheet([places[first : first + 22]], parents))
