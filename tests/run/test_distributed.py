"""Jobs of several real processes, over gloo on loopback."""

import json
import os
import signal
import sys
import time
import warnings
from contextlib import ExitStack

import pytest
import torch
import torch.distributed as dist
from harness import (
    ROOT,
    Crash,
    assert_same_run,
    bits,
    checkpoint,
    posix_only,
    python,
    rows,
    started,
    steps_in,
    wait_for,
)
from ranks import FRESH_STORE, LOOPBACK, family, on_ranks, rendezvous, torchrun
from scripts import job
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from torch.utils import data

import dalsegno as ds
from dalsegno.checkpoint import tensorfile
from dalsegno.recipes.api import registry
from dalsegno.recipes.engine import configure, live_report, training

pytestmark = posix_only


@pytest.fixture(autouse=True, scope="module")
def loopback():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", LOOPBACK)
        patch.setenv(FRESH_STORE, "1")
        yield


def _both_strategies(root):
    for strategy in ("ddp", "fsdp"):
        job.train(root / strategy, strategy)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    root = tmp_path_factory.mktemp("unbroken")
    assert on_ranks(3, _both_strategies, root) == [None] * 3
    return root


def test_torchrun_brings_a_killed_job_back_to_the_same_bits(unbroken, folder, preloaded):
    folder.mkdir()
    deaths = ["ddp:step:3:1", "ddp:save:6:2", "ddp:save:8:0", "fsdp:step:5:0", "fsdp:save:8:1"]
    python(*torchrun(*rendezvous(), "--nproc-per-node=3", "--max-restarts=5", job.__file__, folder, *deaths))
    assert len(list(folder.glob("*-*"))) == len(deaths)
    for strategy in ("ddp", "fsdp"):
        assert_same_run(folder / strategy, unbroken / strategy)
        assert not any(start.get("inexact") for start in rows(folder / strategy, "starts.jsonl"))


def test_two_agents_as_two_machines(unbroken, folder, preloaded):
    """One loses a worker, and later both are killed whole and started again."""
    folder.mkdir()

    def agents(stack):
        *common, host = rendezvous()
        words = (*common, "--nnodes=2", "--max-restarts=3")
        script = (job.__file__, folder, "ddp:step:5:2")
        shares = [(host, "--nproc-per-node=2"), ("--rdzv-conf=is_host=0", "--nproc-per-node=1")]
        return [stack.enter_context(started(*torchrun(*words, *share, *script))) for share in shares]

    with ExitStack() as stack:
        first, second = agents(stack)
        wait_for(lambda: steps_in(folder / "fsdp"), first)
        for process in [each for agent in (first, second) for each in family(agent)]:
            process.kill()
    assert steps_in(folder / "fsdp")[-1] < 9
    with ExitStack() as stack:
        for agent in agents(stack):
            output = agent.communicate(timeout=240)[0]
            assert agent.returncode == 0, output
    assert (folder / "ddp-step-5-2").exists()
    for strategy in ("ddp", "fsdp"):
        assert_same_run(folder / strategy, unbroken / strategy)


def test_what_is_alike_is_stored_once_and_what_differs_by_rank(unbroken):
    files = json.loads((checkpoint(unbroken / "ddp", 9) / "manifest.json").read_text())["files"]
    assert {name for name in files if "rank1" in name} == {"_rank1.model", "_rank1.ema", "_rank1.noise"}
    assert files["_rank1.model"]["bytes"] < files["model"]["bytes"] / 4
    sizes = [each["bytes"] for name, each in files.items() if "optimizer" in name]
    shards = [path.stat().st_size for path in checkpoint(unbroken / "fsdp", 9).glob("*optimizer*")]
    assert len(shards) == 3 and max(shards) < 0.5 * sum(sizes)
    for strategy in ("ddp", "fsdp"):
        job.network("plain").load_state_dict(ds.load(unbroken / strategy)["ema"])
        assert list(ds.load(unbroken / strategy)) == ["model", "optimizer", "ema", "noise"]


def whole(state):
    return torch.utils._pytree.tree_map_only(DTensor, DTensor.full_tensor, state)


