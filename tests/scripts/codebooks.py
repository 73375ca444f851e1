"""One of three ranks that train a quantiser on data of their own, and store its state after every update."""

import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from safetensors.torch import save_file

from dalsegno.recipes.codec.quantizer import ResidualQuantizer

root, rank = Path(sys.argv[1]), int(sys.argv[2])
os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
dist.init_process_group("gloo", (root / "rendezvous").as_uri(), world_size=3, rank=rank)
torch.manual_seed(rank)  # Not even the first codes are alike.
quantizer = ResidualQuantizer(codebooks=2, size=8, dim=2, decay=0.5, revive_below=0.1)
states = {}


def record(step, **more):
    states.update({f"{step}/{name}": value.clone() for name, value in (quantizer.state_dict() | more).items()})


quantizer.init_codebooks(torch.randn(1, 40 + rank, 2) + 10 * rank)
record("start")
first = quantizer.codes[0].clone()
for step in range(20):
    if step < 10:  # Rank 1 alone chooses one code and no other, so by its own counts all the rest are dead.
        latents = first[:1].expand(16, 2) if rank == 1 else first.repeat(4, 1)
    else:  # Now the data moves away on every rank, and codes do die.
        latents = torch.randn(30 + rank, 2) - 50 - 10 * rank
    quantized = quantizer(latents[None], torch.tensor([2]))
    record(step, revived=quantizer.update(quantized.residuals, quantized.tokens))
save_file(states, root / f"{rank}.safetensors")
dist.destroy_process_group()
