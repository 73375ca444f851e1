"""`examples/custom_recipe`, installed beside dalsegno, works with every command."""

import ast
import json
import os
import runpy
import shutil
import sys

import pytest
import torch
from harness import ROOT, checkpoint, python, report_data, resume_checks

import dalsegno as ds
from dalsegno.data import synthetic
from dalsegno.recipes.api import registry

EXAMPLE = ROOT / "examples" / "custom_recipe"


def test_the_example_is_short_and_uses_only_public_names():
    assert sum(len(path.read_text("utf-8").splitlines()) for path in EXAMPLE.iterdir() if path.is_file()) < 150
    for node in ast.walk(ast.parse((EXAMPLE / "dalsegno_denoise.py").read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom):
            assert not node.module.startswith("dalsegno")
        elif isinstance(node, ast.Attribute) and ast.unparse(node).startswith("ds."):
            owner = eval(ast.unparse(node.value), {"ds": ds})
            assert node.attr in owner.__all__ or hasattr(getattr(owner, node.attr), "__all__")


def test_its_resume_reports_a_match(tmp_path, folder, monkeypatch):
    monkeypatch.setitem(registry._registered, "denoise", runpy.run_path(str(EXAMPLE / "dalsegno_denoise.py"))["RECIPE"])
    options = {"preset": "tiny", "data": synthetic.write(tmp_path / "data"), "overrides": ["steps=4", "save_every=2"]}
    ds.recipes.train("denoise", folder, **options)
    shutil.rmtree(checkpoint(folder, 4))
    ds.recipes.train("denoise", folder, **options)
    assert resume_checks(folder) == {"matched"}


@pytest.mark.install
def test_an_installed_recipe_works_with_every_command(tmp_path, folder, cli, preloaded, monkeypatch):
    project, site = shutil.copytree(EXAMPLE, tmp_path / "project"), tmp_path / "site"
    python("-m", "pip", "install", "--no-deps", "--no-build-isolation", "--target", site, project)
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)

    def dalsegno(*words):
        return python("-m", "dalsegno", *words, cwd=tmp_path).stdout

    data = synthetic.write(tmp_path / "data")
    assert "dalsegno-denoise" in dalsegno("recipes")
    assert "With the denoise recipe: Kept" in dalsegno("check", data, "--recipe", "denoise")
    train = ("train", "denoise", "--preset", "tiny", "--data", data)
    dalsegno(*train, "--out", folder)
    dalsegno("resume", folder, "steps=60")
    assert ds.load(folder).step == 60 and ds.load(folder).config.recipe == "denoise"
    assert "data:audio" in report_data(folder / "report.html")
    scores = json.loads(dalsegno("evaluate", folder, "--json"))
    assert scores["snr_db"] > scores["noisy_snr_db"] + 2

    dalsegno("export", folder, "--out", "model.safetensors")
    clean = ds.data.read(data)[0].load(16000) / 2
    ds.audio.save(tmp_path / "noisy.wav", noisy := clean + 0.5 * clean.std() * torch.randn_like(clean), 16000)
    dalsegno("generate", "model.safetensors", "noisy.wav", "--out", "denoised.wav", "--strength", "0.9")
    assert (ds.audio.load(tmp_path / "denoised.wav")[0] - clean).std() < 0.9 * (noisy - clean).std()
    command = (sys.executable, "-m", "dalsegno", *train, "--out", "{run}")
    assert "Exact: after kills" in cli("verify", "--steps", 4, "--", *command)[1]

    # This process does not have the package. The weights still open, and nothing is imported by the stored name.
    status, _, errors = cli("generate", tmp_path / "model.safetensors", "x.wav", "--out", tmp_path / "y.wav")
    assert status == 1 and "the recipe 'denoise', which is not installed here" in errors
    assert "layers.0.weight" in ds.load(tmp_path / "model.safetensors")["model"]
