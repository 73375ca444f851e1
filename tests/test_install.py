"""The package as others get it: from a wheel and from a git URL, outside the checkout, and without extras."""

import os
import re
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest
from harness import ROOT, contents, python
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import dalsegno as ds
from dalsegno import audio
from dalsegno.recipes.common.asr import SpeechRecognizer
from dalsegno.recipes.vocoder import onnx_export

EVERY_MODULE = """
import importlib, pkgutil, dalsegno
for module in pkgutil.walk_packages(dalsegno.__path__, "dalsegno."):
    importlib.import_module(module.name)
print(dalsegno.__path__[0])
"""


def required(name, extras=()):
    """A distribution, and all that pip would install with it."""
    found = {canonicalize_name(name)}
    for need in map(Requirement, metadata.requires(name) or ()):
        if not need.marker or any(need.marker.evaluate({"extra": extra}) for extra in ("", *extras)):
            found |= required(need.name, need.extras)
    return found


def hide_the_rest(target):
    """Makes Python behave as if only dalsegno's own dependencies were installed."""
    needed = required("dalsegno") | {"sphinx"}  # SciPy takes any entry for it in sys.modules to be the real one.
    owners = metadata.packages_distributions()
    hidden = [module for module, names in owners.items() if needed.isdisjoint(map(canonicalize_name, names))]
    assert {"transformers", "librosa", "av", "pypinyin", "onnxruntime", "wandb"} < set(hidden)
    (target / "sitecustomize.py").write_text(f"import sys; sys.modules.update(dict.fromkeys({hidden}))")


def install(package, target):
    python("-m", "pip", "install", "--no-deps", "--no-build-isolation", "--no-compile", "--target", target, package)
    return {path: data for path, data in contents(target).items() if path.name not in ("RECORD", "direct_url.json")}


@pytest.mark.install
def test_a_wheel_and_a_git_url_install_the_same_files_and_the_demo_runs(tmp_path):
    project, target = tmp_path / "project", tmp_path / "installed"
    shutil.copytree(ROOT / "src", project / "src")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, project)
    python("-m", "pip", "wheel", "--no-deps", "--no-build-isolation", "-w", tmp_path, project)
    (wheel,) = tmp_path.glob("*.whl")
    for words in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "all"],
    ):
        subprocess.run(["git", *words], cwd=project, check=True, capture_output=True)
    assert install(wheel, target) == install(f"git+{project.as_uri()}", tmp_path / "from git")
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(target)}}
    hide_the_rest(target)
    assert Path(python("-W", "error", "-c", EVERY_MODULE, **options).stdout.strip()) == target / "dalsegno"
    assert (target / "dalsegno/py.typed").exists() and list(target.glob("*/dalsegno*"))
    lines = python("-m", "dalsegno", "demo", "steps=2", **options).stdout.splitlines()
    heard = {line.split()[0]: line.split(maxsplit=1)[1] for line in lines if line.startswith("  ")}
    assert lines[-1].endswith("report.html") and (tmp_path / "runs/demo/report.html").exists()
    assert heard["before"] != heard["after"]
    assert len(audio.load(tmp_path / heard["before"])[0]) == len(audio.load(tmp_path / heard["after"])[0]) > 22050


@pytest.mark.parametrize(
    ("extra", "module", "use"),
    [
        ("wandb", "wandb", ds.WandB),
        ("transcribe", "transformers", lambda: SpeechRecognizer("en")),
        ("onnx", "onnxscript", lambda: onnx_export.export_onnx(None, {}, {}, None)),
    ],
)
def test_a_missing_extra_says_how_to_install_it(extra, module, use, monkeypatch):
    """The other three are tested beside their features."""
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ds.Error, match=re.escape(f'pip install ".[{extra}]"')):
        use()
