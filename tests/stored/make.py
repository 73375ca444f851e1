"""Store what users keep, as this version writes it: python tests/stored/make.py tests/stored/version-N.zip

An archive named vits-N.zip gets that recipe's runs and exports instead. One named fine-tuning-N.zip gets shards, and
the mirror of a run with stages and frozen weights.
Do so when a format's version rises. An archive that has been released is never made again.
"""

import collections
import contextlib
import json
import random
import shutil
import socket
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from torch.utils.data import DataLoader

import dalsegno as ds
from dalsegno import cli
from dalsegno.data import synthetic
from dalsegno.run import provenance

MEL = "mel={sample_rate: 8000, n_fft: 256, win_length: 256, hop_length: 64, n_mels: 12, f_max: 4000}"
JUDGE = "discriminators={periods: [2], period_channels: [2], fft_sizes: []}"
TACOTRON = ("embedding", "encoder", "prenet", "attention_rnn", "attention", "decoder_rnn", "postnet")
SHAPES = {
    "vocoder": [MEL, JUDGE, "adversarial_after=1", "generator={channels: 4, hidden: 4, layers: 1}"],
    "tts": [MEL, *(f"model.{name}=4" for name in TACOTRON)],
    "codec": [JUDGE, "adversarial_after=1", "sample_rate=8000", "quantizer.size=8"]
    + [f"network.{pair}" for pair in ("n_fft=128", "hop_length=32", "channels=4", "hidden=4")],
    "voice": [MEL, "synthesiser={channels: 8, layers: 1, bands: 8, bottleneck: 4}", "refiner={channels: 8, after: 1}"],
    "motion": ["model.hidden=4"],
}
# The input of `generate`, and the suffix of its output.
USES = dict.fromkeys(("vocoder", "voice"), ("in.wav", ".wav")) | {
    "tts": ("sa mi", ".wav"),
    "codec": ("in.wav", ".dsc"),
    "motion": ("route.csv", ".bvh"),
}
VITS_MODEL = ("latent_channels=4", "hidden_channels=4", "filter_channels=4", "decoder_channels=8", "n_fft=256")
VITS_MODEL += ("upsample_rates=[8, 8]", "upsample_kernel_sizes=[16, 16]")
VITS_PHASES = ("adapt.posterior_steps=1", "adapt.prosody_steps=1", "adapt.timbre_steps=2")
# The second starts from the first's export.
VITS_RUNS = {
    "full": ["--preset", "tiny", "steps=2", "sample_rate=8000", "full.periods=[2]"]
    + [f"model.{pair}" for pair in VITS_MODEL],
    "adapt": ["--init", "full.onnx", "steps=3", "adapt.spoken_minutes=0.05", "adapt.lr=0.02", *VITS_PHASES],
}
WITHOUT_NOISE = ("--noise", 0, "--duration-noise", 0)


def odds_and_ends():
    """Values that JSON lacks."""
    containers = (1, {2}, frozenset({3}), collections.deque([4], 5), range(6), torch.Size([7]))
    mappings = [{8: 9}, collections.OrderedDict(a=1), collections.Counter("aab"), collections.defaultdict(list, a=[1])]
    leaves = [float("inf"), 2**70, 1 + 2j, b"\0", Path("a/b"), torch.int8, torch.device("cpu"), np.float16(0.5)]
    return {"containers": containers, "mappings": mappings, "leaves": leaves, "array": np.arange(3, dtype=np.int16)}


def own_loop(folder, until):
    """A user's script. It gives the batches of this start."""
    with ds.Run(folder, {"lr": 0.1, "名": (1, 2)}, seed=3, save_every=2, best=ds.lowest("loss")) as run:
        model = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.Dropout(0.2), torch.nn.Linear(3, 1))
        optimizer, ema = torch.optim.Adam(model.parameters(), 0.1), ds.EMA(model, 0.5)
        scheduler, rng, seen = torch.optim.lr_scheduler.StepLR(optimizer, 2), random.Random(1), []
        run.track(model=model, optimizer=optimizer, scheduler=scheduler, ema=ema, rng=rng, odd=odds_and_ends())
        for batch in run.steps(DataLoader(torch.arange(20.0).view(10, 2) / 10, 2, shuffle=True), until=until):
            optimizer.zero_grad()
            (loss := model(batch + rng.random()).square().mean()).backward()
            for each in (optimizer.step, scheduler.step, ema.update):
                each()
            seen.append(run.indices)
            run.log({"loss": loss, "note": "好", "sample": ds.Audio(torch.linspace(-0.5, 0.5, 80), 8000)})
        return seen


