"""dalsegno and its peers side by side. POSIX only.

    python benchmarks/costs [--update] [NAME ...]

Without names, it runs all and rewrites the table in docs/figures.md. Files go under runs/, since /tmp may be in memory.
With names it only prints their rows, unless --update puts them in the place of those in the table.
Without the test data or piper-tts, it prints the other measurements, and leaves the table as it is.
"""

import contextlib
import importlib.util
import io
import logging
import platform
import re
import sys
import tempfile
import warnings
from importlib.metadata import version
from pathlib import Path

from dalsegno.parallel import cpu_count

ROOT = Path(__file__).resolve().parents[2]
MEASURES = {
    "saving": ("memory", "saves", "whole_saves", "frozen_saves", "resumes"),
    "looping": ("place_in_the_data", "place_in_shards", "scalars", "overhead", "spectrograms", "averages", "segments"),
    "commands": ("an_hour", "help_text"),
    "vocoding": ("synthesis", "step_rate"),
    "vits_steps": ("vits_step",),
}
NEED_TEST_DATA = ("spectrograms", "an_hour", "synthesis", "step_rate", "vits_step")
NEED_PIPER = ("vits_step",)


def machine():
    info = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    peers = ", ".join(
        f"{each} {version(each).split('+')[0]}" for each in ("torch", "lightning", "accelerate", "librosa")
    )
    return f"{cpu_count()} cores of {name[1] if name else platform.processor()}, {platform.system()}, {peers}."


def rows(test_data, chosen):
    (ROOT / "runs").mkdir(exist_ok=True)
    for module, names in MEASURES.items():
        for name in (name for name in names if name in chosen):
            measure = getattr(importlib.import_module(module), name)
            with tempfile.TemporaryDirectory(dir=ROOT / "runs") as scratch, contextlib.redirect_stderr(io.StringIO()):
                with warnings.catch_warnings(action="ignore"):
                    found = [str(row) for row in measure(test_data, Path(scratch))]
                print(*found, sep="\n", flush=True)
            yield from found


def main(names, *, update):
    sys.path.append(str(ROOT / "benchmarks"))
    import corpora

    known = [name for group in MEASURES.values() for name in group]
    if unknown := [name for name in names if name not in known]:
        sys.exit(f"There is no measurement named {unknown[0]}. Choose from: {', '.join(known)}.")
    test_data, chosen = corpora.find_test_data(), names or known
    left_out = [name for name in chosen if name in NEED_TEST_DATA and test_data is None]
    need_piper = [name for name in chosen if name in NEED_PIPER and not importlib.util.find_spec("piper")]
    table = ["| Work | dalsegno | Peers | Ratio | Target |", "|---|---|---|---|---|"]
    table += rows(test_data, [name for name in chosen if name not in left_out + need_piper])
    if left_out:
        print(f"Left out for want of the test data: {', '.join(left_out)}. docs/figures.md is unchanged.")
        print(corpora.REMEDY)
    if need_piper:
        print(f"Left out for want of piper-tts: {', '.join(need_piper)}. docs/figures.md is unchanged.")
        print("Install it with: pip install '.[vits]'")
    if (update or not names) and not (left_out or need_piper):
        page = ROOT / "docs/figures.md"
        before, old, after = page.read_text(encoding="utf-8").split("<!-- make bench -->")
        if names:
            new = {row.split("|")[1]: row for row in table}
            table = [new.pop(row.split("|")[1], row) for row in old.splitlines() if row.startswith("|")]
            table += new.values()
        written = "\n".join(["", *table, "", machine(), ""])
        page.write_text("<!-- make bench -->".join([before, written, after]), encoding="utf-8")


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    main([each for each in sys.argv[1:] if each != "--update"], update="--update" in sys.argv)
