"""The text that `dalsegno replay` prints. It ends with the verdict, where a terminal leaves it in view."""

import math
import statistics
import textwrap
from collections.abc import Iterator
from pathlib import Path

from dalsegno import shell
from dalsegno.cli.tables import format_table
from dalsegno.errors import format_list
from dalsegno.run.replay.blame import MIN_RECENT_VALUES, spike_height
from dalsegno.run.replay.messages import GRADIENT_NORM, Findings
from dalsegno.tools.replay import ReplayResult

_LARGEST_GRADIENTS = 5


def format_replay(result: ReplayResult, run: Path) -> str:
    """The whole report."""
    sections = [_describe_match(result), _format_values(result)]
    for findings in result.ranks:
        where = f" on rank {findings.rank}" if len(result.ranks) > 1 else ""
        sections += [
            _format_batch(findings, f"Batch{where}"),
            _format_gradients(findings, f"Largest gradients{where}, before any clipping or unscaling"),
            format_table(f"Not finite{where}", (), [(each,) for each in findings.non_finite]),
        ]
    if result.script_output:
        sections.append(
            f"The script ended early. Its output ended with:\n{textwrap.indent(result.script_output, '  ')}"
        )
    if result.audio:
        sections.append(f"The batch's audio is in {result.audio}.")
    elif any(item.peak is not None and not item.clip for each in result.ranks for item in each.items):
        sections.append("No audio was written. If the batch holds waves, add --sample-rate.")
    return "\n\n".join([*filter(None, sections), "\n".join(_conclude(result, run))])


def _describe_match(result: ReplayResult) -> str:
    if result.mismatch:
        step, name, logged, replayed = result.mismatch
        causes = format_list(result.differences, separator="; ")
        return (
            f"The replay does not match the log: at step {step:,}, '{name}' is {replayed} and was {logged}.\n"
            + (f"Likely cause: {causes}." if causes else "The data or code has changed, or some state is not tracked.")
            + " What follows describes the replay."
        )
    if not result.compared:
        return "The log has no value of the replayed steps, so the replay could not be checked against it."
    rest = "" if result.logged.keys() & result.replayed.keys() else f" It has none of step {result.step:,}."
    return f"The replay matches the log to the bit, in all values of {result.compared:,} steps.{rest}"


def _format_values(result: ReplayResult) -> str:
    rows = []
    for name, value in result.replayed.items():
        recent = [each for each in result.recent.get(name, ()) if math.isfinite(each)]
        usual = (f"{statistics.median(recent):.4g}", f"{min(recent):.4g} to {max(recent):.4g}") if recent else ("", "")
        note = ""
        if not math.isfinite(value):
            note = "not finite"
        elif spike_height(value, recent):
            note = "spike"
        rows.append((name, f"{value:.4g}", *usual, note))
    return format_table(f"Values of step {result.step:,}", ("name", "value", "recent median", "recent range", ""), rows)


def _format_batch(findings: Findings, title: str) -> str:
    items, blame = findings.items, findings.blame
    columns = {
        "item": [str(number) for number in range(1, len(items) + 1)],
        "index": [each.index or "" for each in items],
        "peak": ["not finite" if not each.finite else _format_number(each.peak) for each in items],
        f"{blame.watched.removeprefix('the ') if blame else ''} alone": [_format_number(each.alone) for each in items],
        "": ["<-" if position in _culprits(findings) else "" for position in range(len(items))],
        "clip": [each.clip or "" for each in items],
        "text": [textwrap.shorten(each.text or "", 40, placeholder="...") for each in items],
    }
    filled = {name: cells for name, cells in columns.items() if any(cells)}
    return format_table(title, list(filled), zip(*filled.values(), strict=True))


