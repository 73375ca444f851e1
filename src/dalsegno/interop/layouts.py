"""What other projects' file names mean: which are checkpoints, in what order, and which go together."""

import re
from pathlib import Path
from typing import NamedTuple

from dalsegno import files
from dalsegno.checkpoint import exports
from dalsegno.errors import CheckpointError, format_list

_SUFFIXES = (".pth", ".pt", ".ckpt", ".pkg", ".tar", ".bin", ".safetensors")
_SUBFOLDERS = ("checkpoint", "checkpoints", "model_ckpts", "ckpts", "ckpt")
_PAIRED = re.compile(r"(G|D)(_.+\.pth)|(g|do)(_\d+)")
_DISCRIMINATOR_ROLES = {"G": "D", "g": "do"}
_UNNUMBERED = re.compile(r"last|latest|best|final|^checkpoint$|^trained$", re.IGNORECASE)
_DUMMIES = re.compile(r"23{4,}|9{8,}")  # Forks of VITS overwrite one file under such a number.
_ACCELERATE_MODELS = ("model.safetensors", "pytorch_model.bin")
_ACCELERATE_PART = re.compile(r".*\.(safetensors|bin)|rng_state.*")
_BESIDE_VITS = ("DUR", "WD")  # Further discriminators of VITS 2 and its forks.
_DECIMAL = r"-?(?:\d+\.\d+|nan|inf)(?![a-z])"


class CheckpointFiles(NamedTuple):
    """The files of one checkpoint: a single file, a generator's with its discriminator's, or an Accelerate folder.

    Attributes:
        number: What its name is ordered by, if it has a number.
        missing: A file that the folder's other checkpoints have, and that it is missing.
    """

    paths: tuple[Path, ...]
    number: int | None
    missing: Path | None = None

    @property
    def is_best(self) -> bool:
        return "best" in self.paths[0].name.lower()


def is_accelerate(folder: Path) -> bool:
    """Whether `folder` is one checkpoint written by Accelerate or Transformers."""
    return any((folder / name).is_file() and not exports.is_export(folder / name) for name in _ACCELERATE_MODELS)


def find_checkpoints(path: Path, *, paired: bool = True) -> list[CheckpointFiles]:
    """The checkpoint that `path` is, or those of the run in it. `paired` adds the discriminators' files."""
    if path.is_file():
        return [_checkpoint_files(_generator_for(path), paired=paired)]
    versions = [*path.glob("version_*/checkpoints"), *path.glob("lightning_logs/version_*/checkpoints")]
    folders = sorted(versions, key=lambda each: _number_in_name(each.parent) or 0)[-1:]
    folders += [*(path / name for name in _SUBFOLDERS if (path / name).is_dir()), path]
    by_folder = {each: entries for each in folders if (entries := _list_checkpoints(each))}
    # A numbered series outranks a lone file, such as a vocoder or a final model, wherever that lies.
    series = [
        each for each, entries in by_folder.items() if any(_number_in_name(entry) is not None for entry in entries)
    ]
    if not series and is_accelerate(path):
        return [_checkpoint_files(path, paired=paired)]
    for folder in series or by_folder:
        return _mark_incomplete(
            [_checkpoint_files(each, paired=paired) for each in _select_one_run(folder, by_folder[folder])]
        )
    return []


def loss_in_name(path: Path) -> float | None:
    """The loss in a file's name, if it has one."""
    match = re.search(rf"loss[-=]({_DECIMAL})", path.name)
    return float(match[1]) if match else None


def _list_checkpoints(folder: Path) -> list[Path]:
    entries = [each for each in sorted(folder.iterdir()) if _is_checkpoint(each) and _generator_for(each) == each]
    return [each for each in entries if not _ACCELERATE_PART.fullmatch(each.name)] if is_accelerate(folder) else entries


def _is_checkpoint(path: Path) -> bool:
    if files.is_system_file(path.name) or path.name.startswith(".") or exports.is_export(path):
        return False
    if path.is_dir():
        return is_accelerate(path) or bool(re.search(r"epoch-\d+_step-\d+", path.name))
    return path.suffix.lower() in _SUFFIXES or bool(
        _PAIRED.fullmatch(path.name) or re.fullmatch(r"generator_v\d", path.name)
    )


