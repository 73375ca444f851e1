"""A step of the `base` vocoder with the recipes' averaging of gradients, with DDP's, and with none.

    torchrun --standalone --nproc-per-node 2 benchmarks/gradient_averaging.py --batch-size 1
    torchrun --standalone --nproc-per-node 8 benchmarks/gradient_averaging.py --device cuda --backend nccl

NCCL takes one rank for each GPU. On a single GPU, one rank over NCCL shows all costs but the transfer, and two over
gloo share the GPU. The three take turns in each round, and the ratios are medians of the rounds' own ratios.
"""

import argparse
import os
import statistics
import time

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from dalsegno.audio import MelTransform
from dalsegno.recipes.api.optimizer_step import OptimizerStep
from dalsegno.recipes.common.discriminators import Discriminators
from dalsegno.recipes.engine import devices
from dalsegno.recipes.vocoder import config, model


def build_step(settings, device, batch_size, averaging):
    """HiFi-GAN's step on noise. Real and generated waves are judged in one call, since DDP wants one for a backward."""
    torch.manual_seed(0)
    generator = model.build_generator(settings).to(device)
    discriminators = Discriminators(settings.discriminators).to(device)
    opt_g, opt_d = (torch.optim.AdamW(each.parameters(), 2e-4, fused=True) for each in (generator, discriminators))
    generate, discriminate = generator, discriminators
    if averaging == "DDP":
        options = {"gradient_as_bucket_view": True}  # Its fastest.
        generate, discriminate = (DistributedDataParallel(each, **options) for each in (generator, discriminators))
    updates = OptimizerStep(device, devices.choose_dtype("auto", device))
    updates.averages_gradients = averaging == "recipes"
    to_mel = MelTransform(settings.mel).to(device)
    torch.manual_seed(dist.get_rank())
    real = torch.randn(batch_size, settings.segment, device=device) / 10
    mel = to_mel(real)

    def judge(network, fake):
        with updates.autocast():
            activations = network(torch.cat([real, fake]))
        return [[[layer.chunk(2)[half] for layer in layers] for layers in activations] for half in (0, 1)]

    def step():
        with updates.autocast():
            fake = generate(mel).float().flatten(1)[:, : settings.segment]
        loss = discriminators.discriminator_loss(*judge(discriminate, fake.detach()))
        was_sound = updates.backward_and_step({"discriminator": loss}, opt_d, None, 1000)
        of_real, of_fake = judge(discriminators, fake)
        losses = {
            "mel": 45 * (to_mel(fake) - mel).abs().mean(),
            "adversarial": discriminators.generator_loss(of_fake),
            "feature": 2 * discriminators.feature_matching_loss(of_real, of_fake),
        }
        assert updates.backward_and_step(losses, opt_g, None, 1000) and was_sound
        updates.end_step()

    return step


def seconds_a_step(step, count, device):
    def wait():
        if device.type == "cuda":
            torch.cuda.synchronize()
        dist.barrier()

    wait()
    began = time.perf_counter()
    for _ in range(count):
        step()
    wait()
    return (time.perf_counter() - began) / count


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--backend", choices=["gloo", "nccl"], default="gloo")
    parser.add_argument("--batch-size", type=int, help="for each rank; by default the preset's")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()

    device, steps_a_turn = torch.device("cpu"), 1
    if arguments.device == "cuda":
        device, steps_a_turn = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count()), 10
        torch.cuda.set_device(device)
    dist.init_process_group(arguments.backend)
    settings = config.VocoderConfig(recipe="vocoder", preset="base")
    batch_size = arguments.batch_size or settings.batch_size
    steps = {name: build_step(settings, device, batch_size, name) for name in ("recipes", "DDP", "none")}
    for name, step in steps.items():
        seconds_a_step(step, steps_a_turn + (name == "DDP"), device)  # DDP regroups its buckets in its second step.

    names, times = list(steps), {name: [] for name in steps}
    for number in range(arguments.rounds):
        for name in names[number % len(names) :] + names[: number % len(names)]:
            times[name].append(seconds_a_step(steps[name], steps_a_turn, device))
    if dist.get_rank() == 0:
        print(f"{dist.get_world_size()} ranks on {device.type} over {arguments.backend}, batches of {batch_size}")
        print("| Averaging | A step | Fastest and slowest | Against DDP |\n|---|---|---|---|")
        for name, own in times.items():
            ratio = statistics.median(ours / theirs for ours, theirs in zip(own, times["DDP"], strict=True))
            print(f"| {name} | {statistics.median(own):.3f} s | {min(own):.3f}, {max(own):.3f} | {ratio:.2f} |")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
