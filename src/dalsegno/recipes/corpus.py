"""From a recipe's config to the clips that it trains on and holds out."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from dalsegno.data import checking, splits
from dalsegno.data.clips import Clip
from dalsegno.data.findings import Findings, Item, Needs
from dalsegno.data.measuring import Measures
from dalsegno.errors import DataError, listing
from dalsegno.recipes import recipe
from dalsegno.recipes.settings import RecipeConfig


def needs_of(config: RecipeConfig) -> Needs:
    """What `check` holds clips to for this config."""
    kind = recipe.named(config.recipe)
    return Needs(
        name=f"the {config.recipe} recipe",
        sample_rate=kind.sample_rate(config),
        min_seconds=config.min_seconds,
        max_seconds=config.max_seconds,
        text=kind.needs_text,
        motion=kind.sample_rate(config) is None,
        audit=lambda clips: kind.audit(config, clips),
    )


def checked(config: RecipeConfig, data: Path, val_data: str | None, measures: Measures | None = None) -> Findings:
    """The findings, if any clip is left."""
    held_out = Path(val_data) if val_data else None
    findings = checking.check(data, held_out, columns=config.columns, needs=needs_of(config), measures=measures)
    if not findings.kept:
        raise DataError(f"No clip of {data} can be used.\n{report(findings, data)}")
    if held_out and not any(item.clip.split == "val" for item in findings.kept):
        raise DataError(
            f"No clip of {held_out} can be used, so nothing would be held out.\n{report(findings, held_out)}"
        )
    return findings


def report(findings: Findings, data: Path) -> str:
    """The errors, a count of the warnings, and the account."""
    errors = [problem for problem in findings.problems if problem.severity == "error"]
    kinds = [problem.kind for problem in findings.problems if problem.severity == "warning"]
    lines = [*findings.notes, *filter(None, [listing(errors, limit=10, separator="\n")])]
    if kinds:
        lines.append(f"Warnings: {', '.join(f'{kinds.count(kind):,} {kind}' for kind in dict.fromkeys(kinds))}.")
    if findings.problems:
        lines.append(f"For every problem with its remedy: dalsegno check {data}")
    return "\n".join([*lines, findings.account()])


def held_out_by(chosen: Mapping[str, str], items: Sequence[Item[Any]]) -> list[Item[Any]]:
    """The items that a run holds out. `chosen` has the digest of each by its name.

    A clip is known by its content, wherever it has moved; and by its name if that is gone, as after re-encoding.
    """
    digests, present = set(chosen.values()), {item.measure.digest for item in items}
    named = zip(splits.names([item.clip for item in items]), items, strict=True)
    return [
        item
        for name, item in named
        if item.measure.digest in digests or (name in chosen and chosen[name] not in present)
    ]


def divide(
    findings: Findings, chosen: dict[str, str], tell: Callable[[str], None]
) -> tuple[list[Clip], list[Item[Any]]]:
    """Training clips and held-out items.

    The data's own `val` split is held out, or failing that its `test` split. Otherwise it is the clips in `chosen`,
    which is filled in if it has none of them. What is not trained on for another reason counts as dropped.
    """
    marks = {clip.split for clip in findings.listed}
    own = next((split for split in ("val", "test") if split in marks), None)
    if own and marks & {None, "train"}:
        if not (held_out := [item for item in findings.kept if item.clip.split == own]):
            raise DataError(
                f"No clip of the {own} split can be used, so nothing would be held out. {findings.account()}"
            )
        chosen.clear()
    elif len(findings.kept) == 1:
        head, tail = splits.cut(findings.kept[0].clip)
        return [head], [findings.kept[0]._replace(clip=tail)]
    elif not (held_out := held_out_by(chosen, findings.kept)):
        if chosen:
            tell("None of the run's held-out clips is in the data any more, so new ones are held out.")
        digests = dict(
            zip(
                splits.names([item.clip for item in findings.kept]),
                (item.measure.digest for item in findings.kept),
                strict=True,
            )
        )
        chosen.clear()
        chosen.update({name: digests[name] for name in splits.choose(digests)})
        held_out = held_out_by(chosen, findings.kept)
    taken, heard = {id(item.clip) for item in held_out}, {item.measure.digest for item in held_out}
    findings.drop(
        "same as held out",
        (item for item in findings.kept if id(item.clip) not in taken and item.measure.digest in heard),
    )
    training = [item.clip for item in findings.kept if id(item.clip) not in taken]
    if not training:
        raise DataError(f"No clip is left to train on once some are held out. Add other clips. {findings.account()}")
    return training, held_out
