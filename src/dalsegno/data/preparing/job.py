"""The course of `prepare`: convert what is not done yet, transcribe, split, and account for everything."""

import hashlib
import os
import threading
from collections import Counter
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from dalsegno import files, parallel, progress
from dalsegno.audio import decoding
from dalsegno.data import measuring, reading, splits
from dalsegno.data.clips import Clip, Listing
from dalsegno.data.findings import totals
from dalsegno.data.lists.fields import MODEL_LABELLED
from dalsegno.data.preparing import converting, labels, transcribing, workshop
from dalsegno.data.preparing.workshop import Workshop
from dalsegno.errors import ConfigError, DataError

Row = dict[str, Any]


def prepare(
    data: Path,
    out: Path,
    *,
    columns: str | None,
    sample_rate: int | None,
    whisper: str | None,
    language: str | None,
    **options: Any,
) -> dict[str, Any]:
    """Prepare `data` into `out`, and return the account. `options` are the rest of the `Settings`."""
    listing = reading.survey(data, columns)
    real_out = out.resolve()
    if any(
        Path(folder).resolve().is_relative_to(real_out)
        for folder in {data, *(clip.path.parent for clip in listing.clips)}
    ):
        raise DataError(f"The recordings lie inside {out}. Name another folder for --out: the source is never changed.")
    if sample_rate is None:
        sample_rate = (workshop.earlier_settings(out) or {}).get("sample_rate") or _usual_rate(listing.clips)
    settings = converting.Settings(sample_rate=sample_rate, **options)
    _validate(settings, transcribes=whisper is not None)
    model = transcribing.Whisper(whisper, language) if whisper else None
    with workshop.opened(out, settings, data) as shop:
        earlier = shop.earlier_rows()
        labels.note_edits(shop, earlier)
        unopened = {id(problem.clip) for problem in listing.problems}
        clips = [clip for clip in listing.clips if id(clip) not in unopened]
        names = splits.names(clips, data if data.is_dir() else data.parent)
        results = _convert(clips, _stems(clips, names), out, settings, shop)
        rows, dropped = _sort_out(listing, clips, results, earlier)
        labels.recall(shop, rows)
        if model:
            labels.transcribe(shop, rows, out, model)
        labels.split(rows)
        labels.remember(shop, rows)
        summary = _account(rows, dropped, results, listing)
        summary["removed"] = len(earlier.keys() - {row["id"] for row in rows})
        shop.finish(
            [{key: value for key, value in row.items() if not key.startswith("_")} for row in rows], dropped, summary
        )
    return summary


def _validate(settings: converting.Settings, *, transcribes: bool) -> None:
    if not 4000 <= settings.sample_rate <= 384_000:
        raise ConfigError(
            f"The sample rate must be from 4,000 to 384,000 Hz, not {settings.sample_rate}. Set --sample-rate."
        )
    if not (0 <= settings.min_seconds <= settings.max_seconds / 2 and 0.5 <= settings.max_seconds <= 3600):
        raise ConfigError("--max-seconds must be from 0.5 to 3600, and --min-seconds from 0 to half of it.")
    if settings.loudness is not None and not -60 <= settings.loudness <= -5:
        raise ConfigError(f"--loudness is in LUFS, from -60 to -5, such as -23; not {settings.loudness:g}.")
    if transcribes and settings.max_seconds > transcribing.MAX_SECONDS:
        raise ConfigError(f"Whisper hears {transcribing.MAX_SECONDS} s at a time. Lower --max-seconds to that.")


