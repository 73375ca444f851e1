"""Whatever is tracked comes back as it was."""

import collections
import contextlib
import inspect
import json
import math
import os
import random
import re
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from harness import bits, checkpoint, train
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from torch import nn
from torch.optim import lr_scheduler as schedulers

import dalsegno as ds
from dalsegno.checkpoint import serialization, tensorfile

DTYPES = [
    torch.bool,
    torch.uint8,
    torch.int64,
    torch.float16,
    torch.bfloat16,
    torch.float64,
    torch.complex64,
    torch.complex128,
]


@st.composite
def tensors(draw):
    generator = torch.Generator().manual_seed(draw(st.integers(0, 99)))
    dtype, shape = draw(st.sampled_from(DTYPES)), draw(st.lists(st.integers(0, 3), max_size=4))
    tensor = (9 * torch.rand(shape, generator=generator, dtype=dtype if dtype.is_complex else None)).to(dtype)
    views = [
        lambda t: t,
        torch.conj,
        lambda t: t.transpose(0, -1),
        lambda t: t.expand(2, *t.shape),
        lambda t: t[None][..., ::2],
    ]
    return draw(st.sampled_from(views))(tensor)


NUMPY = arrays.scalar_dtypes() | arrays.unicode_string_dtypes(max_len=3)
KEYS = (
    st.none()
    | st.integers()
    | st.text(max_size=3)
    | st.sampled_from(["$tuple", "0", "a.b", "__metadata__", "\ud800", (1, "a")])
)
LEAVES = st.one_of(
    KEYS, st.booleans(), st.floats(), st.complex_numbers(), st.binary(max_size=4), tensors(),
    arrays.arrays(NUMPY, arrays.array_shapes(min_dims=0, min_side=0, max_side=2)), arrays.scalar_dtypes().flatmap(arrays.from_dtype),
    st.sampled_from([2**200, torch.Size([2]), torch.float16, torch.device("cpu"), Path("a/b"), range(3)]),
    st.sets(KEYS, max_size=3), st.frozensets(KEYS, max_size=3),
)  # fmt: skip


def containers(inner):
    items, entries = st.lists(inner, max_size=3), st.dictionaries(KEYS, inner, max_size=3)
    return st.one_of(
        items, items.map(tuple), items.map(lambda x: collections.deque(x, 5)), entries, entries.map(collections.OrderedDict),
        entries.map(collections.Counter), entries.map(lambda x: collections.defaultdict(list, x)),
    )  # fmt: skip


def assert_identical(a, b):
    assert type(a) is type(b)
    if isinstance(a, torch.Tensor):
        assert (a.dtype, a.shape, a.tolist()) == (b.dtype, b.shape, b.tolist())
    elif isinstance(a, np.ndarray | np.generic):
        assert (a.dtype, a.shape, a.tobytes()) == (b.dtype, b.shape, b.tobytes())
    elif isinstance(a, dict):
        assert getattr(a, "default_factory", None) is getattr(b, "default_factory", None)
        assert_identical(list(a.items()), list(b.items()))
    elif isinstance(a, list | tuple | collections.deque):
        assert getattr(a, "maxlen", None) == getattr(b, "maxlen", None)
        for pair in zip(a, b, strict=True):
            assert_identical(*pair)
    else:
        assert a == b if isinstance(a, set | frozenset) else repr(a) == repr(b)


@given(st.recursive(LEAVES, containers, max_leaves=12))
def test_any_nested_state_round_trips(tmp_path_factory, state):
    path, encoded = tmp_path_factory.getbasetemp() / "state.safetensors", serialization.encode(state, "x")
    json.dumps(encoded.tree, allow_nan=False)
    copies = {key: tensor.clone(memory_format=torch.contiguous_format) for key, tensor in encoded.tensors.items()}
    tensorfile.write(path, serialization.EncodedState(encoded.tree, copies))
    assert_identical(tensorfile.read({0: path}), state)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"a": [1, {"f": print}]}, "x['a'][1]['f'] cannot be stored"),
        ({3: np.array([None])}, "x[3] cannot be stored"),
        ({"net": nn.Linear(1, 1)}, "Track it under a name of its own"),
        ({"p": collections.namedtuple("Point", "x")(1)}, "it is a Point"),
        ({"d": collections.defaultdict(lambda: 1)}, "factory"),
        ({"t": torch.empty(1, device="meta")}, "on meta"),
    ],
)
def test_what_cannot_be_stored_is_refused_at_track_by_its_path(folder, value, message):
    with ds.Run(folder) as run, pytest.raises(ds.CheckpointError, match=re.escape(message)):
        run.track(x=value)


