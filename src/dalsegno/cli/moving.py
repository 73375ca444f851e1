"""`import` and `export`."""

import sys
from pathlib import Path

from dalsegno.cli.tables import printable, table
from dalsegno.errors import listing


def import_(old: Path, /, *renames: str, out: Path, at: str = "latest") -> None:
    """Make a run that your loop goes on with, from another project's checkpoint. That is not touched.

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
    from dalsegno.run import importing

    result = importing.import_run(old, at, out, renames)
    print(printable(f"{out} goes on after step {result.step:,} of {result.file}, in epoch {result.epoch:,}."))
    rows = [(name, kind, source) for name, (source, kind) in result.objects.items()]
    print(table("Track these in your loop", ("name", "kind", "was"), rows))
    if result.extras:
        print(printable(f"For {listing(result.extras, limit=20)}, you may also track a dict named extras."))


def export(
    run: Path, /, *, out: Path, name: str | None = None, at: str | None = None, average: int | None = None
) -> None:
    """Write one model as a slim file.

    Parameters
    ----------
    run
        A run, a checkpoint, an export or another project's checkpoint.
    out
        .safetensors (with the config inside), .onnx (a vocoder), .pt (a plain state dict) or .json.
    name
        The tracked module to write. The default is the EMA.
    at
        best, latest, a step or a label. The default is the best if there is one, or with --average the latest.
    average
        Write the mean of this many checkpoints, ending with that one.
    """
    from dalsegno.recipes import exporting

    print(*exporting.export(run, out, name=name, at=at, average=average), sep="\n", file=sys.stderr)
    print(out)
