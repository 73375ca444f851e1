"""Trains networks on the simulated GPU. Arguments: a folder, then pairs of network and precision. Prints JSON lines."""

import functools
import json
import sys
import traceback
from pathlib import Path
from unittest import mock

import simulated_gpu
import torch
from recipe_steps import build_config, run_steps

from dalsegno.checkpoint import serialization
from dalsegno.recipes.engine import devices

AUTOREGRESSIVE = ("motion", "tts")  # Their validation makes so many small calls that it is too slow here.


def plain_type(value):
    """Checkpoints refuse subclasses of `Tensor`."""
    return torch.Tensor if isinstance(value, simulated_gpu.DeviceTensor) else type(value)


folder, *words = sys.argv[1:]
for network, precision in zip(words[::2], words[1::2], strict=True):
    try:
        keys = ["quantizer.size=4"] if network.startswith("codec") else []  # k-means is slow here.
        config = build_config(network, folder, [f"precision={precision}", "batch_size=2", *keys])
        with (
            mock.patch.object(devices, "choose_device", return_value=simulated_gpu.DEVICE),
            mock.patch.object(serialization, "type", plain_type, create=True),
            # From its usual first scale, float16 would spend these few steps overflowing.
            mock.patch.object(torch.amp, "GradScaler", functools.partial(torch.amp.GradScaler, init_scale=2)),
            simulated_gpu.Mode(),
        ):
            out = Path(folder) / f"{network} {precision}"
            phases = run_steps(
                config, out, 2, simulated_gpu.SYNCS, validate=precision == "bfloat16" and network not in AUTOREGRESSIVE
            )
        result = {
            "syncs": sum(len(steps[-1].syncs) for steps in phases),
            "excess": [steps[-1].excess_syncs() for steps in phases],
        }
    except Exception:
        result = {"error": traceback.format_exc()[-1500:]}
    print(json.dumps({"case": [network, precision], **result}), flush=True)
