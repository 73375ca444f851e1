"""The text and split of prepared clips, which outlast every later `prepare`, also while their source is away."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from dalsegno import progress
from dalsegno.data import splits
from dalsegno.data.lists.fields import MODEL_LABELLED
from dalsegno.data.preparing.transcribing import Whisper
from dalsegno.data.preparing.workshop import Workshop

HELD_OUT_SHARE = 0.05
_BATCH = 8

Row = dict[str, Any]


class _Memory(NamedTuple):
    """`given` is the source's text at the time. If `text` differs from it, a person or a model wrote that."""

    split: str | None
    text: str | None
    text_source: str | None
    given: str | None


def note_edits(shop: Workshop, earlier: Mapping[str, Row]) -> None:
    """Take in what the user has typed into the last manifest."""
    for row in earlier.values():
        _keep(shop, row, _recalled(shop, row).given)


def recall(shop: Workshop, rows: list[Row]) -> None:
    """Give rows the text and split that they had. What the source newly says wins."""
    for row in rows:
        memory, row["_given"], row["_split"] = _recalled(shop, row), row.get("text"), row.get("split")
        if memory.text and memory.text != memory.given and row["_given"] in (None, memory.given):
            row.pop("text_source", None)
            row |= {"text": memory.text} | ({"text_source": memory.text_source} if memory.text_source else {})
        if memory.split:
            row.setdefault("split", memory.split)


def transcribe(shop: Workshop, rows: list[Row], out: Path, model: Whisper) -> None:
    """Fill in missing text. Each batch is remembered at once, so a kill costs little."""
    waiting = [row for row in rows if "text" not in row]
    batches = [waiting[start : start + _BATCH] for start in range(0, len(waiting), _BATCH)]
    for batch in progress.counted(batches, len(batches), "Transcribing"):
        for row, text in zip(batch, model([out / row["path"] for row in batch]), strict=True):
            if text:
                row |= {"text": text, "text_source": f"{MODEL_LABELLED} by {model.name}"}
                _keep(shop, row, None)


def split(rows: list[Row]) -> None:
    """Give a split to the rows that have none: `train` if the source has splits, else what their audio draws."""
    given, fresh = any(row["_split"] for row in rows), [row for row in rows if "split" not in row]
    for row in fresh:
        row["split"] = "val" if not given and splits.lot(row["id"]) < HELD_OUT_SHARE else "train"
    for needed, pick in (("val", min), ("train", max)):
        if fresh and len(rows) > 1 and not given and all(row["split"] != needed for row in rows):
            pick(fresh, key=lambda row: splits.lot(row["id"]))["split"] = needed


def remember(shop: Workshop, rows: list[Row]) -> None:
    """Record the rows as they are about to be written."""
    for row in rows:
        _keep(shop, row, row["_given"])


def _recalled(shop: Workshop, row: Row) -> _Memory:
    return _Memory(*shop.done.get(f"label {row['id']}", [None] * 4))


def _keep(shop: Workshop, row: Row, given: str | None) -> None:
    memory = _Memory(row.get("split"), row.get("text"), row.get("text_source"), given)
    if memory != _recalled(shop, row):
        shop.remember(f"label {row['id']}", list(memory))
