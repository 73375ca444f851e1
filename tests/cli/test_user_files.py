"""No command loses a file that dalsegno did not write, and none passes a name's control characters to a terminal."""

import os
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from harness import ROOT, contents, posix_only
from stored import make

import dalsegno as ds
from dalsegno import cli as commands
from dalsegno import files
from dalsegno.recipes.api import registry

pytestmark = pytest.mark.filterwarnings("ignore:.*not exact to the bit")


INPUTS = {name: source for name, (source, _) in make.USES.items()} | {"vits": "sa mi"}


@pytest.fixture(scope="module")
def vits_export(tmp_path_factory):
    """The archive of version 1 has no model of this recipe."""
    folder = tmp_path_factory.mktemp("vits")
    shutil.unpack_archive(ROOT / "tests/stored/version-1.zip", folder)
    ds.recipes.train("vits", folder / "vits", data=folder / "prepared", preset="tiny", overrides=["steps=1"])
    make.command("export", folder / "vits", "--out", folder / "vits.safetensors")
    return folder / "vits.safetensors"


@pytest.fixture(autouse=True)
def stored(vits_export, tmp_path, monkeypatch):
    """Runs and exports of every recipe, and a folder of someone else's files with the names that we would use."""
    shutil.unpack_archive(ROOT / "tests/stored/version-1.zip", tmp_path)
    shutil.copy(vits_export, tmp_path)
    monkeypatch.chdir(tmp_path)
    Path("theirs").mkdir()
    names = ["in.wav", "in.dsc", "codec.wav", "speech.wav", "route.bvh", "report.html", "config.json", "config.yaml"]
    for name in [*names, "model.safetensors", "model.pt", "manifest.jsonl", "metrics.jsonl", "log.txt", "in.wav.bak"]:
        Path("theirs", name).write_text(f"precious {name}")
    torch.save({"model": torch.nn.Linear(1, 1).state_dict()}, "model_5.pt")


def generate(name, *words):
    return ["generate", f"{name}.safetensors", INPUTS[name], "--out", *words]


NAMED = [
    generate("vocoder", "theirs/in.wav"),
    generate("voice", "theirs/in.wav"),
    generate("tts", "theirs/speech.wav"),
    generate("vits", "theirs/speech.wav"),
    generate("codec", "theirs/in.dsc"),
    generate("motion", "theirs/route.bvh"),
    ["export", "vocoder", "--out", "theirs/config.json"],
    ["export", "vocoder", "--out", "theirs/model.pt"],
    ["export", "run", "--out", "theirs/model.safetensors"],
    ["report", "run", "--out", "theirs/report.html"],
    ["check", "prepared", "--html", "theirs/report.html"],
]
FOLDERS = [
    *(generate(name, "theirs") for name in INPUTS),
    ["generate", "codec.safetensors", "codec.dsc", "--out", "theirs"],
    ["prepare", "in.wav", "--out", "theirs"],
    ["demo", "steps=1", "--out", "theirs"],
    ["demo", "steps=1", "--out", "theirs", "--restart"],
    ["train", "motion", "--preset", "tiny", "--out", "theirs", "--restart"],
    ["resume", "theirs"],
    ["fork", "run", "--out", "theirs"],
    ["import", "model_5.pt", "--out", "theirs"],
    ["replay", "vocoder", "--step", "2", "--out", "theirs"],
]


def test_every_command_that_writes_is_covered():
    app = commands._application()
    writers = {"resume"}
    for name in (name for name in app if not name.startswith("-")):
        flags = {flag for argument in app[name].assemble_argument_collection() for flag in argument.names}
        if flags & {"--out", "--html"}:
            writers.add(name)
    assert writers == {words[0] for words in NAMED + FOLDERS}
    built_in = {name for name in registry.recipe_names() if registry.package_of(name) == "dalsegno"}
    for cases in (NAMED, FOLDERS):
        assert {Path(words[1]).stem for words in cases if words[0] == "generate"} == built_in