def _usual_rate(clips: Sequence[Clip]) -> int:
    rates: Counter[int] = Counter()
    for clip in clips[:: len(clips) // 500 + 1]:
        with suppress(DataError), decoding.opened(clip.path) as stream:
            rates[stream.sample_rate] += 1
    if not rates:
        raise DataError("None of the recordings can be read. dalsegno check tells why.")
    return max(rates, key=lambda rate: (rates[rate], rate))


def _stems(clips: Sequence[Clip], names: Sequence[str]) -> list[str]:
    """Where each recording's clips go: a place that depends on nothing but that recording's name."""
    stems, seen = [], Counter[str]()
    for clip, name in zip(clips, names, strict=True):
        unique = f"{name}{clip.path.suffix}|{clip.end}"
        seen[unique] += 1
        mark = hashlib.sha256(ascii((unique, seen[unique])).encode()).hexdigest()[:12]
        folder = files.safe_name(clip.speaker) if clip.speaker else "all"
        stems.append(f"{workshop.AUDIO}/{folder}/{files.safe_name(clip.path.stem)[:40]}-{mark}")
    return stems


def _convert(
    clips: Sequence[Clip], stems: Sequence[str], out: Path, settings: converting.Settings, shop: Workshop
) -> list[Row]:
    # Whether there is text decides whether a recording may be sliced.
    keys = [f"{stem}|{measuring.identity(clip)}|{bool(clip.text)}" for clip, stem in zip(clips, stems, strict=True)]
    last_for_stem = {key.partition("|")[0]: key for key in shop.done}

    def is_done(key: str) -> bool:
        found = shop.done.get(key) if last_for_stem.get(key.partition("|")[0]) == key else None
        return bool(found and found["digest"] and shop.is_whole(found["pieces"]))

    waiting = sorted(
        (index for index, key in enumerate(keys) if not is_done(key)), key=lambda index: str(clips[index].path)
    )
    cancelled = threading.Event()
    results = parallel.mapped(
        lambda index: converting.convert(clips[index], stems[index], out, settings, cancelled), waiting
    )
    with closing(results):
        try:
            for index, result in zip(waiting, progress.counted(results, len(waiting), "Preparing"), strict=True):
                shop.remember(keys[index], result)
        finally:
            cancelled.set()
    return [shop.done[key] for key in keys]


def _sort_out(
    listing: Listing, clips: Sequence[Clip], results: Sequence[Row], earlier: Row
) -> tuple[list[Row], list[Row]]:
    """The manifest's rows, and those of the list of what was dropped."""
    rows: list[Row] = []
    dropped: list[Row] = [
        {
            "source": str(problem.path),
            "line": problem.line,
            "reason": problem.kind,
            "message": f"{problem.cause}. {problem.remedy}.",
            "seconds": 0,
        }
        for problem in listing.problems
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
                facts = {key: piece[key] for key in ("start", "seconds", "reason", "message")}
                dropped.append(origin | {"line": clip.line} | facts)
                continue
            told = {
                key: getattr(clip, key)
                for key in ("text", "speaker", "language", "phonemes", "split")
                if getattr(clip, key)
            }
            told |= {"text_source": MODEL_LABELLED} if clip.model_labelled else {}
            place = {"source_start": piece["start"], "source_end": round(piece["start"] + piece["seconds"], 5)}
            rows.append(
                {
                    "path": piece["path"],
                    "duration": piece["duration"],
                    **told,
                    **origin,
                    **place,
                    "_piece": piece,
                    "id": _id(result, piece, clip),
                }
            )
    return rows, dropped


def _id(result: Row, piece: Row, clip: Clip) -> str:
    """Names a clip by its audio alone, so that its text and split follow it through any renaming."""
    return f"{result['digest'][:16]}-{round((piece['start'] - clip.start) * 100)}"


def _account(rows: list[Row], dropped: list[Row], results: Sequence[Row], listing: Listing) -> dict[str, Any]:
    """Every second that was read is kept, dropped for a reason, or trimmed."""
    total = sum(result["seconds"] for result in results)
    placed = sum(piece["seconds"] for result in results for piece in result["pieces"])
    return {
        "read": {"clips": len(results), "seconds": round(total, 3)},
        "kept": totals([row["duration"] for row in rows]),
        "trimmed_seconds": round(max(total - placed, 0), 3),
        "dropped": {
            reason: totals([each["seconds"] for each in dropped if each["reason"] == reason])
            for reason in sorted({each["reason"] for each in dropped})
        },
        "splits": dict(Counter(row["split"] for row in rows)),
        "model_labelled": sum(str(row.get("text_source")).startswith(MODEL_LABELLED) for row in rows),
        "without_text": sum("text" not in row for row in rows),
        "cut_in_sound": sum(row["_piece"]["forced"] for row in rows),
        "below_loudness": sum(row["_piece"]["limited"] for row in rows),
        "notes": listing.notes + [str(problem) for problem in listing.problems if problem.severity == "warning"],
    }
