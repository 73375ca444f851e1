"""The shards, mirrors and checkpoints with frozen weights that each released version stored still open, and go on."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from stored import make

import dalsegno as ds

ARCHIVES = sorted(Path(make.__file__).parent.glob("fine-tuning-*.zip"))


@pytest.fixture(autouse=True, params=ARCHIVES, ids=lambda path: path.stem)
def unpacked(request, tmp_path, monkeypatch):
    shutil.unpack_archive(request.param, tmp_path)
    monkeypatch.chdir(tmp_path)


def test_shards_open(cli):
    clips = ds.data.read("packed")
    assert len(clips) == 6 and all(clip.text and clip.load(8000).std() > 0.01 for clip in clips)
    assert cli("check", "packed")[0] == 0


def test_a_copied_checkpoint_has_its_frozen_weights():
    newest = max(Path("mirror/checkpoints").iterdir())
    assert list(newest.glob("table.frozen-*.safetensors"))
    stored = ds.load(newest)
    assert stored.step == 5 and torch.equal(stored["table"]["weight"].flatten(), torch.arange(2**20) % 5 / 50)


@pytest.mark.filterwarnings("ignore:.*not exact to the bit")  # It was stored on another machine.
def test_a_bare_machine_goes_on_in_the_second_stage():
    expected = json.loads(Path("expected.json").read_text())
    assert make.fine_tuning_loop("run", 12, mirror="mirror") == expected["batches"][5:]
    assert list(ds.history("run")["loss"].values()) == pytest.approx(expected["loss"], rel=1e-4)
