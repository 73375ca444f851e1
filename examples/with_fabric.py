"""Lightning Fabric has the devices and the precision, and `Run` the rest: python examples/with_fabric.py runs/f"""

import sys

import torch
from lightning.fabric import Fabric
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import dalsegno as ds


def train(folder, steps=40):
    fabric = Fabric(devices=ds.ops.get_world_size())  # Under torchrun on one machine, that is its number of processes.
    fabric.launch()  # First: it starts the process group.
    with ds.Run(folder, save_every=10) as run:
        inputs = torch.randn(256, 16)
        # The run deals out a plain loader, and skips to its place. One that is set up works too, but is read again.
        loader = DataLoader(TensorDataset(inputs, inputs.sin()), batch_size=8, shuffle=True)
        model = nn.Sequential(nn.Linear(16, 64), nn.GELU(), nn.Dropout(0.1), nn.Linear(64, 16))
        model, optimizer = fabric.setup(model, torch.optim.AdamW(model.parameters(), 1e-2))
        run.track(model=model, optimizer=optimizer)  # In 16-mixed, also precision=fabric.strategy.precision.
        for batch in run.steps(loader, until=steps):
            x, y = fabric.to_device(batch)
            loss = nn.functional.mse_loss(model(x), y)
            fabric.backward(loss)
            optimizer.step()
            optimizer.zero_grad()
            run.log({"loss": loss})


if __name__ == "__main__":
    train(sys.argv[1])