def _restored(folder, strategy):
    with ds.Run(folder, allow_changes=["track.noise"]) as run:
        model = job.network(strategy)
        objects = {"model": model, "optimizer": torch.optim.AdamW(model.parameters(), 0.01), "ema": ds.EMA(model)}
        run.track(**objects)
        return {name: whole(each.state_dict()) for name, each in objects.items()}


def _trained(folder, strategy, until):
    held = {}
    with warnings.catch_warnings(record=True, action="always") as caught:
        job.train(folder, strategy, until, each=lambda _, model: held.update(whole(model.state_dict())))
    return held, [str(each.message) for each in caught]


def assert_equal(first, second):
    """Batch statistics differ by rank, and are rank 0's in both."""
    for name in ("model", "ema"):
        torch.testing.assert_close(dict(first[name]), dict(second[name]), rtol=0, atol=0)
    torch.testing.assert_close(first["optimizer"]["state"], second["optimizer"]["state"], rtol=0, atol=0)


def test_shards_of_two_ranks_load_on_any_number(folder, tmp_path, cli):
    live, _ = on_ranks(2, _trained, folder, "fsdp", 4)[0]
    saved = ds.load(folder)
    torch.testing.assert_close(dict(saved["model"]), live, rtol=0, atol=0)
    assert_equal(_restored(folder, "plain"), saved)
    for size, strategy in [(3, "fsdp"), (1, "fsdp"), (2, "ddp")]:
        found = on_ranks(size, _restored, folder, strategy)[0]
        found["model"] = {key.removeprefix("module."): value for key, value in found["model"].items()}
        assert_equal(found, saved)
    assert cli("export", folder, "--out", tmp_path / "a.pt")[0] == 0
    torch.testing.assert_close(torch.load(tmp_path / "a.pt"), saved["ema"], rtol=0, atol=0)

    live, told = on_ranks(4, _trained, folder, "hsdp", 6)[0]
    assert any("not exact to the bit: processes was 2 and is 4" in each for each in told)
    torch.testing.assert_close(dict(ds.load(folder)["model"]), live, rtol=0, atol=0)
    job.train(tmp_path / "alone", "plain", 2)
    assert_equal(on_ranks(2, _restored, tmp_path / "alone", "fsdp")[0], ds.load(tmp_path / "alone"))


def test_a_missing_shard_is_an_error_and_the_checkpoint_before_is_used(unbroken, folder, cli):
    assert cli("fork", unbroken / "fsdp", "--out", folder, "--at", 4)[0] == 0
    on_ranks(3, job.train, folder, "fsdp", 6)
    (checkpoint(folder, 6) / "_rank2.optimizer.safetensors").unlink()
    with pytest.raises(ds.CheckpointError, match="_rank2.optimizer.safetensors is missing"):
        ds.load(folder, 6)
    _, told = on_ranks(3, _trained, folder, "fsdp", 9)[0]
    assert any("is missing" in each and "resumes from step 4" in each for each in told)
    assert_same_run(folder, unbroken / "fsdp")


def _signalled(folder):
    def each(run, _):
        if (dist.get_rank(), run.step) == (2, 5):
            os.kill(os.getpid(), signal.SIGTERM)

    job.train(folder, "fsdp", each=each)


def test_a_signal_to_one_rank_makes_all_save_that_step_and_leave(unbroken, folder):
    assert [(type(each), each.code) for each in on_ranks(3, _signalled, folder)] == [(SystemExit, 75)] * 3
    assert steps_in(folder) == [2, 4, 5]
    assert on_ranks(3, job.train, folder, "fsdp") == [None] * 3
    assert_same_run(folder, unbroken / "fsdp")


def _crashing(folder):
    def each(run, _):
        if run.step == 5:
            raise Crash

    job.train(folder, "fsdp", each=each)


def test_values_that_a_failing_job_could_not_average_raise_no_alarm_on_resume(unbroken, folder):
    assert [type(each) for each in on_ranks(3, _crashing, folder)] == [Crash] * 3
    local, mean = rows(folder)[-1], rows(unbroken / "fsdp")[4]
    assert (local["step"], local["perf/primary_only"]) == (mean["step"], 1) and local["loss"] != mean["loss"]
    assert on_ranks(3, job.train, folder, "fsdp") == [None] * 3
    assert_same_run(folder, unbroken / "fsdp")


