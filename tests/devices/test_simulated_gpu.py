"""Every recipe in mixed precision on a simulated GPU, so that CI sees a tensor on the wrong device or a new host sync."""

import json
from pathlib import Path

import pytest
import torch
from harness import python

pytestmark = pytest.mark.skipif(
    f"torch=={torch.__version__.partition('+')[0]}" not in (Path(__file__).parents[2] / "constraints.txt").read_text(),
    reason="the simulation uses private parts of the PyTorch in constraints.txt",
)
# `make gpu-check` has every network in both precisions. Validation is slow here, so only some cases have it.
CASES = [
    ("vocoder source-filter", "bfloat16"),
    ("vocoder hifigan", "float16"),
    ("codec spectral", "bfloat16"),
    ("codec source-filter", "float16"),
    *((network, precision) for network in ("motion", "tts", "voice") for precision in ("bfloat16", "float16")),
    ("vits full", "bfloat16"),
    ("vits full", "float16"),
]


def test_every_recipe_trains_with_one_host_sync_for_each_update(tmp_path):
    words = [word for case in CASES for word in case]
    lines = python(Path(__file__).with_name("train_simulated.py"), tmp_path, *words).stdout.splitlines()
    results = {tuple(result.pop("case")): result for result in map(json.loads, lines)}
    assert list(results) == CASES
    for case, result in results.items():
        assert "error" not in result, f"{case}: {result['error']}"
        assert result["syncs"] > 0 and not any(result["excess"]), f"{case}: {result}"
