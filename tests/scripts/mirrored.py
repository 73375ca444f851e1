"""A fine-tuning job with a mirror: mirrored.py FOLDER URL STEPS [SECONDS_PER_STEP]. Its saves are some megabytes."""

import random
import sys
import time

import torch

import dalsegno as ds

folder, url, steps, *pause = sys.argv[1:]
with ds.Run(folder, save_every=5, keep=ds.Keep(last=3), best=ds.lowest("val/loss"), mirror=url or None) as run:
    model = torch.nn.Sequential(torch.nn.Linear(1100, 1100).requires_grad_(False), torch.nn.Linear(1100, 400))
    optimizer = torch.optim.Adam(model[1].parameters())
    run.track(model=model, optimizer=optimizer)
    for batch in run.steps(torch.utils.data.DataLoader(torch.randn(50, 1100), 4, shuffle=True), until=int(steps)):
        time.sleep(float(pause[0]) if pause else 0)
        loss = (model(batch) - random.random()).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        run.log({"loss": loss} | ({"val/loss": loss} if run.every(7) else {}))
