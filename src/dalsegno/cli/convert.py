"""`import` and `export`."""

import sys
from pathlib import Path

from dalsegno.cli.models import RecipeOption
from dalsegno.cli.tables import format_table, strip_control_characters
from dalsegno.errors import format_list
from dalsegno.terminal import echo


def import_(old: Path, /, *renames: str, out: Path, at: str = "latest") -> None:
    """Make a run for your loop to resume, from another project's checkpoint. That is not touched.

    Parameters
    ----------
    old
        The checkpoint, or its run's folder.
    renames
        Each as old=new, with a name that inspect shows and the name that your loop tracks. old.child=new takes part
        of a module, and old= leaves one out.
    out
        The new run's folder.
    at
        latest, best or a step.
    """
    from dalsegno.tools import import_run

    result = import_run.import_run(old, at, out, renames)
    echo(
        strip_control_characters(
            f"{out} resumes after step {result.step:,} of {result.file}, in epoch {result.epoch:,}."
        )
    )
    rows = [(name, kind, source) for name, (source, kind) in result.objects.items()]
    echo(format_table("Track these in your loop", ("name", "kind", "was"), rows))
    if result.extras:
        echo(
            strip_control_characters(
                f"For {format_list(result.extras, limit=20)}, you may also track a dict named extras."
            )
        )


def export(
    run: Path,
    /,
    *,
    out: Path,
    name: str | None = None,
    at: str | None = None,
    average: int | None = None,
    trained: bool = False,
    **options: RecipeOption,
) -> None:
    """Write one model as a slim file.

    Parameters
    ----------
    run
        A run, a checkpoint, an export or another project's checkpoint.
    out
        .safetensors (with the config inside), .pt (a plain state dict), .json, or a recipe's own: .onnx, a folder.
    name
        The tracked module to write. The default is the EMA.
    at
        best, latest, a step or a label. The default is the best if there is one, or with --average the latest.
    average
        Write the mean of this many checkpoints, ending with that one.
    trained
        Leave out the frozen weights. If --out is a folder, write the adapter there as peft does.
    options
        The options of a recipe's own format. "dalsegno recipes NAME" lists them.
    """
    from dalsegno.recipes.engine.export import export_model

    echo(
        *export_model(run, out, name=name, at=at, average=average, options=options, trained=trained),
        sep="\n",
        file=sys.stderr,
    )
    echo(out)
