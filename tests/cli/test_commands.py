"""`inspect`, `fork`, `verify`, and the command line as a whole."""

import json
import shutil
import sys

import pytest
import torch
from harness import ROOT, assert_same_run, checkpoint, contents, flip_byte, python, steps_in, train

import dalsegno as ds


def validate(run, _):
    run.log({"val/score": abs(run.step - 2), "sound": ds.Audio(torch.zeros(8), 8000)})


def test_help_configs_and_histories_start_without_torch(folder):
    train(folder, config={"a": 1})
    script = """if True:
        import sys, dalsegno as ds, dalsegno.cli
        assert ds.load_config(sys.argv[1] + "/config.yaml").a == 1 and ds.history(sys.argv[1])["loss"]
        try:
            dalsegno.cli.main(["train", "--help"])
        finally:
            assert "torch" not in sys.modules
    """
    assert "--time-limit" in python("-c", script, folder).stdout


def test_the_public_names():
    assert all(getattr(ds, name) for name in ds.__all__)
    assert all(issubclass(kind, ds.Error) for kind in (ds.ConfigError, ds.CheckpointError, ds.DataError))


def test_inspect_of_a_moved_run(folder, tmp_path, cli):
    train(tmp_path / "old", 4, each=validate, best=ds.lowest("val/score"))
    train(tmp_path / "old", each=validate, best=ds.lowest("val/score"), crash_at=10)
    shutil.move(tmp_path / "old", folder)
    flip_byte(checkpoint(folder, 8) / "model.safetensors")
    before = contents(folder)
    summary = json.loads(cli("inspect", folder, "--json")[1])
    assert (summary["step"], summary["planned"], summary["resumes_after"], summary["best"]["step"]) == (10, 12, 4, 2)
    assert summary["state"].startswith("failed: Crash")
    assert [(entry["step"], entry["health"][:7]) for entry in summary["checkpoints"]] == [
        (1, "ok"),
        (2, "ok"),
        (4, "ok"),
        (8, "damaged"),
    ]
    size = (checkpoint(folder, 4) / "model.safetensors").stat().st_size
    assert summary["objects"]["model"] == {"kind": "module", "parameters": 49, "bytes": size}
    assert [start["step"] for start in summary["starts"]] == [0, 4]
    status, text, _ = cli("inspect", folder)
    assert status == 0 and "step 10 of 12" in text and "lowest val/score: 0 at step 2" in text
    assert "49" in cli("inspect", checkpoint(folder, 4))[1]
    assert contents(folder) == before


def test_a_fork_has_the_history_so_far_and_goes_on_exactly(folder, tmp_path, cli):
    options = {"each": validate, "best": ds.lowest("val/score")}
    train(tmp_path / "original", **options)
    before = contents(tmp_path / "original")
    assert cli("fork", tmp_path / "original", "--at", 8, "--out", folder)[0] == 0
    assert steps_in(folder) == [2, 8]
    assert list(ds.history(folder)["loss"]) == list(range(1, 9))
    assert len(list(folder.glob("media/*/*.wav"))) == 8
    assert "forked" in cli("inspect", folder)[1]
    assert min(train(folder, **options)) == 9
    assert_same_run(folder, tmp_path / "original")
    for at, out, message in [(8, folder, "exists already"), (7, tmp_path / "other", "no checkpoint of step 7")]:
        status, _, errors = cli("fork", tmp_path / "original", "--at", at, "--out", out)
        assert status == 1 and message in errors
    assert contents(tmp_path / "original") == before
    assert sorted(path.name for path in tmp_path.iterdir()) == [folder.name, "original"]


def test_verify_passes_on_the_gan_example(cli):
    words = [ROOT / "examples/gan.py", "{run}/inner", "epochs=4", "workers=1"]
    status, text, _ = cli("verify", "--", sys.executable, *words)
    assert (status, text[:6]) == (0, "Exact:"), text
    assert "Not tracked" not in text


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (" sched_g=sched_g,", "", ["step 5 is the first", "'opt_g'", "scheduler is probably not tracked", "StepLR"]),
        (
            "random.randrange(",
            "vars(self).setdefault('rng', random.Random(0)).randrange(",
            ["step 2 is the first", "the batch", "private random generator"],
        ),
        (
            "np.random.uniform",
            "np.random.default_rng().uniform",
            ["step 1 is the first", "Two unbroken runs differ too"],
        ),
        ("folder, config, save_every", "folder, config, restart=True, save_every", ["began again at step 1"]),
    ],
    ids=["untracked scheduler", "private generator", "unseeded generator", "no resume"],
)
def test_verify_names_the_step_the_object_and_the_cause(cli, tmp_path, old, new, expected):
    source = (ROOT / "examples/gan.py").read_text()
    assert old in source
    (tmp_path / "gan.py").write_text(source.replace(old, new))
    shutil.copy(ROOT / "examples/gan.yaml", tmp_path)
    status, text, errors = cli(
        "verify", "--steps", 12, "--", sys.executable, tmp_path / "gan.py", "{run}", "optim.halve_every=5"
    )
    assert status == 1 and text, errors
    assert [phrase for phrase in expected if phrase not in text] == [], text


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["verify", "--", "python", "train.py"], 1, "Put {run}"),
        (["verify", "--", "no-such-program", "{run}"], 1, "cannot be started"),
        (["verify", "--", sys.executable, "-c", "exit('oops')", "{run}"], 1, "oops"),
        (["verify", "--", sys.executable, "-c", "pass", "{run}"], 1, "made 0 steps"),
        (["inspect", "nowhere"], 1, "does not exist"),
        (["inspect", "."], 1, "neither a run nor a checkpoint"),
        (["resume", "."], 1, "not a run's folder"),
        (["trian"], 2, "train"),
        (["train", "vocoder"], 2, "--out"),
        (["train", "vocoder", "--out", "x", "--steps", "2"], 2, "steps=5000"),
    ],
)
def test_mistakes_get_a_message(cli, words, status, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = cli(*words)
    assert result[:2] == (status, "")
    assert message in result[2]