def _mostly_frozen(folder, strategy, until):
    with ds.Run(folder, save_every=1) as run:
        model = nn.Sequential(nn.Linear(4, 1536), nn.Linear(1536, 1536).requires_grad_(False))
        model = (
            fully_shard(model, mesh=init_device_mesh("cpu", (2,)))
            if strategy == "fsdp"
            else nn.parallel.DistributedDataParallel(model)
        )
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        run.track(model=model)
        for _ in run.steps(until=until):
            optimizer.zero_grad()
            model(torch.randn(2, 4)).square().mean().backward()
            optimizer.step()
        return whole(model.state_dict() if strategy == "fsdp" else model.module.state_dict())


@pytest.mark.parametrize(("strategy", "files"), [("ddp", 1), ("fsdp", 2)])
def test_frozen_weights_are_shared_between_checkpoints_on_every_rank(folder, strategy, files):
    on_ranks(2, _mostly_frozen, folder, strategy, 3)
    live = on_ranks(2, _mostly_frozen, folder, strategy, 6)[0]
    assert [path.stat().st_nlink > 1 for path in checkpoint(folder, 6).glob("*.frozen-*")] == [True] * files
    torch.testing.assert_close(dict(ds.load(folder)["model"]), dict(live), rtol=0, atol=0)


def _every_step(folder):
    with ds.Run(folder, save_every=1, keep=ds.Keep(last=1)) as run:
        run.track(own=(own := {}))
        for step in run.steps(until=200):
            own["value"] = torch.tensor([step, dist.get_rank()])
            if dist.get_rank() == 1 and step % 10 == 0:
                assert step - 2 <= ds.load(folder)["own"]["value"][0] < step
    with ds.Run(folder) as run:
        run.track(own=(own := {}))
        return own["value"].tolist()


def test_saving_every_step_and_keeping_one_shows_no_race(folder):
    assert on_ranks(3, _every_step, folder) == [[200, 0], [200, 1], [200, 2]]
    assert os.listdir(folder / "checkpoints") == ["step-00000200"]


def _one_sided(folder):
    rank = dist.get_rank()
    with ds.Run(folder, save_every="1s" if rank == 2 else None, keep=ds.Keep(None), best=ds.lowest("val/x")) as run:
        run.track(count=(count := {}), **{f"only_{rank}": {"rank": rank}})
        run.log({"before": rank})
        run.info("said once")
        for step in run.steps(until=100):
            count["step"] = step
            run.log({"rank": torch.tensor(rank), "same": 7, "nan": [0, float("nan"), 1][rank]})
            if rank == 1 and step in (3, 4):
                run.log({"val/x": step, "sound": ds.Audio(torch.zeros(80), 8000), "text": "from 1"})
            if rank == 1 and step == 6:
                run.save(pin="asked")
            if rank == 2 and step == 8:
                time.sleep(2.1)
            if rank == 2 and step == 10:
                run.stop()
        run.log({"after": rank * 2})
        if rank == 1:
            run.save(pin="late")
        run.log({"last": 5} if rank == 2 else {})
    return run.step


def test_what_one_rank_logs_or_asks_for_counts_for_all(folder):
    assert on_ranks(3, _one_sided, folder) == [10] * 3
    history, logged = ds.history(folder), rows(folder)
    assert [row["step"] for row in logged] == list(range(11))
    assert history["rank"] == dict.fromkeys(range(1, 11), 1.0) and history["val/x"] == {3: 3, 4: 4}
    assert (history["before"], history["after"], history["last"]) == ({0: 1}, {10: 2}, {10: 5})
    assert (repr(logged[5]["same"]), logged[5]["nan"], logged[3]["text"]["text"]) == ("7", "nan", "from 1")
    assert (folder / logged[4]["sound"]["path"]).is_file()
    assert {3, 6, 8, 10} <= set(steps_in(folder))
    assert [ds.load(folder, at).step for at in ("best", "asked", "late")] == [3, 6, 10]
    assert ds.load(folder).metrics["last"] == 5 and (folder / "log.txt").read_text("utf-8").count("said once") == 1
    assert on_ranks(3, _one_sided, folder) == [10] * 3