def fine_tuning_loop(folder, until, mirror=None):
    """A user's script whose second stage has two loaders, one of them on shards. It gives the batches of this start."""
    with ds.Run(folder, seed=3, save_every=2, mirror=mirror) as run:
        table, head, seen = torch.nn.Embedding(1024, 1024), torch.nn.Linear(1024, 1), []
        table.weight = torch.nn.Parameter((torch.arange(2**20) % 5 / 50).view(1024, 1024), requires_grad=False)
        optimizer = torch.optim.SGD(head.parameters(), 0.01, momentum=0.9)
        run.track(table=table, head=head, optimizer=optimizer)

        def step(rows):
            optimizer.zero_grad()
            (loss := (head(table(rows)) - 1).square().mean()).backward()
            optimizer.step()
            seen.append(rows.tolist())
            run.log({"loss": loss})

        for rows in run.steps(DataLoader(torch.arange(4), 2, shuffle=True), epochs=1):
            step(rows)
        shards = ds.data.TarShards("packed/shards/train", lambda sample: len(sample["wav"]) % 1000)
        loaders = {
            "shards": DataLoader(shards, 1, sampler=ds.data.ShardSampler(shards)),
            "other": DataLoader(torch.arange(10), 2, shuffle=True),
        }
        for batches in run.steps(loaders, until=until):
            step(torch.cat(list(batches.values())))
        return seen


def command(*words):
    try:
        cli.main([str(word) for word in words])
    except SystemExit as leaving:
        assert not leaving.code, words


def write_recordings(count):
    Path("recordings").mkdir()
    for path in sorted(synthetic.write(Path("all")).iterdir())[: 2 * count]:  # Each has a transcript.
        shutil.move(path, "recordings")
    return "recordings"


def prepare():
    command("prepare", write_recordings(3), "--out", "prepared", "--sample-rate", 8000)


def remove_views_and_caches():
    """And what the tests make again."""
    for pattern in ("all", "unbroken", "recordings", "*/tensorboard", "*/corpus", "*/features", "*/media/val*"):
        for path in Path().glob(pattern):
            shutil.rmtree(path)
    for path in [*Path().glob("*/report.html"), *Path().glob("*/.measures.json")]:
        path.unlink()


def make_vits():
    prepare()
    for name, words in VITS_RUNS.items():
        command("train", "vits", "--data", "prepared", "--out", name, *words, "batch_size=2")
        shutil.rmtree(f"{name}/checkpoints/step-00000000")  # To keep the archive small.
        command("export", name, "--at", "latest", "--out", f"{name}.onnx")
        command("generate", name, "sa mi", "--at", "latest", "--out", f"{name}.wav", *WITHOUT_NOISE)


def make_fine_tuning():
    command("prepare", write_recordings(6), "--out", "packed", "--sample-rate", 8000, "--shards", 2)
    with mock.patch.multiple(provenance, _run_git=lambda *_: b"", _list_packages=lambda: {"torch": "2.13.0"}):
        fine_tuning_loop("run", 5, mirror="mirror")
    batches = fine_tuning_loop("unbroken", 12)
    expected = {"batches": batches, "loss": list(ds.history("unbroken")["loss"].values())}
    Path("expected.json").write_text(json.dumps(expected))
    shutil.rmtree("run")


def make():
    own_loop("run", 3)
    batches = own_loop("unbroken", 8)
    expected = {"batches": batches, "loss": list(ds.history("unbroken")["loss"].values())}
    Path("expected.json").write_text(json.dumps(expected))
    command("export", "run", "--name", "model", "--at", "latest", "--out", "model.safetensors")
    prepare()
    ds.audio.save("in.wav", ds.data.read("prepared")[0].load(8000)[:4000], 8000)
    Path("route.csv").write_text("time,x,z\n0,0,0\n1,0,80\n")
    for name, shape in SHAPES.items():
        data = [] if name == "motion" else ["--data", "prepared"]
        command("train", name, "--preset", "tiny", *data, "--out", name, "steps=2", "batch_size=2", *shape)
        command("export", name, "--at", "latest", "--out", f"{name}.safetensors")
        command("generate", f"{name}.safetensors", USES[name][0], "--out", f"{name}{USES[name][1]}")
    command("generate", "codec.safetensors", "codec.dsc", "--out", "codec.wav")


if __name__ == "__main__":
    out = Path(sys.argv[1]).resolve()
    sys.orig_argv, socket.gethostname = ["python", "make.py"], lambda: "host"  # Nothing of the maker's machine.
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        if out.name.startswith("vits"):
            make_vits()
        elif out.name.startswith("fine-tuning"):
            make_fine_tuning()
        else:
            make()
        remove_views_and_caches()
        shutil.make_archive(str(out.with_suffix("")), "zip")
