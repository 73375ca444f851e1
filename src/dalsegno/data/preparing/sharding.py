"""`prepare --shards`: preparing a corpus part by part, and packing each part's clips into tar files.

A part is prepared as a folder of its own, packed, and then deleted, so few small files exist at any time. The processes
of a torchrun job take the parts in turn, and share nothing but the output folder.
"""

import dataclasses
import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import xxhash

from dalsegno import files, held_files, tars
from dalsegno.config.values import diff_configs
from dalsegno.data import reading, splits
from dalsegno.data.clips import Clip, ScanResult
from dalsegno.data.preparing import manifests, output_dir
from dalsegno.data.preparing.conversion import PrepareOptions
from dalsegno.data.preparing.manifests import JsonRow
from dalsegno.errors import ConfigError, DataError, format_list

_WORK = ".parts"


def read_rank() -> tuple[int, int]:
    """This process's rank, and the number of processes, as torchrun tells them."""
    return int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))


def prepare_shards(
    scan: ScanResult,
    data: Path,
    out: Path,
    settings: PrepareOptions,
    count: int,
    prepare_part: Callable[[ScanResult, Path], dict[str, Any]],
) -> dict[str, Any] | None:
    """Prepare this process's parts. Returns the whole corpus's summary, or `None` while other parts are unfinished."""
    if count < 1:
        raise ConfigError(f"--shards is a number of tar files, at least 1, not {count}.")
    unreadable = {id(problem.clip) for problem in scan.problems}
    clips = [clip for clip in scan.clips if id(clip) not in unreadable]
    if any(clip.split for clip in clips):
        clips = [dataclasses.replace(clip, split=clip.split or "train") for clip in clips]
    names = splits.stable_names(clips, data if data.is_dir() else data.parent)
    parts = _divide(clips, names, count)
    state = _open_folder(out, data, settings, {"shards": count, "recordings": _hash_recordings(clips, names)})
    rank, size = read_rank()
    for number in range(rank, len(parts), size):
        work = out / _WORK / f"{number:05d}"
        if not _is_packed(out, number):
            problems = [] if number else scan.problems
            summary = prepare_part(dataclasses.replace(scan, clips=parts[number], problems=problems), work)
            _pack(work, out, number, summary)
        held_files.discard_tree(work)
    if not all(_is_packed(out, number) for number in range(len(parts))):
        return None
    if not state["finished"] or not (out / reading.MANIFEST).is_file():
        state |= {"finished": True, "summary": _write_lists(out, len(parts))}
        _write_json(out / reading.PREPARED, state)
    with suppress(OSError):  # Another process may still be clearing its part.
        (out / _WORK).rmdir()
    return dict(state["summary"])


def _divide(clips: Sequence[Clip], names: Sequence[str], count: int) -> list[list[Clip]]:
    """Deal the recordings out in a random order, so that every part mixes speakers. A take stays together."""
    takes = defaultdict(list)
    for clip, name in zip(clips, names, strict=True):
        takes[splits.remove_microphone(name.rpartition("@")[0] if clip.start else name)].append(clip)
    order = sorted(takes, key=splits.hash_fraction)
    count = max(min(count, len(order)), 1)
    return [[clip for name in order[number::count] for clip in takes[name]] for number in range(count)]


def _hash_recordings(clips: Sequence[Clip], names: Sequence[str]) -> str:
    state = xxhash.xxh3_128()
    for clip, name in sorted(zip(clips, names, strict=True), key=lambda pair: pair[1]):
        size = os.path.getsize(clip.path) if os.path.isfile(clip.path) else None
        state.update(ascii((name, size, clip.end, clip.text, clip.speaker, clip.language, clip.split)).encode())
    return state.hexdigest()


def _open_folder(out: Path, data: Path, settings: PrepareOptions, contents: dict[str, Any]) -> dict[str, Any]:
    """The folder's state, once it is known to be new or to hold the same work."""
    files.make_folder(out)
    names = [name for name in os.listdir(out) if not files.is_system_file(name)]
    if not (out / reading.PREPARED).is_file():
        if any(not name.startswith(f".{reading.PREPARED}") for name in names):
            raise DataError(f"{out} holds other files. Name a new or empty folder for --out.")
        head = {"format": "dalsegno prepared data", "version": reading.SHARDED_VERSION}
        head |= {"source": os.path.abspath(data), "settings": dataclasses.asdict(settings)}
        _write_json(out / reading.PREPARED, head | contents | {"finished": False})
    state: dict[str, Any] = reading.read_prepared_state(out)
    stored = state["settings"] | {"shards": state.get("shards")}
    if different := diff_configs(stored, dataclasses.asdict(settings) | {"shards": contents["shards"]}):
        raise DataError(
            f"{out} was prepared with other settings ({format_list(different)}). Use those, or a new folder."
        )
    if state["recordings"] != contents["recordings"]:
        raise DataError(
            f"The recordings or their texts are not those that {out} was prepared from, and shards are never "
            "rewritten. Name a new folder for --out."
        )
    return state


