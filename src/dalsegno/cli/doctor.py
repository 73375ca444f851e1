"""`doctor`."""

import json as jsonlib
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dalsegno import files
from dalsegno.cli.tables import format_table
from dalsegno.terminal import echo


def doctor(folder: Path = Path(), /, *, json: bool = False) -> int:
    """Check the installation, the devices and a folder's file system. Paste the output into a bug report.

    Parameters
    ----------
    folder
        Where you will keep runs. It need not exist yet, and nothing is left in it.
    json
        Print JSON.
    """
    from dalsegno.tools.doctor.diagnosis import diagnose

    echo("Importing each package, and trying the devices and the folder.", file=sys.stderr, flush=True)
    found = diagnose(folder.expanduser())
    echo(jsonlib.dumps(found, indent=2) if json else _format_diagnosis(found))
    return int(any(problem["severity"] == "error" for problem in found["problems"]))


def _format_diagnosis(found: dict[str, Any]) -> str:
    memory = f", {files.format_size(found['memory'])} of memory" if found["memory"] else ""
    system = [
        ["Python", f"{found['python']} at {found['executable']}"],
        ["System", f"{found['system']}, {found['cores']} cores{memory}"],
        *([name, value or "(empty)"] for name, value in found["variables"].items()),
    ]
    extras = [
        [name, extra["state"], "" if extra["state"] == "not installed" else _format_versions(extra["packages"])]
        for name, extra in found["extras"].items()
    ]
    has_models = all(found["scoring_models"].values())
    extras.append(
        ["scoring models", "installed" if has_models else "not installed", _format_versions(found["scoring_models"])]
    )
    packages = list(found["packages"].items())
    lines = [[_format_versions(dict(packages[start : start + 5]))] for start in range(0, len(packages), 5)]
    sections = [
        format_table(f"dalsegno {found['dalsegno']}", [], system),
        _format_devices(found["torch"], found["nvidia_smi"]),
        format_table("Packages", [], lines),
        format_table('Extras (install one in dalsegno\'s folder, as in: pip install ".[vits]")', [], extras),
        _format_folder(found["folder"]),
        *(f"{each['severity'].capitalize()}: {each['message']}\n  {each['remedy']}" for each in found["problems"]),
    ]
    return "\n\n".join(sections if found["problems"] else [*sections, "No problems were found."])


def _format_versions(versions: Mapping[str, str | None]) -> str:
    return ", ".join(f"{name} {version}" for name, version in versions.items() if version)


def _format_devices(torch: dict[str, Any] | None, gpus: list[dict[str, str]]) -> str:
    rows = [["nvidia-smi", f"{gpu['name']}, {gpu['memory']}, driver {gpu['driver']}"] for gpu in gpus]
    if torch is None:
        return format_table("Devices", [], [["torch", "does not work, so no device was tried"], *rows])
    build = "without CUDA"
    if torch["cuda"]:
        build = f"for CUDA {torch['cuda']}"
    elif torch["rocm"]:
        build = f"for ROCm {torch['rocm']}"
    tried = [[each["device"], f"{each['name']} ({'fails' if each['error'] else 'works'})"] for each in torch["devices"]]
    return format_table("Devices", [], [["torch", f"{torch['version']}, built {build}"], *tried, *rows])


def _format_folder(folder: dict[str, Any] | None) -> str:
    if folder is None:
        return "The folder was not tried, since that needs filelock and psutil."
    rows = [["File system", folder["file_system"] or "unknown"]]
    if folder["free"] is not None:
        rows.append(["Free", files.format_size(folder["free"])])
    for label, outcome in (("Works", True), ("Fails", False)):
        if names := [name for name, works in folder["probes"].items() if works == outcome]:
            rows.append([label, ", ".join(names)])
    return format_table(f"Folder {folder['path']}", [], rows)
