"""A recipe's config, from a preset, a file and the command line, or from a run's folder."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from dalsegno import files
from dalsegno.config import sources
from dalsegno.config.loading import resolve
from dalsegno.config.values import ABSENT, ConfigLayer, diff_configs, to_plain
from dalsegno.errors import CheckpointError, ConfigError, suggest
from dalsegno.files import StrPath
from dalsegno.recipes.api import registry
from dalsegno.recipes.api.config import PATH_KEYS, RecipeConfig
from dalsegno.recipes.engine import key_aliases, model_source
from dalsegno.run import directory

# What a stored config without `preset_version` was made from.
_FIRST_PRESETS = ConfigLayer({"preset_version": 1}, {})


def build_config(
    name: str,
    config: StrPath | Mapping[str, Any] | None,
    overrides: Iterable[str],
    *,
    resumes: Path | None = None,
    **options: Any,
) -> RecipeConfig:
    """In rising priority: the preset, the shape of the `init` model, `config`, the `options` given, the overrides.

    `resumes` is the folder of the run that this config may be going to resume.
    """
    recipe = registry.get_recipe(name)
    overrides = [overrides] if isinstance(overrides, str) else list(overrides)
    presets = recipe.config.presets
    if options.get("preset") not in (None, *presets):
        raise ConfigError(f"There is no preset named '{options['preset']}'. {suggest(options['preset'], presets)}")
    if config is None or isinstance(config, Mapping):
        source, layer = f"The {name} config", ConfigLayer(to_plain(config or {}), {})
    else:
        source, layer = str(config), _read_file(Path(config).expanduser(), recipe.path_keys)
    layer = key_aliases.resolve_layer(layer, key_aliases.aliases_of(recipe.config))
    layer = layer.merged_with(
        ConfigLayer({key: os.fspath(value) for key, value in options.items() if value is not None}, {})
    )

    init = layer.values.get("init")
    for override in overrides:
        if override.startswith("init="):
            init = override.removeprefix("init=")
    defaults = ConfigLayer({"recipe": name}, {})
    earlier = _earlier_config(resumes, name) if resumes else None
    if earlier:
        defaults = defaults.merged_with(ConfigLayer({"preset_version": earlier.preset_version}, {}))
    if not init or init == "null":
        return _validate(name, defaults.merged_with(layer), overrides, source)
    architecture, recorded_init = _architecture_of(str(init), name, earlier)
    resolved = _validate(name, defaults.merged_with(architecture).merged_with(layer), overrides, source)
    return resolved.model_copy(update={"init": recorded_init})


def read_run_config(path: Path, overrides: Sequence[str] = ()) -> RecipeConfig:
    """The config in a recipe run's folder, with overrides."""
    files.refuse_url(path)
    if not (path / directory.CONFIG).is_file() or not directory.is_run(path):
        raise CheckpointError(f"{path} is not a run's folder. Name the folder that was given to train as --out.")
    layer = _FIRST_PRESETS.merged_with(sources.read(path / directory.CONFIG))
    return _validate(model_source.recipe_name_in(layer.values, path), layer, overrides, str(path / directory.CONFIG))


def validate_stored_config(config: Mapping[str, Any], path: Path) -> RecipeConfig:
    """The config that a checkpoint carries, as its recipe's class."""
    layer = _FIRST_PRESETS.merged_with(ConfigLayer(to_plain(config), {}))
    return _validate(model_source.recipe_name_in(config, path), layer, (), str(path))


def resolve_allowed_keys(config: RecipeConfig, allowed: Iterable[str]) -> list[str]:
    """The recorded names of the keys that the user allows to change. A key that does not exist is refused."""
    leaves, resolved = diff_configs({}, to_plain(config)), []
    for typed in [allowed] if isinstance(allowed, str) else allowed:
        key = key_aliases.resolve_key(typed, key_aliases.aliases_of(type(config)))
        if not key.startswith("track.") and not any(leaf.is_under([key]) for leaf in leaves):
            raise ConfigError(f"--allow-change: there is no key '{key}'. {suggest(key, (leaf.key for leaf in leaves))}")
        resolved.append(key)
    return resolved