def assert_continues(tmp_path, build):
    """`build()` gives the objects to track and a step. Stopping at 3 and at 4 must change nothing at 9."""
    for name, limits in [("unbroken", [9]), ("resumed", [3, 4, 9])]:
        for until in limits:
            with ds.Run(tmp_path / name) as run:
                objects, step = build()
                run.track(**objects)
                for _ in run.steps(until=until):
                    step()
    assert bits(tmp_path / "resumed") == bits(tmp_path / "unbroken")


def stepper(model, optimizer, make_input):
    def loss():
        optimizer.zero_grad()
        value = model(make_input()).float().square().mean()
        value.backward()
        return value

    return lambda: optimizer.step(loss)


def subclasses(module, base):
    found = {name: cls for name, cls in vars(module).items() if inspect.isclass(cls) and issubclass(cls, base)}
    return sorted(name for name, cls in found.items() if cls is not base and not name.startswith("_"))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("name", subclasses(torch.optim, torch.optim.Optimizer))
def test_every_optimiser_continues_exactly(tmp_path, name, dtype):
    def build():
        sparse = name == "SparseAdam"
        model = (nn.Embedding(5, 3, sparse=True) if sparse else nn.Linear(3, 3, bias=False)).to(dtype)
        options = {"SGD": {"momentum": 0.9}, "LBFGS": {"max_iter": 2}}.get(name, {})
        optimizer = getattr(torch.optim, name)(model.parameters(), lr=0.01, **options)
        step = stepper(model, optimizer, lambda: torch.randint(5, (4,)) if sparse else torch.randn(4, 3).to(dtype))
        return {"model": model, "optimizer": optimizer}, step

    assert_continues(tmp_path, build)


SCHEDULERS = {
    "ChainedScheduler": lambda o: ([schedulers.StepLR(o, 2), schedulers.ConstantLR(o)],),
    "ConstantLR": lambda o: (o,),
    "CosineAnnealingLR": lambda o: (o, 7),
    "CosineAnnealingWarmRestarts": lambda o: (o, 2, 2),
    "CyclicLR": lambda o: (o, 0.01, 0.1, 2, None, "triangular2"),
    "ExponentialLR": lambda o: (o, np.float64(0.9)),
    "LambdaLR": lambda o: (o, lambda step: 1 / (1 + step)),
    "LinearLR": lambda o: (o,),
    "MultiStepLR": lambda o: (o, [2, 6]),
    "MultiplicativeLR": lambda o: (o, lambda step: 0.9),
    "OneCycleLR": lambda o: (o, 0.1, 12),
    "PolynomialLR": lambda o: (o, 12),
    "ReduceLROnPlateau": lambda o: (o, "min", 0.5, 1),
    "SequentialLR": lambda o: (o, [schedulers.LinearLR(o), schedulers.StepLR(o, 2)], [4]),
    "StepLR": lambda o: (o, 2),
    "SWALR": lambda o: (o, 0.01),
}


@pytest.mark.filterwarnings("ignore:The epoch parameter")
@pytest.mark.parametrize("name", [*subclasses(schedulers, schedulers.LRScheduler), "SWALR"])
def test_every_scheduler_continues_exactly(tmp_path, name, capsys):
    def build():
        model = nn.Linear(3, 3)
        optimizer = torch.optim.SGD(model.parameters(), 0.1, 0.9)
        scheduler = getattr(schedulers, name, torch.optim.swa_utils.SWALR)(*SCHEDULERS[name](optimizer))
        optimizer_step = stepper(model, optimizer, lambda: torch.randn(4, 3))
        metric = [1.0] if name == "ReduceLROnPlateau" else []
        step = lambda: (optimizer_step(), scheduler.step(*metric))  # noqa: E731
        return {"scheduler": scheduler, "model": model, "optimizer": optimizer}, step

    assert_continues(tmp_path, build)
    assert "changed" not in capsys.readouterr().err


