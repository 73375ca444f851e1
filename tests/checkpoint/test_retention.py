"""Which checkpoints stay, and what may change between starts."""

import math
import shutil

import pytest
import torch
from harness import checkpoint, contents, noisy_loader, rows, steps_in, train
from torch.optim import lr_scheduler as schedulers

import dalsegno as ds


def scoring(scores, pins=()):
    def each(run, _):
        if run.step in scores:
            run.log({"val": {"score": torch.tensor(scores[run.step])}})
        if run.step in pins:
            run.save(pin=f"pin {run.step}")

    return each


def test_a_checkpoint_stays_if_any_rule_wants_it(folder):
    each = scoring({3: 2.0, 5: 1.0, 9: 1.0, 13: math.nan, 17: -math.inf}, pins=[2])
    train(folder, 25, each=each, keep=ds.Keep(last=2, every=7), best=ds.lowest("val/score"))
    assert steps_in(folder) == [2, 5, 7, 14, 21, 24, 25]
    assert [ds.load(folder, at).step for at in ("latest", "best", "pin 2", 14, "14")] == [25, 5, 2, 14, 14]
    assert ds.load(folder, "best").metrics["val/score"] == 1
    train(folder, 28, keep=ds.Keep(last=1))
    assert steps_in(folder) == [2, 5, 7, 14, 21, 28]
    for at, message in [(6, "no checkpoint of step 6. It has: 28, 21"), ("pin2", "Did you mean 'pin 2'")]:
        with pytest.raises(ds.CheckpointError, match=message):
            ds.load(folder, at)


def test_the_best_value_survives_a_resume(folder):
    options = {"each": scoring({2: 5.0, 6: 3.0, 10: 4.0}), "keep": ds.Keep(last=1), "best": ds.highest("val/score")}
    train(folder, crash_at=5, **options)
    train(folder, **options)
    assert steps_in(folder) == [2, 12]


def test_checkpoints_deleted_by_hand_harm_nothing(folder):
    def each(run, model):
        scoring({2: 1.0, 10: 3.0, 14: 2.0})(run, model)
        if run.step == 13:
            shutil.rmtree(checkpoint(folder, 4))

    options = {"each": each, "keep": ds.Keep(last=9), "best": ds.lowest("val/score")}
    train(folder, **options)
    for step in (2, 12):
        shutil.rmtree(checkpoint(folder, step))
    assert min(train(folder, 16, **options)) == 9
    assert steps_in(folder) == [8, 10, 12, 14, 16]
    assert ds.load(folder, "best").step == 14


@pytest.mark.parametrize("crash_at", [None, 11])
def test_a_best_metric_that_never_appears_gets_one_warning(folder, crash_at):
    with pytest.warns(UserWarning, match="watches 'val/scroe'.*Did you mean 'val/score'") as caught:
        train(folder, each=scoring({1: 1.0}), best=ds.lowest("val/scroe"), crash_at=crash_at)
    assert len(caught) == 1
    with pytest.raises(ds.CheckpointError, match="no best checkpoint"):
        ds.load(folder, "best")


def test_loading_what_is_not_there(folder, tmp_path):
    for path, message in [(folder, "does not exist"), (tmp_path, "holds no checkpoint")]:
        with pytest.raises(ds.CheckpointError, match=message):
            ds.load(path)
    train(folder, config={"optim": {"betas": (0.8, 0.9)}, 1: math.inf})
    loaded = ds.load(checkpoint(folder, 4))
    assert (loaded.step, loaded.config.optim.betas, loaded.config[1]) == (4, [0.8, 0.9], math.inf)
    with pytest.raises(ds.CheckpointError, match="Did you mean 'model'"):
        loaded["modle"]


