"""What each launch records of its code and its packages."""

import os
import subprocess

import pytest
from harness import python, rows, train

SCRIPT = "import sys, dalsegno as ds\nwith ds.Run(sys.argv[1]) as run:\n    list(run.steps(until=run.step + 1))\n"


def test_the_diff_can_be_applied_and_holds_no_secret(folder, tmp_path, preloaded):
    def git(*words):
        identity = ("-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
        subprocess.run(["git", *identity, *words], cwd=project, check=True, capture_output=True)

    def launch():
        python(project / "train.py", folder, env=os.environ | {"MY_TOKEN": "a-token-0123456789"})
        return rows(folder, "starts.jsonl")[-1]

    (project := tmp_path / "project").mkdir()
    (project / "train.py").write_text(SCRIPT)
    (project / "notes.txt").write_text("")
    for words in (["init"], ["add", "."], ["commit", "-m", "First"]):
        git(*words)
    assert "diff" not in launch()

    (project / "train.py").write_text(edited := SCRIPT + "# 改了\n", encoding="utf-8")
    start = launch()
    git("checkout", ".")
    git("apply", folder / start["diff"])
    assert start["git"].endswith("-dirty") and (project / "train.py").read_text("utf-8") == edited

    (project / "notes.txt").write_text("a-token-0123456789\n" + "a long file\n" * 300_000)
    diff = (folder / launch()["diff"]).read_text("utf-8")
    assert "+<MY_TOKEN>\n" in diff and diff.endswith("cut here, at 1.0 MiB.\n") and len(diff) < 2**20 + 100
    assert len(list(folder.glob("provenance/packages-*"))) == 1


def test_a_resume_names_the_packages_that_changed(folder, tmp_path, monkeypatch, capsys):
    def install(place, *names):
        for name in names:
            (tmp_path / place / f"{name}.dist-info").mkdir(parents=True)
        monkeypatch.syspath_prepend(tmp_path / place)

    install("old", "My_Package-1.0", "gone-3")
    train(folder, 4)
    listed = (folder / rows(folder, "starts.jsonl")[0]["packages"]).read_text().splitlines()
    assert {"my-package==1.0", f"pytest=={pytest.__version__}"} <= set(listed)
    train(folder, 8)
    assert "Packages" not in capsys.readouterr().err
    monkeypatch.undo()
    install("new", "My_Package-2.0", "come-1")
    train(folder, 12)
    assert "last launch: my-package 1.0 to 2.0, gone 3 removed, come 1 added." in capsys.readouterr().err


def test_a_new_folder_may_hold_what_hydra_slurm_and_the_script_put_there(folder):
    names = ["config.json", ".hydra/config.yaml", "train.log", "slurm-123.out", "job.err"]
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)
    train(folder, 4)
    assert min(train(folder, 4, restart=True)) == 1
    assert [(folder / name).read_text() for name in names] == names
