"""The voices and runs that each released version stored still sound the same, and go on."""

import shutil
from pathlib import Path

import pytest
from stored import make
from torch.testing import assert_close

import dalsegno as ds


@pytest.mark.parametrize("name", make.VITS_RUNS)
@pytest.mark.parametrize("archive", sorted(Path(make.__file__).parent.glob("vits-*.zip")), ids=lambda path: path.stem)
def test_a_run_and_its_export_speak_the_same_and_the_run_goes_on(archive, name, tmp_path, monkeypatch, cli):
    shutil.unpack_archive(archive, tmp_path)
    monkeypatch.chdir(tmp_path)
    then = ds.audio.load(f"{name}.wav")[0]
    assert then.std() > 0.005
    for voice in (ds.recipes.load(name, at="latest"), ds.recipes.load(f"{name}.onnx")):
        assert_close(voice.speak("sa mi", noise=0, duration_noise=0), then, atol=1e-4, rtol=0)

    step = ds.load(name).step
    moved = [f"data={Path('prepared').absolute()}", "--allow-change", "data"]
    status, _, errors = cli("resume", name, f"steps={step + 1}", *moved)
    assert status == 0 and f"after step {step}" in errors and ds.load(name).step == step + 1, errors
