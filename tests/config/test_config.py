import argparse
import copy
import dataclasses
import enum
import json
import math
import pickle
import time
from collections import OrderedDict
from pathlib import Path

import json5
import numpy as np
import pydantic
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from ruamel.yaml import YAML

import dalsegno as ds
from dalsegno import units
from dalsegno.config import sources, yaml_io
from dalsegno.config.values import merge, to_plain


@pytest.fixture
def load(tmp_path):
    def load(text, *overrides, name="配置 1.yaml", encoding="utf-8", **options):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return ds.load_config(tmp_path / name, overrides, **options)

    return load


@pytest.mark.parametrize(
    ("text", "value"),
    {
        "1e-4": 1e-4, "1.0e4": 1e4, "-.5": -0.5, "010": 10, "100_000": 100_000, "0x1F": 31, ".inf": math.inf,
        "no": "no", "on": "on", "1:30": "1:30", "0001_2": "0001_2", "2024-01-02": "2024-01-02", "nan": "nan",
        "'1e-4'": "1e-4", "!!str 5": "5", "!!float 5": 5.0, "True": True, "~": None, "": None, "１２": "１２",
        "!!python/tuple [1, 2]": [1, 2], "|\n  12": "12\n",
    }.items(),
)  # fmt: skip
def test_scalars_mean_what_people_mean(load, text, value):
    got = load(f"a: {text}\n").a
    assert got == value
    assert isinstance(got, type(value))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.yaml", "a: 1\nb: 2\na: 3", r"a.yaml, line 3: the key 'a' is repeated \(first on line 1\)"),
        ("a.json", '{"a": 1, "a": 2}', r'a.json: Duplicate key "a"'),
        ("a.json", '{"a": 1\n"b": 2}', "a.json: line 2"),
        ("a.yaml", "a:\n\tb: 1", "line 2.*spaces, not tabs"),
        ("a.yaml", 'a: "C:\\Users\\x"', "Windows paths in single quotes"),
        (
            "a.yaml",
            "a: !!python/object/apply:os.mkdir [x]",
            "line 1: the tag !!python/object/apply:os.mkdir is refused",
        ),
        ("a.yaml", "a: !!python/name:os.system", "is refused"),
        ("a.yaml", "a: &x [*x]", "no '&x' is complete"),
        ("a.yaml", "a: 1\n---\nb: 2", "second document"),
        ("a.yaml", "- 1", "holds a list"),
        ("a.yaml", "base_config: gone.yaml", "line 1: base_config names 'gone.yaml'"),
        ("a.yaml", "base_config: a.yaml", "cycle: .*a.yaml -> .*a.yaml"),
    ],
)
def test_mistakes_name_their_place(load, name, text, message):
    with pytest.raises(ds.ConfigError, match=message):
        load(text, name=name)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("deep.yaml", "a: " + "[" * 100_000),
        ("deep.yaml", "a: " + "[" * 32 + "]" * 32),
        ("deep.json", '{"a":' + "[" * 100_000),
        ("deep.json", '{"a":' + "[" * 32 + "]" * 32 + "}"),
        ("late.json", '{"b":[' + "'[',1," * 150_000 + '],"a":' + "[" * 32 + "]" * 32 + "}"),
        ("laughs.yaml", "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(25))),
        ("tower.yaml", "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(500))),
        ("big.yaml", "a: 1\n" * 300_000),
    ],
    ids=range(8),
)
def test_input_past_a_limit_is_refused_quickly(load, name, text):
    load("a: 1")
    began = time.process_time()
    with pytest.raises(ds.ConfigError, match="limit"):
        load(text, name=name)
    assert time.process_time() - began < 1


def test_nesting_up_to_the_limit_is_read(load):
    text = '{"a":' * 32 + "1" + "}" * 32
    assert load(text, name="a.json") == load(text) == json.loads(text)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gbk"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends(load, encoding, end):
    text = "# 训练用的配置文件\nname: 中文语音合成的实验\nlr: 1e-4\n".replace("\n", end)
    assert load(text, encoding=encoding) == {"name": "中文语音合成的实验", "lr": 1e-4}


def test_json5_and_empty_files(load):
    assert load("// note\n{a: 1e-4, 'b': [1, 2,],}", name="A.JSON") == {"a": 1e-4, "b": [1, 2]}
    assert load("") == load("# nothing") == load("", name="a.json") == {}


def test_inheritance_merges_mappings_and_replaces_the_rest(tmp_path, load):
    (tmp_path / "egs/deep").mkdir(parents=True)
    load("{a: {x: 1, y: 2}, l: [1, 2], n: null}", name="root.json")
    load("base_config: root.json\nm: 1", name="egs/base.yaml")
    got = load("base_config: egs\\base.yaml\na: {y: 3}\nl: [9]\nn: {z: 1}", name="egs/deep/base.yaml")
    assert got == {"a": {"x": 1, "y": 3}, "l": [9], "n": {"z": 1}, "m": 1}


