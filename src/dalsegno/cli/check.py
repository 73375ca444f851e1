"""`check`."""

import json as jsonlib
import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dalsegno import units
from dalsegno.cli.check_problems import format_problems
from dalsegno.cli.tables import format_table
from dalsegno.errors import ConfigError, format_list
from dalsegno.terminal import echo

if TYPE_CHECKING:
    from dalsegno.data.check_report import CheckReport, Requirements
    from dalsegno.data.listening.ranking import ClipFindings

_BAR_WIDTH = 40
# The label and the unit of each kind of format that a report may count.
_FORMATS = {
    "sample_rates": ("Rates", " Hz"),
    "channels": ("Channels", ""),
    "frame_rates": ("Rates", " fps"),
    "skeletons": ("Skeletons", ""),
    "up_axes": ("Up", ""),
    "suffixes": ("Endings", ""),
}


def check(
    data: Path,
    /,
    *overrides: str,
    val_data: Path | None = None,
    recipe: str | None = None,
    preset: str | None = None,
    config: Path | None = None,
    columns: str | None = None,
    listen: bool = False,
    language: str | None = None,
    recognizer: str | None = None,
    whisper: str | None = None,
    html: Path | None = None,
    json: bool = False,
) -> int:
    """Describe a data set and list its problems. The exit status is 1 if any of them is an error.

    Args:
        data: A folder of recordings, a file that lists them, or a folder of BVH files.
        overrides: Config values to change, each as key=value.
        val_data: The recordings that you will validate on, to check them as well.
        recipe: Also check what this recipe needs, and say how much of the data it would keep.
        preset: The preset of that recipe to check against.
        config: A config file to check against. It may be a recipe's, or any other that has a sample rate.
        columns: The columns of the list file, such as path,speaker,-,text, if they cannot be detected.
        listen: Also run a speech recognizer on each clip, to find wrong transcripts and other voices, and rank the
            clips.
        language: The language for --listen, as a code such as en or de. The default is the list's, or else a guess from
            the letters of the transcripts.
        recognizer: The CTC model for --listen, by its Hugging Face name or folder. The default for English is
            facebook/wav2vec2-base-960h.
        whisper: The Whisper model for --listen, by its name or folder. The default for languages other than English is
            openai/whisper-small.
        html: Write a page to this file, on which you can listen to the doubtful clips.
        json: Print the result as JSON.
    """
    from dalsegno.data import checking
    from dalsegno.data.audio_stats import AudioStatsCache
    from dalsegno.data.listening import cache, ranking, run_recognizers
    from dalsegno.report import data_check, pages

    if (language or recognizer or whisper) and not listen:
        raise ConfigError("--language, --recognizer and --whisper are for --listen. Add it, or leave them out.")
    if recognizer and whisper:
        raise ConfigError("--recognizer and --whisper each name the model that hears the clips. Give one of them.")
    if html:
        pages.require_html(html)
    requirements, own_columns = _find_requirements(recipe, preset, config, overrides)
    stats = AudioStatsCache(cache.stats_cache_path(data) if listen else None)
    report = checking.check(data, val_data, columns=columns or own_columns, requirements=requirements, cache=stats)
    findings = []
    if listen:
        if "sample_rates" not in report.formats:
            raise ConfigError(f"{data} is not checked as audio, so there is nothing to hear. Leave out --listen.")
        options = run_recognizers.ListenOptions(recognizer=recognizer, whisper=whisper, language=language)
        findings = ranking.listen(report, options)
        stats.save(cache.stats_cache_path(data))
    summary = report.to_json(with_problems=json)
    if listen:
        summary["ranking"] = [each.to_json() for each in findings]
    echo(jsonlib.dumps(summary, indent=2) if json else _format_check(data, report, summary, findings))
    if html:
        data_check.write(html, data, report, findings)
        echo(f"{'Listen to' if 'sample_rates' in summary else 'See'} the suspects in {html}", file=sys.stderr)
    return int(any(problem.severity == "error" for problem in report.problems))


