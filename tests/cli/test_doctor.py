"""`dalsegno doctor` on installations, GPUs and file systems that are made to be faulty."""

import errno
import json
import os
import shutil
import subprocess
import sys
import time
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from harness import posix_only

import dalsegno as ds
from dalsegno import nvidia
from dalsegno.tools.doctor import devices, file_system, packages

TOKEN = "hf_0123456789abcdef"


def install(site, name, code, version="1.0", metadata_lines=()):
    info = site / f"{name}-{version}.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("\n".join([f"Name: {name}", f"Version: {version}", *metadata_lines, ""]))
    if code is not None:
        (info / "top_level.txt").write_text(name)
        (site / f"{name}.py").write_text(code)


def declare(site, *requirements, extras=()):
    """Gives dalsegno these requirements, since importing all the real ones takes a quarter of a minute."""
    lines = [f"Provides-Extra: {extra}" for extra in extras]
    lines += [f"Requires-Dist: {each}" for each in ("filelock", "psutil", *requirements)]
    install(site, "dalsegno", None, metadata_lines=lines)


def doctor(home, *words):
    path = os.pathsep.join([str(home / "site"), os.environ["PYTHONPATH"]])
    variables = {"PYTHONPATH": path, "HOME": str(home), "USERPROFILE": str(home), "HF_TOKEN": TOKEN, "PYTHONUTF8": "1"}
    command = [sys.executable, "-m", "dalsegno", "doctor", *map(str, words)]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, encoding="utf-8")