def test_merge_keys_and_aliases_stay_apart(load):
    got = load("g: &net {a: 1, b: 2}\nd: *net\ne: {b: 3, <<: *net}", "d.a=5")
    assert got == {"g": {"a": 1, "b": 2}, "d": {"a": 5, "b": 2}, "e": {"a": 1, "b": 3}}


def test_real_configs_open(shared):
    paths = [path for path in (shared / "configs").rglob("*") if path.suffix in (".json", ".yaml", ".yml")]
    assert len(paths) > 25
    assert all(ds.load_config(path) for path in paths)
    dac = ds.load_config(shared / "configs/descript-audio-codec/conf/1gpu.yml", ["DAC.sample_rate=16000"])
    assert (dac["DAC.sample_rate"], dac["DAC.encoder_dim"], dac.batch_size) == (16000, 64, 12)


BASE = "optim: {lr: 0.1, betas: [0.8, 0.9]}\nname: x\nsteps: 10\namp: false\ndropout: 0\ninit: null\na.b: 1\na: {b: 2}"


@pytest.mark.parametrize(
    ("override", "read", "value"),
    [
        ("optim.lr=1", lambda c: c.optim.lr, 1.0),
        ("steps=1e5", lambda c: c.steps, 100_000),
        ("name=007", lambda c: c.name, "007"),
        ("name=a=b: #c", lambda c: c.name, "a=b: #c"),
        ("amp=YES", lambda c: c.amp, True),
        ("dropout=0.1", lambda c: c.dropout, 0.1),
        ("init=3", lambda c: c.init, 3),
        ("optim.betas.1=0.5", lambda c: list(c.optim.betas), [0.8, 0.5]),
        ("optim.betas=[1e-1]", lambda c: list(c.optim.betas), [0.1]),
        ("a.b=7", lambda c: (c["a.b"], c.a.b), (7, 2)),
        ("+new.key=no", lambda c: c.new.key, "no"),
    ],
)
def test_overrides_take_the_type_that_they_replace(load, override, read, value):
    got = read(load(BASE, override))
    assert (got, type(got)) == (value, type(value))


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("optim.rl=1", "Did you mean 'optim.lr'"),
        ("steps=1.5", "whole number"),
        ("steps=true", "a number"),
        ("optim.lr=fast", "a number"),
        ("amp=2", "true or false"),
        ("optim=1", "a mapping"),
        ("optim.betas.2=1", "a list of 2"),
        ("steps", "key=value"),
    ],
)
def test_wrong_overrides(load, override, message):
    with pytest.raises(ds.ConfigError, match=message):
        load(BASE, override)


def test_a_config_is_read_only_and_otherwise_plain(load):
    config = load("items: 1\nself: 2\nl: [{a: 1}]")
    assert (config["items"], config.self, config.l[0].a, len(config.items())) == (1, 2, 1, 3)
    assert pickle.loads(pickle.dumps(config)) == copy.deepcopy(config) == json.loads(json.dumps(config)) == config
    for change in (lambda: setattr(config, "x", 1), lambda: config.l.append(1), lambda: config.l[0].update(a=2)):
        with pytest.raises(TypeError, match="read-only"):
            change()
    with pytest.raises(AttributeError, match="Did you mean 'self'"):
        _ = config.slef
    with pytest.raises(KeyError):
        config["other"]


@dataclasses.dataclass(frozen=True)
class Optim:
    lr: float = 1e-3
    decay: float = 0.0


@dataclasses.dataclass
class AsDataclass:
    steps: int
    name: str = "x"
    optim: Optim = Optim(decay=0.5)


class AsModel(pydantic.BaseModel):
    steps: int
    name: str = "x"
    optim: Optim = Optim(decay=0.5)


@pytest.mark.parametrize("schema", [AsDataclass, AsModel])
def test_schemas(load, schema):
    assert load("steps: 1e5", "optim.lr=2", "name=007", schema=schema) == schema(
        steps=100_000, name="007", optim=Optim(2, 0.5)
    )
    for text, overrides, message in [
        ("steps: 1\noptim:\n  decya: 1", [], "line 3: unknown key 'optim.decya'. Did you mean 'decay'"),
        ("steps: 1", ["nmae=a"], "Override 'nmae=a': unknown key 'nmae'. Did you mean 'name'"),
        ("steps: true", [], "line 1: 'steps' is True, but must be a number"),
        ("steps: 1\noptim: {lr: nan}", [], "'optim.lr' is 'nan'"),
        ("steps: 1.5", [], "'steps' is 1.5, but it should be a valid integer"),
        ("name: a", [], "'steps' has no value"),
    ]:
        with pytest.raises(ds.ConfigError, match=message):
            load(text, *overrides, schema=schema)


