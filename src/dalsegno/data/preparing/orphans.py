"""Prepared clips whose source recording is gone or has changed. They may be the only copy, so none is deleted."""

import os
from collections.abc import Collection, Iterable
from pathlib import Path

from dalsegno import files, held_files
from dalsegno.data import reading
from dalsegno.data.preparing.manifests import REMOVED, JsonRow, is_clip_path, read_rows, write_rows
from dalsegno.data.preparing.output_dir import OutputDir


def rows_to_keep(
    output: OutputDir, orphans: Iterable[JsonRow], unreadable_sources: Collection[str], out: Path
) -> list[JsonRow]:
    """The orphans that stay in the manifest, since nothing says that the user wants them out.

    Those are the clips of an earlier source, and those whose recording is still listed but cannot be read now.
    """
    from_earlier_sources = output.ids_from_earlier_sources()
    return [
        row
        for row in orphans
        if (row["id"] in from_earlier_sources or row.get("source") in unreadable_sources)
        and os.path.isfile(out / str(row.get("path")))
    ]


def update_removed_list(out: Path, removed: Iterable[JsonRow], current: Collection[str]) -> None:
    """List rows in `removed/`, which so reads as a data set. A clip that is in the manifest again leaves it."""
    path = out / REMOVED / reading.MANIFEST
    rows = read_rows(path) | {row["id"]: row for row in removed}
    if rows:
        path.parent.mkdir(exist_ok=True)
        write_rows(path, (row for key, row in rows.items() if key not in current))


def clear_unlisted_clips(
    output: OutputDir, listed: Collection[str], source_digests: Collection[str], set_aside: Collection[str], out: Path
) -> None:
    """Take the clips that we wrote, and that the manifest no longer lists, out of `audio/`.

    One that can be made again from the source is deleted, unless it is among `set_aside`. Any other goes to `removed/`.
    """
    for name, clip in output.written_clips().items():
        if not is_clip_path(name) or not os.path.isfile(out / name):
            continue
        if name in listed:
            if os.path.isfile(copy := out / REMOVED / name) and files.digest(copy) == files.digest(out / name):
                held_files.delete(copy)  # Its source is back.
        elif (
            clip.source_digest in source_digests and name not in set_aside and (out / name).stat().st_size == clip.size
        ):
            held_files.delete(out / name)
        else:
            move_to_removed(out, name)


def move_to_removed(out: Path, name: str) -> None:
    """Move the clip with this relative path to the same path under `removed/`, without replacing another."""
    target = out / REMOVED / name
    target.parent.mkdir(parents=True, exist_ok=True)
    if target.is_file() and files.digest(target) != files.digest(out / name):
        held_files.rename(target, files.unique_path(target.with_name(f"{target.name}.bak")))
    held_files.replace(out / name, target)
