"""`prepare`."""

import json as jsonlib
import sys
from pathlib import Path
from typing import Any

from dalsegno import shell, units
from dalsegno.cli.tables import format_table, strip_control_characters
from dalsegno.terminal import echo

_PREPARE_REMARKS = {
    "removed": "of the last manifest are now in removed/: their source is gone or changed. They return if it does.",
    "kept_without_source": "stay in the manifest, although their source is gone. To drop one, delete its row.",
    "clipped_in_source": "were clipped in their source, which turning them down does not repair.",
    "model_labelled": "have model-labelled text: read it over with dalsegno review.",
    "without_text": "have no text; --transcribe can add it.",
    "cut_in_sound": "end in sound, because there was no pause within --max-seconds.",
    "below_loudness": "are quieter than asked, so that they do not clip.",
}


def prepare(
    data: Path,
    /,
    *,
    out: Path,
    sample_rate: int | None = None,
    min_seconds: float = 0.1,
    max_seconds: float = 15.0,
    loudness: float = -23.0,
    keep_loudness: bool = False,
    keep_silence: bool = False,
    transcribe: bool = False,
    whisper: str | None = None,
    language: str | None = None,
    recognizer: str | None = None,
    columns: str | None = None,
    shards: int | None = None,
    json: bool = False,
) -> int:
    """Cut recordings into clips for training, with one sample rate and loudness, and list them in a manifest.

    If it is interrupted, run the same command again to resume.

    Args:
        data: A folder of recordings, a file that lists them, or one recording. It is never changed.
        out: The folder for the clips. It must be new or empty, or one that this command wrote before.
        sample_rate: The clips' sample rate in Hz. The default is the rate of most recordings.
        min_seconds: Clips that are shorter than this are dropped.
        max_seconds: Longer recordings are cut at pauses. One that has a text or subtitles is cut into its sentences.
        loudness: The loudness to give each clip, in LUFS, as far as its peak allows.
        keep_loudness: Leave each clip's loudness as it is.
        keep_silence: Leave the silence at the ends of each clip.
        transcribe: Write missing transcripts with Whisper, and mark them as model-labelled.
        whisper: The model for --transcribe, and for aligning texts in languages other than English, by its Hugging Face
            name or folder. The default is openai/whisper-small.
        language: The language for transcribing and aligning, as a code such as en or zh. By default it is detected.
        recognizer: The CTC model that aligns a long recording with its text, or none to cut subtitles by their times
            alone. The default for English is facebook/wav2vec2-base-960h.
        columns: The columns of the list file, such as path,speaker,-,text, if they cannot be detected.
        shards: Pack the clips of a large corpus into this many tar files (shards) for each split. One for every five
            hours is a good number. Under torchrun, the processes divide the shards between them.
        json: Print the summary as JSON.
    """
    from dalsegno.data.preparing import pipeline

    summary = pipeline.prepare(
        data,
        out,
        columns=columns,
        sample_rate=sample_rate,
        transcribe=transcribe,
        recognizer=recognizer,
        whisper=whisper,
        language=language,
        min_seconds=min_seconds,
        max_seconds=max_seconds,
        loudness=None if keep_loudness else loudness,
        trim=not keep_silence,
        shards=shards,
    )
    if summary is None:
        print("This process has written its shards. The last one to finish writes the manifest.", file=sys.stderr)
        return 0
    echo(jsonlib.dumps(summary, indent=2) if json else _format_prepare(out, summary))
    return int(not summary["kept"]["clips"])


def _format_prepare(out: Path, summary: dict[str, Any]) -> str:
    """What was read, kept and dropped, and what to do next."""

    def row(label: str, totals: dict[str, Any], remark: str = "") -> tuple[str, ...]:
        duration = units.format_duration(totals["seconds"]) if totals["seconds"] else ""
        return label, f"{totals['clips']:,}", duration, remark

    splits = ", ".join(f"{count:,} {split}" for split, count in sorted(summary["splits"].items()))
    rows = [
        row("Read", summary["read"]),
        row("Kept", summary["kept"], splits),
        *([row("Rejected", summary["rejected"], "listed in rejected.jsonl")] if summary["rejected"]["clips"] else []),
        ("Silence trimmed", "", units.format_duration(summary["trimmed_seconds"]), ""),
        *(row(f"Dropped: {reason}", totals) for reason, totals in summary["dropped"].items()),
    ]
    lines = [format_table(str(out), ("", "clips", "time", ""), rows), *map(strip_control_characters, summary["notes"])]
    if words := (aligned := summary["aligned"])["words"]:
        share = aligned["matched_words"] / words
        lines.append(
            f"Alignment found {aligned['matched_words']:,} of {words:,} words of the long texts ({share:.0%})."
        )
    lines += [f"{summary[key]:,} clips {remark}" for key, remark in _PREPARE_REMARKS.items() if summary[key]]
    if summary["dropped"]:
        lines.append(f"{out / 'dropped.jsonl'} names each clip that was dropped, with the remedy.")
    if summary["kept"]["clips"]:
        folder = shell.quote(out)
        lines.append(f"Next: dalsegno check {folder}")
        if "shards" not in summary:
            lines.append(f"To proofread: dalsegno review {folder}")
    return "\n".join(lines)
