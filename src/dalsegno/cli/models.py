"""`generate` and `evaluate`."""

import json as jsonlib
import sys
from pathlib import Path

from dalsegno.cli.tables import printable, table


def generate(
    model: Path,
    input: str,
    /,
    *,
    out: Path,
    at: str | None = None,
    device: str = "auto",
    vocoder: Path | None = None,
    speaker: str | None = None,
    transpose: float | None = None,
    kbps: float | None = None,
    temperature: float | None = None,
    seed: int | None = None,
    lexicon: Path | None = None,
    encoder: str | None = None,
) -> None:
    """Make audio or motion with a trained model.

    Parameters
    ----------
    model
        A run, a checkpoint or an export.
    input
        For a vocoder, a recording or a .npy log-mel; for tts, text; for a codec, a recording or a coded file; for a
        voice, a recording; for motion, a BVH file or a CSV of waypoints. A folder stands for the files in it.
    out
        The file to write, or a folder.
    at
        best, latest, a step or a label. The default is the best if there is one.
    device
        auto, cpu, cuda, cuda:N or mps.
    vocoder
        tts and voice: the model that turns mels into sound.
    speaker
        tts and voice: who is to be heard.
    transpose
        voice: semitones to raise the pitch by.
    kbps
        codec: the bit rate.
    temperature
        motion: how much the samples vary.
    seed
        For a model that draws random numbers.
    lexicon
        tts: a file of words and their pronunciations, put over the model's own.
    encoder
        voice: where its content encoder is, if that has moved.
    """
    from dalsegno.recipes.trained import Trained

    trained = Trained(model, at, device)
    options = trained.options(
        trained.model.generate,
        vocoder=vocoder,
        speaker=speaker,
        transpose=transpose,
        kbps=kbps,
        temperature=temperature,
        seed=seed,
        lexicon=lexicon,
        encoder=encoder,
    )
    print(trained.description, file=sys.stderr)
    print(*trained.model.generate(input, out, **options), sep="\n")


def evaluate(
    model: Path,
    /,
    *,
    data: Path | None = None,
    columns: str | None = None,
    at: str | None = None,
    device: str = "auto",
    vocoder: Path | None = None,
    whisper: str | None = None,
    encoder: str | None = None,
    json: bool = False,
) -> None:
    """Measure a trained model on its held-out clips.

    Parameters
    ----------
    model
        A run, a checkpoint or an export.
    data
        Other clips to measure on.
    columns
        Their list's columns where they are ambiguous, such as path,speaker,-,text.
    at
        best, latest, a step or a label. The default is the best if there is one.
    device
        auto, cpu, cuda, cuda:N or mps.
    vocoder
        tts and voice: the model that turns mels into sound.
    whisper
        tts and voice: the recogniser, by its Hugging Face name or folder, or none.
    encoder
        voice: where its content encoder is, if that has moved.
    json
        Print JSON.
    """
    from dalsegno.recipes.trained import Trained

    trained = Trained(model, at, device)
    options = trained.options(trained.model.evaluate, vocoder=vocoder, whisper=whisper, encoder=encoder)
    print(trained.description, file=sys.stderr)
    with trained.clips(data, columns, lambda text: print(text, file=sys.stderr)) as clips:
        figures = trained.model.evaluate(clips, **options)
    figures = {"step": trained.step, **figures}
    if json:
        print(jsonlib.dumps(figures, indent=2, allow_nan=False))
        return
    tables = {name: rows for name, rows in figures.items() if isinstance(rows, list) and rows and type(rows[0]) is dict}
    for name, value in figures.items():
        parts = {f"{name} {key}": part for key, part in value.items()} if isinstance(value, dict) else {name: value}
        for label, figure in () if name in tables else parts.items():
            print(printable(f"{label:<23} {_shown(figure)}"))
    for name, rows in tables.items():
        print(table(f"\n{name}", list(rows[0]), ([_shown(row.get(key)) for key in rows[0]] for row in rows)))


def _shown(figure: object) -> str:
    return "undefined" if figure is None else str(figure)
