"""Training on several ranks. As a script under torchrun, each launch dies at the next of the points that it is given."""

import os
import signal
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

sys.path.insert(0, str(Path(__file__).parents[1]))
from harness import noisy_loader

import dalsegno as ds
from dalsegno.checkpoint import tensorfile


def network(strategy):
    """Its last layer has fewer rows than there are ranks, and each rank gathers its own batch statistics."""
    model = nn.Sequential(nn.Linear(4, 67), nn.BatchNorm1d(67), nn.Dropout(), nn.Linear(67, 33), nn.Linear(33, 1))
    if strategy == "ddp":
        return nn.parallel.DistributedDataParallel(model)
    if strategy != "plain":
        size = dist.get_world_size()
        shape, names = ((2, size // 2), ("copies", "shards")) if strategy == "hsdp" else ((size,), None)
        mesh = init_device_mesh("cpu", shape, mesh_dim_names=names)
        fully_shard(model[3], mesh=mesh)
        fully_shard(model, mesh=mesh)
    return model


def train(folder, strategy, until=9, *, each=None, loader=lambda: noisy_loader(batch_size=2), **options):
    with ds.Run(folder, **{"save_every": 2} | options) as run:
        model = network(strategy)
        optimizer = torch.optim.AdamW(model.parameters(), 0.01)
        ema, noise = ds.EMA(model, 0.5), torch.Generator().manual_seed(ds.ops.get_rank())
        run.track(model=model, optimizer=optimizer, ema=ema, noise=noise)
        for batch in run.steps(loader(), until=until):
            loss = (model(batch) - torch.rand(1, generator=noise)).square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            ema.update()
            run.log({"loss": loss})
            if run.every(3) and (strategy != "ddp" or ds.ops.is_primary()):
                with run.evaluating(), ema.applied():
                    run.log({"val/out": model(torch.ones(2, 4)).mean()})
            if each:
                each(run, model)
        run.save(pin="end")


def main(root, *deaths):
    """A death is `STRATEGY:step:N:RANK` or `STRATEGY:save:N:RANK`."""
    dist.init_process_group("gloo")
    write = tensorfile.write

    def reach(strategy, point, step):
        death = f"{strategy}:{point}:{step}:{dist.get_rank()}"
        mark = Path(root, death.replace(":", "-"))
        if death in deaths and not mark.exists():
            mark.touch()
            os.kill(os.getpid(), signal.SIGKILL)

    def write_and_die(path, state):
        write(path, state)
        reach(path.resolve().parents[2].name, "save", int(path.parent.name[-8:]))

    tensorfile.write = write_and_die
    for strategy in ("ddp", "fsdp"):
        train(Path(root, strategy), strategy, each=lambda run, _, strategy=strategy: reach(strategy, "step", run.step))
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
