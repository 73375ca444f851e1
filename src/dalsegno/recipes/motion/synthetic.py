"""A few clips of a made-up walker, to train on without data."""

from pathlib import Path

import numpy as np

from dalsegno.motion import Animation, Skeleton, bvh, paths
from dalsegno.motion.skeleton import CHANNELS, Floats

_CLIPS, _SECONDS, _RATE = 12, 5, 30
_BONE, _HIP_HEIGHT, _STANCE = 44.0, 83.0, 0.6  # In centimetres, and the share of a stride that a foot stands.
_ROTATION_CHANNELS = ("Yrotation", "Zrotation", "Xrotation")
_TRUNK = {"Spine": (0, 12, 0), "Chest": (0, 20, 0), "Neck": (0, 22, 0), "Head": (0, 10, 0), "Head_end": (0, 16, 0)}
_LEG = {"UpLeg": (9, 0, 0), "Leg": (0, -_BONE, 0), "Foot": (0, -_BONE, 0), "Toe": (0, -5, 12), "Toe_end": (0, 0, 6)}
_ARM = {"Shoulder": (4, 18, 0), "Arm": (15, 0, 0), "ForeArm": (0, -29, 0), "Hand": (0, -25, 0), "Hand_end": (0, -9, 0)}


def write(folder: Path) -> Path:
    """Write the clips into `folder`. They are the same every time."""
    skeleton, random = _build_skeleton(), np.random.default_rng(0)
    for number in range(_CLIPS):
        knots = random.uniform([50, 0, -0.7], [110, 0, 0.7], (4, 3))
        if number % 2 == 0:  # These clips start or stop.
            knots[number % 6 : number % 6 + 2] *= 0
        control = paths.smooth_frames(paths.interpolate_frames(knots, np.linspace(0, 3, _SECONDS * _RATE)), _RATE / 4)
        bvh.save(folder / f"walk_{number:02d}.bvh", _synthesize_walk(skeleton, control, random))
    return folder


def _build_skeleton() -> Skeleton:
    joints = [("Hips", -1, (0.0, 0.0, 0.0))]
    limbs = [(side, parent, limb) for parent, limb in ((2, _ARM), (0, _LEG)) for side in ("Left", "Right")]
    for side, parent, limb in [("", 0, _TRUNK), *limbs]:
        for name, (x, y, z) in limb.items():
            joints.append((side + name, parent, (-x if side == "Right" else x, y, z)))
            parent = len(joints) - 1
    names, parents, offsets = zip(*joints, strict=True)
    channels = [() if name.endswith("_end") else _ROTATION_CHANNELS for name in names[1:]]
    return Skeleton(names, parents, offsets, (CHANNELS[:3] + _ROTATION_CHANNELS, *channels))


def _synthesize_walk(skeleton: Skeleton, control: Floats, random: np.random.Generator) -> Animation:
    """Each ankle stands, then swings ahead, and the leg bends to reach it."""
    path, stride = paths.control_to_path(control, _RATE, np.zeros(3)), control[:, 0].clip(0)  # A stride takes a second.
    phase, pitches = random.random() + np.arange(len(path)) / _RATE, {"Spine": stride / 1500}
    height = _HIP_HEIGHT - stride / 100 * (1 + np.cos(4 * np.pi * phase))
    for side, own in (("Left", phase % 1), ("Right", (phase + 0.5) % 1)):
        swung = ((own - _STANCE) / (1 - _STANCE)).clip(0)
        ahead = stride * (_STANCE / 2 - own + (1 - np.cos(np.pi * swung)) / 2)
        below = height - stride / 10 * np.sin(np.pi * swung)
        lean, bend = np.arctan2(ahead, below), np.arccos((np.hypot(ahead, below) / (2 * _BONE)).clip(max=1))
        angles = {
            "UpLeg": -lean - bend,
            "Leg": 2 * bend,
            "Foot": lean - bend,
            "Arm": 0.8 * lean,
            "ForeArm": -stride / 250,
        }
        pitches |= {side + name: angle for name, angle in angles.items()}
    moved = [name for name, own in zip(skeleton.names, skeleton.channels, strict=True) if own]
    turns = paths.smooth_frames(random.normal(0, 0.01, (len(path), 3 * len(moved))), 3)
    turns[:, 0] += path[:, 2]
    for name, angle in pitches.items():
        turns[:, 3 * moved.index(name) + 2] += angle
    return Animation(skeleton, np.column_stack([path[:, 0], height + 5, path[:, 1], np.degrees(turns)]), _RATE)