@pytest.mark.parametrize("words", NAMED, ids=" ".join)
def test_a_file_that_out_names_is_kept_under_another_name_once(words, cli):
    before, target = contents(Path("theirs")), Path(words[-1])
    status, _, errors = cli(*words)
    after = contents(Path("theirs"))
    (backup,) = after.keys() - before.keys() - {Path(files.OUTPUT_RECORD)}
    assert status == 0 and errors.count(f"kept as {backup}.") == 1
    assert after[backup] == before[Path(target.name)] != target.read_bytes()
    assert set(before.values()) <= set(after.values())

    status, _, errors = cli(*words)
    assert status == 0 and "kept as" not in errors and contents(Path("theirs")).keys() == after.keys()
    target.write_bytes(edited := target.read_bytes() + b"my edit")
    assert "kept as" in cli(*words)[2] and edited in contents(Path("theirs")).values()


@pytest.mark.parametrize("words", FOLDERS, ids=" ".join)
def test_a_folder_of_other_files_is_left_as_it_is(words, cli):
    before = contents(Path("theirs"))
    status, _, errors = cli(*words)
    assert status == 1 and "theirs" in errors and contents(Path("theirs")) == before


@pytest.mark.parametrize("recipe", ["vocoder", "vits"])
def test_an_onnx_export_keeps_the_files_at_its_name_and_beside_it(recipe, cli):
    for name in ("voice.onnx", "voice.onnx.json", "voice.tokens.txt"):
        Path("theirs", name).write_text(f"precious {name}")
    before = contents(Path("theirs"))
    status, _, errors = cli("export", f"{recipe}.safetensors", "--out", "theirs/voice.onnx")
    after = contents(Path("theirs"))
    replaced = [name for name in before if before[name] != after[name]]
    assert status == 0 and Path("voice.onnx") in replaced and errors.count("kept as") == len(replaced)
    assert all(after[Path(f"{name}.bak")] == before[name] for name in replaced)


@pytest.mark.parametrize(
    "words",
    [
        ["check", "theirs"],
        ["evaluate", "vocoder", "--data", "theirs"],
        ["evaluate", "vocoder.safetensors", "--data", "theirs"],
        ["train", "vocoder", "--preset", "tiny", "steps=1", "--data", "theirs", "--out", "new"],
        ["prepare", "theirs", "--out", "new"],
        ["generate", "vocoder", "theirs", "--out", "new"],
    ],
    ids=" ".join,
)
def test_a_folder_that_is_only_read_does_not_change(words, cli):
    shutil.rmtree("theirs")
    before = contents(shutil.copytree("prepared/audio", Path("theirs")))
    assert cli(*words)[0] == 0 and contents(Path("theirs")) == before


@pytest.mark.parametrize(
    ("own", "words"),
    [
        (
            "vocoder",
            ["resume", "vocoder", "data=prepared", "--allow-change", "data", "steps=4", "save_every=1", "keep.last=1"],
        ),
        ("vocoder", ["train", "motion", "--preset", "tiny", "steps=1", "--out", "vocoder", "--restart"]),
        ("vocoder", ["report", "vocoder"]),
        ("prepared", ["prepare", "in.wav", "--out", "prepared", "--sample-rate", "8000"]),
    ],
    ids=lambda value: value if isinstance(value, str) else value[0],
)
def test_what_users_put_in_our_own_folders_stays(own, words, cli):
    folders = [Path(own), *(path for path in Path(own).rglob("*") if path.is_dir())]
    for path in (folder / name for folder in folders for name in ("notes.txt", "mine.wav", "report.html")):
        path.write_text(f"precious {path}")
    precious = {data for data in contents(Path(own)).values() if data.startswith(b"precious")}
    status, _, errors = cli(*words)
    assert status == 0, errors
    assert len(precious) == 3 * len(folders) and precious - set(contents(Path(own)).values()) == set()


def test_a_corpus_keeps_its_recordings_and_our_own_folder_is_written_again(cli):
    Path("corpus").mkdir()
    for name in "ab":
        shutil.copy("in.wav", f"corpus/{name}.wav")
        Path(f"corpus/{name}.txt").write_text("sa mi")
        np.save(f"corpus/{name}.npy", np.full((make_bands(), 20), -5, np.float32))
    Path("mels").mkdir()
    for path in Path("corpus").glob("*.npy"):
        path.rename(Path("mels", path.name))
    before = contents(Path("corpus"))
    for model, source in (("tts", "corpus"), ("vits", "corpus"), ("vocoder", "mels")):
        status, _, errors = cli("generate", f"{model}.safetensors", source, "--out", "corpus")
        assert status == 1 and "Nothing was written" in errors and contents(Path("corpus")) == before
        status, _, errors = cli("generate", f"{model}.safetensors", source, "--out", "新 out")
        assert status == 0 and "kept as" not in errors
        assert sorted(path.name for path in Path("新 out").glob("[!.]*")) == ["a.wav", "b.wav"]


