"""The package as others get it: from a wheel and from a git URL, outside the checkout."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import ROOT, python

from dalsegno import audio


@pytest.mark.install
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_once_installed(tmp_path, source):
    project, target = tmp_path / "project", tmp_path / "installed"
    shutil.copytree(ROOT / "src", project / "src")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, project)
    if source == "wheel":
        python("-m", "pip", "wheel", "--no-deps", "--no-build-isolation", "-w", tmp_path, project)
        (package,) = tmp_path.glob("*.whl")
    else:
        for words in (
            ["init"],
            ["add", "."],
            ["-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "all"],
        ):
            subprocess.run(["git", *words], cwd=project, check=True, capture_output=True)
        package = f"git+{project.as_uri()}"
    python("-m", "pip", "install", "--no-deps", "--no-build-isolation", "--target", target, package)
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(target)}}
    assert (
        Path(python("-c", "import dalsegno; print(dalsegno.__path__[0])", **options).stdout.strip())
        == target / "dalsegno"
    )
    assert (target / "dalsegno/py.typed").exists() and list(target.glob("*/dalsegno*"))
    lines = python("-m", "dalsegno", "demo", "steps=2", **options).stdout.splitlines()
    heard = {line.split()[0]: line.split(maxsplit=1)[1] for line in lines if line.startswith("  ")}
    assert lines[-1].endswith("report.html") and (tmp_path / "runs/demo/report.html").exists()
    assert heard["before"] != heard["after"]
    assert len(audio.load(tmp_path / heard["before"])[0]) == len(audio.load(tmp_path / heard["after"])[0]) > 22050
