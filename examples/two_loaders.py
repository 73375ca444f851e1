"""Semi-supervised training on two loaders, each with epochs of its own: python examples/two_loaders.py runs/two"""

import sys

import torch
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

import dalsegno as ds


def main(folder):
    with ds.Run(folder, save_every=20) as run:
        labelled, unlabelled = torch.randn(64, 8), torch.randn(400, 8)
        loaders = {
            "paired": DataLoader(
                TensorDataset(labelled, labelled.sum(1, keepdim=True).sin()), batch_size=8, shuffle=True
            ),
            "unpaired": DataLoader(unlabelled, batch_size=32, shuffle=True),
        }
        model = torch.nn.Sequential(torch.nn.Linear(8, 64), torch.nn.GELU(), torch.nn.Linear(64, 1))
        optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
        run.track(model=model, optimizer=optimizer)
        for batches in run.steps(loaders, epochs=8):  # These are epochs of the first loader.
            (x, y), other = batches["paired"], batches["unpaired"]
            supervised = functional.mse_loss(model(x), y)
            consistency = functional.mse_loss(model(other + 0.1 * torch.randn_like(other)), model(other).detach())
            optimizer.zero_grad()
            (supervised + consistency).backward()
            optimizer.step()
            run.log({"loss": {"supervised": supervised, "consistency": consistency}})


if __name__ == "__main__":
    main(*sys.argv[1:])
