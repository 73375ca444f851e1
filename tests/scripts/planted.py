"""A user's own loop over WAV files: planted.py FOLDER RUN [STYLE]. Its epoch is 60 steps of 4 clips, in a fixed order."""

import sys
from pathlib import Path

import soundfile
import torch
from torch import nn
from torch.utils.data import DataLoader

import dalsegno as ds


class Waves:
    sample_rate = 8000

    def __init__(self, folder):
        self.paths = sorted(Path(folder).glob("*.wav"))

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        wave = torch.from_numpy(soundfile.read(self.paths[index], dtype="float32")[0])
        start = torch.randint(100, ())
        return wave[start : start + 480]


class Normalize(nn.Module):
    def forward(self, wave):
        return wave / wave.std(-1, keepdim=True)  # NaN for silence.


class Witness:
    """A sink that leaves a file for each launch that starts it."""

    def __init__(self, path):
        self.path = path

    def start(self, folder, config, step):
        self.path.touch()

    def write(self, row):
        pass

    def close(self):
        pass


def collate(waves):
    return torch.stack(waves[::-1])  # As one that sorts by length, it does not keep the items' order.


def main(data, folder, style="plain"):
    if style == "ddp":
        torch.distributed.init_process_group("gloo")
    with ds.Run(folder, {"out": str(folder)}, save_every=20, sinks=[Witness(Path(data, "sink"))]) as run:
        model = nn.Sequential(Normalize(), nn.Linear(480, 16), nn.Dropout(0.1), nn.Linear(16, 480))
        if style == "ddp":
            model = nn.parallel.DistributedDataParallel(model)
        run.track(model=model, optimizer=(optimizer := torch.optim.SGD(model.parameters(), 0.01, momentum=0.5)))
        loader = DataLoader(Waves(data), 4, collate_fn=torch.stack if style == "assert" else collate)
        for wave in run.steps(list(loader) if style == "list" else loader, epochs=1):
            loss = (model(wave) - wave).square().mean()
            run.log({"loss": loss})
            assert style != "assert" or loss.isfinite(), "the loss is broken"
            loss.backward()
            if run.every(3):
                optimizer.step()
                optimizer.zero_grad()
    Path(data, "after the loop").touch()


if __name__ == "__main__":
    main(*sys.argv[1:])
