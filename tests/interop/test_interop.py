"""Other projects' checkpoints, written the way that each of them writes one."""

import json
import os
import pickle
import random
import shutil
import sys
import time
import types
import zipfile
from collections import OrderedDict
from pathlib import PurePosixPath

import numpy as np
import pytest
import torch
from harness import contents, flip_byte
from torch import nn

import dalsegno as ds


def network():
    return nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Linear(4, 1))


class Original:
    """A generator and two discriminators, some steps into their training."""

    def __init__(self, steps=0, seed=0):
        torch.manual_seed(seed)
        self.g, self.mpd, self.msd = network(), network(), network()
        self.opt_g = torch.optim.Adam(self.g.parameters(), 0.01)
        self.opt_d = torch.optim.AdamW([*self.msd.parameters(), *self.mpd.parameters()], 0.02)
        self.sched_g = torch.optim.lr_scheduler.ExponentialLR(self.opt_g, 0.9)
        for _ in range(steps):
            self.step()

    def step(self):
        batch = torch.linspace(-1, 2, 15).view(5, 3).sin()
        for optimizer, modules in [(self.opt_g, [self.g]), (self.opt_d, [self.mpd, self.msd])]:
            optimizer.zero_grad()
            sum((module(batch) - batch[:, :1]).square().mean() for module in modules).backward()
            optimizer.step()
        self.sched_g.step()

    def states(self, **names):
        return {key: getattr(self, name).state_dict() for key, name in names.items()}