def make_bands():
    return ds.load("vocoder.safetensors").config.mel.n_mels


def test_a_failure_leaves_the_named_file_and_no_copy(cli):
    before = contents(Path("theirs"))
    assert cli("generate", "vocoder.safetensors", "theirs/codec.wav", "--out", "theirs/in.wav")[0] == 1
    assert contents(Path("theirs")) == before


def test_python_follows_the_same_rule():
    with warnings.catch_warnings(record=True, action="always") as caught:
        ds.recipes.load("vocoder.safetensors").generate("in.wav", Path("theirs/speech.wav"))
    assert Path("theirs/speech.wav.bak").read_text() == "precious speech.wav" and len(caught) == 1


@posix_only
@pytest.mark.parametrize("words", [*NAMED[::2], *FOLDERS], ids=" ".join)
def test_a_loop_of_links_gives_a_message(words, cli):
    shutil.rmtree("theirs")
    os.symlink("theirs", "theirs")
    status, _, errors = cli(*words)
    assert status == 1 and "Error: " in errors and "theirs" in errors and os.readlink("theirs") == "theirs"


@pytest.mark.parametrize("words", [*NAMED, *FOLDERS], ids=" ".join)
def test_a_url_is_refused(words, cli):
    before = sorted(os.listdir())
    status, _, errors = cli(*(word.replace("theirs", "s3://bucket/theirs") for word in words))
    assert status == 1 and "s3://bucket/theirs" in errors and "is a URL" in errors and sorted(os.listdir()) == before


@posix_only
def test_control_characters_in_names_are_shown_and_not_obeyed(cli):
    name = "a\x1b]0;title\x07\x1b[2J\x9b\r"
    shutil.copytree("prepared/audio", f"{name}data")
    Path(f"{name}data/{name}.wav").write_text("no audio")
    for words in (
        ["train", "vocoder", "--preset", "tiny", "steps=1", "--data", f"{name}data", "--out", name],
        ["resume", name, "steps=2"],
        ["generate", name, "in.wav", "--out", f"{name}.wav"],
        ["generate", name, f"{name}data/{name}.wav", "--out", "x.wav"],
        ["export", name, "--out", f"{name}.pt"],
        ["fork", name, "--out", f"{name}2"],
        ["report", name],
        ["prepare", f"{name}data", "--out", f"{name}3"],
    ):
        _, out, errors = cli(*words)
        assert "title" in out + errors and not set("\x1b\x07\x9b\r") & set(out + errors), words
    assert "\x1b" not in Path(name, "log.txt").read_text("utf-8")


def test_a_header_with_an_impossible_rate_is_named(cli):
    Path("odd").mkdir()
    for rate in (1, 2**30):
        soundfile.write(f"odd/{rate}.wav", np.sin(np.arange(400_000) / 9) / 3, rate)
        for model in ("vocoder", "voice"):
            status, _, errors = cli("generate", f"{model}.safetensors", f"odd/{rate}.wav", "--out", "x.wav")
            assert status == 1 and f"{rate}.wav: its header gives a sample rate of {rate:,} Hz" in errors
    status, out, _ = cli("check", "odd")
    assert status == 1 and out.count("its header gives a sample rate") == 2
    assert ds.audio.load("odd/1.wav")[1] == 1  # Without resampling, any signal may be read.


@pytest.mark.parametrize("name", ["vocoder", "codec", "voice", "motion", "vits"])
def test_a_huge_segment_is_refused_at_once(name, cli):
    key = "full.segment_frames" if name == "vits" else "segment"
    status, _, errors = cli("train", name, "--preset", "tiny", f"{key}=1280000000000", "--out", "new")
    assert status == 1 and f"'{key}' is 1280000000000, but it should be less than" in errors