def test_a_changed_config_is_refused_with_a_diff(folder):
    train(folder, 4, config={"optim": {"lr": 0.1, "nan": math.nan}, "old": 1, "workers": 1})
    before, new = contents(folder), {"optim": {"lr": 0.2, "nan": math.nan}, "new": 2, "workers": 2}
    with pytest.raises(ds.ConfigError) as refusal:
        train(folder, config=new, seed=5, allow_changes=["workers", "opt"])
    assert str(refusal.value).splitlines()[1:5] == [
        "  optim.lr: 0.1 -> 0.2",
        "  old: 1 -> (absent)",
        "  new: (absent) -> 2",
        "  seed: 0 -> 5",
    ]
    assert contents(folder) == before

    train(folder, config=new, allow_changes=["workers", "optim", "old", "new"], crash_at=6)
    assert rows(folder, "starts.jsonl")[-1]["changes"]["optim.lr"] == [0.1, 0.2]
    assert ds.load_config(folder / "config.yaml").optim.lr == 0.2
    assert min(train(folder, config=new)) == 5  # Accepted once is accepted, although nothing was saved.


def test_a_start_that_fails_before_its_loop_leaves_the_config(folder):
    train(folder, 4, config={"size": 1})
    ds.Run(folder, {"size": 2}, allow_changes="size").close()
    assert ds.load_config(folder / "config.yaml").size == 1
    with pytest.raises(ds.ConfigError, match="size: 1 -> 2"):
        ds.Run(folder, {"size": 2})


SCHEDULES = {
    "none": lambda o, lr: None,
    "exponential": lambda o, lr: schedulers.ExponentialLR(o, 0.9),
    "warm-up from zero": lambda o, lr: schedulers.LambdaLR(o, lambda step: step / 10),
    "cosine": lambda o, lr: schedulers.CosineAnnealingLR(o, 12),
    "one cycle": lambda o, lr: schedulers.OneCycleLR(o, lr, 12),
    "sequential": lambda o, lr: schedulers.SequentialLR(o, [schedulers.LinearLR(o), schedulers.StepLR(o, 2)], [6]),
    "plateau": lambda o, lr: schedulers.ReduceLROnPlateau(o, patience=1),
}


def rates(folder, until, schedule, lr, *, late=False, **options):
    with ds.Run(folder) as run:
        optimizer = torch.optim.AdamW([torch.nn.Parameter(torch.ones(1))], lr, **options)
        if late:
            run.track(optimizer=optimizer)
        scheduler = schedule(optimizer, lr)
        run.track(**({"scheduler": scheduler} if scheduler else {}), **({} if late else {"optimizer": optimizer}))
        seen = []
        for _ in run.steps(until=until):
            seen.append(float(optimizer.param_groups[0]["lr"]))
            optimizer.step()
            if scheduler:
                scheduler.step(*[1.0] * isinstance(scheduler, schedulers.ReduceLROnPlateau))
    return seen, optimizer.param_groups[0]


@pytest.mark.filterwarnings("ignore:The epoch parameter")
@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize("name", SCHEDULES)
def test_a_new_learning_rate_goes_on_from_the_schedules_position(folder, tmp_path, capsys, name, late):
    expected, _ = rates(tmp_path / "from the start", 10, SCHEDULES[name], 0.5)
    rates(folder, 4, SCHEDULES[name], 0.1, late=late)
    seen = [rate for until in (7, 10) for rate in rates(folder, until, SCHEDULES[name], 0.5, late=late)[0]]
    assert seen == pytest.approx(expected[4:])
    assert capsys.readouterr().err.count("has changed optimizer.") >= 1


def test_other_changed_settings_win_too(folder, capsys):
    rates(folder, 2, lambda o, _: schedulers.ExponentialLR(o, 0.5), torch.tensor(1.0))
    seen, group = rates(
        folder, 4, lambda o, _: schedulers.ExponentialLR(o, 0.1), torch.tensor(1.0), betas=(0.5, 0.6), weight_decay=0
    )
    assert seen == pytest.approx([0.25, 0.025])
    assert (group["betas"], group["weight_decay"]) == ((0.5, 0.6), 0)
    assert "scheduler.gamma: 0.5 -> 0.1" in capsys.readouterr().err


