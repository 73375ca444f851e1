"""The steps of `prepare`: convert what is not done yet, transcribe, split, and write the manifest and summary."""

import functools
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from dalsegno import files
from dalsegno.audio import decoding
from dalsegno.data import reading, recognition, splits
from dalsegno.data.check_report import count_clips
from dalsegno.data.clips import Clip, ScanResult
from dalsegno.data.lists.fields import MODEL_LABELLED
from dalsegno.data.preparing import (
    conversion,
    convert_remaining,
    labels,
    long_recordings,
    orphans,
    output_dir,
    sharding,
)
from dalsegno.data.preparing.manifests import ClipLists, JsonRow
from dalsegno.data.preparing.output_dir import OutputDir
from dalsegno.errors import ConfigError, DataError

_DROPPED_KEYS = ("start", "seconds", "reason", "message", "text", "heard")


def prepare(
    data: Path,
    out: Path,
    *,
    columns: str | None,
    sample_rate: int | None,
    transcribe: bool,
    recognizer: str | None,
    whisper: str | None,
    language: str | None,
    shards: int | None = None,
    **options: Any,
) -> dict[str, Any] | None:
    """Prepare `data` into `out`, and return the summary. `options` are the rest of the `PrepareOptions`.

    There is no summary while other processes of the job are still at their `shards`.
    """
    if shards is None and "LOCAL_RANK" in os.environ and sharding.read_rank()[1] > 1:
        raise ConfigError("Several processes can prepare a corpus only shard by shard. Add --shards, or run just one.")
    scan = reading.scan_dataset(data, columns)
    real_out = files.real_path(out)
    if any(
        files.real_path(folder).is_relative_to(real_out)
        for folder in {data, *(clip.path.parent for clip in scan.clips)}
    ):
        raise DataError(f"The recordings lie inside {out}. Name another folder for --out: the source is never changed.")
    if (recognizer or whisper or language) and not transcribe and not any(clip.text for clip in scan.clips):
        raise ConfigError(
            "No recording has a text to align, so --recognizer, --whisper and --language would do nothing. "
            "Put NAME.txt or NAME.srt beside each recording, or add --transcribe."
        )
    if sample_rate is None:
        sample_rate = (output_dir.stored_settings(out) or {}).get("sample_rate") or _most_common_rate(scan.clips)
    settings = conversion.PrepareOptions(sample_rate=sample_rate, **options)
    _validate_options(settings, transcribes=transcribe)
    model = recognition.Whisper(whisper or recognition.DEFAULT_WHISPER, language) if transcribe else None
    aligner = long_recordings.Aligner(out, recognizer, whisper, language)
    prepare_folder = functools.partial(_prepare_folder, data, settings, model, aligner)
    if shards is None:
        return prepare_folder(scan, out)
    return sharding.prepare_shards(scan, data, out, settings, shards, prepare_folder)


def _prepare_folder(
    data: Path,
    settings: conversion.PrepareOptions,
    model: recognition.Whisper | None,
    aligner: long_recordings.Aligner,
    scan: ScanResult,
    out: Path,
) -> dict[str, Any]:
    with output_dir.open_output_dir(out, settings, data) as output:
        labels.record_edits(output)
        unreadable = {id(problem.clip) for problem in scan.problems}
        clips = [clip for clip in scan.clips if id(clip) not in unreadable]
        names = splits.stable_names(clips, data if data.is_dir() else data.parent)
        results = convert_remaining.Converter(output, out, settings, aligner).convert_all(clips, names)
        every_row, dropped = _build_rows(scan, clips, results, output.earlier_rows | output.rejected_rows)
        labels.restore_labels(output, every_row, keep_splits=scan.has_published_splits)
        rows = [row for row in every_row if row["id"] not in output.rejected_rows]
        if model:
            labels.transcribe_missing(output, rows, out, model)
        labels.assign_splits(rows)
        labels.record_labels(output, every_row)
        summary = _summarize(every_row, rows, dropped, results, scan)
        summary |= _write_results(output, every_row, dropped, {result["digest"] for result in results}, out)
        output.finish(summary)
    return summary


