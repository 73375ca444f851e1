"""Training on shuffled tar shards. It resumes exactly, at once, and with any number of workers.

dalsegno prepare recordings/ --out packed --shards 8
python examples/tar_shards.py runs/shards packed/shards/train WORKERS
"""

import io
import sys

import soundfile
import torch
from torch.nn import functional
from torch.utils.data import DataLoader

import dalsegno as ds

SAMPLES = 1024


def random_crop(sample):
    wave = torch.from_numpy(soundfile.read(io.BytesIO(sample["wav"]), dtype="float32")[0])
    start = torch.randint(len(wave) - SAMPLES + 1, ()).item()
    return wave[None, start : start + SAMPLES]


def main(folder, source, workers):
    with ds.Run(folder, save_every=10) as run:
        shards = ds.data.TarShards(source, random_crop)
        loader = DataLoader(shards, batch_size=4, sampler=ds.data.ShardSampler(shards), num_workers=int(workers))
        model = torch.nn.Conv1d(1, 1, 16)  # It predicts each sample from the 16 before it.
        optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
        run.track(model=model, optimizer=optimizer)
        for waves in run.steps(loader, until=40):
            loss = functional.l1_loss(model(waves[..., :-1]), waves[..., 16:])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            run.log({"loss": loss})


if __name__ == "__main__":
    main(*sys.argv[1:])