def _failing(folder, fault):
    def full(path, state):
        raise OSError(28, "No space left on device")

    def each(run, model):
        if (dist.get_rank(), run.step) == (2, 4):
            if fault == "disk":
                tensorfile.write = full
            elif fault == "nan":
                model.module[1].running_mean[0] = float("nan")
            else:
                raise KeyError("a bug")
        if run.step == 3:
            while not steps_in(folder):
                time.sleep(0.01)

    job.train(folder, "ddp", 100, each=each)


@pytest.mark.parametrize(
    ("fault", "message"),
    [("disk", "No space left on device on rank 2"), ("nan", "running_mean holds NaN"), ("bug", "lost contact")],
)
def test_a_failure_on_one_rank_fails_all(folder, fault, message):
    errors = on_ranks(3, _failing, folder, fault)
    assert all(isinstance(each, ds.Error) and message in str(each) for each in errors[: 2 + (fault != "bug")])
    assert os.listdir(folder / "checkpoints") == ["step-00000002"] and rows(folder)[-1]["step"] <= 6


def _apart(root):
    ds.Run(root / str(dist.get_rank()))


def test_ranks_that_do_not_share_the_folder_are_told_so(tmp_path):
    assert all("Rank 1 on" in str(each) and "all machines share" in str(each) for each in on_ranks(2, _apart, tmp_path))


class Uneven:
    """Shards itself, into batches whose size differs by rank."""

    def __iter__(self):
        own = list(range(dist.get_rank(), 22, 3))
        return iter([own[n : n + 1 + dist.get_rank() % 2] for n in range(0, 6, 2)])


class Counting:
    def __init__(self):
        self.count = 100 * dist.get_rank()

    def __iter__(self):
        while True:
            self.count += 1
            yield self.count

    def state_dict(self):
        return {"count": self.count}

    def load_state_dict(self, state):
        self.count = state["count"]


def _dealt(root):
    items, seen = list(range(22)), {}
    loaders = {
        "shuffled": lambda: data.DataLoader(items, 2, shuffle=True),
        "weighted": lambda: data.DataLoader(items, 2, sampler=data.WeightedRandomSampler([1] * 22, 22, False)),
        "buckets": lambda: data.DataLoader(items, batch_sampler=ds.data.BucketSampler([1] * 22, 2)),
        "distributed": lambda: data.DataLoader(items, 2, sampler=data.DistributedSampler(items, drop_last=True)),
        "uneven": lambda: data.DataLoader(items, batch_sampler=Uneven()),
        "stateful": Counting,
        "subset": lambda: data.DataLoader(data.Subset(items, range(dist.get_rank(), 21, 3)), 2, shuffle=True),
        "stream": lambda: [[each] for each in range(dist.get_rank(), 10, 3)],
    }
    for name, loader in loaders.items():
        for until in (2, 4):
            with ds.Run(root / name) as run:
                for batch in run.steps(loader(), until=until, epochs=1):
                    seen.setdefault(name, []).append(torch.as_tensor(batch).view(-1).tolist())
    return seen


def test_ranks_get_disjoint_items_and_equal_steps_also_across_a_resume(tmp_path):
    results = on_ranks(3, _dealt, tmp_path)
    totals = {
        "shuffled": 18,
        "weighted": 18,
        "buckets": 18,
        "distributed": 21,
        "uneven": 12,
        "stateful": 12,
        "subset": 21,
        "stream": 9,
    }
    for name, total in totals.items():
        items = [item for seen in results for batch in seen[name] for item in batch]
        assert len(items) == len(set(items)) == total and len({len(seen[name]) for seen in results}) == 1
    assert results[1]["stateful"] == [[101], [102], [103], [104]]


def _recipe(folder, name, *overrides):
    live_report._write_in_subprocess = lambda folder: None
    training.train_config(configure.build_config(name, None, overrides, preset="tiny"), folder)