def save(content, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.save(content, path, **options)
    return path


def wrapped(state):
    return OrderedDict((f"module.{key}", value) for key, value in state.items())


def codec(o, run, step):
    names = {"codec_model": "g", "optimizer_g": "opt_g", "optimizer_d": "opt_d", "lr_scheduler_g": "sched_g"}
    content = o.states(**names, mpd="mpd", msd="msd") | {"epoch": 2, "steps": step}
    save(content, run / "model_ckpts" / f"ckpt_{step:08d}.pth")
    return "codec_model=g optimizer_g=opt_g optimizer_d=opt_d lr_scheduler_g=sched_g"


def ddsp_svc(o, run, step):
    save({"global_step": step} | o.states(model="g", optimizer="opt_g"), run / f"model_{step}.pt")
    return "model=g optimizer=opt_g"


def amphion(o, run, step):
    content = {"generator": wrapped(o.g.state_dict()), "global_step": step}
    content["discriminator"] = wrapped(nn.ModuleDict({"msd": o.msd, "mpd": o.mpd}).state_dict())
    save(content | o.states(g_optimizer="opt_g", d_optimizer="opt_d"), run / f"model.ckpt-{step}.pt")
    (run / "checkpoint").write_text("")  # As a kill leaves its index.
    return "generator=g g_optimizer=opt_g d_optimizer=opt_d discriminator.mpd=mpd discriminator.msd=msd"


class Wrapper:
    def __init__(self, optimizer, step):
        self.optimizer, self.step_num, self.lr = optimizer, step, np.exp(-7.0)


def tacotron(o, run, step, **options):
    """The classes exist only while the file is written."""
    home = sys.modules["gone_models"] = types.ModuleType("gone_models")
    home.Tacotron2 = type("Tacotron2", (nn.Sequential,), {"__module__": "gone_models"})
    home.Optimizer = type("Optimizer", (Wrapper,), {"__module__": "gone_models"})
    content = {"epoch": 4, "epochs_since_improvement": 1, "loss": 0.25}
    content |= {"model": home.Tacotron2(*o.g), "optimizer": home.Optimizer(o.opt_g, step)}
    patched = o.opt_g.__dict__.pop("step")  # By the scheduler, which Tacotron lacks.
    try:
        save(content, run / "checkpoint.tar", **options)
        if not (run / "BEST_checkpoint.tar").exists():
            save(content, run / "BEST_checkpoint.tar", **options)
    finally:
        o.opt_g.step = patched
        del sys.modules["gone_models"]
    return "model=g optimizer=opt_g"


def tacotron_before_1_6(o, run, step):
    with pytest.warns(UserWarning, match="source code"):
        return tacotron(o, run, step, _use_new_zipfile_serialization=False)


def moglow(o, run, step):
    content = {"global_step": step, "criterion": {}} | o.states(graph="g", optim="opt_g")
    group = content["optim"]["param_groups"][0]
    # Torch 1.3 numbered parameters by their addresses and counted steps in integers. Noam's rate is NumPy's.
    group |= {"lr": np.float64(group["lr"]), "params": [140_000 - 64 * n for n in group["params"]]}
    state = content["optim"]["state"]
    content["optim"]["state"] = {140_000 - 64 * n: each | {"step": int(each["step"])} for n, each in state.items()}
    for name in (f"save_{step // 1000}k{step % 1000}.pkg", "trained.pkg"):
        save(content, run / name, _use_new_zipfile_serialization=False)
    (run / "save_99k0.pkg.bak").write_bytes(b"")
    return "graph=g optim=opt_g"


def vits(o, run, step):
    common = {"iteration": 3, "learning_rate": 0.01}
    save(o.states(model="g", optimizer="opt_g") | common, run / f"G_{step}.pth")
    both = nn.ModuleDict({"msd": o.msd, "mpd": o.mpd}).state_dict()
    save({"model": both} | o.states(optimizer="opt_d") | common, run / f"D_{step}.pth")
    return "generator=g optimizer_g=opt_g optimizer_d=opt_d discriminator.mpd=mpd discriminator.msd=msd"


def hifigan(o, run, step):
    save(o.states(generator="g"), run / f"g_{step:08d}")
    rest = o.states(mpd="mpd", msd="msd", optim_g="opt_g", optim_d="opt_d")
    save(rest | {"steps": step, "epoch": 2}, run / f"do_{step:08d}")
    return "generator=g optim_g=opt_g optim_d=opt_d"


def accelerate(o, run, step, safe=True):
    from accelerate.checkpointing import save_accelerator_state

    place = run / "checkpoint" / f"epoch-0001_step-{step:07d}_loss-0.123456"
    place.mkdir(parents=True)
    models = [each.state_dict() for each in (o.g, o.mpd, o.msd)]
    save_accelerator_state(place, models, [o.opt_g, o.opt_d], [o.sched_g], [], 0, 0, safe_serialization=safe)
    (run / "args.json").write_text('{"base_config": "gone.json", "train": {"lr": 1e-4,},}')
    return "model=g model_1=mpd model_2=msd optimizer=opt_g optimizer_1=opt_d scheduler=sched_g"


def accelerate_0_24(o, run, step):
    return accelerate(o, run, step, safe=False)


LAYOUTS = [codec, ddsp_svc, amphion, tacotron, tacotron_before_1_6, moglow, vits, hifigan, accelerate, accelerate_0_24]


def assert_goes_on_as(original, folder, step):
    names = [name for name in ds.load(folder) if name != "extras"]
    ours = Original(seed=5)
    with ds.Run(folder, {"my": "config"}) as run:
        run.track(**{name: getattr(ours, name) for name in names})
        for _ in run.steps(until=step + 1):
            ours.step()
    original.step()
    assert ds.load(folder).step == step + 1 and {"g", "opt_g"} <= set(names)
    for name in {"g", "mpd", "msd"} & set(names):
        torch.testing.assert_close(ds.load(folder)[name], getattr(original, name).state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_next_step_after_an_import_is_the_originals(layout, tmp_path, folder, cli):
    old, original = tmp_path / "r[1] 旧", Original(2)
    layout(original, old, 9000)
    original.step()
    renames = layout(original, old, 10005).split()
    before = contents(old)
    assert (ds.load(old).step, ds.load(old, 9000).step) == (10005, 9000)
    summary = json.loads(cli("inspect", old, "--json")[1])
    assert summary["step"] == 10005 and {each["health"] for each in summary["checkpoints"]} == {"ok"}
    status, text, errors = cli("import", old, "--out", folder, *renames)
    assert status == 0 and "after step 10,005" in text, errors
    assert_goes_on_as(original, folder, 10005)
    assert contents(old) == before and ds.load(folder, "imported").step == 10005


def test_lightning(tmp_path, folder, cli):
    import lightning

    original = Original()

    class Module(lightning.LightningModule):
        def __init__(self, width):
            super().__init__()
            self.save_hyperparameters()
            self.net, self.automatic_optimization = original.g, False

        def training_step(self, batch, _):
            self.optimizers().step(lambda: None)
            original.step()

        def configure_optimizers(self):
            return [original.opt_g], [original.sched_g]

    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}
    lightning.Trainer(default_root_dir=tmp_path / "old", max_epochs=2, **quiet).fit(Module(4), [0, 1, 2])
    assert ds.load(tmp_path / "old").config == {"width": 4}
    renames = ["state_dict.net=g", "optimizer_states=opt_g", "lr_schedulers=sched_g"]
    assert "after step 6 " in (text := cli("import", tmp_path / "old", "--out", folder, *renames)[1])
    assert "in epoch 3" in text
    assert_goes_on_as(original, folder, 6)


def test_a_whole_pickled_model_keeps_its_order_its_best_loss_and_its_epoch(tmp_path, folder, cli):
    original = Original(2)
    tacotron(original, tmp_path / "old", 46001)
    assert list(ds.load(tmp_path / "old")["model"]) == list(original.g.state_dict())
    assert ds.load(tmp_path / "old", "best").metrics == {"loss": 0.25}
    assert cli("import", tmp_path / "old", "--out", folder)[0] == 0
    ours, extras = Original(), {}
    with ds.Run(folder) as run:
        run.track(model=ours.g, optimizer=ours.opt_g, extras=extras)
        for _ in run.steps([0, 1], until=46002):
            assert run.epoch == 6
    assert (extras["loss"], extras["optimizer_wrapper"]["lr"]) == (0.25, np.exp(-7.0))


@pytest.mark.parametrize(
    ("names", "newest", "step"),
    [
        ("ckpt_99999999.pth ckpt_100000000.pth ckpt_bestbest.pth vocoder.pth", "ckpt_100000000.pth", 100_000_000),
        ("ckpts/9000.pt ckpts/10000.pt", "ckpts/10000.pt", 10_000),
        ("save_0k0.pkg save_1k5.pkg save_1k40.pkg save_0k999.pkg", "save_1k40.pkg", 1040),
        ("save_12k50.pkg save_9k0.pkg ._save_13k0.pkg", "save_12k50.pkg", 12_050),
        ("epoch=1-step=90.ckpt epoch=10-step=500-val_loss=0.91.ckpt", "epoch=10-step=500-val_loss=0.91.ckpt", 500),
        ("G_800.pth G_1000.pth DUR_800.pth", "G_1000.pth", 1000),
    ],
)
def test_the_newest_is_found_by_number(tmp_path, names, newest, step):
    for name in names.split():
        save({"model": {"weight": torch.ones(1)}, "name": name}, tmp_path / name)
    checkpoint = ds.load(tmp_path)
    assert (checkpoint["name"], checkpoint.step) == (newest, step)


def test_a_dummy_number_is_no_step_and_neither_is_an_epoch(tmp_path):
    vits(Original(7), tmp_path, 2333333)
    assert ds.load(tmp_path).step == ds.load(tmp_path / "D_2333333.pth").step == 7


def test_requests_that_cannot_be_met_raise(tmp_path):
    ddsp_svc(Original(), tmp_path / "old", 2000)
    assert ds.load(tmp_path / "old", np.int64(2000)).step == 2000
    (tmp_path / "empty").mkdir()
    for path, at in [("old", 5), ("old", "best"), ("old/model_7.pt", "latest"), ("empty", "latest")]:
        with pytest.raises(ds.CheckpointError):
            ds.load(tmp_path / path, at)
    save({"model": {}}, tmp_path / "old" / "diffusion_500.pt")
    with pytest.raises(ds.CheckpointError, match="several models .*diffusion_500.pt, model_2000.pt"):
        ds.load(tmp_path / "old")


@pytest.mark.parametrize(
    ("layout", "damage", "told"),
    [
        (codec, lambda run: os.truncate(run / "model_ckpts" / "ckpt_00000020.pth", 5000), "torn"),
        (moglow, lambda run: [os.truncate(run / name, 2000) for name in ("save_0k20.pkg", "trained.pkg")], "torn"),
        (ddsp_svc, lambda run: os.truncate(run / "model_20.pt", 0), "torn"),
        (ddsp_svc, lambda run: flip_byte(run / "model_20.pt", weight_in(run / "model_20.pt")), "checksum"),
        (vits, lambda run: (run / "D_20.pth").unlink(), "D_20.pth is missing"),
        (hifigan, lambda run: (run / "g_00000020").unlink(), "g_00000020 is missing"),
        (accelerate, lambda run: max(run.glob("checkpoint/*/random_states_0.pkl")).unlink(), "incomplete"),
    ],
)
def test_a_torn_checkpoint_is_named_and_the_one_before_is_used(tmp_path, cli, layout, damage, told):
    for step in (10, 20):
        layout(Original(1), tmp_path, step)
    damage(tmp_path)
    with pytest.warns(UserWarning, match=told):
        assert ds.load(tmp_path).step == 10
    with pytest.raises(ds.CheckpointError, match=told):
        ds.load(tmp_path, 20)
    assert told in cli("inspect", tmp_path)[1]


def weight_in(path):
    with zipfile.ZipFile(path) as archive:
        return path.read_bytes().index(archive.read(f"{path.stem}/data/0"))


@pytest.mark.parametrize("zipped", [True, False])
def test_nothing_in_a_file_runs(tmp_path, folder, cli, zipped):
    target = str(tmp_path / "made")

    class Calls:
        def __init__(self, *call):
            self.call = call

        def __reduce__(self):
            return self.call

    calls = [Calls(os.mkdir, (target,)), Calls(eval, (f"__import__('os').mkdir({target!r})",))]
    calls.append(Calls(torch.storage._load_from_bytes, (pickle.dumps(calls[0]),)))
    content = {"model": network().state_dict(), "hooks": calls}
    path = save(content, tmp_path / "old" / "model_5.pt", _use_new_zipfile_serialization=zipped)
    assert ds.load(path).step == 5
    assert cli("inspect", path)[0] == cli("import", path, "--out", folder)[0] == 0
    path.write_bytes(pickle.dumps(calls))
    assert "torch.save did not write" in cli("import", path, "--out", tmp_path / "other")[2]
    assert not os.path.exists(target)
    pickle.loads(pickle.dumps(calls[0]))  # As it would have done.
    assert os.path.isdir(target)


@pytest.mark.parametrize("zipped", [True, False])
def test_values_are_those_of_torch_load(tmp_path, zipped):
    base = torch.arange(24.0).view(4, 6)
    kinds = (torch.float16, torch.bfloat16, torch.float64, torch.int64, torch.bool, torch.uint8, torch.complex64)
    tensors = {str(kind): base.to(kind) for kind in kinds} | {
        "view": base.T[1:, ::2],
        "none": base[:0],
        "one": base[1, 1],
    }
    plain = {"text": "汉字", "tuple": (1, None), "set": {2}, "size": base.shape, "dtype": torch.half, "bytes": b"\xff"}
    content = {"model": tensors, "array": np.arange(6).reshape(2, 3).T, "scalar": np.float32(0.5), **plain}
    checkpoint = ds.load(save(content, tmp_path / "a.pt", _use_new_zipfile_serialization=zipped))
    torch.testing.assert_close(checkpoint["model"], tensors, rtol=0, atol=0)
    assert {name: checkpoint[name] for name in plain} == plain
    assert (checkpoint["array"].tolist(), checkpoint["scalar"]) == ([[0, 3], [1, 4], [2, 5]], 0.5)


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
def test_any_damage_gives_a_checkpoint_or_a_checkpoint_error(tmp_path, cli):
    tacotron(Original(1), tmp_path, 5, _use_new_zipfile_serialization=False)
    path, rng, opened = tmp_path / "checkpoint.tar", random.Random(0), 0
    whole = path.read_bytes()
    for _ in range(150):
        data = bytearray(whole)
        for _ in range(rng.randint(1, 3)):
            data[rng.randrange(len(data))] = rng.randrange(256)
        path.write_bytes(data)
        try:
            opened += ds.load(path).step >= 0
        except ds.CheckpointError as error:
            assert "checkpoint.tar" in str(error)
    assert 0 < opened < 150


def test_a_file_that_would_grow_without_bound_is_refused_quickly(tmp_path):
    nested = [0]
    for _ in range(50):
        nested = [nested, nested]
    for content in ({"a": nested}, {"a": torch.zeros(1).expand(2**20, 2**20)}):
        began = time.process_time()
        with pytest.raises(ds.CheckpointError, match="cannot be opened"):
            ds.load(save(content, tmp_path / "a.pt"))
        assert time.process_time() - began < 1


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["modle=g"], "Did you mean 'model'"),
        (["model"], "old=new"),
        (["model=a", "optimizer=a"], "taken"),
        (["--at", "7"], "It has: model_2.pt"),
    ],
)
def test_a_refused_import_leaves_nothing(tmp_path, folder, cli, words, message):
    ddsp_svc(Original(1), tmp_path / "old", 2)
    status, _, errors = cli("import", tmp_path / "old", "--out", folder, *words)
    assert status == 1 and message in errors
    assert [path.name for path in tmp_path.iterdir()] == ["old"]


