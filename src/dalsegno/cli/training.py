"""`demo`, `train` and `resume`."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from dalsegno import durations
from dalsegno.errors import ConfigError, suggest

if TYPE_CHECKING:
    from dalsegno.recipes.settings import RecipeConfig

_DEMO = ("steps=500", "adversarial_after=400", "validate_every=100", "optim.half_life=200")


def demo(*overrides: str, out: Path = Path("runs/demo"), restart: bool = False) -> None:
    """Train a small vocoder on synthetic speech, and listen. It needs no data.

    Parameters
    ----------
    overrides
        Config values, as key=value.
    out
        The run's folder.
    restart
        Set the old run aside and begin anew.
    """
    from dalsegno.journal import metrics
    from dalsegno.ranks import is_primary
    from dalsegno.recipes import configuring

    _train(configuring.for_training("vocoder", None, [*_DEMO, *overrides]), out, restart=restart)
    if not is_primary():
        return
    heard = [row for row in metrics.rows(out) if "val/sample_1" in row]
    first, last = heard[0], heard[-1]
    print(f"The held-out mel error went from {first['val/mel']:.3f} to {last['val/mel']:.3f}. Listen:")
    print(f"  original  {out / first['val/target_1']['path']}")
    print(f"  before    {out / first['val/sample_1']['path']}")
    print(f"  after     {out / last['val/sample_1']['path']}")
    print(f"Or see and hear it all in a browser: {out / 'report.html'}")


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
) -> None:
    """Train a recipe. Run the same command again to go on after any interruption.

    Parameters
    ----------
    recipe
        What to train: vocoder, tts, codec, voice or motion.
    overrides
        Config values, as key=value: steps=5000 optim.lr=1e-3.
    out
        The run's folder.
    data
        A folder of recordings, or a list of them. Without it, a small synthetic corpus.
    val_data
        Held-out recordings. Without it, about a tenth of the data, up to 100 clips.
    columns
        The list's columns where they are ambiguous, such as path,speaker,-,text.
    preset
        tiny (seconds), small (the default: minutes on a CPU) or base (for a GPU).
    config
        A YAML or JSON5 file with values to put over the preset.
    init
        First weights: a run, a checkpoint, an export, or another project's file. The model takes its shape.
    restart
        Set the old run aside and begin anew.
    allow_change
        A config key that may differ from the run's. It can be repeated.
    time_limit
        Save and exit with status 75 after this long, such as 8h.
    """
    limit = _seconds(time_limit)
    from dalsegno.recipes import configuring

    resolved = configuring.for_training(
        recipe, config, overrides, preset=preset, data=data, val_data=val_data, columns=columns, init=init
    )
    _train(resolved, out, restart=restart, allowed=allow_change or (), limit=limit)
    _say_what_next(out, recipe)


def resume(run: Path, /, *overrides: str, allow_change: list[str] | None = None, time_limit: str | None = None) -> None:
    """Go on with a recipe's run, from its folder alone.

    Parameters
    ----------
    run
        The run's folder.
    overrides
        Config values, as key=value. steps, workers, device, precision, keep and the intervals change freely.
    allow_change
        Another config key that may differ from the run's. It can be repeated.
    time_limit
        Save and exit with status 75 after this long, such as 8h.
    """
    limit = _seconds(time_limit)
    from dalsegno.recipes import configuring

    config = configuring.of_run(run, overrides)
    _train(config, run, allowed=allow_change or (), limit=limit)
    _say_what_next(run, config.recipe)


def _train(
    config: "RecipeConfig", out: Path, *, restart: bool = False, allowed: Sequence[str] = (), limit: float | None = None
) -> None:
    from dalsegno.config.values import changes, to_plain
    from dalsegno.recipes import training
    from dalsegno.run.resuming import ConfigChanged

    keys = changes({}, to_plain(config))
    for key in allowed:
        if not key.startswith("track.") and not any(each.is_under([key]) for each in keys):
            raise ConfigError(f"--allow-change: there is no key '{key}'. {suggest(key, (each.key for each in keys))}")
    try:
        training.train(config, out, restart=restart, allow_changes=allowed, time_limit=limit)
    except ConfigChanged as error:
        flags = " ".join(f"--allow-change {key}" for key in error.keys)
        raise ConfigError(
            f"{error.summary}\nTo go on with the new values, add: {flags}\n"
            "To begin anew, train with another --out, or with --restart, which sets the old run aside."
        ) from error


def _seconds(text: str | None) -> float | None:
    try:
        return None if text is None else durations.parse(text)
    except ValueError as error:
        raise ConfigError(f"--time-limit: {error}.") from None


def _say_what_next(out: Path, recipe: str) -> None:
    from dalsegno.ranks import is_primary
    from dalsegno.recipes.recipe import named

    if not is_primary():
        return
    name = shlex.quote(str(out))
    print(f"The run is in {out}. See and hear it in {out / 'report.html'}. Next:")
    print(f"  dalsegno evaluate {name}\n  dalsegno generate {name} {named(recipe).usage}")
