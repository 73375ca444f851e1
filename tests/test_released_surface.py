"""Every line of surface-released.txt still works, so a program written against that release still runs.

That file is never edited or regenerated. What has been added since is in surface.txt.
"""

import hashlib
import inspect
import pkgutil
import re
import shutil
from pathlib import Path

import pytest

import dalsegno as ds
from dalsegno import cli as commands
from dalsegno.recipes.engine import configure

FILE = Path(__file__).with_name("surface-released.txt")
SHA256 = "2f3477c4c9c966688d5dc23cd4b20e5779161b26eaf9518a14b1be8275b8e03e"
LINES = FILE.read_text("utf-8").splitlines()


def lines_like(pattern):
    return [match.groups() for line in LINES if (match := re.fullmatch(pattern, line))]


NAMES = lines_like(r"(dalsegno\.[\w.]+)(\(.*\))?")
METHODS = lines_like(r"<(\w+) model>\.(\w+)(\(.*\))")
KEYS = lines_like(r"train (\w+) ([\w.]+)=")
ARGUMENTS = lines_like(r"dalsegno (\w+) (\S+)( \(required\))?")

# One of these is a valid value, other than the default, for most keys.
VALUES = [
    "2",
    "3",
    "0.25",
    "0.75",
    "30",
    "512",
    "1280",
    "8000",
    "true",
    "false",
    "[3]",
    "[512]",
    "[0.5, 0.6]",
    "[text]",
]
SPECIAL_VALUES = {
    "generator.name": ["hifigan-v3"],
    "init": ["{recipe}.safetensors"],
    "mel.f_max": ["7000"],
    "mel.log": ["log10"],
    "mel.n_fft": ["2048", "4096"],
    "mel.norm": ["none"],
    "mel.pad_mode": ["constant"],
    "mel.padding": ["center", "same"],
    "mel.sample_rate": ["32000"],
    "mel.scale": ["htk"],
    "mel.window": ["hamming"],
    "network.name": ["waveform"],
    "precision": ["float32"],
    "preset": ["tiny"],
    "text.language": ["en"],
    "text.lexicon": ["{{行: hang2}}"],
}
SWITCHES = {"--json", "--origins", "--lowercase", "--flatten", "--restart", "--no-sandhi", "--transcribe"}
SWITCHES |= {"--keep-loudness", "--keep-silence"}
# The options that belong to a model, each with a recipe that takes it and a value.
MODEL_OPTIONS = {
    ("generate", "--vocoder"): ("tts", "vocoder.safetensors"),
    ("generate", "--speaker"): ("voice", "nobody"),
    ("generate", "--transpose"): ("voice", "2.5"),
    ("generate", "--kbps"): ("codec", "0.75"),
    ("generate", "--temperature"): ("motion", "0.1"),
    ("generate", "--seed"): ("motion", "1"),
    ("generate", "--lexicon"): ("tts", "nobody"),
    ("generate", "--encoder"): ("voice", "nobody"),
    ("evaluate", "--vocoder"): ("voice", "nobody"),
    ("evaluate", "--whisper"): ("voice", "none"),
    ("evaluate", "--encoder"): ("voice", "nobody"),
}
INPUTS = {"tts": ("sa mi", ".wav"), "voice": ("in.wav", ".wav"), "codec": ("in.wav", ".dsc")}
INPUTS["motion"] = ("route.csv", ".bvh")


def recipe_config(recipe, overrides):
    """The config that `dalsegno train RECIPE OVERRIDES` would use."""
    return configure.build_config(recipe, None, overrides)


@pytest.fixture(scope="module")
def stored_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    shutil.unpack_archive(FILE.parent / "stored/version-1.zip", folder)
    return folder


@pytest.fixture
def among_exports(stored_files, monkeypatch):
    monkeypatch.chdir(stored_files)


def assert_compatible(function, recorded):
    """Every call that fitted the recorded signature fits the function, and means the same. `...` is any default."""
    old = inspect.signature(eval(f"lambda {recorded[1:-1]}: None", {"Keep": ds.Keep})).parameters
    new = {name: each for name, each in inspect.signature(function).parameters.items() if name != "self"}
    assert [name for name in new if name in old] == list(old)
    positional = [name for name, each in old.items() if each.kind <= each.VAR_POSITIONAL]
    assert list(new)[: len(positional)] == positional
    for name, parameter in new.items():
        if name not in old:
            is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
            assert is_variadic or parameter.default is not parameter.empty, f"{name} is new and required"
            continue
        assert parameter.kind == old[name].kind, name
        if old[name].default is ...:
            assert parameter.default is not parameter.empty, name
        else:
            assert parameter.default == old[name].default, name


