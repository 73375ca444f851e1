"""A few steps of each phase of a recipe, with the time and the host syncs of each. For real and simulated GPUs."""

import contextlib
import dataclasses
import sys
import time
import warnings
from collections import Counter
from pathlib import Path
from unittest import mock

import torch

from dalsegno.recipes.api.optimizer_step import OptimizerStep
from dalsegno.recipes.engine import configure, training
from dalsegno.recipes.engine.train_loop import TrainLoop

# Every network that a recipe can train, as the recipe and the keys that choose it.
NETWORKS = {
    "vocoder fourier": ("vocoder", "generator.name=fourier"),
    "vocoder source-filter": ("vocoder", "generator.name=source-filter"),
    "vocoder hifigan": ("vocoder", "generator.name=hifigan-v2"),
    "vocoder vocos": ("vocoder", "generator.name=vocos"),
    "codec spectral": ("codec", "network.name=spectral"),
    "codec source-filter": ("codec", "network.name=source-filter"),
    "codec waveform": ("codec", "network.name=waveform"),
    "codec dac": ("codec", "network.name=dac"),
    "motion": ("motion",),
    "tts": ("tts",),
    "voice": ("voice", "content.encoder=cepstra"),
    "vits full": ("vits", "method=full", "phonemes.type=text"),
    "vits adapt": ("vits", "method=adapt", "adapt.spoken_minutes=0.02"),
}


@dataclasses.dataclass
class Step:
    """One step, from its start to that of the next. `syncs` has the source line of each."""

    phase: int
    updates: int = 0
    seconds: float = 0
    syncs: list = dataclasses.field(default_factory=list)

    def excess_syncs(self):
        """Those beyond one for each update, which checks its gradient, and one for the alignment search of VITS."""
        checks = [line for line in self.syncs if "optimizer_step" in line][: self.updates]
        searches = [line for line in self.syncs if "networks.alignment" in line][:1]
        return list((Counter(self.syncs) - Counter(checks + searches)).elements())


def calling_line():
    """The innermost line of the package on the stack."""
    frame = sys._getframe()
    while frame and "dalsegno." not in frame.f_globals.get("__name__", ""):
        frame = frame.f_back
    return f"{frame.f_globals['__name__']}:{frame.f_lineno}" if frame else "backward"


@contextlib.contextmanager
def cuda_syncs():
    """A list that grows by a source line each time that the host waits for the GPU."""
    syncs, show = [], warnings.showwarning

    def record(message, *rest):
        if "synchronizing CUDA operation" in str(message):
            syncs.append(calling_line())
        else:
            show(message, *rest)

    with warnings.catch_warnings(action="always"):
        warnings.showwarning = record
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield syncs
        finally:
            torch.cuda.set_sync_debug_mode("default")


def build_config(network, folder, keys, preset="tiny"):
    """The config of one of the `NETWORKS`. Adapting needs a base voice, so an untrained one is put in `folder`."""
    recipe, *own = NETWORKS[network]
    init = None
    if network == "vits adapt":
        init = Path(folder) / "base voice"
        if not init.exists():
            base = ["method=full", "phonemes.type=text", "device=cpu", "steps=1", "batch_size=2"]
            run_steps(configure.build_config(recipe, None, base, preset=preset), init, 0)
        preset, keys = "small", [key for key in keys if not key.startswith("precision=")]  # It has only float32.
    return configure.build_config(recipe, None, [*own, *keys], preset=preset, init=init)


def run_steps(config, out, count, syncs=(), *, validate=True):
    """Train `count` steps of each phase and one more, without the dry run. Returns a list of `Step` for each phase."""
    steps, started, seen = [], 0, 0
    train_step, backward_and_step, validate_now = (
        TrainLoop.train_step,
        OptimizerStep.backward_and_step,
        TrainLoop.validate,
    )

    def measured_step(loop, batches, step):
        nonlocal started, seen
        if steps:
            # The log reads its numbers off the device every two seconds, whatever the number of steps.
            steps[-1].syncs = [line for line in syncs[seen:] if not line.startswith("dalsegno.journal.journal")]
            steps[-1].seconds = time.perf_counter() - started
        starts = loop.trainer.phase_starts
        phase, offset = divmod(step - 1, count or 1)
        if phase == len(starts) or not count:
            loop._run.stop()
            phase, offset = len(starts) - 1, count
        steps.append(Step(phase))
        started, seen = time.perf_counter(), len(syncs)
        train_step(loop, batches, starts[phase] + offset)

    def counted_update(*arguments):
        steps[-1].updates += 1
        return backward_and_step(*arguments)

    def validate_at_the_end(loop):
        if validate and len(steps) > count * len(loop.trainer.phase_starts):
            validate_now(loop)

    config = config.model_copy(update={"steps": 10**6, "save_every": 10**6})
    with (
        mock.patch.object(TrainLoop, "train_step", measured_step),
        mock.patch.object(TrainLoop, "validate_if_due", validate_at_the_end),
        mock.patch.object(TrainLoop, "validate"),
        mock.patch.object(OptimizerStep, "backward_and_step", counted_update),
        mock.patch.object(training, "dry_run"),
        mock.patch("dalsegno.recipes.engine.live_report._write_in_subprocess", return_value=None),
    ):
        training.train_config(config, Path(out))
    return [steps[start : start + count] for start in range(0, len(steps) - 1, count or 1)]
