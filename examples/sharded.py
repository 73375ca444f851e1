"""FSDP2 under torchrun: torchrun --standalone --nproc-per-node 2 examples/sharded.py runs/sharded"""

import os
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.utils.data import DataLoader, TensorDataset

import dalsegno as ds


def train(folder, steps=40):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    with ds.Run(folder, save_every=10) as run:
        inputs = torch.randn(256, 16)
        loader = DataLoader(TensorDataset(inputs, inputs.sin()), batch_size=8, shuffle=True)  # The run deals it out.
        model = nn.Sequential(nn.Linear(16, 64), nn.GELU(), nn.Dropout(0.1), nn.Linear(64, 16)).to(device)
        fully_shard(model, mesh=init_device_mesh(device, (dist.get_world_size(),)))  # Or wrap it in DDP.
        optimizer = torch.optim.AdamW(model.parameters(), 1e-2)
        run.track(model=model, optimizer=optimizer)
        for x, y in run.steps(loader, until=steps):
            loss = nn.functional.mse_loss(model(x.to(device)), y.to(device))
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            run.log({"loss": loss})  # The mean over the ranks is recorded.


if __name__ == "__main__":
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if torch.cuda.is_available() else "gloo")
    train(sys.argv[1])
    dist.destroy_process_group()
