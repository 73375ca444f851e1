"""One rank of a DDP job that makes an unbroken run, and one that stops and resumes twice."""

import json
import sys
from pathlib import Path

import torch
import torch.distributed as dist

sys.path.insert(0, str(Path(__file__).parents[1]))
from harness import noisy_loader

import dalsegno as ds

root, rank = Path(sys.argv[1]), int(sys.argv[2])
dist.init_process_group("gloo", (root / "rendezvous").as_uri(), world_size=3, rank=rank)
for name, until in [("resumed", 2), ("resumed", 5), ("resumed", 8), ("unbroken", 8)]:
    seen = []
    with ds.Run(root / name) as run:
        model = torch.nn.Sequential(
            torch.nn.Linear(4, 67), torch.nn.Dropout(), torch.nn.Linear(67, 33), torch.nn.Linear(33, 1)
        )
        first = model[0].bias.sum().item()
        model = torch.nn.parallel.DistributedDataParallel(model)
        optimizer = torch.optim.Adam(model.parameters())
        run.track(model=model, optimizer=optimizer)
        for batch in run.steps(noisy_loader(batch_size=2), until=until):
            optimizer.zero_grad()
            model(batch).square().mean().backward()
            optimizer.step()
            run.log({"rank": rank})
            seen += run.indices if run.epoch == 1 else []
    dist.barrier()
(root / f"{rank}.json").write_text(json.dumps({"first": first, "seen": seen, "drawn": torch.rand(()).item()}))
dist.destroy_process_group()
