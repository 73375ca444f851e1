"""A recipe's data: checking it against the config, and the split that its run keeps."""

import dataclasses
import functools
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import xxhash

import dalsegno as ds
from dalsegno import shell
from dalsegno.config.values import to_plain
from dalsegno.data import checking, reading
from dalsegno.data.audio_stats import AudioStatsCache
from dalsegno.data.check_report import CheckReport, Requirements, format_amount
from dalsegno.data.clips import Clip
from dalsegno.distributed import RankGroup
from dalsegno.errors import ConfigError, DataError, format_list
from dalsegno.folder_handle import FolderHandle
from dalsegno.recipes.api import registry
from dalsegno.recipes.api.config import MUTABLE_KEYS, PATH_KEYS, RecipeConfig
from dalsegno.recipes.api.data_kinds import data_requirements
from dalsegno.recipes.engine import splits
from dalsegno.run import directory


class TrainingData:
    """The data of one launch. The user's data is checked at once, before the run's folder is touched."""

    def __init__(self, config: RecipeConfig, out: Path, ranks: RankGroup) -> None:
        self._config, self._ranks = config, ranks
        self._path = Path(config.data or out / directory.CORPUS)
        self._cache = AudioStatsCache(out / directory.MEASURES)
        self._report: CheckReport | None = None
        if config.data:
            ranks.run_on_primary(lambda: self._check(self._path))
        else:
            demo_writer(config)  # So that a recipe without one is refused before a run is made.

    def split(self, run: ds.Run) -> tuple[list[Clip], list[Clip]]:
        """The training and the held-out clips. The run tracks which are held out, so adding data does not move any."""
        state: dict[str, Any] = {"held_out": {}, "fingerprint": None, "known_corpora": True}
        run.track(split=state)
        clips, held_out, primary_state = self._ranks.run_on_primary(lambda: (*self._split(run, state), state))
        state.update(primary_state)
        if not self._config.data:
            return _follow_folder(clips, run._folder), _follow_folder(held_out, run._folder)
        return clips, held_out

    def _check(self, source: Path, *, known_corpora: bool = True) -> None:
        self._report = check_data(self._config, source, self._config.val_data, self._cache, known_corpora=known_corpora)

    def _split(self, run: ds.Run, state: dict[str, Any]) -> tuple[list[Clip], list[Clip]]:
        if self._report is None:
            self._path = Path(str(run._folder), directory.CORPUS)
            self._check(demo_writer(self._config)(self._path))
        elif not knows_corpora(state):
            self._check(self._path, known_corpora=False)
        assert self._report
        self._cache.save(run._folder.path / directory.MEASURES)
        clips, items = splits.split_clips(
            self._report, state["held_out"], run.info, pairs_microphones=knows_corpora(state)
        )
        held_out = [item.clip for item in items]
        trained, validated = (format_amount([clip.seconds for clip in part]) for part in (clips, held_out))
        config_file = Path(str(run._folder), directory.CONFIG)
        hint = check_command(self._config, self._path, self._config.val_data, config_file)
        run.info(f"{summarize_check(self._report, hint)}\nTraining on {trained}, holding out {validated}.")
        fingerprint = xxhash.xxh3_64_hexdigest("".join(sorted(item.stats.digest for item in items)).encode())
        if state["fingerprint"] not in (None, fingerprint):
            run.info("The held-out audio has changed, so earlier steps no longer compete for the best checkpoint.")
            run.reset_best()
        state["fingerprint"] = fingerprint
        return clips, held_out


def knows_corpora(split_state: Mapping[str, Any]) -> bool:
    """Whether a run reads a published corpus by its layout.

    One that the first release started has no such key. It goes on reading the corpus as a plain folder, with each
    microphone by itself, so that its clips, speakers and splits stay as they were.
    """
    return bool(split_state.get("known_corpora"))


def _follow_folder(clips: list[Clip], folder: FolderHandle) -> list[Clip]:
    """The demo data lies in the run's folder, and must still be found when that is moved."""
    name = str(folder)
    return [
        dataclasses.replace(clip, path=folder.path / clip.path.relative_to(name))
        if clip.path.is_relative_to(name)
        else clip
        for clip in clips
    ]


def demo_writer(config: RecipeConfig) -> Callable[[Path], Path]:
    """The function that writes the data which a recipe uses without `--data`."""
    demo = registry.get_recipe(config.recipe).data.demo
    if not demo:
        raise ConfigError(f"The {config.recipe} recipe has no demo data. Name yours with --data.")
    return demo


def requirements_of(config: RecipeConfig) -> Requirements:
    """What `check` asks of clips under this config."""
    recipe = registry.get_recipe(config.recipe)
    requirements = data_requirements(recipe.data, config)
    if recipe.check_clips:
        return dataclasses.replace(requirements, check_clips=functools.partial(recipe.check_clips, config))
    return requirements


def check_data(
    config: RecipeConfig, data: Path, val_data: str | None, cache: AudioStatsCache, *, known_corpora: bool = True
) -> CheckReport:
    """Check data against a config, and raise if no clip is left."""
    held_out = Path(val_data) if val_data else None
    requirements = requirements_of(config)
    if not known_corpora and requirements.checker.scan is reading.scan_dataset:
        scan = functools.partial(reading.scan_dataset, known_corpora=False)
        requirements = dataclasses.replace(requirements, checker=dataclasses.replace(requirements.checker, scan=scan))
    report = checking.check(data, held_out, columns=config.columns, requirements=requirements, cache=cache)
    if not report.kept:
        cause = f"No clip of {data} can be used."
    elif held_out and not any(item.clip.split == "val" for item in report.kept):
        cause = f"No clip of {held_out} can be used, so nothing would be held out."
    else:
        return report
    raise DataError(f"{cause}\n{summarize_check(report, check_command(config, data, val_data))}")


def check_command(config: RecipeConfig, data: Path, val_data: str | None, config_file: Path | None = None) -> str:
    """The command line that checks data as this config does. `config_file` holds the config, if a run has stored it."""
    words = ["dalsegno", "check", str(data), "--recipe", config.recipe]
    if val_data:
        words += ["--val-data", val_data]
    if config_file:
        return shell.join([*words, "--config", str(config_file)])
    words += ["--preset", config.preset, *_overrides_of_preset(config)]
    return shell.join(words)


def _overrides_of_preset(config: RecipeConfig) -> list[str]:
    """The config's differences from its preset as `key=value`, without those that no check depends on."""
    try:
        preset = to_plain(type(config).model_validate({"recipe": config.recipe, "preset": config.preset}))
    except (ValueError, ConfigError):  # The preset leaves a value to the user.
        preset = {}
    ignored = {*MUTABLE_KEYS, *PATH_KEYS, "recipe", "preset", "seed"}
    return [
        f"{key}={value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"
        for key, value in to_plain(config).items()
        if key not in ignored and value != preset.get(key)
    ]


def summarize_check(report: CheckReport, command: str) -> str:
    """The errors, a count of the warnings, the `command` that lists them, and what is kept and dropped."""
    errors = [problem for problem in report.problems if problem.severity == "error"]
    kinds = [problem.kind for problem in report.problems if problem.severity == "warning"]
    lines = list(report.notes)
    if errors:
        lines.append(format_list(errors, limit=10, separator="\n"))
    if kinds:
        lines.append(f"Warnings: {', '.join(f'{kinds.count(kind):,} {kind}' for kind in dict.fromkeys(kinds))}.")
    if report.problems:
        lines.append(f"For every problem with its remedy: {command}")
    return "\n".join([*lines, report.format_account()])
