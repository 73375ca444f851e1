"""`demo`, `train` and `resume`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from dalsegno import shell, units
from dalsegno.errors import ConfigError
from dalsegno.terminal import echo

if TYPE_CHECKING:
    from dalsegno.recipes.api.config import RecipeConfig

# The Fourier generator starts out worse than the default one, so there is progress to hear.
_DEMO = ("generator.name=fourier", "steps=500", "adversarial_after=400", "validate_every=100", "optim.half_life=200")


def demo(*overrides: str, out: Path = Path("runs/demo"), restart: bool = False) -> None:
    """Train a small vocoder on synthetic speech, to see the kit at work. It needs no data.

    Args:
        overrides: Config values to change, each as key=value.
        out: The folder for the run's checkpoints, logs and report.
        restart: Move an existing run into the subfolder earlier/, and start from the beginning.
    """
    from dalsegno.distributed import is_primary
    from dalsegno.journal import metrics
    from dalsegno.recipes.engine import configure

    _train(configure.build_config("vocoder", None, [*_DEMO, *overrides]), out, restart=restart)
    if not is_primary():
        return
    sampled = [row for row in metrics.read_rows(out) if "val/sample_1" in row]
    first, last = sampled[0], sampled[-1]
    echo(f"The held-out mel error went from {first['val/mel']:.3f} to {last['val/mel']:.3f}. Listen:")
    echo(f"  original  {out / first['val/target_1']['path']}")
    echo(f"  before    {out / first['val/sample_1']['path']}")
    echo(f"  after     {out / last['val/sample_1']['path']}")
    echo(f"Or see and hear it all in a browser: {out / 'report.html'}")


def train(
    recipe: str,
    /,
    *overrides: str,
    out: Path,
    data: Path | None = None,
    val_data: Path | None = None,
    columns: str | None = None,
    preset: str | None = None,
    config: Path | None = None,
    init: Path | None = None,
    restart: bool = False,
    allow_change: list[str] | None = None,
    time_limit: str | None = None,
    mirror: str | None = None,
) -> None:
    """Train a model with one of the recipes. Run the same command again to resume after any interruption.

    Args:
        recipe: What to train, such as vits, vocoder or tts. "dalsegno recipes" lists them all.
        overrides: Config values to change, each as key=value, such as steps=5000 optim.lr=1e-3.
        out: The folder for the run's checkpoints, logs and report. If it holds a run already, that run is resumed.
        data: A folder of recordings, or a file that lists them. The default is a small synthetic corpus.
        val_data: The recordings to validate on. By default, about a tenth of the data is held out, up to 100 clips.
        columns: The columns of the list file, such as path,speaker,-,text, if they cannot be detected.
        preset: The set of config values to start from. The built-in recipes have tiny (a test that takes seconds),
            small (the default, which takes minutes on a CPU) and base (for a GPU).
        config: A YAML or JSON5 file with values that replace the preset's.
        init: A model to fine-tune, as a run, a checkpoint, an export, a published model's name or another project's
            file. The new model takes its sizes and its weights.
        restart: Move an existing run into the subfolder earlier/, and start from the beginning.
        allow_change: A config key whose value may differ from that of the run being resumed. Repeat it for several.
        time_limit: Save and exit with status 75 after this long, such as 8h.
        mirror: A URL such as s3://bucket/runs/v1, or a second folder, to copy the checkpoints and the log to. The same
            command then resumes from that copy on any machine.
    """
    limit = _parse_time_limit(time_limit)
    from dalsegno.recipes.engine import configure

    resolved = configure.build_config(
        recipe,
        config,
        overrides,
        resumes=None if restart else out,
        preset=preset,
        data=data,
        val_data=val_data,
        columns=columns,
        init=init,
    )
    _train(resolved, out, restart=restart, allowed=allow_change or (), limit=limit, mirror=mirror)
    _print_next_commands(out, recipe)


def resume(run: Path, /, *overrides: str, allow_change: list[str] | None = None, time_limit: str | None = None) -> None:
    """Resume a recipe's run with the config that it saved. A run that has a mirror keeps using it.

    Args:
        run: The folder of the run to resume.
        overrides: Config values to change, each as key=value. Those that do not change what is learnt, such as steps,
            num_workers and device, need no --allow-change.
        allow_change: Another config key whose value may differ from the run's. Repeat it for several.
        time_limit: Save and exit with status 75 after this long, such as 8h.
    """
    limit = _parse_time_limit(time_limit)
    from dalsegno.mirror.ownership import Lineage
    from dalsegno.recipes.engine import configure

    config, lineage = configure.read_run_config(run, overrides), Lineage.read(run)
    _train(config, run, allowed=allow_change or (), limit=limit, mirror=lineage.url if lineage else None)
    _print_next_commands(run, config.recipe)


def _train(
    config: "RecipeConfig",
    out: Path,
    *,
    restart: bool = False,
    allowed: Sequence[str] = (),
    limit: float | None = None,
    mirror: str | None = None,
) -> None:
    from dalsegno.recipes.engine import training
    from dalsegno.run.resume import ConfigChanged

    try:
        training.train_config(config, out, restart=restart, allow_changes=allowed, time_limit=limit, mirror=mirror)
    except ConfigChanged as error:
        flags = " ".join(f"--allow-change {key}" for key in error.keys)
        raise ConfigError(
            f"{error.summary}\nTo resume with the new values, add: {flags}\n"
            "To start over, train with another --out, or with --restart, which sets the old run aside."
        ) from error


def _parse_time_limit(text: str | None) -> float | None:
    return None if text is None else units.to_seconds(text, "--time-limit")


def _print_next_commands(out: Path, recipe: str) -> None:
    from dalsegno.distributed import is_primary
    from dalsegno.recipes.api.registry import get_recipe

    if not is_primary():
        return
    name = shell.quote(out)
    echo(f"The run is in {out}. See and hear it in {out / 'report.html'}. Next:")
    echo(f"  dalsegno evaluate {name}\n  dalsegno generate {name} {get_recipe(recipe).usage}")