def test_weights_that_are_not_finite_are_not_imported(tmp_path, folder, cli):
    original = Original(1)
    original.g[0].bias.data[0] = float("nan")
    ddsp_svc(original, tmp_path / "old", 2)
    status, _, errors = cli("import", tmp_path / "old", "--out", folder)
    assert status == 1 and "0.bias" in errors and not folder.exists()


@pytest.mark.parametrize("stray", ["model.safetensors", "ckpt/vocoder.pt", "pytorch_model.bin"])
def test_a_stray_model_does_not_hide_the_run(tmp_path, cli, stray):
    for step in (1000, 2000):
        ddsp_svc(Original(1), tmp_path, step)
    if stray.endswith(".safetensors"):
        assert cli("export", tmp_path, "--out", tmp_path / stray)[0] == 0
    else:
        save(network().state_dict(), tmp_path / stray)
    assert ds.load(tmp_path).step == 2000


def test_steps_and_losses_in_names(tmp_path):
    for number, loss in enumerate(["0.123456", "-0.223456", "nan"], 1):
        save({}, tmp_path / f"a/checkpoint/epoch-000{number}_step-00000{number}0_loss-{loss}/pytorch_model.bin")
        save({}, tmp_path / f"b/lightning_logs/version_{number + 8}/checkpoints/step={number}-val_loss={loss}.ckpt")
    assert (ds.load(tmp_path / "a").step, ds.load(tmp_path / "a", 20).metrics) == (30, {"loss": -0.223456})
    assert ds.load(tmp_path / "b").step == 3
    save(Original(3).states(model="g", optimizer="opt_g") | {"epoch": 1}, tmp_path / "c/model_1.pt")
    assert ds.load(tmp_path / "c").step == 3