def test_the_file_is_the_released_one_and_every_line_is_of_a_tested_kind():
    assert hashlib.sha256("".join(f"{line}\n" for line in LINES).encode()).hexdigest() == SHA256
    assert len(NAMES) + len(METHODS) + len(KEYS) + len(ARGUMENTS) == len(LINES)


@pytest.mark.parametrize("changed", ["b=1, a=0", "a, b=2", "a, *, b=1", "a, new=0, b=1", "a, b=1, *, new", "a"])
def test_a_signature_that_would_break_a_call_is_noticed(changed):
    assert_compatible(lambda a, b=1, new=0, *, newer=0: None, "(a, b=1)")
    with pytest.raises(AssertionError):
        assert_compatible(eval(f"lambda {changed}: None"), "(a, b=1)")


@pytest.mark.parametrize(("name", "signature"), NAMES, ids=[name for name, _ in NAMES])
def test_a_name_resolves_and_takes_the_same_arguments(name, signature):
    owner, _, attribute = name.rpartition(".")
    value = getattr(pkgutil.resolve_name(f"dalsegno:{owner.partition('.')[2]}"), attribute)
    if signature:
        assert_compatible(value, signature)
    elif attribute.endswith("Error"):
        assert issubclass(value, ds.Error)


@pytest.mark.parametrize(("recipe", "method", "signature"), METHODS)
def test_a_models_method_takes_the_same_arguments(recipe, method, signature, among_exports):
    assert_compatible(getattr(ds.recipes.load(f"{recipe}.safetensors"), method), signature)


@pytest.mark.parametrize(("recipe", "key"), KEYS)
def test_an_override_arrives_in_the_config(recipe, key, among_exports):
    default = recipe_config(recipe, [])
    if key == "recipe":  # It has only one valid value.
        assert recipe_config(recipe, [f"recipe={recipe}"]) == default
        return
    refusals = []
    for value in SPECIAL_VALUES.get(key, VALUES):
        try:
            if recipe_config(recipe, [f"{key}={value.format(recipe=recipe)}"]) != default:
                return
        except ds.ConfigError as error:
            refusals.append(str(error))
    pytest.fail(f"No value of {key} changed the config: {refusals}")


def words_for(argument):
    """An argument as it is typed, with a value if it takes one."""
    if argument in SWITCHES:
        return [argument]
    if argument.startswith("--"):
        return [argument, "en" if argument == "--language" else "7"]
    return [f"{argument.lower()}=1"]


@pytest.fixture(scope="module")
def parse():
    application = commands._application()
    return lambda words: application.parse_args(words, exit_on_error=False)[1].arguments


@pytest.mark.parametrize(("command", "argument", "required"), [a for a in ARGUMENTS if a[:2] not in MODEL_OPTIONS])
def test_a_command_takes_an_argument(command, argument, required, parse):
    needed = [name for owner, name, is_required in ARGUMENTS if owner == command and is_required]
    words = [command, *(word for name in needed for word in words_for(name))]
    if required:
        assert words_for(argument)[-1] in map(str, parse(words).values())
    else:
        assert parse([*words, *words_for(argument)]) != parse(words)


@pytest.mark.filterwarnings("ignore:The (decoder|wave)")  # Of models that have hardly trained.
@pytest.mark.parametrize(("command", "flag"), MODEL_OPTIONS)
def test_an_option_reaches_the_model(command, flag, among_exports, tmp_path, cli):
    recipe, value = MODEL_OPTIONS[command, flag]
    source, suffix = INPUTS[recipe]
    words = [command, f"{recipe}.safetensors"]
    if command == "generate":
        words += [source, "--out", tmp_path / f"with{suffix}"]
    else:
        words += ["--data", "in.wav", "--json"]
    status, _, errors = cli(*words, flag, value)
    if value == "nobody":  # The stored models have no such thing, so the value is refused, and not the flag.
        assert status == 1 and "nobody" in errors, errors
        return
    assert status == 0, errors
    if command == "generate":
        assert cli(*words[:-1], tmp_path / f"without{suffix}")[0] == 0
        assert (tmp_path / f"with{suffix}").read_bytes() != (tmp_path / f"without{suffix}").read_bytes()