def test_the_vocoder_under_torchrun_survives_a_killed_rank(folder, tmp_path, monkeypatch, preloaded):
    monkeypatch.delenv(FRESH_STORE)  # A recipe starts its own process group, and needs no such help.
    overrides = ("steps=12", "save_every=3", "batch_size=2")
    assert on_ranks(2, _recipe, tmp_path / "unbroken", "vocoder", *overrides) == [None] * 2
    launcher = ("-m", "torch.distributed.run", *rendezvous(), "--local-addr=127.0.0.1", "--nproc-per-node=2")
    command = ("-m", "dalsegno", "train", "vocoder", "--preset", "tiny", "--out", folder, *overrides)
    with started(*launcher, "--max-restarts=1", *command) as agent:
        wait_for(lambda: 6 in steps_in(folder), agent)
        family(agent)[2].kill()
        output = agent.communicate(timeout=240)[0]
    assert agent.returncode == 0 and output.count("The run is in") == 1 and FRESH_STORE not in output, output
    assert len(rows(folder, "starts.jsonl")) == 2 and (folder / "report.html").is_file()
    assert_same_run(folder, tmp_path / "unbroken")


def _every_recipe(root):
    for name in registry.recipe_names():
        _recipe(root / name, name, "steps=5", "batch_size=2")


def test_every_recipe_keeps_its_ranks_alike(tmp_path):
    assert on_ranks(2, _every_recipe, tmp_path) == [None] * 2
    for name in registry.recipe_names():
        files = json.loads((checkpoint(tmp_path / name, 5) / "manifest.json").read_text())["files"]
        own = [key for key in files if files[key]["rank"]]
        differing = [
            key
            for each in own
            for key in tensorfile._open_file(checkpoint(tmp_path / name, 5) / files[each]["file"]).tensors
        ]
        assert all("running_" in key for key in differing), (name, differing)
        assert rows(tmp_path / name, "starts.jsonl")[0]["processes"] == 2


def test_the_examples_resume_exactly(folder, monkeypatch, preloaded):
    monkeypatch.delenv(FRESH_STORE)
    names = ["with_accelerate", "with_fabric", "sharded", "with_accelerate+loader", "with_fabric+loader"]
    launcher = torchrun(
        *rendezvous(), "--nproc-per-node=3", "--max-restarts=1", preload=["accelerate", "lightning.fabric"]
    )
    assert FRESH_STORE in python(*launcher, ROOT / "tests/scripts/examples.py", folder, *names).stderr
    for name in names:
        assert_same_run(folder / name / "resumed", folder / name / "unbroken")
        assert rows(folder / name / "resumed", "starts.jsonl")[-1]["resume_check"]["steps"] == [11, 13]
        assert list(ds.load(folder / name / "resumed")["model"]) == ["0.weight", "0.bias", "3.weight", "3.bias"]
        assert rows(folder / name / "resumed", "starts.jsonl")[-1]["processes"] == 3


class Shuffling(data.RandomSampler):
    pass


def _warned_of(root):
    rank, found = dist.get_rank(), {}
    loaders = {
        "subclass": data.DataLoader(range(8), 2, sampler=Shuffling(range(8))),
        "sliced": data.DataLoader(list(range(rank, 16, 2)), 2),
        "said so": data.DataLoader(own := list(range(rank, 16, 2)), 2, sampler=data.DistributedSampler(own, 1, 0)),
        "uneven": [rank] * (4 + rank),
    }
    for name, loader in loaders.items():
        with warnings.catch_warnings(record=True, action="always") as caught, ds.Run(root / name) as run:
            ends = [run.step for _ in run.steps(loader, until=9) if run.epoch_ended]
        found[name] = " ".join(str(each.message) for each in caught), ends
    return found


def test_data_that_is_not_divided_as_it_seems_is_warned_of_and_epochs_end_together(tmp_path):
    first, second = on_ranks(2, _warned_of, tmp_path)
    assert "same first batch" in first["subclass"][0] and "list different items" in first["sliced"][0]
    assert first["said so"] == ("", [4, 8])
    assert "differ in length" in first["uneven"][0] and first["uneven"][1] == second["uneven"][1] == [4, 8]


