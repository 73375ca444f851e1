"""Accelerate has the devices and the precision, and `Run` the rest: python examples/with_accelerate.py runs/a"""

import sys

import torch
from accelerate import Accelerator
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import dalsegno as ds


def train(folder, steps=40):
    accelerator = Accelerator(cpu=not torch.cuda.is_available())  # First: it starts the process group.
    with ds.Run(folder, save_every=10) as run:
        inputs = torch.randn(256, 16)
        # The run deals out a plain loader, and skips to its place. A prepared one works too, but is read again.
        loader = DataLoader(TensorDataset(inputs, inputs.sin()), batch_size=8, shuffle=True)
        model = nn.Sequential(nn.Linear(16, 64), nn.GELU(), nn.Dropout(0.1), nn.Linear(64, 16))
        model, optimizer = accelerator.prepare(model, torch.optim.AdamW(model.parameters(), 1e-2))
        run.track(model=model, optimizer=optimizer)  # In float16, also scaler=accelerator.scaler.
        for batch in run.steps(loader, until=steps):
            x, y = ds.ops.to_device(batch, accelerator.device)
            loss = nn.functional.mse_loss(model(x), y)
            accelerator.backward(loss)
            optimizer.step()
            optimizer.zero_grad()
            run.log({"loss": loss})


if __name__ == "__main__":
    train(sys.argv[1])
