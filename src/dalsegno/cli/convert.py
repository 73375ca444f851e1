"""`import` and `export`."""

import sys
from pathlib import Path

from dalsegno.cli.models import RecipeOption
from dalsegno.cli.tables import format_table, strip_control_characters
from dalsegno.errors import format_list
from dalsegno.terminal import echo


def import_(old: Path, /, *renames: str, out: Path, at: str = "latest") -> None:
    """Turn another project's checkpoint into a run that your own loop can resume. The original is not changed.

    Args:
        old: The checkpoint, or the folder of its run.
        renames: Objects to rename, each as old=new, from a name that "dalsegno inspect" shows to the name that your
            loop tracks. old.child=new takes part of a module, and old= leaves an object out.
        out: The folder for the new run.
        at: Which checkpoint of a folder to take: latest, best or a step.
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
    """Write a model to a file of its own, without the optimizer and the rest of the training state.

    Args:
        run: A run's folder, a checkpoint, an exported model or another project's checkpoint.
        out: The file to write. Its ending chooses the format: .safetensors (with the config inside), .pt (a plain state
            dict) or .json. Some recipes also write .onnx, or a folder.
        name: The tracked module to write. The default is the moving average of the weights (the EMA).
        at: Which checkpoint to use: best, latest, a step or a label. The default is the best if there is one, and with
            --average the latest.
        average: Write the mean of this many checkpoints, the last of which is that of --at.
        trained: Leave out the frozen weights. If --out is a folder, the adapter is written there as peft writes it.
        options: The options of a recipe's own format. "dalsegno recipes NAME" lists them.
    """
    from dalsegno.recipes.engine.export import export_model

    echo(
        *export_model(run, out, name=name, at=at, average=average, options=options, trained=trained),
        sep="\n",
        file=sys.stderr,
    )
    echo(out)
