"""What each released version stored still opens, goes on and sounds the same."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from harness import report_data
from stored import make

import dalsegno as ds


@pytest.fixture(
    autouse=True, params=sorted(Path(make.__file__).parent.glob("version-*.zip")), ids=lambda path: path.stem
)
def unpacked(request, tmp_path, monkeypatch):
    shutil.unpack_archive(request.param, tmp_path)
    monkeypatch.chdir(tmp_path)


@pytest.mark.filterwarnings("ignore:.*not exact to the bit")  # It was stored on another machine.
def test_a_run_opens_whole_and_goes_on_along_the_same_streams(cli):
    stored, expected = ds.load("run"), json.loads(Path("expected.json").read_text())
    assert (stored.step, stored.config) == (3, {"lr": 0.1, "名": [1, 2]})
    assert repr(stored["odd"]) == repr(make.odds_and_ends())
    torch.testing.assert_close(ds.load("model.safetensors")["model"], stored["model"], rtol=0, atol=0)
    assert cli("report", "run")[0] == 0 and "data:audio" in report_data(Path("run/report.html"))
    assert make.own_loop("run", 8) == expected["batches"][3:]
    assert list(ds.history("run")["loss"].values()) == pytest.approx(expected["loss"], rel=1e-4)


def test_prepared_data_opens(cli):
    clips = ds.data.read("prepared")
    assert len(clips) == 3 and all(clip.text for clip in clips) and {clip.split for clip in clips} == {"train", "val"}
    assert torch.equal(clips[0].load(8000)[:4000], ds.audio.load("in.wav")[0])
    assert cli("check", "prepared")[0] == 0


@pytest.mark.parametrize("name", make.SHAPES)
def test_a_recipes_export_makes_the_same_and_its_run_goes_on(name, cli):
    source, suffix = ("codec.dsc", ".wav") if name == "codec" else make.USES[name]
    assert cli("generate", f"{name}.safetensors", source, "--out", f"now{suffix}")[0] == 0
    if name == "motion":
        now, then = (ds.motion.load(path).positions() for path in ("now.bvh", "motion.bvh"))
        np.testing.assert_allclose(now, then, atol=0.05)
    else:  # By their spectra, since rounding on another processor moves phases.
        to_mel = ds.audio.MelTransform(ds.audio.Mel(sample_rate=8000, n_mels=20, f_max=None))
        now, then = (to_mel(ds.audio.load(path)[0]) for path in ("now.wav", f"{name}.wav"))
        assert then.std() > 0.1 and (now - then).abs().mean() < 0.02
    moved = [] if name == "motion" else [f"data={Path('prepared').absolute()}", "--allow-change", "data"]
    status, _, errors = cli("resume", name, "steps=3", *moved)
    assert status == 0 and "after step 2" in errors and ds.load(name).step == 3, errors
