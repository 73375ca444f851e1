"""`dalsegno runs`: a row for each run, with the config keys on which they differ."""

import csv
import io
import json
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from dalsegno import files
from dalsegno.errors import ConfigError, suggest
from dalsegno.journal import metrics
from dalsegno.tools.find_runs import RunFinder, name_runs

COLUMNS = ("run", "state", "step", "metric", "best", "best_step", "verdict")
# A spreadsheet would run `=1+1`, and make a number of the name `1e-4` or a date of `mar-2`. An apostrophe stops that.
_IS_CONVERTED = re.compile(r"(?i)[\s=+@'(.$\d-]|(true|false)$|(jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)\w*\W*\d")

Row = dict[str, Any]


def list_runs(roots: Sequence[Path], sort: str) -> list[Row]:
    """The rows in strict JSON, by a column or a config key. By `best`, the best run comes first."""
    runs = RunFinder(roots).find(require=True)
    rows, signs = [], []
    for run, name in zip(runs, name_runs(runs), strict=True):
        run.update()
        summary, score = run.summarise(), run.find_score()
        row = {"run": name, "path": str(run.path), "state": summary["state"].partition(":")[0], "step": summary["step"]}
        row |= {"metric": score and score.name, "best": score and score.value, "best_step": score and score.step}
        rows.append(row | {"verdict": next((each["kind"] for each in summary["verdicts"]), None)})
        signs.append(score.sign if score else 1)
    keys = differing_keys([run.config for run in runs])
    known = [*COLUMNS, *dict.fromkeys(key for run in runs for key in run.config)]
    if sort not in known:
        raise ConfigError(f"--sort takes a column or a config key, and '{sort}' is neither. {suggest(sort, known)}")

    def order(index: int) -> tuple[Any, ...]:
        value = rows[index][sort] if sort in COLUMNS else runs[index].config.get(sort)
        if isinstance(value, int | float) and not math.isnan(value):
            return (0, rows[index]["metric"], signs[index] * value) if sort == "best" else (0, "", value)
        return (2,) if value is None else (1, files.natural_order(str(value)))

    for row, run in zip(rows, runs, strict=True):
        row["config"] = {key: to_strict_json(run.config[key]) for key in keys if key in run.config}
    return [rows[index] for index in sorted(range(len(rows)), key=order)]


def differing_keys(configs: Sequence[Mapping[str, Any]]) -> list[str]:
    """The keys that some configs lack, or have another value for."""
    keys = dict.fromkeys(key for config in configs for key in config)
    return [key for key in keys if len({repr(each[key]) if key in each else None for each in configs}) > 1]


def to_strict_json(value: Any) -> Any:
    """A config's value, with text in place of what JSON lacks."""
    if isinstance(value, float):
        return metrics.to_json_number(value)
    return json.loads(json.dumps(value, default=str, skipkeys=True), parse_constant=str)


def config_keys(rows: Sequence[Row]) -> list[str]:
    """The config keys that the rows have."""
    return list(dict.fromkeys(key for row in rows for key in row["config"]))


def to_csv(rows: Sequence[Row]) -> str:
    """The rows for a spreadsheet."""
    keys, text = config_keys(rows), io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow([*COLUMNS, *(f"config.{key}" for key in keys)])
    for row in rows:
        writer.writerow(map(_to_cell, [*(row[name] for name in COLUMNS), *(row["config"].get(key) for key in keys)]))
    return text.getvalue()


def _to_cell(value: Any) -> Any:
    if isinstance(value, list | dict):
        value = json.dumps(value, ensure_ascii=False)
    if isinstance(value, str) and _IS_CONVERTED.match(value):
        return f"'{value}"
    return value
