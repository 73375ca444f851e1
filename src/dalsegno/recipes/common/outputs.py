"""Matching the input of `generate` to the files that it writes, without losing any file of the user's."""

from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TypeVar

from dalsegno import files, overwrite
from dalsegno.errors import DataError, format_list

T = TypeVar("T")


def pair_with_outputs(
    source: Path, out: Path, suffixes: Collection[str], suffix: str | Callable[[Path], str]
) -> list[tuple[Path, Path]]:
    """Each input with its output. A folder's layout is kept.

    Outputs that would replace an input, or a file of the user's that `out` does not name itself, are refused.
    """
    ending = suffix if callable(suffix) else lambda path: suffix
    if not source.exists():
        raise DataError(f"{source} does not exist. Check the path.")
    if source.is_dir():
        if out.is_file() or out.suffix.lower() in suffixes:
            raise DataError(f"{source} is a folder, so --out must be a folder too, not {out}.")
        inputs = _find_inputs(source, out, suffixes)
        pairs = [(path, (out / path.relative_to(source)).with_suffix(ending(path))) for path in inputs]
    else:
        pairs = [(source, _output_path(out, source.with_suffix(ending(source)).name))]
    taken = {files.real_path(path): f"the input {path}" for path, _ in pairs}
    for path, target in pairs:
        real_target = files.real_path(target)
        if real_target in taken:
            raise DataError(f"The output for {path} would overwrite {taken[real_target]}. Choose another name.")
        taken[real_target] = f"the output for {path}"
    overwrite.refuse_user_files(target for _, target in pairs if target != out)
    return pairs


def single_output(out: Path, name: str) -> Path:
    """The output for an input that is no file: `out`, or `name` in it if that is a folder."""
    target = _output_path(out, name)
    if target != out:
        overwrite.refuse_user_files([target])
    return target


def convert_all(jobs: Sequence[tuple[T, Path]], convert: Callable[[T, Path], None]) -> list[Path]:
    """Call `convert` on each input and its output, as the two functions above gave it, and return the outputs.

    A bad input does not stop the others, and is reported at the end.
    """
    written, problems = [], []
    for source, target in jobs:
        try:
            # Only a single output can be a file of the user's: several have been checked already.
            with overwrite.keep_user_file(target) if len(jobs) == 1 else nullcontext():
                convert(source, target)
            overwrite.record_outputs([target])
            written.append(target)
        except DataError as error:
            problems.append(str(error))
    if problems:
        done = [f"The other {len(written):,} files were written."] if written else []
        raise DataError("\n".join([format_list(problems, limit=20, separator="\n"), *done]))
    return written


def _output_path(out: Path, name: str) -> Path:
    return out / name if out.is_dir() or not out.suffix else out


def _find_inputs(source: Path, out: Path, suffixes: Collection[str]) -> list[Path]:
    """The files with these endings in and below `source`, without those in an output folder inside it."""
    found = [path for path in sorted(source.rglob("*")) if path.suffix.lower() in suffixes and path.is_file()]
    found = [path for path in found if not files.is_system_file(path.name)]
    real_source, real_out = files.real_path(source), files.real_path(out)
    if real_out != real_source and real_out.is_relative_to(real_source):
        found = [path for path in found if not files.real_path(path).is_relative_to(real_out)]
    if not found:
        raise DataError(f"{source} holds no input. Put in files that end in {', '.join(sorted(suffixes))}.")
    return found
