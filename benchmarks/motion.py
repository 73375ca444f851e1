"""Trains the motion recipe's small preset on cmu16, and measures its likelihood and its walk.

python benchmarks/motion.py FOLDER      # the run, the walks and their frames stay there; a finished run is reused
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
held_out = [item.clip for item in items]
print("Held out:", *(clip.path.stem for clip in held_out), walker.evaluate(held_out))

# The baseline gets the same inputs and augmented data, and the ridge and spread that suit the held-out clips best.
torch.manual_seed(0)
unused = dict.fromkeys(field.name for field in dataclasses.fields(Setup))
setup = Setup(**unused | {"clips": clips, "conventions": ds.load(run)["conventions"], "cache": out / "cache"})
windows, context = data.Windows(config, setup, body), config.model.context
x, told = data.examples(default_collate([windows[index % len(windows)] for index in range(5000)]), context)
tests = [data.encoded(clip, body) for clip in held_out]
tests = [(body.poses(each.poses)[None], body.control(each.control)[None]) for each in tests]
test_x = torch.cat([poses[:, context:] for poses, _ in tests], 1)
test_told = torch.cat([motion.conditions(*each, context) for each in tests], 1)
linear, scores = flow.Linear(x.shape[2], told.shape[2]), {None: [], config.model.degrees: []}
for ridge in (1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1):
    linear.fit(x, told, ridge)
    for _ in range(30):
        for degrees, each in scores.items():
            each.append(flow.surprise(*linear(test_x, test_told), degrees).mean().item())
        linear.whitening *= 0.95
for degrees, each in scores.items():
    noise = f"Student's t of {degrees:g} degrees" if degrees else "Gaussian"
    print(f"The linear model, {noise}, tuned on the held-out clips: {min(each):.3f} nats a component.")

labels = dict(line.split("\t")[::2] for line in (DATA / "index.tsv").read_text().splitlines()[1:])
real = {name: Gait(motion.load(DATA / name).resampled(config.frame_rate), "y") for name in labels}
for title, names in (("walks", [name for name in labels if "walk" in labels[name]]), ("clips", list(labels))):
    slide = np.average([real[name].slide() for name in names], weights=[len(real[name]._places) for name in names])
    tilt = max(real[name].tilt() for name in names)
    print(f"The {len(names)} real {title}: slide {slide:.3f} heights a second, tilt up to {tilt:.0f} degrees.")

table.write_text("time,x,z\n" + "".join(f"{t},{x * METRE:.2f},{z * METRE:.2f}\n" for t, x, z in ROUTE))
target = paths.on_ground(paths.through(*waypoints.read(table, "y", walker.pace), config.frame_rate))
for temperature in (0.7, 1.0):
    rows, began = [], time.process_time()
    for seed in range(10):
        (file,) = walker.generate(table, out / f"walk_{temperature}_{seed}.bvh", temperature=temperature, seed=seed)
        gait, standing = Gait(made := motion.load(file), "y"), Gait(made[STANDING], "y")
        astray = np.linalg.norm((made.positions()[:, 0] - target)[:, ::2], axis=1).max() / METRE
        rows.append([gait.slide(), len(gait.steps()), gait.alternation(), len(standing.steps()), gait.tilt(), astray])
    print(f"Temperature {temperature}, {(time.process_time() - began) / 10:.1f} CPU seconds a walk:")
    names = ("slide", "steps", "alternation", "steps while standing", "tilt", "metres from the path")
    for name, values in zip(names, np.array(rows).T, strict=True):
        print(f"  {name:<21} {values.mean():.3f}, from {values.min():.3f} to {values.max():.3f}")

places, parents = motion.load(out / "walk_0.7_0.bvh").positions(), list(walker.skeleton.parents)
for first in range(0, 600, 60):
    (out / f"frames_{first:03d}.png").write_bytes(reels.sheet([places[first : first + 22]], parents))
