"""The vocoder's cost. It does not depend on the weights, so they are random."""

import time

import torch
from timing import Row, interleaved, timed
from torch.utils.data import DataLoader
from transformers import SpeechT5HifiGan, SpeechT5HifiGanConfig

import dalsegno as ds
from dalsegno import audio, data
from dalsegno.recipes import TrainContext
from dalsegno.recipes.api.optimizer_step import OptimizerStep
from dalsegno.recipes.engine import devices
from dalsegno.recipes.vocoder import config, model, train


def synthesis(test_data, scratch):
    small = config.VocoderConfig(recipe="vocoder", preset="small")
    wave = torch.cat([clip.load(22050) for clip in data.read(test_data / "ljspeech")[:2]])[: 10 * 22050]
    mel, generator = audio.MelTransform(small.mel)(wave), model.build_generator(small).eval()
    v1 = {"upsample_rates": [8, 8, 2, 2], "upsample_kernel_sizes": [16, 16, 4, 4], "upsample_initial_channel": 512}
    hifigan = SpeechT5HifiGan(SpeechT5HifiGanConfig(**v1)).eval()
    with torch.no_grad():
        results = interleaved(
            5,
            {
                "ours": timed(lambda: model.synthesize(generator, mel), 5),
                "HiFi-GAN V1": timed(lambda: hifigan(mel.T)),
                "Griffin-Lim": timed(lambda: audio.griffin_lim(mel, small.mel), 5),
            },
        )
    yield Row("Vocoder `small`, synthesis of 10 s", results, 1 / 30)


def step_rate(test_data, scratch, device="cuda", preset="base", steps=100):
    """The recipe's own step, in a bare loop and in a `Run` that logs all of its values. Only with a GPU."""
    if device == "cuda" and not torch.cuda.is_available():
        return
    device, clips = torch.device(device), data.read(test_data / "ljspeech")
    settings = config.VocoderConfig(recipe="vocoder", preset=preset)
    updates = OptimizerStep(device, devices.choose_dtype("auto", device))
    context = TrainContext(
        clips=clips,
        held_out=clips[:1],
        device=device,
        metadata={},
        init=None,
        cache=scratch,
        info=print,
        _optimizer_step=updates,
    )
    trainer = train.VocoderTrainer(settings, context)
    items = torch.utils.data.Subset(trainer.dataset, torch.randint(len(trainer.dataset), (10**5,)).tolist())

    def loader():
        return DataLoader(items, settings.batch_size, shuffle=True, num_workers=settings.workers)

    def seconds_a_step(batches, log):
        """Without the first steps, in which workers start, and without the last one's save."""
        for step, batch in zip(range(-10, steps), batches, strict=False):
            log(trainer.training_step(batch, settings.steps))
            updates.end_step()
            if step == -1:
                began = time.perf_counter()
        return (time.perf_counter() - began) / steps

    def ours():
        with ds.Run(scratch / "run", restart=True) as run:
            run.track(**trainer.tracked)
            return seconds_a_step(run.steps(loader()), run.log)

    turns = {"ours": ours, "without `Run`": lambda: seconds_a_step(loader(), len)}
    yield Row(f"A step of the `{preset}` vocoder on {device}", interleaved(5, turns), 1.01)
