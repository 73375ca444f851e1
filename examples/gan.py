"""A complete GAN loop that learns to clean noisy tones.

    python examples/gan.py runs/gan [key=value ...]

Kill it at any moment and run it again, with any number of workers: it ends with the same weights.
"""

import random
import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn.utils.parametrizations import spectral_norm
from torch.utils.data import DataLoader, Dataset

import dalsegno as ds

RATE = 8000


class Tones(Dataset):
    """Noisy and clean crops. It draws from all three global generators, which dalsegno seeds for each item."""

    def __init__(self, pitches, segment):
        time = torch.arange(RATE) / RATE
        self.waves = [sum(0.3 / k * torch.sin(2 * torch.pi * k * pitch * time) for k in (1, 2, 3)) for pitch in pitches]
        self.segment = segment

    def __len__(self):
        return len(self.waves)

    def __getitem__(self, index):
        start = random.randrange(RATE - self.segment)
        clean = self.waves[index][start : start + self.segment] * np.random.uniform(0.5, 1.5)
        return clean + 0.1 * torch.randn_like(clean), clean


def collate(items):
    """Gives each batch a random length and polarity."""
    length, sign = random.randint(len(items[0][0]) // 2, len(items[0][0])), 2 * torch.randint(2, ()) - 1
    return [sign * torch.stack(waves)[:, None, :length] for waves in zip(*items, strict=True)]


def build():
    generator = nn.Sequential(
        nn.Conv1d(1, 16, 15, padding=7), nn.GELU(), nn.Dropout(0.1), nn.Conv1d(16, 1, 15, padding=7)
    )
    discriminator = nn.Sequential(
        spectral_norm(nn.Conv1d(1, 16, 15, 4)), nn.LeakyReLU(), spectral_norm(nn.Conv1d(16, 1, 5))
    )
    return generator, discriminator


def descend(optimizer, scheduler, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    scheduler.step()


def main(folder, *overrides):
    config = ds.load_config(Path(__file__).with_suffix(".yaml"), overrides)
    to_mel = ds.audio.MelTransform(
        ds.audio.Mel(sample_rate=RATE, n_fft=256, win_length=256, hop_length=64, n_mels=40, f_max=None)
    )
    with ds.Run(
        folder, config, save_every=config.save_every, best=ds.lowest("val/error"), allow_changes=["epochs", "workers"]
    ) as run:
        # Everything is built inside the run, which has seeded the generators.
        tones, held_out = Tones(range(100, 400, 5), config.segment), Tones([222], RATE // 2)
        # Workers that persist spare Windows and macOS some seconds in every epoch.
        workers = {"num_workers": config.workers, "persistent_workers": config.workers > 0}
        loader = DataLoader(tones, config.batch_size, shuffle=True, collate_fn=collate, **workers)
        g, d = build()
        opt_g, opt_d = (torch.optim.AdamW(net.parameters(), config.optim.lr, betas=(0.8, 0.99)) for net in (g, d))
        sched_g, sched_d = (
            torch.optim.lr_scheduler.StepLR(opt, config.optim.halve_every, 0.5) for opt in (opt_g, opt_d)
        )
        ema = ds.EMA(g, decay=0.9)
        run.track(g=g, d=d, opt_g=opt_g, opt_d=opt_d, sched_g=sched_g, sched_d=sched_d, ema=ema)

        for noisy, clean in run.steps(loader, epochs=config.epochs):
            fake = g(noisy)
            loss_d = (d(clean) - 1).square().mean() + d(fake.detach()).square().mean()
            descend(opt_d, sched_d, loss_d)
            loss_g = (d(fake) - 1).square().mean() + 20 * (fake - clean).abs().mean()
            descend(opt_g, sched_g, loss_g)
            ema.update()
            run.log({"loss": {"generator": loss_g, "discriminator": loss_d}})

            if run.every(25) or run.last:
                with run.evaluating(), ema.applied():
                    given, wanted = held_out[0]  # The same crop and noise every time.
                    output = g(given[None])[0]
                run.log(
                    {
                        "val/error": (output - wanted).abs().mean(),
                        "val/sample": ds.Audio(output, RATE),
                        "val/spectrogram": ds.Spectrogram(to_mel(output), target=to_mel(wanted)),
                    }
                )

    best = ds.load(folder, at="best")
    print(f"The lowest held-out error was {best.metrics['val/error']:.4f}, at step {best.step}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
