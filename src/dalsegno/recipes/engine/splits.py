"""Dividing checked clips into those that a run trains on and those that it holds out."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from dalsegno.data import splits
from dalsegno.data.check_report import CheckedClip, CheckReport
from dalsegno.data.clips import Clip
from dalsegno.errors import DataError


def find_held_out(digests: Mapping[str, str], items: Sequence[CheckedClip[Any]]) -> list[CheckedClip[Any]]:
    """The items that a run holds out. `digests` has the digest of each of those by its name.

    A clip is known by its content, wherever it has moved; and by its name if that is gone, as after re-encoding.
    """
    wanted, present = set(digests.values()), {item.stats.digest for item in items}
    names = splits.stable_names([item.clip for item in items])
    return [
        item
        for name, item in zip(names, items, strict=True)
        if item.stats.digest in wanted or (name in digests and digests[name] not in present)
    ]


def split_clips(
    report: CheckReport, digests: dict[str, str], info: Callable[[str], None], *, pairs_microphones: bool = True
) -> tuple[list[Clip], list[CheckedClip[Any]]]:
    """The training clips and the held-out items.

    The data's own `val` split is held out, or failing that its `test` split. Otherwise it is the clips in `digests`,
    which is filled in if it has none of them. What is not trained on for another reason counts as dropped.
    With `pairs_microphones`, that includes a held-out take as another microphone has recorded it.
    """
    takes = splits.group_takes([(clip.path, clip.start, clip.start + stats.seconds) for clip, stats in report.kept])
    labels = {clip.split for clip in report.listed}
    own_split = next((split for split in ("val", "test") if split in labels), None)
    if own_split and labels & {None, "train"}:
        held_out = [item for item in report.kept if item.clip.split == own_split]
        if not held_out:
            raise DataError(
                f"No clip of the {own_split} split can be used, so nothing would be held out. {report.format_account()}"
            )
        digests.clear()
    elif len(report.kept) == 1 or (not digests and not any(takes) and not any(c.start for c, _ in report.kept)):
        parts = splits.split_single_take([item.clip for item in report.kept])
        tails = [item._replace(clip=tail) for item, (_, tail) in zip(report.kept, parts, strict=True)]
        return [head for head, _ in parts], tails
    elif not (held_out := find_held_out(digests, report.kept)):
        if digests:
            info("None of the run's held-out clips is in the data any more, so new ones are held out.")
        names = splits.stable_names([item.clip for item in report.kept])
        by_name = sorted(zip(names, takes, report.kept, strict=True), key=lambda each: each[0])
        take_names = {take: name for name, take, _ in reversed(by_name)}
        chosen = set(splits.choose_held_out(take_names.values()))
        digests.clear()
        digests.update({name: item.stats.digest for name, take, item in by_name if take_names[take] in chosen})
        held_out = find_held_out(digests, report.kept)

    held_out_ids = {id(item.clip) for item in held_out}
    held_out_digests = {item.stats.digest for item in held_out}
    held_out_takes = {take for take, item in zip(takes, report.kept, strict=True) if id(item.clip) in held_out_ids}
    training, same = [], []
    for take, item in zip(takes, report.kept, strict=True):
        if id(item.clip) in held_out_ids:
            continue
        if item.stats.digest in held_out_digests or (pairs_microphones and take in held_out_takes):
            same.append(item)
        else:
            training.append(item.clip)
    report.drop("same as held out", same)
    if not training:
        raise DataError(
            f"No clip is left to train on once some are held out. Add other clips. {report.format_account()}"
        )
    return training, held_out