def test_what_does_not_match_the_imported_optimiser_is_told(tmp_path, folder, cli, capsys):
    original = Original(1)
    original.opt_g.param_groups[0] |= {"lr": 0.01}
    save(original.states(model="g", optimizer="opt_g") | {"criterion": {}}, tmp_path / "model_1.pt")
    assert cli("import", tmp_path / "model_1.pt", "--out", folder, "criterion=")[0] == 0
    with ds.Run(folder) as run:
        model = network()
        run.track(model=model, optimizer=torch.optim.Adam(model.parameters(), 1e-5))
    assert "imported settings, not the script's: lr 0.01 in place of 1e-05" in capsys.readouterr().err
    with ds.Run(folder) as run:
        model = nn.Sequential(OrderedDict(reversed(network()._modules.items())))
        with pytest.warns(UserWarning, match="another order"):
            run.track(model=model)
        with pytest.raises(ds.CheckpointError, match=r"parameter 0 is \[1, 4\].*old order"):
            run.track(optimizer=torch.optim.Adam(model.parameters()))


def test_exporting_from_pairs(tmp_path, cli):
    for step in (1000, 2000, 3000):
        vits(Original(1), old := tmp_path / "old", step)
    shutil.copy(old / "D_2000.pth", old / "DUR_2000.pth")
    (old / "D_3000.pth").unlink()
    assert "duration_discriminator" in ds.load(old, 2000)
    words = ("export", old, "--out", tmp_path / "a.pt", "--name")
    assert "step 3,000" in cli(*words, "generator")[2]
    assert "steps 1000, 2000" in cli(*words, "discriminator", "--average", 2)[2]
    before = contents(old)
    assert cli("export", old, "--out", old / "D_2000.pth")[0] == 1 and contents(old) == before


