"""Where `check` meets `prepare`: the command that cuts long recordings, and the faults that prepared clips inherit."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from dalsegno import files, shell
from dalsegno.data import reading
from dalsegno.data.aligning.transcript import detect_language
from dalsegno.data.audio_stats import AudioStats
from dalsegno.data.check_report import CheckedClip, CheckReport
from dalsegno.data.clips import Clip, Problem
from dalsegno.errors import DataError

_DEFAULT_MAX_SECONDS = 15


def slicing_remedy(clip: Clip, report: CheckReport, data: Path) -> str:
    """The start of a remedy for a clip that is too long, with the whole command that cuts it."""
    if not (clip.source or clip.path).is_relative_to(data):  # It is from --val-data.
        data = clip.source or clip.path.parent
    whole = data.resolve()
    words = ["dalsegno", "prepare", str(data), "--out", f"{whole.name if whole.is_dir() else whole.stem}-prepared"]
    if report.columns:
        words += ["--columns", report.columns]
    if report.requirements and (limit := report.requirements.max_seconds) and limit < _DEFAULT_MAX_SECONDS:
        words += ["--max-seconds", f"{limit:g}"]
    if not clip.text:
        return f"Run `{shell.join(words)}` to slice it at its pauses"
    remedy = f"Run `{shell.join(words)}` to cut it into its sentences"
    if clip.language or detect_language(clip.text):
        return remedy
    return f"{remedy}, adding --language with the code of its language, such as en or de"


def check_sources(items: Sequence[CheckedClip[AudioStats]]) -> Iterator[Problem]:
    """The clipping that `prepare` saw in a source, and that resampling and levelling have since hidden."""
    marked: dict[tuple[Path | None, int | None], str] = {}
    for path in {item.clip.source for item in items}:
        if path and path.name == reading.MANIFEST and path.with_name(reading.PREPARED).is_file():
            lines = files.read_text(path, max_bytes=reading.MAX_BYTES, error=DataError).split("\n")
            marked |= {(path, number): line for number, line in enumerate(lines, 1) if '"source_clipped"' in line}
    for clip, _ in items:
        line = marked.get((clip.source, clip.line))
        if line and isinstance(share := json.loads(line).get("source_clipped"), float):
            cause = f"{share:.1%} of its samples were clipped in its source"
            remedy = "Record it again at a lower level, or reject it in dalsegno review"
            yield Problem.for_clip(clip, "clipped", "warning", cause, remedy)