def test_any_kind_of_config_becomes_plain():
    colour = enum.Enum("Colour", {"RED": "red"})
    given = argparse.Namespace(
        a=Optim(), b=(np.float32(0.5), np.float64(2)), c=Path("x"), d=colour.RED, e=torch.float16, f=math.sin
    )
    plain = to_plain(given)
    assert plain == {
        "a": {"lr": 1e-3, "decay": 0},
        "b": [0.5, 2],
        "c": "x",
        "d": "red",
        "e": "torch.float16",
        "f": "math.sin",
    }
    assert yaml_io.parse(yaml_io.dump(plain), "")[0] == plain
    with pytest.raises(ds.ConfigError, match="'a.0' is a object"):
        to_plain({"a": [object()]})


WORDS = st.sampled_from(
    ["no", "1e4", "null", "<<", "0001_2", "010", "", " ", "base_config", "a: b", "\u2028", "=", "\x85"]
)
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text() | WORDS
DATA = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(SCALARS, inner, max_size=3), max_leaves=10
)


@given(st.dictionaries(st.text() | WORDS, DATA, max_size=4))
def test_whatever_is_saved_loads_back(tmp_path_factory, data):
    path = tmp_path_factory.getbasetemp() / "saved.yaml"
    sources.write(path, data)
    assert repr(ds.load_config(path)) == repr(data)


def test_saved_configs_suit_yaml_1_1_readers():
    data = {"a": "no", "b": 1e-5, "c": "1:30"}
    assert YAML(typ="safe", pure=True).load("%YAML 1.1\n---\n" + yaml_io.dump(data)) == data


PIECES = st.sampled_from(
    [*"[]{}:,-?&*!|>'\"#%\\\n\t a1", ": ", "<<", "&a ", "*a", "!!int ", "---\n", "\\U", "%YAML 9.9", "\0"]
)


@given(st.lists(PIECES, max_size=14).map("".join), st.sampled_from([".yaml", ".json"]))
def test_any_text_gives_a_config_or_a_config_error(tmp_path_factory, text, suffix):
    path = tmp_path_factory.getbasetemp() / f"fuzz{suffix}"
    path.write_text(text)
    try:
        assert isinstance(ds.load_config(path), dict)
    except ds.ConfigError as error:
        assert path.name in str(error)


def by_amphions_rules(path, root):
    def merged(base, new):
        return base | {k: merged(base.get(k, {}), v) if type(v) is dict else v for k, v in new.items()}

    values = json5.loads(path.read_text("utf-8"))
    base = values.pop("base_config", None)
    return merged(by_amphions_rules(root / base, root), values) if base else values


def test_amphions_configs_have_the_values_that_its_own_rules_give(shared):
    root = shared / "configs" / "amphion"
    paths = sorted(root.glob("egs/**/*.json"))
    assert len(paths) == 9
    for path in paths:
        expected = by_amphions_rules(path, root)
        assert json.dumps(to_plain(ds.load_config(path)), sort_keys=True) == json.dumps(expected, sort_keys=True)


def test_a_base_is_found_through_work_dir_and_a_saved_config_needs_none(tmp_path, load, monkeypatch):
    (tmp_path / "project/config").mkdir(parents=True)
    load("{a: 1}", name="project/config/base.json")
    monkeypatch.delenv("WORK_DIR", raising=False)
    with pytest.raises(ds.ConfigError, match="WORK_DIR"):
        load("{base_config: 'config/base.json', b: 2}", name="exp.json")
    monkeypatch.setenv("WORK_DIR", str(tmp_path / "project"))
    ds.save_config(ds.load_config(tmp_path / "exp.json"), tmp_path / "saved.json")
    (tmp_path / "project/config/base.json").unlink()
    assert ds.load_config(tmp_path / "saved.json") == {"a": 1, "b": 2}


@pytest.mark.parametrize("name", ["a.yml", "新/a.yaml", "a.json"])
def test_save_config(tmp_path, name):
    ds.save_config({"lr": np.float32(0.5), "betas": (1, 2), "who": "张三", "off": "no"}, tmp_path / name)
    expected = {"lr": 0.5, "betas": [1, 2], "who": "张三", "off": "no"}
    assert ds.load_config(tmp_path / name) == expected and "张三" in (tmp_path / name).read_text("utf-8")
    for bad in [{"a": 1, "b": object()}] + [{"a": math.nan}, {1: 2}] * name.endswith("json"):
        with pytest.raises(ds.ConfigError):
            ds.save_config(bad, tmp_path / name)
    assert ds.load_config(tmp_path / name) == expected
    with pytest.raises(ds.ConfigError, match="config first"):
        ds.save_config(tmp_path / name, expected)


