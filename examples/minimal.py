"""The least that a loop needs. Kill it at any moment, and run it again: python examples/minimal.py runs/minimal"""

import sys

import torch
from torch.utils.data import DataLoader, TensorDataset

import dalsegno as ds


def main(folder):
    with ds.Run(folder, save_every=50) as run:
        inputs = torch.randn(256, 8)
        loader = DataLoader(TensorDataset(inputs, inputs.sum(1, keepdim=True).sin()), batch_size=32, shuffle=True)
        model = torch.nn.Sequential(torch.nn.Linear(8, 64), torch.nn.GELU(), torch.nn.Linear(64, 1))
        optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
        run.track(model=model, optimizer=optimizer)
        for x, y in run.steps(loader, until=200):
            loss = torch.nn.functional.mse_loss(model(x), y)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            run.log({"loss": loss})


if __name__ == "__main__":  # A loader's workers import this file again on Windows and macOS.
    main(*sys.argv[1:])