@pytest.fixture
def gpu(tmp_path, monkeypatch):
    """An nvidia-smi that lists a GPU."""
    if torch.version.cuda or os.name != "posix":
        pytest.skip("needs a CPU-only torch and a shell")
    (program := tmp_path / "bin/nvidia-smi").parent.mkdir()
    program.write_text("#!/bin/sh\necho 'NVIDIA GeForce RTX 4060, 8188 MiB, 560.94'\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(program.parent), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def test_it_finds_the_gpu_that_a_cpu_only_torch_cannot_use_and_leaves_nothing_behind(tmp_path, folder, gpu):
    declare(tmp_path / "site", "torch>=2.6")
    folder.mkdir()
    result = doctor(tmp_path, folder / "new/run", "--json")
    found = json.loads(result.stdout)
    assert result.returncode == 0 and list(folder.iterdir()) == []
    assert found["packages"]["torch"] == found["torch"]["version"] == torch.__version__
    assert [(each["device"], each["error"]) for each in found["torch"]["devices"]] == [("cpu", None)]
    assert found["folder"]["path"] == f"~/{folder.name}/new/run"
    assert len(found["folder"]["probes"]) == 9 and all(found["folder"]["probes"].values())
    (problem,) = [each for each in found["problems"] if each["kind"] == "gpu-unused"]
    assert "RTX 4060" in problem["message"] and "without CUDA" in problem["message"]
    assert "pip uninstall torch" in problem["remedy"]


@pytest.mark.parametrize(("version", "remedies"), [("2.32.5", ['Run: pip install "requests>=2.33"']), ("2.33.0", [])])
def test_it_explains_the_warning_of_an_old_requests(tmp_path, monkeypatch, version, remedies):
    install(tmp_path, "requests", None, version)
    monkeypatch.syspath_prepend(tmp_path)
    assert [each.remedy for each in packages.check_packages({packages.CORE: []}, {})[1]] == remedies


def test_it_names_each_broken_package_once_even_if_torch_ends_the_process(tmp_path):
    site = tmp_path / "site"
    extras = [f"{name}; extra == '{extra}'" for name, extra in [("outer", "a"), ("absent", "b"), ("fine", "c")]]
    declare(site, "torch>=2.6", "old>=2", "gone", *extras, "binary; extra == 'd'", extras="abcd")
    install(site, "binary", "raise ImportError('import inner failed')")
    install(site, "torch", "import os; os.write(2, b'Illegal instruction'); os._exit(132)", "2.9.0")
    install(site, "old", "")
    install(site, "outer", "import inner")
    install(site, "inner", f"raise OSError('{TOKEN} https://me:hunter2@example.com \\x1b[2J in ' + __file__)")
    install(site, "fine", "print('A greeting without an end of line', end='')")
    result = doctor(tmp_path, tmp_path)
    assert result.returncode == 1 and "Traceback" not in result.stderr
    text = " ".join(result.stdout.split())
    assert "a broken outer 1.0 b not installed c installed fine 1.0" in text
    assert "Error: torch 2.9.0 fails to import: it ends Python (status 132). Illegal instruction." in text
    assert 'Error: dalsegno needs old>=2, but 1.0 is installed. Run: pip install "old>=2"' in text
    assert "Error: dalsegno needs gone, which is not installed." in text and text.count("Error: ") == 4  # And OSError.
    assert (
        "Warning: inner 1.0 fails to import" in text
        and 'That also breaks outer, binary. Run "pip uninstall inner"' in text
    )
    assert "no device was tried" in text and "Works write, fsync" in text
    assert not [secret for secret in (TOKEN, "hunter2", str(tmp_path), "\x1b") if secret in text]


def test_the_module_that_is_tried_belongs_to_each_real_requirement():
    groups = packages.read_requirements()
    assert {"vits", "s3"} < set(groups) and "dev" not in groups
    for name in {each.name for group in groups.values() for each in group}:
        path = packages._module(name).replace(".", "/")
        own = {str(file) for file in metadata.files(name)}
        assert {f"{path}.py", f"{path}/__init__.py"} & own, name


def refuse(number):
    def call(*_, **__):
        raise OSError(number, os.strerror(number))

    return call


def replace_by_copying(source, target):
    os.unlink(target)
    time.sleep(0.001)
    shutil.copyfile(source, target)


@pytest.mark.parametrize(
    ("function", "stand_in", "kind", "severity"),
    [
        ("os.fsync", refuse(errno.EIO), "fsync", "error"),
        ("os.replace", replace_by_copying, "atomic-replace", "error"),
        ("os.rename", refuse(errno.ENOSYS), "rename-folder", "error"),
        ("mmap.mmap", refuse(errno.ENODEV), "mmap", "error"),
        ("os.link", refuse(errno.EPERM), "hard-link", "warning"),
        ("os.mkdir", refuse(errno.EROFS), "not-writable", "error"),
        ("shutil.disk_usage", lambda _: SimpleNamespace(free=2**20), "low-space", "warning"),
        pytest.param("fcntl.flock", lambda *_: None, "lock", "error", marks=posix_only),
    ],
)
def test_each_fault_of_a_file_system_is_found(tmp_path, monkeypatch, function, stand_in, kind, severity):
    monkeypatch.setattr(file_system, "_find_file_system", lambda _: "fuse")
    if kind != "lock":  # It starts a process.
        monkeypatch.setattr(file_system, "_PROBES", [each for each in file_system._PROBES if each.name != "lock"])
    with monkeypatch.context() as patch:
        patch.setattr(function, stand_in)
        _, problems = file_system.check_folder(tmp_path)
    assert [(each.kind, each.severity) for each in problems if each.kind != "long-path"] == [(kind, severity)]
    assert list(tmp_path.iterdir()) == []


def test_a_file_or_a_url_is_no_folder(tmp_path, cli):
    (tmp_path / "file").write_text("mine")
    assert "not-writable" in [each.kind for each in file_system.check_folder(tmp_path / "file")[1]]
    status, _, errors = cli("doctor", "s3://bucket/runs")
    assert status == 1 and "is a URL" in errors and not Path("s3:").exists()


def test_a_cuda_build_that_cannot_use_its_gpu_is_explained(monkeypatch):
    monkeypatch.setattr(nvidia, "list_gpus", lambda: [{"name": "T4", "memory": "15360 MiB", "driver": "470.1"}])
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def problems(*found):
        value = {"version": "2.9.0", "cuda": "12.8", "devices": [*found, {"device": "cpu", "error": None}]}
        return devices.check_devices({"value": value, "warnings": []})[1]

    assert "driver 470.1" in problems()[0].message and "Update the driver" in problems()[0].remedy
    assert problems({"device": "cuda:0", "error": None}) == []
    assert problems({"device": "cuda:0", "error": "no kernel image is available"})[0].severity == "error"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert problems() == []


def test_training_says_once_that_torch_cannot_use_the_gpu(tmp_path, gpu, cli):
    words = ["train", "vocoder", "--preset", "tiny", "--out", tmp_path / "run", "steps=1"]
    status, _, errors = cli(*words)
    assert status == 0 and errors.count("RTX 4060") == 1 and "pip uninstall torch" in errors
    assert "RTX 4060" not in cli(*words, "device=cpu")[2]
    with pytest.raises(ds.ConfigError, match="RTX 4060.*without CUDA"):
        ds.ops.choose_device("cuda", fallback=False)
