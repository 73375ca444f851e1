"""`dalsegno runs`."""

import csv
import io
import json
import os

import pytest
from harness import posix_only, python, train

import dalsegno as ds


@pytest.fixture
def sweep(tmp_path):
    for name, lr, score, until in (("=1+1", 0.1, 0.5, 4), ("1e-4", 1e-4, 0.9, 8), ("更深/run-10", 0.01, 0.7, 4)):
        config = {"optim": {"lr": lr}, "same": 1} | ({"note": "@me", "x": [float("nan")]} if until == 8 else {})
        options = {"best": ds.highest("val/stoi"), "config": config, "crash_at": 7 if until == 8 else None}
        train(
            tmp_path / name,
            until,
            each=lambda run, _, top=score: run.log({"val/stoi": top - abs(run.step - 2)}),
            **options,
        )
    return tmp_path


def test_the_table_has_what_differs_and_can_be_sorted(sweep, cli):
    def names(*words):
        return [row["run"] for row in json.loads(cli("runs", sweep, "--json", *words)[1])]

    assert names("--sort", "best") == names("--sort", "optim.lr") == ["1e-4", "更深/run-10", "=1+1"]
    assert names("--sort", "step", "--reverse")[0] == names("--sort", "note")[0] == "1e-4"
    title, header, first, *_ = cli("runs", sweep)[1].splitlines()
    assert (title, header.split()[7:]) == ("3 runs", ["optim.lr", "note", "x"])
    assert first.split()[:6] == ["1e-4", "failed", "7", "val/stoi", "0.9", "2"]
    assert "Did you mean 'optim.lr'" in cli("runs", sweep, "--sort", "optim.rl")[2]
    assert "neither runs nor" in cli("runs", sweep / "1e-4/checkpoints")[2]


def test_names_stay_text_in_a_spreadsheet(sweep):
    text = python("-m", "dalsegno", "runs", sweep, "--csv").stdout
    table = list(csv.DictReader(io.StringIO(text.removeprefix("\ufeff"))))
    assert text.startswith("\ufeff") and [row["run"] for row in table] == ["'1e-4", "'=1+1", "更深/run-10"]
    assert (table[0]["config.note"], table[0]["config.optim.lr"], table[1]["config.note"]) == ("'@me", "0.0001", "")


@posix_only
def test_links_are_followed_once_and_a_newer_run_is_named(tmp_path, cli):
    for name in ("elsewhere", "all/newer"):
        train(tmp_path / name, 1)
    os.symlink(tmp_path / "elsewhere", tmp_path / "all/linked")
    os.symlink(tmp_path / "all", tmp_path / "all/loop")
    (log := tmp_path / "all/newer/starts.jsonl").write_text(log.read_text().replace('"format": 1', '"format": 99'))
    _, out, errors = cli("runs", tmp_path / "all", "--json")
    assert [row["run"] for row in json.loads(out)] == ["linked"] and "newer has format version 99" in errors