def _format_gradients(findings: Findings, title: str) -> str:
    norms = findings.gradients
    broken = [name for name, norm in norms.items() if not math.isfinite(norm)]
    largest = sorted(norms.keys() - set(broken), key=lambda name: (-norms[name], name))
    rows = [(name, f"{norms[name]:.4g}") for name in largest[:_LARGEST_GRADIENTS]]
    if broken:
        rows.insert(0, (f"{len(broken):,} of {len(norms):,} parameters, first {broken[0]}", "not finite"))
    elif norms:
        rows.append((f"all {len(norms):,} together", f"{math.hypot(*norms.values()):.4g}"))
    return format_table(title, ("parameter", "norm"), rows)


def _format_number(value: float | None) -> str:
    return "" if value is None else f"{value:.4g}"


def _culprits(findings: Findings) -> list[int]:
    """Those that trials have found. Where none were possible, the items that are or turn non-finite."""
    if findings.blame and len(findings.items) > 1:
        return findings.blame.culprits
    if findings.blame:
        return [0] if findings.blame.symptom else []
    broken = [position for position, item in enumerate(findings.items) if not item.finite]
    rows = findings.non_finite_rows if len(findings.non_finite_rows) < len(findings.items) else []
    return [] if findings.broken_weights else broken or rows


def _conclude(result: ReplayResult, run: Path) -> Iterator[str]:
    step, name = result.step, shell.quote(run)
    if broken := next((each.broken_weights for each in result.ranks if each.broken_weights), None):
        earlier = result.first_non_finite if (result.first_non_finite or step) < step else step - 1
        yield f"The weights were not finite before step {step:,} began: {format_list(broken, limit=3)}."
        yield f"Replay an earlier step: --step {earlier}" if earlier else "Check how they are initialized."
        return
    blamed = [findings for findings in result.ranks if _culprits(findings)]
    for findings in blamed:
        yield from _name_culprits(findings, result)
    if blamed:
        yield f"To resume without this batch: dalsegno skip {name} {step}"
        yield "A faulty clip returns in the next epoch, unless you fix or remove it."
        return
    blames = [each.blame for each in result.ranks if each.blame]
    blame = next((each for each in blames if each.symptom), None)
    if not blames:
        yield "The step could not be tried with single items, so none is named."
    elif not blame and not any(len(set(values)) >= MIN_RECENT_VALUES for values in result.recent.values()):
        yield f"Step {step:,} has finite values, and no item stands out. The log is too short to tell a spike."
    elif not blame:
        yield f"Step {step:,} is not unusual: its values are finite, none is a spike, and no item stands out."
    elif blame.cause == "weights":
        yield f"No item is responsible: ordinary ones give the same {blame.watched} on their own."
        yield f"The cause is in the weights or the code. Look at the steps before {step:,}, and at the learning rate."
    else:
        yield f"No single item explains {blame.watched}. To resume without this batch: dalsegno skip {name} {step}"


def _name_culprits(findings: Findings, result: ReplayResult) -> Iterator[str]:
    blame, positions = findings.blame, _culprits(findings)
    where = f" on rank {findings.rank}" if len(result.ranks) > 1 else ""
    for position in positions:
        item = findings.items[position]
        place = f"item {position + 1}{where}" + (f", index {item.index}" if item.index else "")
        yield f"Responsible: {item.clip} ({place})" if item.clip else f"Responsible: {place}"
        if item.audio and result.audio:
            yield f"  Listen: {Path(result.audio, item.audio[0])}"
    them = "it" if len(positions) == 1 else "them"
    if blame and blame.without is not None:
        own = (
            math.hypot(*findings.gradients.values())
            if blame.watched == GRADIENT_NORM
            else findings.values[blame.watched]
        )
        yield f"With {them}, {blame.watched} is {own:.4g}. With an ordinary item instead, it is {blame.without:.4g}."
    elif blame:
        yield "It is the batch's only item, so the weights may be the cause as well."
    elif all(findings.items[position].finite for position in positions):
        yield "That goes by the rows of the first output that is not finite, if the batch keeps the items' order."