def _write_results(
    output: OutputDir, rows: list[JsonRow], dropped: list[JsonRow], source_digests: set[str], out: Path
) -> dict[str, int]:
    """Write the lists, and only then move or delete clips. Returns what became of the last manifest's other rows."""
    rows = [{key: value for key, value in row.items() if not key.startswith("_")} for row in rows]
    ids, written = {row["id"] for row in rows}, output.written_clips()
    gone = [row for key, row in output.earlier_rows.items() if key not in ids]
    # A clip with a text of its own could not be made again either, as when its recording is now cut otherwise.
    without_source = [
        row
        for row in gone
        if row.get("path") not in written
        or written[row["path"]].source_digest not in source_digests
        or labels.has_own_text(output, row)
    ]
    unreadable = {os.path.abspath(each["source"]) for each in dropped if not each["seconds"] and "text" not in each}
    kept = orphans.rows_to_keep(output, without_source, unreadable, out)
    ids.update(row["id"] for row in kept)
    removed = [row for row in without_source if row["id"] not in ids]
    orphans.update_removed_list(out, removed, ids)
    lists = ClipLists({}, {key: row for key, row in output.rejected_rows.items() if "path" in row})
    for row in kept + rows:
        (lists.rejected if row["id"] in output.rejected_rows else lists.kept)[row["id"]] = row
    output.write_lists(lists, dropped, kept)
    set_aside = {row.get("path", "") for row in removed}
    orphans.clear_unlisted_clips(output, {row["path"] for row in kept + rows}, source_digests, set_aside, out)
    return {"removed": len(removed), "kept_without_source": len(kept)}


def _validate_options(settings: conversion.PrepareOptions, *, transcribes: bool) -> None:
    if not 4000 <= settings.sample_rate <= 384_000:
        raise ConfigError(
            f"The sample rate must be from 4,000 to 384,000 Hz, not {settings.sample_rate}. Set --sample-rate."
        )
    if not (0 <= settings.min_seconds <= settings.max_seconds / 2 and 0.5 <= settings.max_seconds <= 3600):
        raise ConfigError("--max-seconds must be from 0.5 to 3600, and --min-seconds from 0 to half of it.")
    if settings.loudness is not None and not -60 <= settings.loudness <= -5:
        raise ConfigError(f"--loudness is in LUFS, from -60 to -5, such as -23; not {settings.loudness:g}.")
    if transcribes and settings.max_seconds > recognition.MAX_SECONDS:
        raise ConfigError(f"Whisper hears {recognition.MAX_SECONDS} s at a time. Lower --max-seconds to that.")