def _find_requirements(
    recipe: str | None, preset: str | None, file: Path | None, overrides: Sequence[str]
) -> "tuple[Requirements | None, str | None]":
    """What to check against, and the columns if a recipe's config names them."""
    from dalsegno.config.loading import load_config
    from dalsegno.data import audio_checks
    from dalsegno.data.check_report import Requirements

    if name := recipe or (file and load_config(file).get("recipe")):
        from dalsegno.recipes.engine import configure, training_data

        config = configure.build_config(str(name), file, overrides, preset=preset)
        return training_data.requirements_of(config), config.columns
    if preset or (overrides and not file):
        raise ConfigError(f"'{preset or overrides[0]}' is taken for a recipe's setting. Add --recipe NAME.")
    if not file:
        return None, None
    values = list(_positive_numbers(load_config(file, overrides)))
    rates, shortest, longest = (
        {value for key, value in values if key in names}
        for names in (
            ("sample_rate", "sampling_rate", "sr"),
            ("min_seconds", "min_duration"),
            ("max_seconds", "max_duration"),
        )
    )
    if len(rates) != 1:
        found = f"several sample rates ({format_list(sorted(rates))})" if rates else "no sample_rate or sampling_rate"
        raise ConfigError(f"{file} has {found} to check against. If it is a recipe's config, add --recipe NAME.")
    return Requirements(
        name=file.name,
        checker=audio_checks.CHECKER,
        sample_rate=int(*rates),
        min_seconds=max(shortest, default=None),
        max_seconds=min(longest, default=None),
    ), None


def _positive_numbers(config: Mapping[Any, Any]) -> Iterator[tuple[str, float]]:
    """Every positive number in another project's config, under the last part of its key."""
    for key, value in config.items():
        if isinstance(value, Mapping):
            yield from _positive_numbers(value)
        elif type(value) in (int, float) and 0 < value < 1e9:
            yield str(key).rpartition(".")[2].lower(), value


def _format_check(data: Path, report: "CheckReport", summary: dict[str, Any], ranking: "Sequence[ClipFindings]") -> str:
    """The facts of a data set, a histogram of its lengths, its problems by kind, and the totals."""
    from dalsegno.data.check_report import format_count

    sections = [_facts_table(data, summary), _length_histogram(summary["durations"])]
    sections += format_problems(report.problems, ranking)
    errors = sum(each.severity == "error" for each in report.problems)
    totals = f"{format_count(errors, 'error')}, {format_count(len(report.problems) - errors, 'warning')}."
    if report.requirements:
        totals += f"\nWith {report.requirements.name}: {report.format_account()}"
    return "\n\n".join(filter(None, [*sections, totals]))


def _facts_table(data: Path, summary: dict[str, Any]) -> str:
    def format_counts(counts: dict[str, int], unit: str = "") -> str:
        return format_list((f"{name}{unit} ({count:,})" for name, count in counts.items()), limit=6) or "none"

    clips, speakers = f"{summary['clips']:,}, {units.format_duration(summary['seconds'])}", summary["speakers"]
    facts = [("Layout", summary["layout"])]
    if "sample_rates" in summary:
        facts.append(("Clips", f"{clips}; {summary['transcribed']:,} with text"))
        facts.append(("Speakers", f"{len(speakers):,}: {format_counts(speakers)}" if speakers else "not named"))
    else:
        facts.append(("Clips", clips))
    facts += [(label, format_counts(summary[key], unit)) for key, (label, unit) in _FORMATS.items() if key in summary]
    return format_table(str(data), (), facts + [("Note", note) for note in summary["notes"]])


def _length_histogram(bins: list[dict[str, Any]]) -> str:
    filled = [index for index, each in enumerate(bins) if each["clips"]]
    if not filled:
        return ""
    fullest, rows = max(each["clips"] for each in bins), []
    for each in bins[filled[0] : filled[-1] + 1]:
        label = f"{each['from']}-{each['to']} s" if each["to"] else f"over {each['from']} s"
        rows.append((label, f"{each['clips']:,}", "#" * math.ceil(_BAR_WIDTH * each["clips"] / fullest)))
    return format_table("Lengths", (), rows)
