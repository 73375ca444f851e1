"""dalsegno and its peers side by side. POSIX only.

    python benchmarks/costs ../shared/data [NAME ...]

Without names, it runs all and rewrites the table in docs/figures.md. Files go under runs/, since /tmp may be in memory.
"""

import contextlib
import importlib
import io
import logging
import platform
import re
import sys
import tempfile
import warnings
from importlib.metadata import version
from pathlib import Path

from dalsegno.parallel import cores

ROOT = Path(__file__).resolve().parents[2]
MEASURES = {
    "saving": ("memory", "saves", "resumes"),
    "looping": ("place_in_the_data", "scalars", "overhead", "spectrograms", "averages", "segments"),
    "commands": ("an_hour", "help_text"),
    "vocoding": ("synthesis", "step_rate"),
}


def machine():
    info = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    peers = ", ".join(
        f"{each} {version(each).split('+')[0]}" for each in ("torch", "lightning", "accelerate", "librosa")
    )
    return f"{cores()} cores of {name[1] if name else platform.processor()}, {platform.system()}, {peers}."


def rows(shared, chosen):
    (ROOT / "runs").mkdir(exist_ok=True)
    for module, names in MEASURES.items():
        for name in (name for name in names if not chosen or name in chosen):
            measure = getattr(importlib.import_module(module), name)
            with tempfile.TemporaryDirectory(dir=ROOT / "runs") as scratch, contextlib.redirect_stderr(io.StringIO()):
                with warnings.catch_warnings(action="ignore"):
                    found = [str(row) for row in measure(shared, Path(scratch))]
                print(*found, sep="\n", flush=True)
            yield from found


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    table = ["| Work | dalsegno | Peers | Ratio | Target |", "|---|---|---|---|---|"]
    table += rows(Path(sys.argv[1]).resolve(), sys.argv[2:])
    if not sys.argv[2:]:
        page = ROOT / "docs/figures.md"
        before, _, after = page.read_text(encoding="utf-8").split("<!-- make bench -->")
        written = "\n".join(["", *table, "", machine(), ""])
        page.write_text("<!-- make bench -->".join([before, written, after]), encoding="utf-8")
