"""Pretraining, and then fine-tuning a new head on other data: python examples/two_stages.py runs/stages"""

import sys

import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

import dalsegno as ds


def main(folder):
    with ds.Run(folder, save_every=10) as run:
        encoder, decoder = nn.Sequential(nn.Linear(8, 32), nn.GELU()), nn.Linear(32, 8)
        optimizer = torch.optim.AdamW([*encoder.parameters(), *decoder.parameters()], lr=1e-2)
        run.track(encoder=encoder, decoder=decoder, pretraining_optimizer=optimizer)
        for x in run.steps(DataLoader(torch.randn(400, 8), batch_size=32, shuffle=True), epochs=2):
            loss = functional.mse_loss(decoder(encoder(functional.dropout(x, 0.2))), x)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            run.log({"loss/reconstruction": loss})
        run.save(pin="pretrained")

        # A launch that resumes in the second stage runs these lines too, and then restores all that is tracked.
        encoder.requires_grad_(False)
        head, inputs = nn.Linear(32, 1), torch.randn(64, 8)
        optimizer = torch.optim.AdamW(head.parameters(), lr=1e-2)
        run.track(head=head, optimizer=optimizer)
        loader = DataLoader(TensorDataset(inputs, inputs.sum(1, keepdim=True)), batch_size=8, shuffle=True)
        for x, y in run.steps(loader, until=run.step + 40):
            loss = functional.mse_loss(head(encoder(x)), y)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            run.log({"loss/regression": loss})


if __name__ == "__main__":
    main(*sys.argv[1:])
