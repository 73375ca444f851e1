"""Checking that what dalsegno and its extras require is installed, is new enough, and imports."""

import functools
from collections.abc import Mapping
from importlib import metadata
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from dalsegno import nvidia
from dalsegno.errors import Error, format_list
from dalsegno.tools.doctor.problem import REINSTALL_TORCH, Problem

CORE = ""
# Where the module is not named like its package, or where the top one loads too little to show a fault.
_MODULES = {
    "g2pm": "g2pM",
    "matplotlib": "matplotlib.figure",
    "pillow": "PIL.Image",
    "piper-tts": "piper",
    "protobuf": "google.protobuf.message",
    "pydantic": "pydantic.main",
    "ruamel-yaml": "ruamel.yaml",
    "scipy": "scipy.signal",
    "tensorboard": "tensorboard.compat.proto.event_pb2",
    "transformers": "transformers.modeling_utils",
}
_BUILT_FOR_TORCH = ("torchvision", "torchaudio")
_SCORING_MODELS = ("distillmos", "resemblyzer")  # Only their weights are read, so they need not import.


def read_requirements() -> dict[str, list[Requirement]]:
    """What dalsegno itself requires, under `CORE`, and what each extra adds."""
    try:
        own = metadata.distribution("dalsegno")
    except metadata.PackageNotFoundError:
        raise Error("dalsegno runs from its source, and is not installed. In its folder, run: pip install .") from None
    declared = [Requirement(line) for line in own.requires or ()]
    core = [each for each in declared if not each.marker or each.marker.evaluate({"extra": CORE})]
    groups = {CORE: core}
    for extra in own.metadata.get_all("Provides-Extra", []):
        added = [
            each for each in declared if each not in core and each.marker and each.marker.evaluate({"extra": extra})
        ]
        if added and extra not in ("dev", "docs"):
            groups[extra] = added
    return groups


def list_modules(groups: Mapping[str, list[Requirement]]) -> list[str]:
    """The modules to try: those of the installed requirements."""
    names = [each.name for group in groups.values() for each in group if _version(each.name)]
    return list(dict.fromkeys(map(_module, names)))


def check_packages(
    groups: Mapping[str, list[Requirement]], imports: Mapping[str, dict[str, Any]]
) -> tuple[dict[str, Any], list[Problem]]:
    """The versions, and each extra's state. An extra that is not installed is no problem."""
    problems, described = [], {}
    broken: dict[str, dict[str, str]] = {}  # The package at fault, the requirements that fail for it, and how.
    for extra, group in groups.items():
        versions = {each.name: _version(each.name) for each in group}
        failures = {name: result for name in versions if "error" in (result := imports.get(_module(name), {}))}
        unmet = [each for each in group if not _is_met(each)]
        if extra != CORE and None in versions.values():
            described[extra] = {"state": "not installed", "packages": versions}
            continue
        described[extra] = {"state": "broken" if failures or unmet else "installed", "packages": versions}
        problems += [_describe_unmet(each, extra) for each in unmet]
        for name, result in failures.items():
            if name not in [each.name for each in unmet]:
                # A binary's failed import of another package leaves no frame, only its name in the message.
                named = [each for each in broken if each in result["error"].split()]
                cause = named[0] if named else _find_cause(name, result["modules"])
                broken.setdefault(cause, {})[name] = result["error"]
    problems += [_describe_broken(cause, errors, groups) for cause, errors in broken.items()]
    if not _is_met(Requirement("requests>=2.33")) and (requests := _version("requests")):
        message = f"requests {requests} warns about chardet 7 when it is imported, although it works with it."
        problems.append(Problem("warning", "wrong-version", message, 'Run: pip install "requests>=2.33"'))
    facts = {
        "packages": described.pop(CORE)["packages"],
        "extras": described,
        "scoring_models": {name: _version(name) for name in _SCORING_MODELS},
    }
    return facts, problems


def _module(name: str) -> str:
    return _MODULES.get(canonicalize_name(name), canonicalize_name(name).replace("-", "_"))


def _version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def _is_met(requirement: Requirement) -> bool:
    version = _version(requirement.name)
    return version is not None and requirement.specifier.contains(version, prereleases=True)


def _describe_unmet(requirement: Requirement, extra: str) -> Problem:
    wanted, version = f"{requirement.name}{requirement.specifier}", _version(requirement.name)
    user = "dalsegno" if extra == CORE else f"The {extra} extra"
    message = f"{user} needs {wanted}, " + (f"but {version} is installed." if version else "which is not installed.")
    remedy = f'Run: pip install "{wanted}"'
    if requirement.name == "torch":
        remedy = f"Run the command that {nvidia.INSTALL_PAGE} gives for this machine, with --upgrade."
    kind = "wrong-version" if version else "missing-package"
    return Problem("error" if extra == CORE else "warning", kind, message, remedy)


@functools.cache
def _packages_by_module() -> Mapping[str, list[str]]:
    return metadata.packages_distributions()


def _find_cause(name: str, modules: list[str]) -> str:
    """The package whose code failed, which may be one that `name` imports."""
    owners = [
        owner for module in modules if len(found := _packages_by_module().get(module, [])) == 1 for owner in found
    ]
    names = [str(each) for each in dict.fromkeys(map(canonicalize_name, owners)) if each != "dalsegno"]
    for companion in _BUILT_FOR_TORCH:  # Their mismatch is raised inside torch.
        if companion in names:
            return companion
    return names[0] if names else name


def _describe_broken(cause: str, errors: dict[str, str], groups: Mapping[str, list[Requirement]]) -> Problem:
    error = " ".join(errors.get(cause, next(iter(errors.values()))).split())
    message = f"{cause} {_version(cause)} fails to import: {error[:600].removesuffix('.')}."
    if others := [name for name in errors if name != cause]:
        message += f" That also breaks {format_list(others)}."
    floors = [str(each.specifier) for group in groups.values() for each in group if each.name == cause]
    # Not --force-reinstall, which would replace its dependencies too, and so a CUDA torch by a CPU-only one.
    wanted = cause + (floors[0] if floors else "")
    remedy = f'Run "pip uninstall {cause}", and then: pip install "{wanted}"'
    if cause == "torch":
        remedy = REINSTALL_TORCH
    if cause in _BUILT_FOR_TORCH:
        remedy = f"Install the {cause} that was built for this torch. dalsegno needs none, so you can also run: "
        remedy += f"pip uninstall {cause}"
    is_core = any(each.name in errors for each in groups[CORE])
    return Problem("error" if is_core else "warning", "import-fails", message, remedy)