def keys_added_since(out: Path, config: RecipeConfig) -> list[str]:
    """The keys that the recipe has gained since the run in `out` was stored, and that `config` leaves at their default.

    A new key's default keeps the old behaviour, so these are no change to the run.
    """
    earlier = _earlier_config(out, config.recipe)
    if earlier is None:
        return []
    upgraded, stored = to_plain(earlier), sources.read(out / directory.CONFIG).values
    changed = {change.key for change in diff_configs(upgraded, to_plain(config))}
    return [each.key for each in diff_configs(stored, upgraded) if each.old is ABSENT and each.key not in changed]


def _earlier_config(out: Path, name: str) -> RecipeConfig | None:
    """The config of this recipe's run in `out`, if there is one. `Run` reports whatever else that folder holds."""
    try:
        config = read_run_config(out)
    except (CheckpointError, ConfigError):
        return None
    return config if config.recipe == name else None


def _read_file(file: Path, path_keys: Sequence[str]) -> ConfigLayer:
    """A path in a file is relative to that file, and one on the command line to where it is typed."""
    layer = sources.read(file)
    for dotted_key in (*PATH_KEYS, *path_keys):
        *sections, key = dotted_key.split(".")
        values: Any = layer.values
        for section in sections:
            values = values.get(section) if isinstance(values, dict) else None
        if isinstance(values, dict) and isinstance(values.get(key), str):
            path = file.parent / os.path.expanduser(values[key])
            # The recipe's own keys may hold text instead, and `init` the name of a published model.
            is_name = dotted_key in path_keys or (dotted_key == "init" and _may_be_name(values[key], file.parent))
            if os.path.exists(path) or not is_name:
                values[key] = str(path)
    return layer


def _may_be_name(text: str, folder: Path) -> bool:
    """Whether `text` is NAME, or OWNER/NAME where `folder` has no OWNER."""
    owner = os.path.dirname(text)
    return not owner or (re.fullmatch(r"\w[\w.-]*", owner) is not None and not (folder / owner).exists())


def _architecture_of(init: str, name: str, earlier: RecipeConfig | None) -> tuple[ConfigLayer, str]:
    """The config values that the model of `--init` implies, and `init` as the run records it.

    A run that began from that model has both, so it resumes even when the model has moved.
    """
    keys: Iterable[str] = ("preset", "preset_version", *registry.get_recipe(name).architecture_keys)
    absolute = os.path.abspath(os.path.expanduser(init))
    if earlier and earlier.init in (init, absolute):
        values, recorded = to_plain(earlier), str(earlier.init)
    else:
        source = model_source.open_model(Path(init).expanduser(), recipe=name)
        values, recorded = source.config, absolute if os.path.exists(absolute) else init
        if source.is_native:
            values = _FIRST_PRESETS.values | values
        else:
            keys = source.config
    present = [key for key in keys if key in values]
    return ConfigLayer({key: values[key] for key in present}, {(key,): f"--init {init}" for key in present}), recorded


def _validate(name: str, layer: ConfigLayer, overrides: Sequence[str], source: str) -> RecipeConfig:
    config_class = registry.get_recipe(name).config
    aliases = key_aliases.aliases_of(config_class)
    overrides = [key_aliases.resolve_override(override, aliases) for override in overrides]
    config: RecipeConfig = resolve(layer, overrides, config_class, source)
    if config.recipe != name:
        raise ConfigError(f"{source} is for the recipe '{config.recipe}', not '{name}'. Remove its 'recipe' key.")
    paths: dict[str, str | None] = {}
    for key in PATH_KEYS:
        value = getattr(config, key)
        if value == "null":  # `data=null` arrives as text when it replaces a path.
            paths[key] = None
        elif value is not None and (key != "init" or os.path.exists(os.path.expanduser(value))):
            paths[key] = os.path.abspath(os.path.expanduser(value))
    return config.model_copy(update=paths)
