"""What the engine does for any recipe, shown on a linear regression over files of its own format."""

import dataclasses
import json
import shutil
import sys
from importlib.metadata import EntryPoint
from typing import ClassVar, Literal
from unittest import mock

import numpy as np
import pytest
import torch
from harness import bits, rows

import dalsegno as ds
from dalsegno.recipes.api import registry


class Optim(ds.recipes.ConfigSection):
    lr: float = 0.1


class LineConfig(ds.recipes.RecipeConfig):
    presets: ClassVar = {"quick": {"steps": 4, "batch_size": 4}, "slow": {"steps": 40, "batch_size": 4}}
    key_aliases: ClassVar = {"optim.learning_rate": "optim.lr"}

    optim: Optim = Optim()
    bias: bool = True


class LineTrainer(ds.recipes.Trainer):
    def __init__(self, config, context):
        self.context = context
        self.dataset = [torch.from_numpy(np.load(clip.path)) for clip in context.clips]
        self.model = torch.nn.Linear(1, 1, config.bias)
        self.optimizer = torch.optim.SGD(self.model.parameters(), config.optim.lr)
        self.tracked = {"model": self.model, "optimizer": self.optimizer}

    def training_step(self, batch, step):
        losses = {"mse": (self.model(batch[..., :1]) - batch[..., 1:]).square().mean()}
        updated = self.context.backward_and_step(losses, self.optimizer)
        return {"loss": losses} | ({"updates": 1} if updated else {})

    def validate(self, step):
        return {"loss": (self.model.weight - 3).abs().sum()}


class Line:
    def __init__(self, config, weights, metadata, device):
        self.slope, self.metadata = weights["weight"].item(), metadata

    def generate(self, source, out, *, offset: float = 0.0, as_text: bool = False, unit: Literal["m", "s"] = "m"):
        """Apply the line to a number.

        Args:
            offset: What to add.
        """
        out.write_text(json.dumps([self.slope * float(source) + offset, as_text, unit]))
        return [out]

    def evaluate(self, clips):
        return {"clips": len(clips), "seconds": sum(clip.seconds for clip in clips)}


def export_text(config, weights, metadata, path, *, digits: int = 1):
    path.write_text(f"{weights['weight'].item():.{digits}f}")
    path.with_suffix(".meta").write_text(json.dumps(dict(metadata)))
    return "Wrote the slope."


def export_folder(config, weights, metadata, path):
    export_text(config, weights, metadata, path / "slope.txt")


RECIPE = ds.recipes.Recipe(
    config=LineConfig,
    trainer=LineTrainer,
    model=Line,
    data=ds.recipes.FileData(suffixes=[".npy"], seconds=lambda path: len(np.load(path)) / 10),
    weights="model",
    architecture_keys=["bias"],
    fit_metadata=lambda config, context: {"clips": len(context.clips)},
    exporters={".txt": export_text},
)


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})
    ds.recipes.register("line", RECIPE)


@pytest.fixture
def data(tmp_path):
    for number, x in enumerate(np.random.default_rng(0).standard_normal((18, 5, 1), np.float32)):
        path = tmp_path / "数据" / ("val" if number < 2 else "train") / f"{number}.npy"
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, np.hstack([x, 3 * x]))
    return tmp_path / "数据"


def test_a_recipe_with_its_own_data_presets_and_options(data, folder, tmp_path, cli):
    ds.recipes.train("line", folder, data=data, preset="slow", config={"optim": {"lr": 0.2}})
    model = ds.recipes.load(folder)
    assert model.slope == pytest.approx(3, abs=1e-3) and model.metadata == {"clips": 16}
    assert json.loads(cli("evaluate", folder, "--json")[1])["seconds"] == 1.0

    out = tmp_path / "y.json"
    assert cli("generate", "--offset", "-5", folder, "2", "--out", out, "--as-text", "true", "--unit=s")[0] == 0
    assert json.loads(out.read_text()) == [pytest.approx(1, abs=1e-2), True, "s"]
    status, _, errors = cli("generate", folder, "2", "--out", out, "--offset", "far")
    assert status == 2 and "--offset cannot be 'far'. It should be a valid number." in errors
    status, _, errors = cli("generate", folder, "2", "--out", out, "--speaker", "bo")
    assert status == 1 and "Its options are --offset, --as-text, --unit." in errors

    status, _, errors = cli("export", folder, "--out", tmp_path / "to" / "slope.txt", "--digits", "2")
    assert status == 0 and "Wrote the slope." in errors
    written = {path.name: path.read_text() for path in (tmp_path / "to").glob("[!.]*")}
    assert written == {"slope.txt": "3.00", "slope.meta": '{"clips": 16}'}
    assert (
        "is exported as .safetensors, .pt, .pth, .json, .txt"
        in cli("export", folder, "--out", out.with_suffix(".onnx"))[2]
    )
    shown = cli("recipes", "line")[1]
    assert "quick, slow" in shown and "What to add. The default is 0.0." in shown and "--digits" in shown


