"""What a launch ran with: the commit, the uncommitted changes, and the installed packages."""

import importlib.metadata
import re
import subprocess
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import xxhash

from dalsegno import files
from dalsegno.journal.launch_log import Launch
from dalsegno.redaction import redact

FOLDER = "provenance"
MAX_DIFF_BYTES = 2**20
_GIT_SECONDS = 5


def record(folder: Path) -> dict[str, Any]:
    """Store the diff and the list of packages in a run's folder, and return the launch's fields that name them."""
    commit = _run_git("describe", "--always", "--dirty", "--abbrev=40", "--exclude=*").decode().strip() or None
    packages = "".join(f"{name}=={version}\n" for name, version in sorted(_list_packages().items()))
    fields = {"git": commit, "packages": _store(folder, "packages-{}.txt", packages)}
    if commit and commit.endswith("-dirty"):
        diff = _run_git("diff", "--no-ext-diff", "--no-textconv", "--no-color", "HEAD")
        text = redact(diff.decode("utf-8", "surrogateescape"))
        if len(diff) > MAX_DIFF_BYTES:
            text = text[: text.rfind("\n") + 1] + f"The diff is cut here, at {files.format_size(MAX_DIFF_BYTES)}.\n"
        fields["diff"] = _store(folder, "uncommitted-{}.diff", text)
    return fields


def changed_packages(folder: Path, earlier: Iterable[Launch], launch: Launch) -> list[str]:
    """How this launch's packages differ from those of the last one that trained."""
    names = [each.get("packages") for each in earlier if "config" in each]
    if not names or not isinstance(names[-1], str) or names[-1] == launch["packages"]:
        return []
    try:
        old, new = (_read_packages(folder / FOLDER / Path(name).name) for name in (names[-1], launch["packages"]))
    except (OSError, ValueError):
        return []
    upgraded = [f"{name} {old[name]} to {new[name]}" for name in new if old.get(name, new[name]) != new[name]]
    removed = [f"{name} {old[name]} removed" for name in old if name not in new]
    return [*upgraded, *removed, *(f"{name} {new[name]} added" for name in new if name not in old)]


def _read_packages(path: Path) -> dict[str, str]:
    return dict(line.split("==", 1) for line in path.read_text("utf-8").splitlines())


def _list_packages() -> dict[str, str]:
    """The versions by name. A folder's name tells both, and reading each package's metadata would take far longer."""
    found: dict[str, str] = {}
    for package in importlib.metadata.distributions():
        match = re.fullmatch(r"([^-]+)-(.+)\.dist-info", Path(str(getattr(package, "_path", ""))).name)
        name, version = match.groups() if match else (package.metadata["Name"], package.version)
        if name:
            found.setdefault(re.sub(r"[-_.]+", "-", name).lower(), version)
    return found


def _store(folder: Path, pattern: str, text: str) -> str:
    """Equal contents share a file, so that a job which restarts a thousand times adds none."""
    content = text.encode("utf-8", "surrogateescape")
    name = f"{FOLDER}/{pattern.format(xxhash.xxh3_64_hexdigest(content))}"
    if not (folder / name).is_file():
        (folder / FOLDER).mkdir(exist_ok=True)
        with files.atomic_write(folder / name) as temporary:
            temporary.write_bytes(content)
    return name


def _run_git(*words: str) -> bytes:
    """The start of what git prints in the checkout that holds the script. Nothing, if there is none."""
    script = Path(getattr(sys.modules.get("__main__"), "__file__", None) or "notebook").absolute()
    command, quiet = ["git", "--no-optional-locks", *words], subprocess.DEVNULL
    with (
        suppress(OSError),
        subprocess.Popen(command, cwd=script.parent, stdin=quiet, stdout=subprocess.PIPE, stderr=quiet) as git,
    ):
        assert git.stdout
        timer = threading.Timer(_GIT_SECONDS, git.kill)
        timer.start()
        try:
            return git.stdout.read(MAX_DIFF_BYTES + 1)
        finally:
            timer.cancel()
            git.kill()
    return b""
