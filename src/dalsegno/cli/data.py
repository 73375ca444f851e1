"""`check` and `prepare`."""

import itertools
import json as jsonlib
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dalsegno import durations
from dalsegno.cli.tables import printable, table
from dalsegno.errors import ConfigError, listing

if TYPE_CHECKING:
    from dalsegno.data.findings import Findings, Needs

_SHOWN_A_KIND = 100
_DEFAULT_WHISPER = "openai/whisper-small"


def check(
    data: Path,
    /,
    *overrides: str,
    val_data: Path | None = None,
    recipe: str | None = None,
    preset: str | None = None,
    config: Path | None = None,
    columns: str | None = None,
    html: Path | None = None,
    json: bool = False,
) -> int:
    """Describe a data set, and list every problem in it. The status is 1 if there are errors.

    Parameters
    ----------
    data
        A folder of recordings, a list of them, or a folder of BVH files.
    overrides
        Config values, as key=value.
    val_data
        Held-out recordings, to check along with them.
    recipe
        Check against this recipe, and say how much it would keep.
    preset
        The recipe's preset.
    config
        A recipe's config, or any other that has a sample rate.
    columns
        The list's columns where they are ambiguous, such as path,speaker,-,text.
    html
        Write a page to this file, on which the suspects can be heard.
    json
        Print JSON.
    """
    from dalsegno.data import checking
    from dalsegno.report import pages, suspects

    if html:
        pages.require_html(html)
    needs, own_columns = _needs(recipe, preset, config, overrides)
    findings = checking.check(data, val_data, columns=columns or own_columns, needs=needs)
    summary = findings.to_json()
    print(jsonlib.dumps(summary, indent=2) if json else "\n\n".join(filter(None, _described(data, findings, summary))))
    if html:
        suspects.write(html, data, findings)
        print(f"{'See' if 'skeletons' in summary else 'Listen to'} the suspects in {html}", file=sys.stderr)
    return int(any(problem.severity == "error" for problem in findings.problems))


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
    columns: str | None = None,
    json: bool = False,
) -> int:
    """Slice, trim, resample and level recordings into a new folder with a manifest. Run it again to go on.

    Parameters
    ----------
    data
        A folder of recordings, or a list of them. It is never changed.
    out
        A new folder, or one that this command wrote before.
    sample_rate
        In Hz. The default is the rate of most recordings.
    min_seconds
        Shorter clips are dropped.
    max_seconds
        Longer recordings are sliced at pauses. One that has a transcript cannot be, and is dropped.
    loudness
        Of each clip, in LUFS, as far as its peak allows.
    keep_loudness
        Leave each clip's level as it is.
    keep_silence
        Do not trim.
    transcribe
        Fill in missing text with Whisper, marked as model-labelled.
    whisper
        The model for --transcribe, by its Hugging Face name or folder. The default is openai/whisper-small.
    language
        For --transcribe, a code such as en or zh. The default is to detect it in each clip.
    columns
        The list's columns where they are ambiguous, such as path,speaker,-,text.
    json
        Print the account as JSON.
    """
    from dalsegno.data.preparing import job

    if (whisper or language) and not transcribe:
        raise ConfigError("--whisper and --language are for --transcribe. Add it, or leave them out.")
    summary = job.prepare(
        data,
        out,
        columns=columns,
        sample_rate=sample_rate,
        whisper=(whisper or _DEFAULT_WHISPER) if transcribe else None,
        language=language,
        min_seconds=min_seconds,
        max_seconds=max_seconds,
        loudness=None if keep_loudness else loudness,
        trim=not keep_silence,
    )
    print(jsonlib.dumps(summary, indent=2) if json else _accounted(out, summary))
    return int(not summary["kept"]["clips"])


def _needs(
    recipe: str | None, preset: str | None, file: Path | None, overrides: Sequence[str]
) -> "tuple[Needs | None, str | None]":
    """What to check against, and the columns if a recipe's config names them."""
    from dalsegno.config.loading import load_config
    from dalsegno.data.findings import Needs

    if name := recipe or (file and load_config(file).get("recipe")):
        from dalsegno.recipes import configuring, corpus

        config = configuring.for_training(str(name), file, overrides, preset=preset)
        return corpus.needs_of(config), config.columns
    if preset or (overrides and not file):
        raise ConfigError(f"'{preset or overrides[0]}' is taken for a recipe's setting. Add --recipe NAME.")
    if not file:
        return None, None
    values = list(_leaves(load_config(file, overrides)))
    rates, least, most = (
        {value for key, value in values if key in names}
        for names in (
            ("sample_rate", "sampling_rate", "sr"),
            ("min_seconds", "min_duration"),
            ("max_seconds", "max_duration"),
        )
    )
    if len(rates) != 1:
        found = f"several sample rates ({listing(sorted(rates))})" if rates else "no sample_rate or sampling_rate"
        raise ConfigError(f"{file} has {found} to check against. If it is a recipe's config, add --recipe NAME.")
    return Needs(
        name=file.name,
        sample_rate=int(*rates),
        min_seconds=max(least, default=None),
        max_seconds=min(most, default=None),
    ), None


