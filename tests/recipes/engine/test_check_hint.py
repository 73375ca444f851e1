"""The `check` command that `train` suggests lists the problems that `train` counted."""

import json
import shlex
import shutil

import pytest

from dalsegno.data import synthetic


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hint")
    (small := folder / "my 数据").mkdir()
    for path in sorted(synthetic.write(folder / "all").iterdir())[:12]:
        shutil.move(path, small)
    return small


def follow_hint(cli, errors):
    words = shlex.split(errors.partition("with its remedy: ")[2].splitlines()[0])
    assert words[:2] == ["dalsegno", "check"] and "--recipe" in words
    return [problem["kind"] for problem in json.loads(cli(*words[1:], "--json")[1])["problems"]]


def test_the_hint_of_a_run_shows_the_recipes_own_warnings(data, folder, cli):
    status, _, errors = cli("train", "tts", "--preset", "tiny", "steps=1", "--data", data, "--out", folder)
    count = follow_hint(cli, errors).count("symbol-coverage")
    assert status == 0 and count and f" {count} symbol-coverage" in errors


def test_the_hint_of_a_refusal_keeps_the_values_that_caused_it(data, folder, cli):
    values = ["min_seconds=25", "text.lexicon={sa: hello}", "text.symbols=#"]
    status, _, errors = cli("train", "tts", "--preset", "tiny", *values, "--data", data, "--out", folder)
    assert status == 1 and "No clip" in errors and follow_hint(cli, errors).count("too-short") == 6
