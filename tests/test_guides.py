"""The loop tutorial and the how-to pages work as they are written. test_install.py follows the voice tutorial."""

import os
import re
import runpy
import shutil
import sys
import traceback
import warnings
from pathlib import Path
from unittest import mock

import psutil
import pytest
import torch
from harness import ROOT, assert_same_run, python, report_data, resume_checks, rows, started, wait_for
from manual import DOCS, assert_shown_output, blocks, commands

import dalsegno as ds
from dalsegno.cli import _application
from dalsegno.data import synthetic
from dalsegno.recipes.api import registry

HOW_TO = {path.stem: path for path in sorted(DOCS.glob("how-to/*.md"))}
PAUSE = 'sleep(0.1 if run.step > 200 and "TO_BE_KILLED" in os.environ else 0)'
EXCERPT = "# From "


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)


def save_file(code):
    """Saves a block whose first line names a file, and says whether it is such a one."""
    if match := re.match(r"# (\w+\.\w+)(, continued)?\n", code):
        with open(match[1], "a" if match[2] else "w", encoding="utf-8") as file:
            file.write(code)
    return bool(match)


def apply_diff(code, path):
    old, new = ("".join(line[1:] for line in code.splitlines(True) if line[0] != sign) for sign in "+-")
    text = path.read_text("utf-8")
    assert text.count(old) == 1
    path.write_text(text.replace(old, new), "utf-8")


def run_script(words, capsys):
    """Runs `python SCRIPT ...` in this process, and returns all that it printed."""
    capsys.readouterr()
    with (
        mock.patch("sys.argv", words[1:]),
        mock.patch("sys.path", [".", *sys.path]),
        warnings.catch_warnings(record=True, action="always") as warned,
    ):
        try:
            runpy.run_path(words[1], run_name="__main__")
        except ds.CheckpointError:
            traceback.print_exc()
        finally:
            sys.modules.pop("tones", None)
    return "".join([*capsys.readouterr(), *(str(warning.message) for warning in warned)])


def kill_past_step_200(words):
    """Returns the first line that the script printed, which has the id of the process to kill."""
    log = Path(words[-1], "metrics.jsonl")
    saved = Path(words[-1], "checkpoints/step-00000200")
    with mock.patch.dict(os.environ, TO_BE_KILLED="1"), started(*words[1:]) as process:
        printed = process.stdout.readline()
        wait_for(lambda: saved.exists() and log.read_bytes().count(b"\n") > 210, process)
        psutil.Process(int(printed.split()[-1])).kill()
        assert process.wait() != 0
    return printed


def test_the_loop_tutorial(cli, capsys, monkeypatch, preloaded):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for kind, code in blocks(DOCS / "tutorials/loop.md"):
        if kind == "python":
            assert save_file(code.replace("sleep(0.1)", PAUSE))
        elif kind == "diff":
            apply_diff(code, Path("tones.py"))
        elif kind == "console":
            [words] = commands(kind, code)
            if words[0] == "dalsegno":
                status, out, errors = cli(*words[1:])
                assert status == 0, out + errors
                printed = errors + out
            elif words[-1] == "runs/killed" and not Path("runs/killed").exists():
                printed = kill_past_step_200(words)
            else:
                printed = run_script(words, capsys)
            assert_shown_output(code, printed)
    assert_same_run(Path("runs/killed"), Path("runs/unbroken"))
    assert resume_checks(Path("runs/killed")) == {"matched"}
    report = report_data(Path("runs/unbroken/report.html"))
    assert all(text in report for text in ("Still improving", "val/input", "val/output", "data:audio"))
    assert ds.load("runs/nan").step == 500 and ds.history("runs/nan")["val/loss"][500] < 0.02


def follow(page, cli, *, replace=(), only_parse=()):
    """Saves a page's files, and runs its programs and commands. Returns the programs' names and what was printed."""
    names, printed = {}, ""
    for kind, code in blocks(HOW_TO[page]):
        for old, new in replace:
            code = code.replace(old, new)
        if code.startswith(EXCERPT) or save_file(code):
            continue
        if kind == "python":
            exec(compile(code, page, "exec"), names)
        for program, *words in commands(kind, code):
            if program == "python":
                python(*words)
            elif words[0] in only_parse:
                _application().parse_args(words, exit_on_error=False)
            else:
                status, out, errors = cli(*words)
                assert status == 0, out + errors
                printed += errors + out
    return names, printed


@pytest.fixture
def recordings(tmp_path_factory):
    Path("recordings").mkdir()
    for clip in ds.data.read(synthetic.write(tmp_path_factory.getbasetemp() / "babble"))[:6]:
        shutil.copy(clip.path, "recordings")
    shutil.copy(clip.path, "speech.wav")