def _record_path(out: Path, number: int) -> Path:
    return out / reading.SHARDS / f"{number:05d}.json"


def _is_packed(out: Path, number: int) -> bool:
    try:
        with _record_path(out, number).open("rb") as record:
            sizes = json.loads(record.readline())
        return all((out / name).stat().st_size == size for name, size in sizes.items())
    except (FileNotFoundError, ValueError):
        return False


def _pack(work: Path, out: Path, number: int, summary: dict[str, Any]) -> None:
    """Write a tar file for each split of a prepared part, and then the part's record."""
    by_split = defaultdict(list)
    for row in manifests.read_rows(work / reading.MANIFEST).values():
        by_split[row["split"]].append(row)

    def contents(rows: list[JsonRow]) -> Iterator[tuple[str, bytes]]:
        for row in rows:
            labels = {key: value for key, value in row.items() if key != "path"}
            yield f"{row['id']}.wav", (work / row["path"]).read_bytes()
            yield f"{row['id']}.json", json.dumps(labels, ensure_ascii=False).encode("utf-8", "backslashreplace")

    sizes, packed = {}, []
    for split, rows in by_split.items():
        name = f"{reading.SHARDS}/{split}/{number:05d}{tars.SUFFIX}"
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        tars.write(out / name, contents(rows))
        sizes[name] = (out / name).stat().st_size
        packed += [row | {"path": f"{name}/{row['id']}.wav"} for row in rows]
    dropped = [json.loads(line) for line in (work / output_dir.DROPPED).read_bytes().splitlines()]
    (out / reading.SHARDS).mkdir(exist_ok=True)
    record = {"summary": summary, "rows": packed, "dropped": dropped}
    files.write_text(_record_path(out, number), f"{json.dumps(sizes)}\n{json.dumps(record)}\n")


def _write_lists(out: Path, count: int) -> dict[str, Any]:
    """Join the parts' records into the manifest and the list of what was dropped, and return the summary."""
    summary: dict[str, Any] = {}
    sources: dict[str, str] = {}
    with (
        files.atomic_write(out / reading.MANIFEST, concurrent=True) as manifest_path,
        files.atomic_write(out / output_dir.DROPPED, concurrent=True) as dropped_path,
        manifest_path.open("wb") as manifest,
        dropped_path.open("wb") as dropped,
    ):
        for number in range(count):
            record = json.loads(_record_path(out, number).read_bytes().splitlines()[1])
            summary = _add(summary, record["summary"])
            for row in record["rows"]:
                if (original := sources.setdefault(row["id"], row["source"])) == row["source"]:
                    manifest.write(_encode(row))
                    continue
                message = f"it has the same audio as {original}. It is left out of the manifest, but not of its shard."
                seconds = row["duration"]
                record["dropped"].append(
                    {"source": row["source"], "seconds": seconds, "reason": "duplicate", "message": message}
                )
                moved = {"kept": {"clips": -1, "seconds": -seconds}, "splits": {row["split"]: -1}}
                summary = _add(summary, moved | {"dropped": {"duplicate": {"clips": 1, "seconds": seconds}}})
            dropped.writelines(map(_encode, record["dropped"]))
    return summary | {"shards": count}


def _add(total: Any, part: Any) -> Any:
    """The sum of two summaries, or of their like parts."""
    if isinstance(part, dict):
        return total | {key: _add(total[key], each) if key in total else each for key, each in part.items()}
    return list(dict.fromkeys(total + part)) if isinstance(part, list) else round(total + part, 3)


def _encode(row: JsonRow) -> bytes:
    return (json.dumps(row, ensure_ascii=False) + "\n").encode("utf-8", "backslashreplace")


def _write_json(path: Path, value: Any) -> None:
    with files.atomic_write(path, concurrent=True) as temporary:
        temporary.write_text(json.dumps(value, indent=1) + "\n", encoding="ascii")
