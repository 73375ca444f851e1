"""The text and split of prepared clips, which outlast every later `prepare`, also while their source is away."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from dalsegno import progress
from dalsegno.data import splits
from dalsegno.data.lists.fields import MODEL_LABELLED
from dalsegno.data.preparing.manifests import JsonRow
from dalsegno.data.preparing.output_dir import OutputDir
from dalsegno.data.recognition import Whisper

HELD_OUT_SHARE = 0.05
_BATCH_SIZE = 8


class _StoredLabel(NamedTuple):
    """A clip's text and split, as recorded by an earlier `prepare`.

    `source_text` is what the source said at the time. If `text` differs from it, a person or a model wrote that.
    """

    split: str | None
    text: str | None
    text_source: str | None
    source_text: str | None


def record_edits(output: OutputDir) -> None:
    """Record what the user has typed into the last manifest, or into a clip that was then rejected."""
    for row in [*output.earlier_rows.values(), *(row for row in output.rejected_rows.values() if "duration" in row)]:
        _store_label(output, row, _load_label(output, row).source_text)


def has_own_text(output: OutputDir, row: JsonRow) -> bool:
    """Whether a person or a model wrote this clip's text, so that the source could not give it again."""
    label = _load_label(output, row)
    return bool(label.text) and label.text != label.source_text


def restore_labels(output: OutputDir, rows: list[JsonRow], *, keep_splits: bool) -> None:
    """Give rows the text and split that they had. What the source newly says wins, unless it is a split to keep."""
    for row in rows:
        label = _load_label(output, row)
        row["_source_text"], row["_source_split"] = row.get("text"), row.get("split")
        if label.text and label.text != label.source_text and row["_source_text"] in (None, label.source_text):
            row.pop("text_source", None)
            row["text"] = label.text
            if label.source_text:
                row.pop("phonemes", None)  # They are those of the text that was corrected.
            if label.text_source:
                row["text_source"] = label.text_source
        if label.split and (keep_splits or "split" not in row):
            row["split"] = label.split


def transcribe_missing(output: OutputDir, rows: list[JsonRow], out: Path, model: Whisper) -> None:
    """Fill in missing text. Each batch is recorded at once, so a kill costs little."""
    pending = [row for row in rows if "text" not in row]
    batches = [pending[start : start + _BATCH_SIZE] for start in range(0, len(pending), _BATCH_SIZE)]
    for batch in progress.track_progress(batches, len(batches), "Transcribing"):
        for row, text in zip(batch, model([out / row["path"] for row in batch]), strict=True):
            if text:
                row |= {"text": text, "text_source": f"{MODEL_LABELLED} by {model.name}"}
                _store_label(output, row, None)


def assign_splits(rows: list[JsonRow]) -> None:
    """Give a split to the rows that have none: `train` if the source has splits, or else by a hash of their audio.

    The microphones of one take go together, and follow one that has its split already.
    """
    source_has_splits = any(row["_source_split"] for row in rows)
    takes = defaultdict(list)
    firsts = splits.group_takes([(row["source"], row["source_start"], row["source_end"]) for row in rows])
    for first, row in zip(firsts, rows, strict=True):
        takes[first].append(row)
    drawn = []
    for take in takes.values():
        split = next((row["split"] for row in take if "split" in row), "train" if source_has_splits else None)
        if split is None:
            fraction = splits.hash_fraction(min(row["id"] for row in take))
            split = "val" if fraction < HELD_OUT_SHARE else "train"
            drawn.append((fraction, take))
        for row in take:
            row.setdefault("split", split)
    for needed, pick in (("val", min), ("train", max)):
        if drawn and len(takes) > 1 and all(row["split"] != needed for row in rows):
            for row in pick(drawn, key=lambda each: each[0])[1]:
                row["split"] = needed


def record_labels(output: OutputDir, rows: list[JsonRow]) -> None:
    """Record the rows as they are about to be written."""
    for row in rows:
        _store_label(output, row, row["_source_text"])


def _load_label(output: OutputDir, row: JsonRow) -> _StoredLabel:
    return _StoredLabel(*output.done.get(f"label {row['id']}", [None] * 4))


def _store_label(output: OutputDir, row: JsonRow, source_text: str | None) -> None:
    label = _StoredLabel(row.get("split"), row.get("text"), row.get("text_source"), source_text)
    if label != _load_label(output, row):
        output.record(f"label {row['id']}", list(label))