def test_a_grad_scaler_continues_exactly(tmp_path):
    def build():
        model, scaler = nn.Linear(3, 3), torch.amp.GradScaler("cpu", init_scale=2.0**19, growth_interval=2)
        optimizer = torch.optim.Adam(model.parameters())

        def step():
            optimizer.zero_grad()
            with torch.autocast("cpu", torch.float16):
                scaler.scale(model(torch.randn(4, 3)).float().square().mean()).backward()
            scaler.step(optimizer)
            scaler.update()

        return {"model": model, "optimizer": optimizer, "scaler": scaler}, step

    assert_continues(tmp_path, build)
    assert ds.load(tmp_path / "resumed")["scaler"]["scale"] < 2.0**19


def test_tied_channels_last_and_lazy_weights_continue_exactly(tmp_path):
    def build():
        model = nn.Sequential(nn.Conv2d(3, 3, 3), nn.BatchNorm2d(3), nn.Conv2d(3, 3, 3)).to(
            memory_format=torch.channels_last
        )
        model[2].weight = model[0].weight
        optimizer = torch.optim.AdamW(model.parameters(), fused=True)
        optimizer_step, lazy, ema = (
            stepper(model, optimizer, lambda: torch.randn(2, 3, 6, 6)),
            nn.LazyLinear(2),
            ds.EMA(model, 0.9, True),
        )
        objects = {"model": model, "optimizer": optimizer, "lazy": lazy, "ema": ema}
        return objects, lambda: (optimizer_step(), lazy(torch.ones(5)), ema.update())

    assert_continues(tmp_path, build)
    loaded = ds.load(tmp_path / "resumed")
    assert loaded["model"]["0.weight"] is loaded["model"]["2.weight"]
    assert loaded["optimizer"]["state"][0]["exp_avg"].is_contiguous(memory_format=torch.channels_last)
    assert loaded["model"]._metadata["1"] == {"version": 2}


def test_generators_of_all_three_libraries_continue(tmp_path):
    def build():
        t, p, n, old = (
            torch.Generator().manual_seed(1),
            random.Random(1),
            np.random.default_rng(1),
            np.random.RandomState(1),
        )
        seen = {"all": []}
        step = lambda: seen["all"].append((torch.rand(1, generator=t), p.gauss(), n.normal(), old.randn()))  # noqa: E731
        return {"t": t, "p": p, "n": n, "aux": old, "seen": seen}, step

    assert_continues(tmp_path, build)


def test_a_dict_is_restored_in_place(folder):
    for until in (1, 2):
        with ds.Run(folder) as run:
            weight, inner = nn.Parameter(torch.zeros(2)), {"best": math.inf}
            state = {"weight": weight, "inner": inner} | dict.fromkeys("ab", torch.zeros(()))
            run.track(state=state)
            for step in run.steps(until=until):
                weight.data += 1
                inner[step] = "seen"
                state["a"] = state["a"] + 1
    assert state["weight"] is weight and weight.tolist() == [2, 2]
    assert inner == {"best": math.inf, 1: "seen", 2: "seen"}
    assert (state["a"], state["b"]) == (2, 0)


def test_wrappers_never_reach_stored_names(folder):
    def script(wrap, until):
        with ds.Run(folder) as run:
            model = wrap(nn.ModuleDict({"module": wrap(nn.BatchNorm1d(2))}))
            run.track(model=model, ema=ds.EMA(model))
            for _ in run.steps(until=until):
                next(model.parameters()).data += 1

    script(lambda module: torch.compile(module, backend="eager"), 1)
    script(lambda module: module, 2)
    script(nn.DataParallel, 3)
    loaded = ds.load(folder)
    assert loaded["model"]["module.weight"].tolist() == [4, 4]
    assert list(loaded["ema"]) == list(loaded["model"])