class _PairedName(NamedTuple):
    """The name of one file of a generator and discriminator pair, such as `G_100.pth`, split after its role."""

    role: str
    rest: str


def _split_paired_name(path: Path) -> _PairedName:
    if match := _PAIRED.fullmatch(path.name):
        return _PairedName(match[1] or match[3], match[2] or match[4])
    return _PairedName("", "")


def _generator_for(path: Path) -> Path:
    role, rest = _split_paired_name(path)
    generator = next(
        (path.with_name(first + rest) for first, second in _DISCRIMINATOR_ROLES.items() if role == second), path
    )
    return generator if generator.is_file() else path


def _discriminator_for(path: Path) -> Path | None:
    role, rest = _split_paired_name(path)
    return path.with_name(_DISCRIMINATOR_ROLES[role] + rest) if role in _DISCRIMINATOR_ROLES else None


def _checkpoint_files(path: Path, *, paired: bool) -> CheckpointFiles:
    role, rest = _split_paired_name(path)
    others = (
        [_discriminator_for(path), *(path.with_name(each + rest) for each in _BESIDE_VITS if role == "G")]
        if paired
        else []
    )
    return CheckpointFiles((path, *(each for each in others if each and each.is_file())), _number_in_name(path))


def _plain_stem(path: Path) -> str:
    stem = path.stem if path.suffix.lower() in _SUFFIXES else path.name
    return re.sub(rf"-v\d+$|[-_]?[a-z_]*[-=]{_DECIMAL}", "", stem)  # Lightning's repeats, and a loss in the name.


def _number_in_name(path: Path) -> int | None:
    stem = _plain_stem(path)
    if match := re.fullmatch(r"save_(\d+)k(\d+)", stem):
        return 1000 * int(match[1]) + int(match[2])
    numbers = re.findall(r"steps?[-_=]?(\d+)", stem) or re.findall(r"(?:^|[-_=.])(\d+)(?![a-zA-Z\d])", stem)
    return int(numbers[-1]) if numbers and not _DUMMIES.fullmatch(numbers[-1]) else None


def _select_one_run(folder: Path, entries: list[Path]) -> list[Path]:
    """The numbered series with its `best` and `last`. Any other file is someone else's, such as a vocoder."""
    series: dict[str, list[Path]] = {}
    for each in entries:
        if _number_in_name(each) is not None and "best" not in each.name.lower():
            role = next(
                (
                    first
                    for first, second in _DISCRIMINATOR_ROLES.items()
                    if _split_paired_name(each).role in (first, second)
                ),
                "",
            )
            series.setdefault(role or re.sub(r"^final_|\d+", "", _plain_stem(each)), []).append(each)
    if len(series) > 1:  # VITS 2 keeps its duration discriminator beside the pair.
        series = {name: series[name] for name in series.keys() & _DISCRIMINATOR_ROLES.keys()} or series
    chosen = [each for members in series.values() for each in members]
    chosen += [
        each
        for each in entries
        if each not in chosen and (_UNNUMBERED.search(_plain_stem(each)) or _split_paired_name(each).role)
    ]
    if len(series) > 1 or (not chosen and len(entries) > 1):
        examples = [max(members, key=lambda each: _number_in_name(each) or 0) for members in series.values()] or entries
        raise CheckpointError(
            f"{folder} holds checkpoints of several models ({format_list(each.name for each in examples)}). "
            "Name one file."
        )
    return chosen or entries


def _mark_incomplete(checkpoints: list[CheckpointFiles]) -> list[CheckpointFiles]:
    """Mark what a kill left without the file that is written last."""
    has_pairs = any(_discriminator_for(each.paths[0]) in each.paths for each in checkpoints)
    last_file = "random_states_0.pkl"
    has_states = any((each.paths[0] / last_file).is_file() for each in checkpoints)
    result = []
    for each in checkpoints:
        path = each.paths[0]
        role, rest = _split_paired_name(path)
        needed = [path.with_name(first + rest) for first, second in _DISCRIMINATOR_ROLES.items() if role == second]
        if has_pairs and (partner := _discriminator_for(path)):
            needed.append(partner)
        if has_states and path.is_dir():
            needed.append(path / last_file)
        result.append(each._replace(missing=next((file for file in needed if not file.is_file()), None)))
    return result