def test_a_config_inside_a_checkpoint(tmp_path, folder, cli, monkeypatch):
    modules = {}  # Not those of the real package, which another test may have imported.

    def omegaconf(home, kind, **fields):
        module = modules.setdefault(home, types.ModuleType(home))
        monkeypatch.setitem(sys.modules, home, module)
        vars(module).setdefault(kind, type(kind, (), {"__module__": home}))
        vars(node := getattr(module, kind)()).update(fields, _metadata={}, _parent=None)
        return node

    monkeypatch.setitem(sys.modules, "omegaconf", types.ModuleType("omegaconf"))
    encoder = omegaconf(
        "omegaconf.dictconfig", "DictConfig", _content={"dim": omegaconf("omegaconf.nodes", "AnyNode", _val=4)}
    )
    values = {"encoder": encoder, "data": PurePosixPath("/x/y"), "key": b"a"}
    path = save({"state_dict": network().state_dict(), "hyper_parameters": values}, tmp_path / "last.ckpt")
    (tmp_path / "config.yaml").write_text("unrelated: 1")
    assert cli("import", path, "--out", folder)[0] == cli("export", path, "--out", tmp_path / "a.safetensors")[0] == 0
    for source in (path, folder, tmp_path / "a.safetensors"):
        assert json.loads(cli("config", source, "--json")[1]) == {"encoder": {"dim": 4}, "data": "/x/y", "key": "b'a'"}
