"""Matching the input of `generate` to the files that it writes."""

from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from dalsegno import files
from dalsegno.errors import DataError, listing


def pairs(
    source: Path, out: Path, suffixes: Collection[str], suffix: str | Callable[[Path], str]
) -> list[tuple[Path, Path]]:
    """Each input with its output. A folder's layout is kept, and no input is ever overwritten."""
    ending = suffix if callable(suffix) else lambda path: suffix
    if not source.exists():
        raise DataError(f"{source} does not exist. Check the path.")
    if source.is_dir():
        if out.is_file() or out.suffix.lower() in suffixes:
            raise DataError(f"{source} is a folder, so --out must be a folder too, not {out}.")
        found = [path for path in sorted(source.rglob("*")) if path.suffix.lower() in suffixes and path.is_file()]
        found = [path for path in found if not files.is_litter(path.name)]
        if out.resolve() != source.resolve() and out.resolve().is_relative_to(source.resolve()):
            found = [path for path in found if not path.resolve().is_relative_to(out.resolve())]
        if not found:
            raise DataError(f"{source} holds no input. Put in files that end in {', '.join(sorted(suffixes))}.")
        result = [(path, (out / path.relative_to(source)).with_suffix(ending(path))) for path in found]
    else:
        result = [(source, out / source.with_suffix(ending(source)).name if out.is_dir() or not out.suffix else out)]
    taken = {path.resolve(): f"the input {path}" for path, _ in result}
    for path, target in result:
        if target.resolve() in taken:
            raise DataError(f"The output for {path} would overwrite {taken[target.resolve()]}. Choose another name.")
        taken[target.resolve()] = f"the output for {path}"
    return result


def converted(jobs: Iterable[tuple[Path, Path]], convert: Callable[[Path, Path], None]) -> list[Path]:
    """The outputs of `convert` on each pair. A bad input does not stop the others, and is reported at the end."""
    written, problems = [], []
    for path, target in jobs:
        try:
            convert(path, target)
            written.append(target)
        except DataError as error:
            problems.append(str(error))
    if problems:
        done = [f"The other {len(written):,} files were written."] if written else []
        raise DataError("\n".join([listing(problems, limit=20, separator="\n"), *done]))
    return written