def test_changed_conditions_are_noticed_and_recorded(folder, monkeypatch):
    train(folder, 4)
    monkeypatch.setattr(torch, "__version__", "9.0.0")
    loader = noisy_loader()
    loader.dataset.size = 23
    torch.set_num_threads(2)
    try:
        with pytest.warns(UserWarning) as caught:
            train(folder, 5, loader=lambda: loader)
    finally:
        torch.set_num_threads(1)
    assert "not exact" in str(caught[0].message)
    torch_version, *others = rows(folder, "starts.jsonl")[-1]["inexact"]
    assert torch_version.endswith("and is 9.0.0")
    assert others == ["threads was 1 and is 2", "data set length was 22 and is 23"]


class Wrapped:
    """As Accelerate wraps a scheduler."""

    def __init__(self, scheduler):
        self.scheduler, self.step = scheduler, scheduler.step
        self.state_dict, self.load_state_dict = scheduler.state_dict, scheduler.load_state_dict


@pytest.mark.filterwarnings("ignore:The epoch parameter")
@pytest.mark.parametrize(
    "schedule",
    [
        lambda o, n: schedulers.CosineAnnealingLR(o, n, eta_min=0.01),
        lambda o, n: schedulers.CosineAnnealingLR(o, n),
        lambda o, n: schedulers.LinearLR(o, 1, 0, n),
        lambda o, n: Wrapped(schedulers.PolynomialLR(o, n)),
        lambda o, n: Wrapped(schedulers.LambdaLR(o, lambda step: 0.9**step)),
        lambda o, n: schedulers.SequentialLR(o, [schedulers.LinearLR(o), schedulers.CosineAnnealingLR(o, n - 2)], [2]),
    ],
)
@pytest.mark.parametrize("lr", [1.0, 0.1])
def test_an_extended_schedule_goes_on_along_its_new_curve(folder, tmp_path, schedule, lr):
    expected, _ = rates(tmp_path / "from the start", 10, lambda o, _: schedule(o, 10), lr)
    rates(folder, 5, lambda o, _: schedule(o, 5), 1.0)
    assert rates(folder, 10, lambda o, _: schedule(o, 10), lr)[0] == pytest.approx(expected[5:])


def test_a_moved_run_may_have_its_own_path_in_its_config(folder, tmp_path):
    train(tmp_path / "old", 4, config={"out": tmp_path / "old"})
    (tmp_path / "old").rename(folder)
    assert min(train(folder, config={"out": folder})) == 5


def test_an_ema_that_is_added_later_starts_from_the_restored_weights(folder):
    train(folder, 4)
    with ds.Run(folder, allow_changes=["track"]) as run:
        model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout(), torch.nn.Linear(8, 1))
        run.track(ema=(ema := ds.EMA(model)), model=model)
        list(run.steps(until=5))
    assert torch.equal(ema.state_dict()["0.bias"], ds.load(folder, 4)["model"]["0.bias"])


def test_a_parameter_group_that_is_added_in_the_loop_gets_a_warning(folder):
    with pytest.warns(UserWarning, match="gained a parameter group") as caught, ds.Run(folder, save_every=1) as run:
        run.track(optimizer=(optimizer := torch.optim.SGD([torch.ones(1)])))
        for step in run.steps(until=3):
            if step == 2:
                optimizer.add_param_group({"params": [torch.ones(1)]})
    assert len(caught) == 1


@pytest.mark.parametrize("recorded", [True, False], ids=["recorded", "first release"])
def test_a_forgotten_keep_deletes_nothing_and_a_stricter_one_is_announced(folder, recorded, capsys):
    train(folder, 20, save_every=1, keep=ds.Keep(last=None))
    if not recorded:
        (folder / "starts.jsonl").write_bytes((folder / "starts.jsonl").read_bytes().replace(b'"keep"', b'"x"'))
    for until in (28, 30):
        train(folder, until, save_every=1)
        assert steps_in(folder) == [*range(1, 21), *range(until - 4, until + 1)]
    assert capsys.readouterr().err.count("The 20 that it has all stay") == 1

    def each(run, _):
        assert "deletes those of steps 1, 2, 3" in capsys.readouterr().err and len(steps_in(folder)) == 25

    train(folder, 31, keep=ds.Keep(last=2), each=each)
    assert steps_in(folder) == [30, 31]
    train(folder, 32, keep=ds.Keep(last=2))
    assert "it deletes" not in capsys.readouterr().err
