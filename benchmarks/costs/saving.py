"""Saving and resuming 1 GB: a transformer of 85M parameters, with AdamW."""

import multiprocessing
import os
import resource
import shutil
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import accelerate
import lightning
import psutil
import torch
import torch.distributed.checkpoint as dcp
from timing import Row, column, interleaved, timed

import dalsegno as ds
from dalsegno.checkpoint.snapshots import allocate_pages


def build(*, stepped=True):
    model = torch.nn.Sequential(*(torch.nn.TransformerEncoderLayer(768, 12, 3072) for _ in range(12)))
    optimizer = torch.optim.AdamW(model.parameters())
    for weight in model.parameters() if stepped else ():
        weight.grad = torch.randn_like(weight)
        optimizer.step()
        weight.grad = None
    return model, optimizer


def change(model, optimizer):
    """As a step does to every tensor. What has not changed would be left out of a save."""
    for weight in model.parameters():
        for tensor in (weight, optimizer.state[weight]["exp_avg"], optimizer.state[weight]["exp_avg_sq"]):
            tensor.detach().view(-1)[0] += 1


def size_of(model):
    return 3 * sum(weight.nbytes for weight in model.parameters())


def peer_saves(model, optimizer, out):
    """For each peer, the call that saves into `out`, and if it works in the background, the call that waits for it."""
    accelerator, fabric = accelerate.Accelerator(cpu=True), lightning.Fabric(accelerator="cpu")
    accelerator.prepare(model, optimizer)

    def state():
        return {"model": model.state_dict(), "optimizer": optimizer.state_dict()}

    return {
        "`dcp.async_save`": [
            lambda: dcp.async_save(state(), checkpoint_id=out, no_dist=True),
            lambda future: future.result(),
        ],
        "Accelerate": [lambda: accelerator.save_state(out)],
        "`torch.save`": [lambda: torch.save(state(), out / "a.pt")],
        "Fabric": [lambda: fabric.save(out / "a.ckpt", {"model": model, "optimizer": optimizer})],
    }


def clear_saves(scratch, out):
    for folder in (out, scratch / "run/checkpoints"):
        shutil.rmtree(folder, ignore_errors=True)
    out.mkdir()


