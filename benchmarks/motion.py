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
from corpora import require_test_data
from torch.utils.data import default_collate

import dalsegno as ds
from dalsegno import motion
from dalsegno.data.audio_stats import AudioStatsCache
from dalsegno.journal import motion_preview
from dalsegno.motion import paths, waypoints
from dalsegno.motion.gait import GaitMetrics
from dalsegno.recipes import TrainContext
from dalsegno.recipes.engine import splits, training_data
from dalsegno.recipes.engine.loaded_model import LoadedModel
from dalsegno.recipes.motion import data, flow

DATA = require_test_data() / "motion" / "cmu16"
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

trained = LoadedModel(run, "latest", "cpu")  # Not the best, which the held-out clips have chosen.
config, generator, scaler = trained.config, trained.model, trained.model._scaler
clips, items = splits.split_clips(
    training_data.check_data(config, DATA, None, AudioStatsCache()), dict(ds.load(run)["split"]["held_out"]), print
)
measured = {"held out": [item.clip for item in items]}
if sys.argv[2:]:
    measured["further"] = [
        item.clip for item in training_data.check_data(config, Path(sys.argv[2]), None, AudioStatsCache()).kept
    ]
for name, each in measured.items():
    print(f"{name.capitalize()}:", *(clip.path.stem for clip in each), generator.evaluate(each))


def examples(clips):
    """All their frames to predict, and the conditions."""
    encoded = [data.encode_clip(clip, scaler) for clip in clips]
    pairs = [(scaler.scale_poses(each.poses)[None], scaler.scale_control(each.control)[None]) for each in encoded]
    return (
        torch.cat([poses[:, context:] for poses, _ in pairs], 1),
        torch.cat([motion.conditions(*pair, context) for pair in pairs], 1),
    )


# The baseline gets the same inputs and augmented data, and the ridge and spread that suit the held-out clips best.
torch.manual_seed(0)
unused = dict.fromkeys(field.name for field in dataclasses.fields(TrainContext))
train_context = TrainContext(
    **unused | {"clips": clips, "metadata": ds.load(run)["conventions"], "cache": out / "cache"}
)
windows, context = data.WindowDataset(config, train_context, scaler), config.model.context
x, condition = data.targets_and_conditions(
    default_collate([windows[index % len(windows)] for index in range(5000)]), context
)
tests = {name: examples(each) for name, each in measured.items()}
linear, scores = flow.LinearPredictionFlow(x.shape[2], condition.shape[2]), {None: [], config.model.degrees: []}
for ridge in (1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1):
    linear.fit(x, condition, ridge)
    for _ in range(30):
        for degrees, rows in scores.items():
            rows.append([flow.nll(*linear(*test), degrees).mean().item() for test in tests.values()])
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
    speeds = [[GaitMetrics(real[name], "y").slide(), skate(real[name])] for name in names]
    slide, toe = np.average(speeds, 0, [len(real[name]) for name in names])
    tilt = max(GaitMetrics(real[name], "y").tilt() for name in names)
    print(f"The {len(names)} real {title}: slide {slide:.3f}, lower toe {toe:.3f}, tilt up to {tilt:.0f} degrees.")

table.write_text("time,x,z\n" + "".join(f"{t},{x * METRE:.2f},{z * METRE:.2f}\n" for t, x, z in ROUTE))
target = paths.ground_positions(
    paths.path_from_waypoints(*waypoints.read(table, "y", generator.pace), config.frame_rate)
)
for temperature in (0.7, 1.0):
    rows, began = [], time.process_time()
    for seed in range(10):
        (file,) = generator.generate(table, out / f"walk_{temperature}_{seed}.bvh", temperature=temperature, seed=seed)
        gait, standing = GaitMetrics(sampled := motion.load(file), "y"), GaitMetrics(sampled[STANDING], "y")
        astray = np.linalg.norm((sampled.positions()[:, 0] - target)[:, ::2], axis=1).max() / METRE
        steps = len(gait.steps()), gait.alternation(), len(standing.steps())
        rows.append([gait.slide(), skate(sampled), *steps, gait.tilt(), astray])
    print(f"Temperature {temperature}, {(time.process_time() - began) / 10:.1f} CPU seconds a walk:")
    names = ("slide", "lower toe", "steps", "alternation", "steps while standing", "tilt", "metres from the path")
    for name, values in zip(names, np.array(rows).T, strict=True):
        print(f"  {name:<21} {values.mean():.3f}, from {values.min():.3f} to {values.max():.3f}")

places, parents = motion.load(out / "walk_0.7_0.bvh").positions(), list(generator.skeleton.parents)
for first in range(0, 600, 60):
    (out / f"frames_{first:03d}.png").write_bytes(motion_preview.draw_frames([places[first : first + 22]], parents))