def _most_common_rate(clips: Sequence[Clip]) -> int:
    rates: Counter[int] = Counter()
    for clip in clips[:: len(clips) // 500 + 1]:
        with suppress(DataError), decoding.open_audio(clip.path) as stream:
            rates[stream.sample_rate] += 1
    if not rates:
        raise DataError("None of the recordings can be read. dalsegno check tells why.")
    return max(rates, key=lambda rate: (rates[rate], rate))


def _build_rows(
    scan: ScanResult, clips: Sequence[Clip], results: Sequence[JsonRow], earlier: JsonRow
) -> tuple[list[JsonRow], list[JsonRow]]:
    """The manifest's rows, and those of the list of what was dropped."""
    rows: list[JsonRow] = []
    dropped: list[JsonRow] = [
        {
            "source": str(problem.path),
            "line": problem.line,
            "reason": problem.kind,
            "message": f"{problem.cause}. {problem.remedy}.",
            "seconds": 0,
        }
        for problem in scan.problems
        if problem.severity == "error"
    ]
    # Of equal recordings one stays: the one that was in the manifest before, else a held-out one, else one with text.
    originals: dict[str, int] = {}
    paths = {row.get("path") for row in earlier.values()}
    for index in sorted(
        range(len(clips)),
        key=lambda i: (
            not any("path" in each for each in results[i]["pieces"]),
            not any(each.get("path") in paths for each in results[i]["pieces"]),
            clips[i].split in (None, "train"),
            not clips[i].text,
        ),
    ):
        originals.setdefault(results[index]["digest"], index)
    for index, (clip, result) in enumerate(zip(clips, results, strict=True)):
        origin = {"source": os.path.abspath(clip.path)}
        for piece in result["pieces"]:
            if "path" in piece and originals[result["digest"]] != index:
                piece = piece | {
                    "reason": "duplicate",
                    "message": f"it has the same audio as {clips[originals[result['digest']]].path}.",
                }
            if "reason" in piece:
                details = {key: piece[key] for key in _DROPPED_KEYS if key in piece}
                dropped.append(origin | {"line": clip.line} | details)
                continue
            annotations = {
                key: getattr(clip, key)
                for key in ("text", "speaker", "language", "phonemes", "split")
                if getattr(clip, key)
            }
            if "text" in piece:
                annotations["text"] = piece["text"]
                annotations.pop("phonemes", None)  # They are those of the whole recording.
            if clip.model_labelled:
                annotations["text_source"] = MODEL_LABELLED
            source_times = {"source_start": piece["start"], "source_end": round(piece["start"] + piece["seconds"], 5)}
            source_faults = {"source_clipped": piece["clipped"]} if "clipped" in piece else {}
            rows.append(
                {
                    "path": piece["path"],
                    "duration": piece["duration"],
                    **annotations,
                    **origin,
                    **source_times,
                    **source_faults,
                    "_piece": piece,
                    "id": _clip_id(result, piece, clip),
                }
            )
    return rows, dropped


def _clip_id(result: JsonRow, piece: JsonRow, clip: Clip) -> str:
    """An id from the clip's audio alone, so that its text and split follow it through any renaming."""
    start = f"{result['digest'][:16]}-{round((piece['start'] - clip.start) * 100)}"
    return f"{start}-{round(piece['seconds'] * 100)}" if "text" in piece else start  # Another text may cut it shorter.


def _summarize(
    every_row: list[JsonRow], rows: list[JsonRow], dropped: list[JsonRow], results: Sequence[JsonRow], scan: ScanResult
) -> dict[str, Any]:
    """The summary, in which every second that was read is kept, rejected, dropped for a reason, or trimmed."""
    total = sum(result["seconds"] for result in results)
    in_pieces = sum(piece["seconds"] for result in results for piece in result["pieces"])
    kept_ids = {row["id"] for row in rows}
    aligned = [result["alignment"] for result in results if "alignment" in result]
    return {
        "read": {"clips": len(results), "seconds": round(total, 3)},
        "kept": count_clips([row["duration"] for row in rows]),
        "rejected": count_clips([row["duration"] for row in every_row if row["id"] not in kept_ids]),
        "trimmed_seconds": round(max(total - in_pieces, 0), 3),
        "dropped": {
            reason: count_clips([each["seconds"] for each in dropped if each["reason"] == reason])
            for reason in sorted({each["reason"] for each in dropped})
        },
        "splits": dict(Counter(row["split"] for row in rows)),
        "model_labelled": sum(str(row.get("text_source")).startswith(MODEL_LABELLED) for row in rows),
        "without_text": sum("text" not in row for row in rows),
        "cut_in_sound": sum(row["_piece"]["forced"] for row in rows),
        "clipped_in_source": sum("source_clipped" in row for row in rows),
        "aligned": {
            "recordings": len(aligned),
            "words": sum(each["words"] for each in aligned),
            "matched_words": sum(each["matched_words"] for each in aligned),
        },
        "below_loudness": sum(row["_piece"]["limited"] for row in rows),
        "notes": [
            *scan.notes,
            *(str(problem) for problem in scan.problems if problem.severity == "warning"),
            *dict.fromkeys(result["note"] for result in results if "note" in result),
        ],
    }