@pytest.mark.parametrize("page", HOW_TO)
def test_excerpts_are_in_their_files(page):
    """A line of three dots stands for lines that are left out."""
    for _, code in blocks(HOW_TO[page]):
        if code.startswith(EXCERPT):
            name, _, excerpt = code.removeprefix(EXCERPT).partition("\n")
            rest = re.sub(r"(?m)^ +", "", (ROOT / name).read_text("utf-8"))
            for part in re.sub(r"(?m)^ +", "", excerpt).split("...\n"):
                assert part in rest
                rest = rest.partition(part)[2]


@pytest.mark.filterwarnings("ignore:::lightning")
def test_coming_from_lightning(cli):
    with torch.random.fork_rng():
        names, _ = follow("from-lightning", cli)
    assert list(ds.history("runs/v1")["loss"]) == list(range(21, 41))
    assert names["optimizer"].param_groups[0]["lr"] == pytest.approx(1e-2 * 0.9**4)
    assert {int(state["step"]) for state in names["optimizer"].state.values()} == {40}


def test_coming_from_the_hugging_face_trainer(cli):
    names, _ = follow("from-hugging-face", cli)
    assert list(ds.history("runs/v1")["loss"]) == list(range(11, 21))
    assert names["scheduler"].last_epoch == 20
    assert {int(state["step"]) for state in names["optimizer"].state.values()} == {20}
    old = names["transformers"].GPT2LMHeadModel.from_pretrained("old/checkpoint-10")
    assert 0 < (old.lm_head.weight - names["model"].lm_head.weight).abs().max() < 1e-3


def test_coming_from_hydra(cli, preloaded):
    _, printed = follow("from-hydra", cli)
    assert list(ds.history("runs/first")["loss"]) == list(range(1, 31))
    assert [row["step"] for row in rows(Path("runs/first"))] == list(range(1, 31))
    assert printed.count("finished") == 2 and "optim.lr" in printed


def test_streaming(cli, recordings):
    follow("stream-data", cli, replace=[("--out runs/packed", "--out runs/packed --preset tiny steps=2")])
    assert len(list(Path("packed/shards/train").glob("*.tar"))) == 2 and ds.load("runs/packed").step == 2


def test_spot_machines(cli, recordings):
    """A folder stands in for the bucket. tests/mirror has a real S3 server."""
    replace = [("s3://bucket", "bucket"), ("5min", "5min --preset tiny steps=2")]
    _, printed = follow("spot-machines", cli, replace=replace)
    assert ds.history("runs/rehearsal") == ds.history("runs/v1") and "finished" in printed
    page = HOW_TO["spot-machines"].read_text("utf-8")
    assert f"```sh\n{re.search('ExecStart=/opt/venv/bin/(.*)', page)[1]}\n```" in page


def test_writing_a_recipe(cli, recordings, monkeypatch):
    """tests/recipes/api/test_custom_recipe.py installs the example, and verifies it."""
    example = runpy.run_path(str(ROOT / "examples/custom_recipe/dalsegno_denoise.py"))
    monkeypatch.setitem(registry._registered, "denoise", example["RECIPE"])
    follow("write-a-recipe", cli, only_parse=["verify"])
    assert len(ds.audio.load("clean.wav")[0]) == len(ds.audio.load("speech.wav", 16000)[0])


def test_debugging_a_nan(cli):
    page = HOW_TO["debug-a-nan"]
    messages = (ROOT / "src/dalsegno/cli/replay_report.py").read_text("utf-8")
    quoted = re.findall(r"(?m)^\| `(.*?)`", page.read_text("utf-8"))
    assert len(quoted) == 4 and all(text in messages for text in quoted)

    [guard] = [code for kind, code in blocks(page) if kind == "python"]
    with ds.Run("runs/v1") as run:
        model = torch.nn.Linear(1, 1)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        run.track(model=model, optimizer=optimizer)
        for batch in run.steps(torch.utils.data.DataLoader(torch.tensor([[1.0], [torch.nan], [2.0]])), epochs=1):
            exec(
                guard, {"loss": model(batch).sum(), "model": model, "optimizer": optimizer, "run": run, "torch": torch}
            )
    assert model.weight.isfinite().all()
    assert "Skipped step 2, with the items [1]" in Path("runs/v1/log.txt").read_text("utf-8")

    for block in blocks(page):
        for _, *words in commands(*block):
            _application().parse_args(words, exit_on_error=False)