def _one_epoch(folder, until):
    loader = data.DataLoader(range(24), 2, sampler=data.DistributedSampler(range(24), shuffle=False))
    with ds.Run(folder) as run:
        return [item for batch in run.steps(loader, until=until, epochs=1) for item in batch.tolist()]


def test_a_distributed_sampler_keeps_its_place_on_another_number_of_ranks(folder):
    seen = [*on_ranks(2, _one_epoch, folder, 3), *on_ranks(3, _one_epoch, folder, None)]
    assert sorted(item for each in seen for item in each) == list(range(24))


class Odd(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.turn = nn.Embedding(5, 4, sparse=True), nn.Parameter(torch.randn(4, dtype=torch.cfloat))
        self.rest = job.network("plain")

    def forward(self, batch):
        return self.rest((batch * self.turn).abs() + self.table.weight[0].detach()) + self.table(torch.tensor(1)).sum()


def _bare(root):
    for name, build, options in [
        ("odd", Odd, {}),
        ("static", lambda: job.network("plain"), {"static_graph": True, "find_unused_parameters": True}),
    ]:
        for start, until in [("unbroken", 6), ("resumed", 3), ("resumed", 6)]:
            with ds.Run(root / name / start) as run:
                run.track(model=(model := build()), optimizer=(optimizer := torch.optim.SGD(model.parameters(), 0.01)))
                wrapper = nn.parallel.DistributedDataParallel(model, **options)
                for step in run.steps(until=until):
                    optimizer.zero_grad()
                    wrapper(torch.randn(3, 4)).square().mean().backward()
                    optimizer.step()
                    if step == 2 and dist.get_rank() == 0:
                        with run.evaluating():
                            wrapper(torch.ones(2, 4))


def test_the_model_inside_ddp_may_be_tracked_whatever_its_gradients(tmp_path):
    assert on_ranks(3, _bare, tmp_path) == [None] * 3
    for name in ("odd", "static"):
        assert bits(tmp_path / name / "resumed") == bits(tmp_path / name / "unbroken")


def _accumulating(root):
    for strategy in ("ddp", "fsdp"):
        for start, until in [("unbroken", 11), ("resumed", 2), ("resumed", 6), ("resumed", 10), ("resumed", 11)]:
            with ds.Run(root / strategy / start) as run:
                model, scaler = job.network(strategy), torch.amp.GradScaler("cpu", enabled=strategy == "ddp")
                run.track(model=model, optimizer=(optimizer := torch.optim.Adam(model.parameters())), scaler=scaler)
                for step in run.steps(until=until):
                    with model.no_sync() if step % 4 and strategy == "ddp" else ExitStack():
                        scaler.scale(model(torch.randn(3, 4)).square().mean()).backward()
                    if step % 4 == 0:
                        scaler.step(optimizer)
                        scaler.update()
                        optimizer.zero_grad()


def test_each_rank_gets_its_own_pending_gradients_back(tmp_path):
    assert on_ranks(3, _accumulating, tmp_path) == [None] * 3
    for strategy in ("ddp", "fsdp"):
        assert bits(tmp_path / strategy / "resumed") == bits(tmp_path / strategy / "unbroken")
        assert "_rank2._gradients.safetensors" in bits(tmp_path / strategy / "resumed")[1]


class Schedule:
    def __init__(self, optimizer):
        self.state_dict = lambda: {"inner": optimizer.state_dict()}
        self.load_state_dict = lambda state: optimizer.load_state_dict(state["inner"])


def _wrapped(root):
    meshes = init_device_mesh("cpu", (2, 1), mesh_dim_names=("all", "own"))
    for name in ("all", "own"):
        for start, until in [("unbroken", 4), ("resumed", 2), ("resumed", 4)]:
            with ds.Run(root / name / start) as run:
                model = fully_shard(nn.Linear(4, 3), mesh=meshes[name])
                ds.warm_start(model, nn.Linear(4, 3).state_dict())
                run.track(model=model, schedule=Schedule(optimizer := torch.optim.Adam(model.parameters())))
                for _ in run.steps(until=until):
                    optimizer.zero_grad()
                    model(torch.randn(2, 4)).square().sum().backward()
                    optimizer.step()


def test_sharded_state_inside_another_object_and_on_separate_meshes(tmp_path):
    assert on_ranks(2, _wrapped, tmp_path) == [None] * 2
    for name in ("all", "own"):
        assert bits(tmp_path / name / "resumed") == bits(tmp_path / name / "unbroken")
        assert ds.load(tmp_path / name / "resumed")["model"]["weight"].shape == (3, 4)


def _destroyed_early(root):
    write = tensorfile.write
    tensorfile.write = lambda *arguments: (time.sleep(0.2), write(*arguments))
    late, broken = ds.Run(root / "late"), ds.Run(root / "broken", save_every=2)
    list(late.steps(until=1))
    late.log({"val/x": dist.get_rank()})
    broken.track(counts={})
    for step in broken.steps():
        if step == 3:
            break
    dist.destroy_process_group()
    with warnings.catch_warnings(record=True, action="always") as caught:
        broken.close()
        late.close()
    return " ".join(str(each.message) for each in caught)


def test_a_group_that_is_destroyed_before_closing_costs_no_checkpoint_and_nothing_unsaid(tmp_path):
    assert "What rank 1 logged outside the loop (val/x)" in on_ranks(2, _destroyed_early, tmp_path)[1]
    assert steps_in(tmp_path / "broken") == [2] and ds.load(tmp_path / "late").metrics["val/x"] == 0


def _reset_best_on_rank_1(root):
    for when in ("before", 2, "after"):
        for until in (2, 4):
            with ds.Run(root / str(when), best=ds.lowest("val")) as run:
                is_mine = dist.get_rank() == 1
                if is_mine and when == "before" and run.resumed:
                    run.reset_best()
                for step in run.steps(until=until):
                    run.log({"val": step})
                    if is_mine and when == step:
                        run.reset_best()
                if is_mine and when == "after" and until == 2:
                    run.reset_best()


def _out_of_time_on_rank_1(root):
    _reset_best_on_rank_1(root)
    job.train(root / "limited", "ddp", time_limit=0 if dist.get_rank() == 1 else "1h")


def test_a_reset_of_the_best_and_a_time_limit_on_one_rank_count_for_all(folder):
    assert [(type(each), each.code) for each in on_ranks(2, _out_of_time_on_rank_1, folder)] == [(SystemExit, 75)] * 2
    assert [ds.load(folder / name, at="best").step for name in ("before", "2", "after")] == [3, 3, 3]
    assert steps_in(folder / "limited") == [1]
    assert rows(folder / "limited", "starts.jsonl")[-1]["outcome"] == "interrupted by the time limit"


def _nan_on_rank_1(folder):
    with ds.Run(folder) as run:
        for _ in run.steps(job.noisy_loader(batch_size=2), until=6):
            run.log({"loss": torch.tensor(torch.nan if run.step + ds.ops.get_rank() > 3 else 1.0)})
            if run.step == 3:
                indices = run.indices
    return indices


def test_a_loss_that_is_not_finite_is_traced_to_its_ranks_batch(folder):
    _, indices = on_ranks(2, _nan_on_rank_1, folder)
    text = (folder / "log.txt").read_text("utf-8")
    assert f"nan at step 3. That step's batch had these indices: on rank 1, {indices}." in text
    assert text.count("became") == 1


def test_replay_names_the_clip_and_its_rank(folder, tmp_path, cli, preloaded):
    (clips := tmp_path / "clips").mkdir()
    for index in range(24):  # The silent one is in the fourth batch, which rank 1 has in step 2.
        ds.audio.save(clips / f"{index:02d}.wav", torch.arange(600.0).mul(index + 1).sin() / 9 * (index != 13), 8000)
    command = torchrun("--standalone", "--nproc-per-node=2", ROOT / "tests/scripts/planted.py", clips, folder, "ddp")
    python(*command, status=1)
    status, text, errors = cli("replay", folder, "--step", 2, "--", sys.executable, *command)
    assert status == 0 and "matches the log to the bit, in all values of 2 steps" in text, text + errors
    assert text.count("Responsible") == 1 and f"Responsible: {clips / '13.wav'} (item 2 on rank 1, index 13)" in text