def saves(test_data, scratch):
    model, optimizer = build()
    source, copy = torch.randn(size_of(model) // 4), torch.zeros(size_of(model) // 4)
    out = scratch / "out"
    peers = peer_saves(model, optimizer, out)

    def plain_write():
        with (out / "plain").open("wb", buffering=0) as file:
            file.write(source.numpy())
            os.fsync(file.fileno())

    def contestant(start, finish=None):
        """It gives the seconds until `start` has returned, and until `finish` has too."""

        def turn():
            clear_saves(scratch, out)
            change(model, optimizer)
            os.sync()
            began = time.perf_counter()
            started = start()
            stall = time.perf_counter() - began
            if finish:
                finish(started)
            return stall, time.perf_counter() - began if finish else None

        return turn

    with ds.Run(scratch / "run", save_every=1) as run:
        run.track(model=model, optimizer=optimizer)
        loop = run.steps()
        next(loop)
        results = interleaved(
            7,
            {
                "ours": contestant(lambda: next(loop), lambda _: run._coordinator.wait()),
                "one copy": contestant(lambda: copy.copy_(source)),
                "write and fsync": contestant(plain_write, lambda _: None),
                **{name: contestant(*calls) for name, calls in peers.items()},
            },
        )
        run.stop()
        next(loop, None)
    stalls = column(results, 0)
    del stalls["write and fsync"]
    yield Row("The loop's stall to save 1 GB", stalls, 1.15)
    yield Row("Until that is on the disk", column(results, 1), 1.25)


def whole_saves(test_data, scratch):
    """The time that a loop of AdamW's steps loses to a save: its stall, and all until the files are on the disk."""
    model, optimizer = build()
    for weight in model.parameters():
        weight.grad = torch.randn_like(weight)
    pages = allocate_pages(size_of(model))
    source, copy = torch.from_numpy(pages).view(torch.float32).normal_(), torch.zeros(len(pages) // 4)
    out, step = scratch / "out", timed(optimizer.step)
    peers = peer_saves(model, optimizer, out)

    def bare_write(_):
        """It needs almost no CPU time. But a virtual machine's disk may be imitated on the machine's own cores."""
        direct = getattr(os, "O_DIRECT", 0)
        with open(out / "bare", "wb", buffering=0, opener=lambda path, flags: os.open(path, flags | direct)) as file:
            file.write(pages)

    def contestant(start, finish=lambda _: None):
        def turn():
            clear_saves(scratch, out)
            os.sync()
            usual = [step() for _ in range(2)]
            began = time.perf_counter()
            started = start()
            stall = time.perf_counter() - began
            written = waiter.submit(lambda: (finish(started), os.sync()))
            meanwhile = [step()]
            while not written.done():
                meanwhile.append(step())
            written.result()
            usual += [step() for _ in range(2)]
            return stall + sum(meanwhile) - len(meanwhile) * statistics.mean(usual)

        return turn

    with ds.Run(scratch / "run", save_every=1) as run, ThreadPoolExecutor(1) as waiter:
        run.track(model=model, optimizer=optimizer)
        loop = run.steps()
        next(loop)
        results = interleaved(
            5,
            {
                "ours": contestant(lambda: next(loop), lambda _: run._coordinator.wait()),
                "one copy": timed(lambda: copy.copy_(source)),
                "the disk alone": contestant(lambda: None, bare_write),
                **{name: contestant(*calls) for name, calls in peers.items()},
            },
        )
        run.stop()
        next(loop, None)
    yield Row("All that the loop loses to a save of 1 GB: the stall, and slower steps", results, 2.5)
    beyond = [ours - disk for ours, disk in zip(results["ours"], results["the disk alone"], strict=True)]
    yield Row("The same, less what the disk alone takes", {"ours": beyond, "one copy": results["one copy"]}, None)


def frozen_saves(test_data, scratch):
    """The same layers, 1 GB of them frozen, with an adapter of 10 MB. Each save follows an update of it."""

    def build_adapted(frozen):
        base = torch.nn.Sequential(*(torch.nn.TransformerEncoderLayer(768, 12, 3072) for _ in range(36)))
        adapter = torch.nn.ParameterList(torch.randn(45, 768) for _ in range(72))
        model = torch.nn.ModuleDict({"base": base.requires_grad_(not frozen), "adapter": adapter})
        return model, torch.optim.SGD(adapter.parameters())

    def files_in(folder):
        return {(each.st_ino, each.st_mtime_ns): each.st_size for each in map(os.stat, folder.rglob("*"))}

    def contestant(folder, changing, start, finish=lambda: None):
        """It gives the loop's stall, and the bytes of the files that are new or were written again."""

        def turn():
            for weight in changing.parameters():
                weight.data.view(-1)[0] += 1
            os.sync()
            before, began = files_in(folder), time.perf_counter()
            start()
            stall = time.perf_counter() - began
            finish()
            return stall, sum(size for key, size in files_in(folder).items() if key not in before)

        return turn

    def ours(stack, name, model, optimizer, changing):
        run = stack.enter_context(ds.Run(scratch / name, save_every=1, keep=ds.Keep(last=2)))
        run.track(model=model, optimizer=optimizer)
        loop = run.steps()
        next(loop)
        turn = contestant(scratch / name / "checkpoints", changing, lambda: next(loop), run._coordinator.wait)
        stack.callback(lambda: (run.stop(), next(loop, None)))
        for _ in range(2):  # The first saves write the frozen weights.
            turn()
        return turn

    (model, optimizer), (trained, its_optimizer) = build_adapted(frozen=True), build_adapted(frozen=False)
    accelerator, fabric = accelerate.Accelerator(cpu=True), lightning.Fabric(accelerator="cpu")
    accelerator.prepare(model, optimizer)
    (out := scratch / "out").mkdir()
    with ExitStack() as stack:
        state = {"model": model, "optimizer": optimizer}
        results = interleaved(
            7,
            {
                "ours": ours(stack, "frozen", model, optimizer, model.adapter),
                "our full save": ours(stack, "full", trained, its_optimizer, trained),
                "Accelerate": contestant(out, model.adapter, lambda: accelerator.save_state(out)),
                "Lightning Fabric": contestant(out, model.adapter, lambda: fabric.save(out / "a.ckpt", state)),
            },
        )
    yield Row("The loop's stall to save 10 MB trained beside 1 GB frozen", column(results, 0), 1 / 20)
    yield Row("The bytes that this writes", column(results, 1), 1 / 20, "bytes")


def _memory_of_saving(folder):
    model, optimizer = build()
    before = psutil.Process().memory_info().rss
    with ds.Run(folder, save_every=1, keep=ds.Keep(last=1)) as run:
        run.track(model=model, optimizer=optimizer)
        for _ in run.steps(until=3):
            change(model, optimizer)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return peak - before, size_of(model)


def memory(test_data, scratch):
    # A process's peak starts from that of its parent, so this comes before all else.
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        extra, size = pool.apply(_memory_of_saving, [scratch / "run"])
    yield Row("Extra memory at the peak of three saves", {"ours": [extra], "the state": [size]}, 1.1, "bytes")


def resumes(test_data, scratch):
    model, optimizer = build()
    torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, scratch / "a.pt")
    with ds.Run(scratch / "run") as run:
        run.track(model=model, optimizer=optimizer)
        list(run.steps(until=1))
    os.sync()

    def ours():
        optimizer.state.clear()
        began = time.perf_counter()
        with ds.Run(scratch / "run") as run:
            run.track(model=model, optimizer=optimizer)
            assert run.resumed and optimizer.state
            return time.perf_counter() - began

    def theirs():
        optimizer.state.clear()
        began = time.perf_counter()
        state = torch.load(scratch / "a.pt")
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        return time.perf_counter() - began

    results = interleaved(7, {"ours": ours, "`torch.load` and `load_state_dict`, unverified": theirs})
    yield Row("Resume 1 GB, verified", results, 1)
