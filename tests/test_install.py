"""The package as others get it: from a wheel and from a git URL, outside the checkout, with only what it declares.

`make test-install` sets DALSEGNO_FRESH_INSTALL, and the tests then install everything into new virtual environments.
"""

import functools
import json
import os
import re
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest
from harness import ROOT, contents, python, report_data
from manual import DOCS, blocks, commands
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import dalsegno as ds
from dalsegno import audio
from dalsegno.cli import _application
from dalsegno.recipes.common.asr import SpeechRecognizer
from dalsegno.recipes.vocoder import onnx_export

FRESH = bool(os.environ.get("DALSEGNO_FRESH_INSTALL"))
SOURCES = ["wheel", "git"] if FRESH else ["wheel"]
BASE_VOICE = "en_US-ljspeech-medium"
FEW_STEPS = ["steps=3", "batch_size=2", "adapt.spoken_minutes=0.1"]
FEW_STEPS += [f"adapt.{phase}_steps=1" for phase in ("posterior", "prosody", "timbre")]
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


def build(source, folder):
    """Returns what to give to pip: a wheel's path, or the URL of a git repository."""
    project = folder / "project"
    shutil.copytree(ROOT / "src", project / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, project)
    if source == "wheel":
        python("-m", "pip", "wheel", "--no-deps", "--no-build-isolation", "-w", folder, project)
        return next(folder.glob("*.whl")).as_uri()
    commit = ["-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "all"]
    for words in (["init"], ["add", "."], commit):
        subprocess.run(["git", *words], cwd=project, check=True, capture_output=True)
    # Older versions of pip refuse `NAME @ git+file:///`, because it has no host.
    return project.as_uri().replace("file://", "git+file://localhost")


def output_of(*words, env):
    """With a longer time limit than `harness.python` has, since one call may download PyTorch."""
    env |= {"PYTHONIOENCODING": "utf-8"}
    result = subprocess.run(list(map(str, words)), capture_output=True, encoding="utf-8", env=env, timeout=1800)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


class Overlay:
    """dalsegno in a folder of its own. Its dependencies come from this environment, and all other packages are hidden."""

    def __init__(self, source, folder):
        self.folder = folder / "installed"
        options = ["--no-deps", "--no-build-isolation", "--no-compile", "--target", self.folder]
        python("-m", "pip", "install", *options, build(source, folder))

    def install(self, extras=()):
        # SciPy takes any entry for Sphinx in sys.modules to be the real one.
        needed = required("dalsegno", extras) | {"sphinx"}
        owners = metadata.packages_distributions()
        hidden = [module for module, names in owners.items() if needed.isdisjoint(map(canonicalize_name, names))]
        assert {"librosa", "av", "pypinyin", "wandb", "accelerate"} < set(hidden)
        assert extras or {"transformers", "onnxruntime"} < set(hidden)
        (self.folder / "sitecustomize.py").write_text(f"import sys; sys.modules.update(dict.fromkeys({hidden}))")

    def python(self, *words):
        return output_of(sys.executable, *words, env=os.environ | {"PYTHONPATH": str(self.folder)})

    def files(self):
        package = self.folder / "dalsegno"
        return {name: data for name, data in contents(package).items() if name.suffix != ".pyc"}


class FreshEnvironment:
    """A new virtual environment, into which pip installs only what dalsegno declares."""

    def __init__(self, source, folder):
        self.folder, self.package = folder / "venv", build(source, folder)
        python("-m", "venv", self.folder)
        self.python("-m", "pip", "install", "--no-compile", "-r", ROOT / "constraints.txt")

    def install(self, extras=()):
        name = f"dalsegno[{','.join(extras)}]" if extras else "dalsegno"
        self.python("-m", "pip", "install", "--no-compile", "-c", ROOT / "constraints.txt", f"{name} @ {self.package}")

    def python(self, *words):
        program = shutil.which("python", path=self.folder / ("Scripts" if os.name == "nt" else "bin"))
        return output_of(program, *words, env=os.environ | {"PYTHONPATH": ""})


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """Gives the installation from a source, which is made at the first call."""
    kind = FreshEnvironment if FRESH else Overlay
    return functools.cache(lambda source: kind(source, tmp_path_factory.mktemp(source)))


@pytest.fixture(autouse=True)
def outside_the_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.install
@pytest.mark.skipif(FRESH, reason="the other tests try both sources")
def test_a_git_url_installs_the_same_files_as_a_wheel(installed):
    """So the tests below need to try only one of them."""
    assert installed("git").files() == installed("wheel").files()


@pytest.mark.install
@pytest.mark.parametrize("source", SOURCES)
def test_the_demo_runs_once_installed(installed, source):
    environment = installed(source)
    environment.install()
    package = Path(environment.python("-W", "error", "-c", EVERY_MODULE).strip())
    assert package.is_relative_to(environment.folder)
    assert (package / "py.typed").exists() and list(environment.folder.glob("*/dalsegno*"))
    lines = environment.python("-m", "dalsegno", "demo", "steps=2").splitlines()
    heard = {line.split()[0]: line.split(maxsplit=1)[1] for line in lines if line.startswith("  ")}
    assert lines[-1].endswith("report.html") and Path("runs/demo/report.html").exists()
    assert heard["before"] != heard["after"]
    assert len(audio.load(heard["before"])[0]) == len(audio.load(heard["after"])[0]) > 22050


def record_a_session(shared):
    """Joins a few clips into a recording that is too long to train on, with its text beside it."""
    clips = [clip for clip in ds.data.read(shared / "prompts") if 8 <= len(clip.text.split()) <= 10][:5]
    waves = [np.pad(clip.load(16000), (0, 8000)) for clip in clips]
    Path("recordings").mkdir()
    audio.save("recordings/session1.flac", np.concatenate(waves), 16000)
    Path("recordings/session1.txt").write_text(" ".join(clip.text for clip in clips), encoding="utf-8")
    assert sum(map(len, waves)) > 15 * 16000
    return clips


@pytest.mark.install
@pytest.mark.parametrize("source", SOURCES)
def test_the_voice_tutorial_runs_once_installed(installed, source, shared):
    clips, environment = record_a_session(shared), installed(source)
    # A stored voice of the tiny preset stands in for the published one, except in a fresh environment.
    shutil.unpack_archive(ROOT / "tests/stored/vits-1.zip", "stored")
    base, to_run = BASE_VOICE if FRESH else "stored/full.onnx", []
    for block in blocks(DOCS / "tutorials/voice.md"):
        for words in commands(*block):
            if words[:2] == ["pip", "install"] and "--no-deps" not in words:
                environment.install(re.fullmatch(r"\.\[(.*)]", words[2])[1].split(","))
            elif words[0] == "dalsegno" and words[1] in ("review", "watch"):  # They run until they are stopped.
                _application().parse_args(words[1:], exit_on_error=False)
            elif words[0] == "dalsegno" or words[:3] == ["python", "-m", "piper"]:
                to_run.append([base if word == BASE_VOICE else word for word in words])
                to_run[-1] += FEW_STEPS if words[1] == "train" else []
    printed = environment.python(ROOT / "tests/scripts/commands.py", json.dumps(to_run))

    said = " ".join(clip.text for clip in clips)
    assert sorted(word for clip in ds.data.read("prepared") for word in clip.text.split()) == sorted(said.split())
    assert ds.load("runs/me").step == 3 and "data:audio" in report_data(Path("runs/me/report.html"))
    assert "word_error" in printed and Path("me.onnx.json").exists()
    for name in ("base.wav", "me.wav", "cleaner.wav", "piper.wav"):
        wave, sample_rate = audio.load(name)
        assert len(wave) > sample_rate / 10 and wave.abs().max() > 0, name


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
