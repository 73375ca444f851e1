"""A training step of the vits recipe beside Piper's, on one batch. The cost does not depend on the weights."""

import dataclasses
import sys
import time
import types

import torch
from timing import Row, interleaved

from dalsegno import data
from dalsegno.recipes import TrainContext
from dalsegno.recipes.api.optimizer_step import OptimizerStep
from dalsegno.recipes.vits import metadata
from dalsegno.recipes.vits.architecture import PIPER_SIZES
from dalsegno.recipes.vits.config import VitsConfig
from dalsegno.recipes.vits.networks import alignment
from dalsegno.recipes.vits.train import build_trainer

CLIPS = 4


def vits_step(test_data, scratch):
    """Piper's `medium` model, from the batch in memory to the updated weights, on the shortest clips of LJ Speech."""
    clips = sorted(data.read(test_data / "ljspeech"), key=lambda clip: clip.seconds)[:CLIPS]
    trainer, full_step = build_step("base", clips, scratch)
    batch = trainer.collate_fn([trainer.dataset[index] for index in range(CLIPS)])
    contestants = {"full": cpu_timed(lambda: full_step(batch)), "Piper": cpu_timed(build_piper_step(batch))}
    seconds = sum(clip.seconds for clip in clips)
    work = f"A step of the paper's training of VITS `medium`, on {CLIPS} clips of {seconds:.0f} s in all: CPU time"
    yield Row(work, interleaved(5, contestants), 1.0)


def cpu_timed(work):
    """A contestant that gives the CPU seconds of one call on one thread, which a busy machine hardly changes."""

    def turn():
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        began = time.process_time()
        work()
        seconds = time.process_time() - began
        torch.set_num_threads(threads)
        return seconds

    return turn


def build_step(preset, clips, scratch):
    """The preset's trainer, and a function that takes it through one step on a batch."""
    device = torch.device("cpu")
    config = VitsConfig(recipe="vits", preset=preset, model=dataclasses.asdict(PIPER_SIZES["medium"]))
    updates = OptimizerStep(device, torch.float32)
    context = TrainContext(
        clips=clips,
        held_out=clips[:1],
        device=device,
        metadata=metadata.build_metadata(metadata.default_id_map("espeak")),
        init=None,
        cache=scratch,
        info=print,
        _optimizer_step=updates,
    )
    trainer = build_trainer(config, context)

    def step(batch):
        trainer.training_step(batch, config.steps)
        updates.end_step()

    return trainer, step


def build_piper_step(batch):
    """The `training_step` of Piper's own model, with its defaults, and without Lightning's Trainer around it.

    Its wheel lacks the compiled alignment search, so it gets ours, which takes under a hundredth of the step.
    """
    import piper.train.vits

    def maximum_path(scores, mask):
        durations = alignment.search_durations(scores, mask[:, :, 0].sum(1).long(), mask[:, 0].sum(1).long())
        return alignment.path_of(durations, scores.shape[1]).transpose(1, 2)

    piper.train.vits.monotonic_align = types.SimpleNamespace(maximum_path=maximum_path)
    sys.modules["piper.train.vits.dataset"] = types.SimpleNamespace(Batch=None)  # It needs further packages.
    from piper.train.vits.lightning import VitsModel

    model = VitsModel(mos_metric=None)
    optimizers, _ = model.configure_optimizers()
    model.optimizers, model.manual_backward = lambda: optimizers, torch.Tensor.backward
    model.log = model.log_dict = lambda *values, **options: None
    theirs = types.SimpleNamespace(
        phoneme_ids=batch.ids,
        phoneme_lengths=batch.token_counts,
        spectrograms=batch.spectrograms,
        spectrogram_lengths=batch.frame_counts,
        audios=batch.waves[:, None],
        audio_lengths=None,
        speaker_ids=None,
    )
    return lambda: model.training_step(theirs, 0)
