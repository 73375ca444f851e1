"""What a loop pays at each step: logging, `Run` itself, an EMA, slicing; and finding its place again."""

import collections
import io
import itertools
import time

import lightning
import numpy as np
import torch
from lightning.pytorch.loggers import TensorBoardLogger
from matplotlib.figure import Figure
from timing import Row, column, interleaved, timed
from torch.utils.data import DataLoader
from torch.utils.tensorboard import SummaryWriter

import dalsegno as ds
from dalsegno import tars

_numbers = itertools.count()


def fresh(scratch):
    return scratch / str(next(_numbers))


def place_in_the_data(test_data, scratch):
    loaded = []

    class Items:
        def __len__(self):
            return 1_000_000

        def __getitem__(self, index):
            loaded.append(index)
            return index

    def loader():
        return DataLoader(Items(), 32, shuffle=True, collate_fn=len)

    with ds.Run(scratch / "run") as run:
        collections.deque(run.steps(loader(), until=500_000 // 32), maxlen=0)

    def ours():
        loaded.clear()
        with ds.Run(scratch / "run") as run:
            began = time.perf_counter()
            next(loop := run.steps(loader(), epochs=1))
            seconds = time.perf_counter() - began
            assert loaded == run.indices and run.step == 500_000 // 32 + 1
            loop.close()
        return seconds

    results = interleaved(9, {"ours": ours, "shuffling them": timed(lambda: torch.randperm(1_000_000).tolist())})
    yield Row("Resume halfway through a million items, loading none", results, 3)


def place_in_shards(test_data, scratch):
    """From opening the shards and the run to the first batch. The 1,200 shards are links to one of 1,000 samples."""
    (shards := scratch / "shards").mkdir()
    tars.write(scratch / "one.tar", ((f"{number}.txt", b"text") for number in range(1000)))
    for number, suffix in itertools.product(range(1200), ("tar", "tar.index")):
        (shards / f"{number:04d}.{suffix}").hardlink_to(scratch / f"one.{suffix}")

    def steps(run, until=None):
        dataset = ds.data.TarShards(shards)
        return run.steps(DataLoader(dataset, 100, sampler=ds.data.ShardSampler(dataset), collate_fn=len), until=until)

    def contestant(items):
        with ds.Run(scratch / str(items)) as run:
            collections.deque(steps(run, items // 100), maxlen=0)

        def turn():
            began = time.perf_counter()
            with ds.Run(scratch / str(items)) as run:
                next(loop := steps(run))
                seconds = time.perf_counter() - began
                assert run.step == items // 100 + 1
                loop.close()
            return seconds

        return turn

    results = interleaved(9, {"ours": contestant(1_000_000), "a thousand items in": contestant(1000)})
    yield Row("Resume a million items into shuffled tar shards", results, 2)


def _logging(scratch, steps, ours, theirs, peer):
    """CPU seconds for each call: of the loop's thread, and of all threads until everything is written."""

    def clocks():
        return np.array([time.thread_time(), time.process_time()])

    def in_a_run(body):
        with ds.Run(fresh(scratch)) as run:
            began = clocks()
            for step in run.steps(until=steps):
                body(run, step)
            return (clocks() - began) / steps  # The loop's end waits for the log.

    def with_a_writer():
        with SummaryWriter(fresh(scratch)) as writer:
            began = clocks()
            for step in range(steps):
                theirs(writer, step)
            writer.flush()
            return (clocks() - began) / steps

    return interleaved(7, {"ours": lambda: in_a_run(ours) - in_a_run(lambda *_: None), peer: with_a_writer})


def scalars(test_data, scratch):
    values = {f"loss/{number}": value for number, value in enumerate(torch.rand(10).double().div(3).tolist())}

    def theirs(writer, step):
        for name, value in values.items():
            writer.add_scalar(name, value, step)

    results = _logging(scratch, 2000, lambda run, _: run.log(values), theirs, "`SummaryWriter`")
    yield Row("Log ten scalars: CPU time on the loop", column(results, 0), 1 / 20)
    yield Row("The same, on all threads", column(results, 1), 1 / 4)


def spectrograms(test_data, scratch):
    wave, _ = ds.audio.load(ds.data.read(test_data / "ljspeech")[0].path, 22050)
    mel = ds.audio.MelTransform(ds.audio.Mel.named("hifigan"))(wave)[:, :800].contiguous()

    def theirs(writer, step):
        figure = Figure((10, 2))
        figure.colorbar(figure.subplots().imshow(mel, aspect="auto", origin="lower", interpolation="none"))
        figure.savefig(io.BytesIO(), format="png")

    results = _logging(scratch, 20, lambda run, _: run.log({"mel": ds.Spectrogram(mel)}), theirs, "matplotlib")
    yield Row("Log a spectrogram of 80 × 800: CPU time on the loop", column(results, 0), 1 / 100)
    yield Row("The same, on all threads", column(results, 1), 1 / 8)


def overhead(test_data, scratch):
    """A step that does next to nothing, in a bare loop, a `Run` and Lightning's Trainer."""
    steps, net = 1500, torch.nn.Linear(4, 1)

    def loader(batch_size):
        return DataLoader(torch.rand(steps * batch_size, 4), batch_size, shuffle=True)

    def step(batch, optimizer):
        optimizer.zero_grad()
        (loss := net(batch).square().mean()).backward()
        optimizer.step()
        return loss

    def bare(batch_size):
        optimizer, batches = torch.optim.SGD(net.parameters(), 1e-3), loader(batch_size)
        return timed(lambda: [step(batch, optimizer).item() for batch in batches])()

    def ours(batch_size):
        optimizer, batches = torch.optim.SGD(net.parameters(), 1e-3), loader(batch_size)
        with ds.Run(fresh(scratch)) as run:
            run.track(net=net, optimizer=optimizer)
            return timed(lambda: [run.log({"loss": step(each, optimizer)}) for each in run.steps(batches, epochs=1)])()

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = net

        def training_step(self, batch):
            self.log("loss", loss := self.net(batch).square().mean())
            return loss

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 1e-3)

        def on_train_start(self):
            self.began = time.perf_counter()

    def theirs(batch_size):
        options = {"enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu", "max_epochs": 1}
        trainer = lightning.Trainer(logger=TensorBoardLogger(fresh(scratch)), log_every_n_steps=1, **options)
        trainer.fit(module := Module(), loader(batch_size))
        return time.perf_counter() - module.began

    for size, work, target in ((1, "All that `Run` adds to a step, with one scalar", 1 / 10), (16, None, None)):
        turns = {
            name: lambda loop=loop, size=size: (loop(size) - bare(size)) / steps
            for name, loop in {"ours": ours, "Lightning's Trainer": theirs}.items()
        }
        yield Row(work or f"The same, loading {size} items a step without workers", interleaved(7, turns), target)


def averages(test_data, scratch):
    from dalsegno.recipes.vocoder import config, model

    for name in ("fourier", "hifigan-v1"):
        net = model.build_generator(config.VocoderConfig(recipe="vocoder", preset="small", generator=name))
        ema, shadow = ds.EMA(net), {key: weight.detach().clone() for key, weight in net.named_parameters()}

        def theirs(net=net, shadow=shadow):
            for key, weight in net.named_parameters():
                shadow[key] -= (1 - 0.999) * (shadow[key] - weight.data)

        results = interleaved(9, {"ours": timed(ema.update, 20), "a loop over tensors": timed(theirs, 20)})
        millions = sum(weight.numel() for weight in net.parameters()) / 1e6
        yield Row(f"EMA update, {millions:.1f}M parameters in {len(shadow)} tensors", results, 1 / 2)


def segments(test_data, scratch):
    for shape, size in (((32, 192, 400), 32), ((32, 1, 102_400), 8192)):
        x, starts = torch.rand(shape), torch.randint(shape[2] - size, shape[:1])

        def theirs(x=x, starts=starts, size=size):
            sliced = torch.zeros_like(x[:, :, :size])
            for row, start in enumerate(starts):
                sliced[row] = x[row, :, start : start + size]
            return sliced

        def ours(x=x, starts=starts, size=size):
            return ds.ops.slice_segments(x, starts, size)

        assert torch.equal(ours(), theirs())
        results = interleaved(9, {"ours": timed(ours, 100), "a loop over the batch": timed(theirs, 100)})
        yield Row(f"Slice {size:,} frames from {' × '.join(f'{n:,}' for n in shape)}", results, 1 / 2)