def _leaves(config: Mapping[Any, Any]) -> Iterator[tuple[str, float]]:
    """Every positive number in another project's config, under the last part of its key."""
    for key, value in config.items():
        if isinstance(value, Mapping):
            yield from _leaves(value)
        elif type(value) in (int, float) and 0 < value < 1e9:
            yield str(key).rpartition(".")[2].lower(), value


def _described(data: Path, findings: "Findings", summary: dict[str, Any]) -> Iterator[str]:
    def shares(counts: dict[str, int], unit: str = "") -> str:
        return listing((f"{name}{unit} ({count:,})" for name, count in counts.items()), limit=6) or "none"

    clips, speakers = f"{summary['clips']:,}, {durations.words(summary['seconds'])}", summary["speakers"]
    facts = [("Layout", summary["layout"])]
    if "skeletons" in summary:
        facts += [("Clips", clips), ("Rates", shares(summary["frame_rates"], " fps"))]
        facts += [("Skeletons", shares(summary["skeletons"])), ("Up", shares(summary["up_axes"]))]
    else:
        facts += [
            ("Clips", f"{clips}; {summary['transcribed']:,} with text"),
            ("Speakers", f"{len(speakers):,}: {shares(speakers)}" if speakers else "not named"),
            ("Rates", shares(summary["sample_rates"], " Hz")),
            ("Channels", shares(summary["channels"])),
        ]
    yield table(str(data), (), facts + [("Note", note) for note in summary["notes"]])
    filled = [index for index, each in enumerate(summary["durations"]) if each["clips"]]
    bins = summary["durations"][filled[0] : filled[-1] + 1] if filled else []
    most = max((each["clips"] for each in bins), default=1)
    labels = [f"{each['from']}-{each['to']} s" if each["to"] else f"over {each['from']} s" for each in bins]
    bars = [
        (label, f"{each['clips']:,}", "#" * -(-40 * each["clips"] // most))
        for label, each in zip(labels, bins, strict=True)
    ]
    yield table("Lengths", (), bars)
    for (severity, kind, remedy), found in itertools.groupby(
        findings.problems, lambda each: (each.severity, each.kind, each.remedy)
    ):
        lines = [printable(f"  {each.place}: {each.cause}") for each in found]
        more = [f"  and {len(lines) - _SHOWN_A_KIND:,} more, which --json lists"] * (len(lines) > _SHOWN_A_KIND)
        yield "\n".join([f"{severity.capitalize()}: {kind} ({len(lines):,}). {remedy}.", *lines[:_SHOWN_A_KIND], *more])
    errors = sum(each.severity == "error" for each in findings.problems)
    counts = [
        f"{count:,} {word}{'s' * (count != 1)}"
        for count, word in ((errors, "error"), (len(findings.problems) - errors, "warning"))
    ]
    yield f"{', '.join(counts)}." + (f"\nWith {findings.needs.name}: {findings.account()}" if findings.needs else "")


def _accounted(out: Path, summary: dict[str, Any]) -> str:
    def line(label: str, totals: dict[str, Any], remark: str = "") -> tuple[str, ...]:
        return label, f"{totals['clips']:,}", durations.words(totals["seconds"]) if totals["seconds"] else "", remark

    rows = [
        line("Read", summary["read"]),
        line(
            "Kept",
            summary["kept"],
            ", ".join(f"{count:,} {split}" for split, count in sorted(summary["splits"].items())),
        ),
        ("Silence trimmed", "", durations.words(summary["trimmed_seconds"]), ""),
        *(line(f"Dropped: {reason}", totals) for reason, totals in summary["dropped"].items()),
    ]
    remarks = {
        "removed": "of the last manifest are gone with their source. Their text returns if they do.",
        "model_labelled": "have model-labelled text: read it over in manifest.jsonl.",
        "without_text": "have no text; --transcribe can add it.",
        "cut_in_sound": "end in sound, because there was no pause within --max-seconds.",
        "below_loudness": "are quieter than asked, so that they do not clip.",
    }
    lines = [table(str(out), ("", "clips", "time", ""), rows), *map(printable, summary["notes"])]
    lines += [f"{summary[key]:,} clips {remark}" for key, remark in remarks.items() if summary[key]]
    lines += [f"{out / 'dropped.jsonl'} names each clip that was dropped, with the remedy."] * bool(summary["dropped"])
    return "\n".join(lines + [f"Next: dalsegno check {shlex.quote(str(out))}"] * bool(summary["kept"]["clips"]))