def test_a_recipe_exports_a_folder_and_loses_no_file(data, folder, tmp_path, cli):
    ds.recipes.train("line", folder, data=data)
    out = tmp_path / "模型"
    assert "not as a folder" in cli("export", folder, "--out", out)[2] and not out.exists()
    ds.recipes.register("line", dataclasses.replace(RECIPE, exporters={"": export_folder}))
    for _ in range(2):
        assert cli("export", folder, "--out", out)[0] == 0
    assert sorted(path.name for path in out.glob("[!.]*")) == ["slope.meta", "slope.txt"]
    (out / "slope.txt").write_text("mine")
    assert "Nothing was written" in cli("export", folder, "--out", out)[2]
    assert (out / "slope.txt").read_text() == "mine"
    assert "holds a run" in cli("export", folder, "--out", folder)[2]
    assert "make the folder first" in cli("export", folder, "--out", tmp_path / "v1.5")[2]
    (tmp_path / "v1.5").mkdir()
    assert cli("export", folder, "--out", tmp_path / "v1.5")[0] == 0 and (tmp_path / "v1.5/slope.txt").is_file()


def test_check_reads_a_recipes_own_files(data, tmp_path, cli):
    (data / "train" / "torn.NPY").write_bytes(b"\x93NUMPY")
    (data / "train" / "copy.npy").write_bytes((data / "train" / "5.npy").read_bytes())
    np.save(data / "train" / "none.npy", np.zeros((0, 2)))
    status, out, _ = cli("check", data, "--recipe", "line", "--json", "--html", tmp_path / "check.html")
    found = {(each["kind"], each["path"].rsplit("train", 1)[1][1:]) for each in json.loads(out)["problems"]}
    assert status == 1 and found == {("unreadable", "torn.NPY"), ("duplicate", "copy.npy"), ("empty", "none.npy")}
    assert "Kept 19 clips" in cli("check", data, "--recipe", "line")[1]
    with pytest.raises(ds.ConfigError, match="has no demo data"):
        ds.recipes.train("line", tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_accumulated_batches_equal_one_large_batch(data, tmp_path):
    ds.recipes.train("line", tmp_path / "large", data=data, overrides=["batch_size=8"])
    ds.recipes.train("line", tmp_path / "parts", data=data, overrides=["batch_size=2", "accumulate=4"])
    large, parts = (ds.load(tmp_path / name)["model"] for name in ("large", "parts"))
    torch.testing.assert_close(parts, large)
    large, parts = (ds.history(tmp_path / name) for name in ("large", "parts"))
    assert parts["loss/mse"] == pytest.approx(large["loss/mse"], rel=1e-4) and parts["updates"] == large["updates"]


@pytest.mark.parametrize("name", ["vocoder", "codec", "tts", "vits", "voice", "motion"])
def test_built_in_recipes_accumulate_and_resume_exactly(name, tmp_path):
    keys = ["accumulate=2", "batch_size=2", "save_every=2"]
    keys += ["adversarial_after=1"] if name in ("vocoder", "codec") else []
    ds.recipes.train(name, tmp_path / "whole", preset="tiny", overrides=[*keys, "steps=3"])
    shutil.copytree(tmp_path / "whole", tmp_path / "parts", ignore=shutil.ignore_patterns("step-00000003"))
    ds.recipes.train(name, tmp_path / "parts", preset="tiny", overrides=[*keys, "steps=3"])
    assert rows(tmp_path / "parts", "starts.jsonl")[-1]["resume_check"] == {"outcome": "matched", "steps": [3, 3]}
    assert bits(tmp_path / "parts") == bits(tmp_path / "whole")
    checkpoint = ds.load(tmp_path / "whole")
    optimizer = next(checkpoint[key] for key in ("opt_g", "optimizer", "opt_synthesiser") if key in checkpoint)
    ema = checkpoint[registry.get_recipe(name).weights]
    assert optimizer["state"][0]["step"] == 3 and ema._metadata[""]["ema_updates"] == 3


def test_sinks_get_a_recipes_rows(data, folder, cli, monkeypatch):
    sink = mock.Mock(spec=["start", "write", "close"])
    ds.recipes.train("line", folder, data=data, sinks=[sink])
    assert [call.args[0]["step"] for call in sink.write.call_args_list] == [0, 1, 2, 3, 4]

    monkeypatch.setitem(sys.modules, "wandb", wandb := mock.MagicMock(run=None))
    wandb.init.return_value.configure_mock(offline=False, step=0)
    assert cli("resume", folder, "steps=6", "wandb.project=lines")[0] == 0
    assert wandb.init.call_count == 1 and wandb.init.call_args.kwargs["project"] == "lines"
    assert [call.kwargs["step"] for call in wandb.init.return_value.log.call_args_list][-2:] == [5, 6]
    assert cli("resume", folder, "steps=7", "wandb=false")[0] == 0 and wandb.init.call_count == 1
    assert cli("resume", folder, "steps=8", "wandb=true")[0] == 0 and wandb.init.call_count == 2


def test_a_key_may_be_typed_by_its_alias(data, folder, tmp_path, cli):
    (file := tmp_path / "line.yaml").write_text("num_workers: 0\noptim:\n  learning_rate: 0.05\n")
    ds.recipes.train("line", folder, data=data, config=file)
    assert ds.load(folder).config.optim == {"lr": 0.05}
    assert cli("resume", folder, "steps=5", "optim.learning_rate=0.01")[0] == 1
    assert cli("resume", folder, "steps=5", "optim.learning_rate=0.01", "--allow-change", "optim.learning_rate")[0] == 0
    assert ds.load(folder).config.optim == {"lr": 0.01}
    file.write_text("optim:\n  lr: 0.1\n  learning_rate: 0.05\n")
    with pytest.raises(ds.ConfigError, match="line 3: 'optim.learning_rate' is another name for 'optim.lr'"):
        ds.recipes.train("line", tmp_path / "other", data=data, config=file)


def test_the_usual_names_reach_the_built_in_recipes_keys():
    from dalsegno.recipes.engine.configure import build_config

    for name in ("vocoder", "codec", "voice", "motion"):
        optim = build_config(name, None, ["optim.warmup_steps=7", "optim.min_lr_ratio=0.5"]).optim
        assert (optim.ramp, optim.floor) == (7, 0.5)
    for name in registry.recipe_names():
        config = registry.get_recipe(name).config
        values = config(recipe=name).model_dump()
        for alias, key in config.key_aliases.items():
            section, _, leaf = key.rpartition(".")
            holder = values
            for part in filter(None, section.split(".")):
                holder = holder[part]
            assert alias.rpartition(".")[0] == section and leaf in holder


def test_a_run_resumes_after_its_recipe_has_gained_a_key(data, folder):
    class NewerConfig(LineConfig):
        dropout: float = 0.0

    ds.recipes.train("line", folder, data=data)
    ds.recipes.register("line", dataclasses.replace(RECIPE, config=NewerConfig))
    with pytest.raises(ds.ConfigError, match="dropout"):
        ds.recipes.train("line", folder, data=data, overrides=["steps=5", "dropout=0.5"])
    ds.recipes.train("line", folder, data=data, overrides=["steps=5"])
    assert ds.load(folder).step == 5


def test_init_gives_weights_and_shape_and_may_then_move(data, folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ds.recipes.train("line", "first", data=data, preset="slow", overrides=["bias=false"])
    ds.recipes.train("line", folder, data=data, init="first", overrides=["steps=1"])
    assert list(ds.load(folder)["model"]) == ["weight"] and ds.history(folder)["val/loss"][0] < 0.01
    (tmp_path / "first").rename(tmp_path / "moved")
    ds.recipes.train("line", folder, data=data, init="first", overrides=["steps=2"])
    assert ds.load(folder).step == 2


def test_a_broken_or_doubled_entry_point_is_named_and_harms_no_other(monkeypatch):
    def entry(name, value):
        return EntryPoint(name, value, registry.ENTRY_POINT_GROUP)

    entries = registry._entry_points() | {
        "broken": [entry("broken", "no_such_package:RECIPE")],
        "odd": [entry("odd", "json:dumps")],
        "twice": [entry("twice", "a:RECIPE"), entry("twice", "b:RECIPE")],
    }
    monkeypatch.setattr(registry, "_entry_points", lambda: entries)
    for name, message in {"broken": "No module named", "odd": "is a function", "twice": "Several packages"}.items():
        with pytest.raises(ds.ConfigError, match=message):
            registry.get_recipe(name)
    with pytest.warns(UserWarning, match="recipe"):
        assert {"vocoder", "line"} < dict(registry.all_recipes()).keys()
    with pytest.raises(ds.ConfigError, match="has a recipe named 'vocoder' already"):
        ds.recipes.register("vocoder", RECIPE)