def test_files_are_ordinary_safetensors(folder):
    train(folder)
    path = checkpoint(folder, 12) / "model.safetensors"
    assert list(safetensors.torch.load_file(path)) == ["0.bias", "0.weight", "2.bias", "2.weight"]
    assert path.stat().st_mode == (folder / "metrics.jsonl").stat().st_mode
    loaded = ds.load(folder)["model"]["0.bias"]
    before = loaded.clone()
    with path.open("r+b") as file:
        file.write(bytes(os.path.getsize(path)))
    assert torch.equal(loaded, before)


def test_a_checkpoint_is_of_its_step_although_it_is_written_later(folder):
    with ds.Run(folder, save_every=1, keep=ds.Keep(last=None)) as run:
        run.track(state=(state := {"big": torch.zeros(1_000_000), "list": []}))
        for step in run.steps(until=5):
            state["big"] += 1
            state["list"].append(step)
    for step in range(1, 6):
        saved = ds.load(folder, step)["state"]
        assert (saved["big"].unique().tolist(), len(saved["list"])) == ([step], step)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_ema_keeps_float32(dtype):
    model = nn.Linear(1, 1, bias=False).to(dtype)
    nn.init.ones_(model.weight)
    ema = ds.EMA(model, decay=0.999)
    nn.init.constant_(model.weight, 2)
    for _ in range(1000):
        ema.update()
    assert ema.state_dict()["weight"].item() == pytest.approx(1.6323, abs=1e-4)


def test_ema_applies_copies_buffers_and_loads_into_its_module(folder):
    model = nn.BatchNorm1d(1)
    with ds.Run(folder) as run:
        run.track(ema=(ema := ds.EMA(model, 0.9)))
        model.bias.data.fill_(1)
        for _ in run.steps(until=2):
            model(torch.ones(2, 1))
            ema.update()
    with contextlib.suppress(KeyError), ema.applied():
        assert model.bias.item() == pytest.approx(0.19)
        model(torch.ones(2, 1))
        raise KeyError
    assert (model.bias.item(), model.num_batches_tracked) == (1, 2)
    fresh = nn.BatchNorm1d(1)
    fresh.load_state_dict(ds.load(folder)["ema"])
    assert (fresh.bias.item(), fresh.num_batches_tracked) == (pytest.approx(0.19), 2)


def test_nothing_restored_is_a_view_of_the_checkpoint(folder):
    class Growing(torch.nn.Linear):
        def _load_from_state_dict(self, state, prefix, *rest):
            self.codes = state[prefix + "codes"]
            super()._load_from_state_dict(state, prefix, *rest)

    def start(until):
        with ds.Run(folder) as run:
            net = Growing(8, 8)
            net.register_buffer("codes", torch.rand(until))
            run.track(net=net, ema=(ema := ds.EMA(net)))
            list(run.steps(until=1))
        return [*net.state_dict().values(), *ema.state_dict().values()]

    saved, restored = start(5), start(1)
    for path in checkpoint(folder, 1).glob("*.safetensors"):
        with path.open("r+b") as file:
            file.write(bytes(path.stat().st_size))
    assert all(map(torch.equal, saved, restored))


def test_an_ema_that_is_reset_continues_like_a_new_one():
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2))

    def change_weights():
        torch.nn.init.normal_(model[0].weight)
        model(torch.randn(4, 2))

    used = ds.EMA(model, warmup=True)
    for _ in range(3):
        change_weights()
        used.update()
    change_weights()
    used.reset()
    new = ds.EMA(model, warmup=True)
    for _ in range(2):
        torch.testing.assert_close(used.state_dict(), new.state_dict(), rtol=0, atol=0)
        change_weights()
        used.update()
        new.update()
    with used.applied(), pytest.raises(ds.ConfigError, match="inside ema"):
        used.reset()
