"""`generate` and `evaluate`."""

import json as jsonlib
import sys
from pathlib import Path


def generate(model: Path, input: str, /, *, out: Path, at: str | None = None, device: str = "auto") -> None:
    """Make audio with a trained model.

    Parameters
    ----------
    model
        A run or a checkpoint.
    input
        For a vocoder: a recording, a .npy log-mel spectrogram, or a folder of those.
    out
        The file to write, or a folder.
    at
        best, latest, a step or a label. The default is the best if there is one.
    device
        auto, cpu, cuda, cuda:N or mps.
    """
    from dalsegno.recipes.trained import Trained

    trained = Trained(model, at, device)
    print(trained.description, file=sys.stderr)
    print(*trained.model.generate(input, out), sep="\n")


def evaluate(
    model: Path,
    /,
    *,
    data: Path | None = None,
    columns: str | None = None,
    at: str | None = None,
    device: str = "auto",
    json: bool = False,
) -> None:
    """Measure a trained model on its held-out clips.

    Parameters
    ----------
    model
        A run or a checkpoint.
    data
        Other clips to measure on.
    columns
        Their list's columns where they are ambiguous, such as path,speaker,-,text.
    at
        best, latest, a step or a label. The default is the best if there is one.
    device
        auto, cpu, cuda, cuda:N or mps.
    json
        Print JSON.
    """
    from dalsegno.recipes.trained import Trained

    trained = Trained(model, at, device)
    print(trained.description, file=sys.stderr)
    with trained.clips(data, columns, lambda text: print(text, file=sys.stderr)) as clips:
        figures = trained.model.evaluate(clips)
    figures = {"step": trained.step, **figures}
    if json:
        print(jsonlib.dumps(figures, indent=2, allow_nan=False))
        return
    for name, value in figures.items():
        for label, figure in (
            {f"{name} {k}": v for k, v in value.items()}.items() if isinstance(value, dict) else [(name, value)]
        ):
            print(f"{label:<24}{'undefined' if figure is None else figure}")