def test_lowercase_merges_after_lowering_and_refuses_collisions(load):
    load("Train: {a: 1, B: 2}\n7: [{X: 1}]", name="base.yaml")
    assert load("base_config: base.yaml\ntrain: {A: 5}", lowercase=True) == {"train": {"a": 5, "b": 2}, 7: [{"x": 1}]}
    with pytest.raises(ds.ConfigError, match="LR.*lr"):
        load("LR: 1\nlr: 2", lowercase=True)


def test_flatten_lets_the_later_section_win(load):
    text = "seed: 3\na: {x: 0, lr: 1e-4, none: []}\nb: {x: 5}"
    assert load(text, "lr=1", flatten=True) == {"seed": 3, "x": 5, "lr": 1.0, "none": []}


def test_boolean_words_in_overrides(load):
    for words, value in [("yes TRUE t Y 1 on", True), ("No false F n 0 off", False)]:
        assert all(load("a: false", f"a={word}").a is value for word in words.split())


def test_awkward_keys_are_ordinary(load):
    config = load("items: 1\nself: 2\nlayers: [{width: 3}]")
    assert (config["items"], config.self, config.layers[0].width) == (1, 2, 3)
    assert list(config) == [key for key, _ in config.items()] == ["items", "self", "layers"]
    with pytest.raises(KeyError):
        config["missing"]


def test_the_config_beside_a_checkpoint(tmp_path, load):
    (place := tmp_path / "checkpoint" / "epoch-0001_step-0000009").mkdir(parents=True)
    load('{"base_config": "gone.json", "lr": 1e-4,}', name="args.json")
    for path in (tmp_path / "model.ckpt-9.pt", place / "pytorch_model.bin"):
        path.touch()
        assert ds.load_config(path) == ds.load_config(path.parent) == {"lr": 1e-4}


def test_import_object():
    assert ds.import_object("torch.optim.AdamW") is ds.import_object("AdamW", "torch.optim") is torch.optim.AdamW
    assert ds.import_object("xml.dom.minidom.Node.toxml").__name__ == "toxml"
    for path, message in [("AdamW", "default_module"), ("torch.optim.Nope", "Nope"), ("a..b", "cannot be imported")]:
        with pytest.raises(ds.ConfigError, match=message):
            ds.import_object(path)


def test_the_config_command_shows_who_set_each_value(tmp_path, load, cli):
    load("A: {x: 1, y: .inf}", name="base.yaml")
    load("base_config: base.yaml\nA:\n  x: 2\n  z: 3", name="exp.yaml")
    words = ("config", tmp_path / "exp.yaml", "--json")
    assert json.loads(cli(*words, "--flatten")[1]) == {"x": 2, "y": "inf", "z": 3}
    shown = json.loads(cli(*words, "a.z=4", "--origins", "--lowercase")[1])
    places = {key: each["origin"].removeprefix(str(tmp_path))[1:] for key, each in shown.items() if key != "a.z"}
    assert places == {"a.x": "exp.yaml, line 3", "a.y": "base.yaml, line 1"}
    assert shown["a.z"] == {"value": 4, "origin": "Override 'a.z=4'"}


def test_merging_treats_all_mappings_alike_and_changes_neither():
    base = {"a": {"x": 1, "y": 2}, "n": None}
    assert merge(base, OrderedDict(a=OrderedDict(y=3), n={"z": 1})) == {"a": {"x": 1, "y": 3}, "n": {"z": 1}}
    assert base == {"a": {"x": 1, "y": 2}, "n": None}


def test_times_are_shown_in_whole_seconds():
    assert [units.format_clock(each) for each in (65.27, 65, 90_061)] == ["0:01:05", "0:01:05", "25:01:01"]


class Lenient(pydantic.BaseModel):
    type: str = "adam"
    default: dict = {"type": "model-fields"}


@dataclasses.dataclass
class Plain:
    inner: Lenient | None = None


class Outer(pydantic.BaseModel):
    metadata: list[Plain] = []
    by_name: dict[str, Lenient] = {}


def test_unknown_keys_are_refused_at_any_depth_of_classes_that_would_ignore_them(tmp_path):
    (path := tmp_path / "a.yaml").write_text("metadata:\n- inner: {tpye: sgd}\n  x: 1\nby_name: {a: {y: 1}}\nz: 1")
    with pytest.raises(ds.ConfigError) as caught:
        ds.load_config(path, schema=Outer)
    assert str(caught.value).count("unknown key") == 4 and "Did you mean 'type'" in str(caught.value)
    path.write_text("metadata:\n- inner: {type: sgd}")
    assert ds.load_config(path, schema=Outer) == Outer(metadata=[Plain(Lenient(type="sgd"))])
    assert Outer.model_validate({"z": 1}) == Outer() and Outer.__pydantic_complete__
