"""`generate`, `evaluate` and `recipes`."""

import json as jsonlib
import sys
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from dalsegno import files, overwrite
from dalsegno.cli.tables import format_table, strip_control_characters
from dalsegno.terminal import echo

RecipeOption = Annotated[str, Parameter(allow_leading_hyphen=True)]


def generate(
    model: Path, input: str, /, *, out: Path, at: str | None = None, device: str = "auto", **options: RecipeOption
) -> None:
    """Make audio or motion with a trained model.

    Args:
        model: A run's folder, a checkpoint or an exported model.
        input: What the model works from, which is a text, a file or a folder of files.
        out: The file to write, or a folder for several.
        at: Which checkpoint to use: best, latest, a step or a label. The default is the best, if there is one.
        device: Where to compute: auto, cpu, cuda, cuda:N or mps.
        options: The recipe's own options, such as --speaker, --vocoder or --seed. "dalsegno recipes NAME" lists them.
    """
    from dalsegno.recipes.engine.loaded_model import LoadedModel
    from dalsegno.recipes.engine.options import parse_options

    files.refuse_url(out)
    loaded = LoadedModel(model, at, device)
    values = parse_options(loaded.model.generate, options, f"a {loaded.config.recipe} model")
    echo(loaded.description, file=sys.stderr)
    with overwrite.keep_user_file(out):  # The built-in models see to this themselves, but another package's may not.
        written = loaded.model.generate(input, out, **values)
    overwrite.record_outputs(overwrite.find_user_files(map(Path, written)))
    echo(*written, sep="\n")


def evaluate(
    model: Path,
    /,
    *,
    data: Path | None = None,
    columns: str | None = None,
    at: str | None = None,
    device: str = "auto",
    json: bool = False,
    **options: RecipeOption,
) -> None:
    """Measure a trained model on the clips that were held out from its training.

    Args:
        model: A run's folder, a checkpoint or an exported model.
        data: Other recordings to measure on, as a folder or a file that lists them.
        columns: The columns of the list file, such as path,speaker,-,text, if they cannot be detected.
        at: Which checkpoint to use: best, latest, a step or a label. The default is the best, if there is one.
        device: Where to compute: auto, cpu, cuda, cuda:N or mps.
        json: Print the result as JSON.
        options: The recipe's own options, such as --vocoder or --whisper. "dalsegno recipes NAME" lists them.
    """
    from dalsegno.recipes.engine.loaded_model import LoadedModel
    from dalsegno.recipes.engine.options import parse_options

    loaded = LoadedModel(model, at, device)
    values = parse_options(loaded.model.evaluate, options, f"a {loaded.config.recipe} model")
    echo(loaded.description, file=sys.stderr)
    with loaded.evaluation_clips(data, columns, lambda text: echo(text, file=sys.stderr)) as clips:
        metrics = {"step": loaded.step, **loaded.model.evaluate(clips, **values)}
    echo(jsonlib.dumps(metrics, indent=2, allow_nan=False) if json else _format_metrics(metrics))


def recipes(name: str | None = None, /) -> None:
    """List the installed recipes, or show the presets and options of one.

    Args:
        name: The recipe to show.
    """
    from dalsegno.recipes.api import registry

    if name is None:
        echo(
            format_table(
                "Recipes", ("name", "package"), [(each, registry.package_of(each)) for each in registry.recipe_names()]
            )
        )
        return
    from dalsegno.recipes.engine.options import describe_options

    recipe = registry.get_recipe(name)
    facts = [("Presets", ", ".join(recipe.config.presets)), ("Usage", f"dalsegno generate MODEL {recipe.usage}")]
    if recipe.exporters:
        facts.append(("Own exports", ", ".join(suffix or "a folder" for suffix in recipe.exporters)))
    sections = [format_table(f"The {name} recipe of {registry.package_of(name)}", (), facts)]
    functions = {"generate": recipe.model.generate, "evaluate": recipe.model.evaluate}
    functions |= {f"export to {suffix or 'a folder'}": exporter for suffix, exporter in recipe.exporters.items()}
    for command, function in functions.items():
        rows = [
            (each.flag, each.text if each.default is None else f"{each.text} The default is {each.default}.".strip())
            for each in describe_options(function)
        ]
        sections.append(format_table(f"Options of {command}", (), rows))
    echo("\n\n".join(filter(None, sections)))


def _format_metrics(metrics: dict[str, Any]) -> str:
    """A line for each number, and then a table for each list of mappings."""
    lines, tables = [], []
    for name, value in metrics.items():
        if isinstance(value, list) and value and isinstance(value[0], dict):
            header = list(value[0])
            tables.append(
                format_table(f"\n{name}", header, ([_format_value(row.get(key)) for key in header] for row in value))
            )
        elif isinstance(value, dict):
            lines += [f"{f'{name} {key}':<23} {_format_value(part)}" for key, part in value.items()]
        else:
            lines.append(f"{name:<23} {_format_value(value)}")
    return "\n".join([*map(strip_control_characters, lines), *tables])


def _format_value(value: object) -> str:
    return "undefined" if value is None else str(value)
