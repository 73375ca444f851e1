"""Finding the folder of public corpora that docs/test-data.md describes."""

import os
import sys
from pathlib import Path

from dalsegno import data

REMEDY = "Set DALSEGNO_TEST_DATA as docs/test-data.md describes."


def find_test_data():
    """The folder, or `None` if none is named."""
    setting = os.environ.get("DALSEGNO_TEST_DATA")
    if not setting:
        return None
    folder = Path(setting).expanduser().resolve()
    if not folder.is_dir():
        sys.exit(f"DALSEGNO_TEST_DATA names {folder}, which is not a folder. See docs/test-data.md.")
    return folder


def require_test_data():
    """The folder, for a benchmark that can do nothing without it."""
    return find_test_data() or sys.exit(f"This benchmark needs the test data. {REMEDY}")


def split_lj_speech(test_data, out):
    """The options that train on 25 clips and validate on 2, and the last 5, which are for scoring."""
    clips = sorted(data.read(test_data / "ljspeech"), key=lambda clip: clip.path)
    for name, part in {"lj-train": clips[:25], "lj-val": clips[25:27], "lj-test": clips[27:]}.items():
        (out / f"{name}.txt").write_text("".join(f"{c.path}|{c.text}\n" for c in part), encoding="utf-8")
    return ("--data", out / "lj-train.txt", "--val-data", out / "lj-val.txt"), clips[27:]
