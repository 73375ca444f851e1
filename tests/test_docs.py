"""The manual's examples run as they are written, and its links lead somewhere."""

import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch
from harness import ROOT, noisy_loader
from manual import DOCS, blocks

import dalsegno as ds
from dalsegno import cli as commands
from dalsegno.data import synthetic
from dalsegno.recipes.engine import configure, training
from dalsegno.recipes.motion import synthetic as walks

PAGES = {path.stem: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
GUIDES = sorted([*DOCS.glob("tutorials/*.md"), *DOCS.glob("how-to/*.md")])  # test_guides.py runs their code.
# Only parsed: they never end, or take many processes or a large model, and have tests of their own.
COSTLY = ("watch runs", "verify", "replay", "--listen", "runs/lj", "cp_hifigan", "vocos", "--preset base")
# The vits page fine-tunes a published voice, which takes ten minutes. The codec's uses published models.
COSTLY_ON_PAGE = {"codec": ("descript/", "runs/dac"), "vits": ("runs/me",), "README": ("runs/me",)}
# The old helpers' loop, a signature, a notebook, and a runtime that the vits recipe's tests try.
NOT_PROGRAMS = ("google.colab", "attempt_to_restore", "ds.Run(folder, config=None", "sherpa_onnx")
SHORT = {"until=100_000": "until=3", '"cuda"': '"cpu"', " --transcribe": "", "STEP": "3"}


def build(config):
    model = torch.nn.Linear(4, 1)
    return model, torch.optim.SGD(model.parameters(), 0.1), noisy_loader()


def train_step(*arguments):
    return arguments[-1].mean()


@pytest.fixture(scope="module")
def props(tmp_path_factory):
    """The files that the examples name."""
    folder = tmp_path_factory.mktemp("props")
    clips = ds.data.read(synthetic.write(tmp_path_factory.mktemp("all")))[:4]
    (folder / "recordings").mkdir()
    rows = [f"recordings/{Path(shutil.copy(clip.path, folder / 'recordings')).name}|" for clip in clips]
    for name in ("speech.wav", "speech.flac", "song.wav"):
        ds.audio.save(folder / name, clips[0].load(22050), 22050)
    texts = {
        "metadata.csv": "".join(f"{row}银行涨了62％，你好。\n" for row in rows),
        "train.txt": "".join(f"{row}sa mi\n" for row in rows[:3]),
        "val.txt": f"{rows[3]}no fu\n",
        "test.txt": "你好\n",
        "names.txt": "单田芳\tshan4 tian2 fang1\n",
        "exp.json": '{"seed": 1, "epochs": 1}',
        "route.csv": next(code for kind, code in blocks(PAGES["motion"]) if kind == "csv"),
    }
    for name, text in texts.items():
        (folder / name).write_text(text, encoding="utf-8")
    (folder / "mocap").mkdir()
    shutil.copy(min(walks.write(folder / "mocap").iterdir()), folder / "walk.bvh")
    config = configure.build_config(
        "vocoder", None, ["steps=3", "save_every=1", f"data={folder / 'recordings'}"], preset="tiny"
    )
    training.train_config(config, folder / "runs/vocoder")
    return folder


def given(page, code):
    """Makes what the text around an example takes for granted, and returns its names."""
    model, optimizer, _ = build(None)
    if "exp.yaml" in code:
        Path("exp.yaml").write_text("steps: 5\n" if "schema=" in code else "optim: {lr: 0.1}\n")
    if code.startswith(("dalsegno report", "checkpoint =", "dalsegno export", "dalsegno replay")):
        for name in ("runs/v1", "runs/v2"):
            shutil.rmtree(name, ignore_errors=True)
            shutil.copytree("runs/vocoder", name)
    if "old/" in code:
        Path("old").mkdir()
        torch.save({"graph": model.state_dict(), "optim": optimizer.state_dict(), "global_step": 9}, "old/save_9.pkg")
    if "G_1000.pth" in code:
        old = {"dec.weight": torch.ones(1, 1), "emb.weight": torch.ones(2, 1), "duration_predictor.bias": torch.ones(1)}
        torch.save({"model": old, "iteration": 1, "learning_rate": 0.1, "optimizer": None}, "G_1000.pth")
        model = torch.nn.ModuleDict({"decoder": torch.nn.Linear(1, 1, False), "emb": torch.nn.Embedding(3, 1)})
    names = {"ds": ds, "torch": torch, "config": {}, "build": build, "train_step": train_step, "model": model}
    names |= {"old_symbols": ["a", "b"], "new_symbols": ["b", "c", "a"], "phonemes": list("abcde")}
    names |= dict.fromkeys(("output", "target", "mel", "weights"), np.random.default_rng(0).random((5, 5)))
    names |= {"optimizer": optimizer, "run": mock.create_autospec(ds.Run, instance=True), "dataclass": dataclass}
    if "config.val_set" in code:
        names["config"] = SimpleNamespace(val_set="dev")
    if "generator.load_state_dict" in code:
        names["generator"] = ds.recipes.load("runs/v1")._generator
    return names


@pytest.mark.filterwarnings("ignore:The (decoder|wave)")  # Of models that have hardly trained.
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(PAGES[page])])
def test_the_examples_run(page, props, tmp_path, monkeypatch, cli):
    monkeypatch.chdir(shutil.copytree(props, tmp_path / "reader"))
    monkeypatch.setitem(sys.modules, "wandb", mock.MagicMock())
    names = {}
    for kind, code in blocks(PAGES[page]):
        names |= given(page, code)
        for long, short in SHORT.items():
            code = code.replace(long, short)
        if kind == "python" and not any(mark in code for mark in NOT_PROGRAMS):
            exec(compile(code, page, "exec"), names)
        elif kind == "console":
            line, _, printed = code.partition("\n")
            assert cli(*shlex.split(line)[2:])[1].split() == printed.split()
        elif kind == "sh" and code.startswith("#!"):
            assert not shutil.which("bash") or not subprocess.run(["bash", "-n"], input=code.encode()).returncode
        for line in re.findall(r"(?m)(?:^!?|srun |-m )dalsegno (.*)", code):
            words = shlex.split(re.sub(r"[][]", "", line), comments=True)
            commands._application().parse_args(words, exit_on_error=False)
            if kind == "sh" and not any(mark in line for mark in COSTLY + COSTLY_ON_PAGE.get(page, ())):
                if words[0] == "train":
                    words += ["steps=2"] if "--preset" in words else ["--preset", "tiny", "steps=2"]
                status, out, errors = cli(*words)
                assert status == 0, line + out + errors


@pytest.mark.parametrize("page", [*PAGES.values(), *GUIDES], ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_lead_somewhere(page):
    text = re.sub(r"(?s)```.*?```|`[^`\n]*`", "x", page.read_text("utf-8"))
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
