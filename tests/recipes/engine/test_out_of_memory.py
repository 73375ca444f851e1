"""Running out of memory: the dry run meets it first, and the remedy that the message names works."""

import re

import pytest
import torch
from harness import steps_in

from dalsegno.recipes.tts.train import TTSTrainer
from dalsegno.recipes.vocoder.train import VocoderTrainer


def limit_memory(monkeypatch, trainer, is_too_large):
    training_step = trainer.training_step

    def limited(self, batch, step):
        if is_too_large(self, batch, step):
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
        return training_step(self, batch, step)

    monkeypatch.setattr(trainer, "training_step", limited)


def test_the_dry_run_meets_the_longest_clip(folder, cli, monkeypatch):
    def has_the_longest(trainer, batch, step):
        longest = max(range(len(trainer.dataset)), key=lambda index: trainer.clip(index).seconds)
        return trainer.dataset[longest]["mel"].shape[1] in batch["mel"].lengths

    limit_memory(monkeypatch, TTSTrainer, has_the_longest)
    status, _, errors = cli("train", "tts", "--preset", "tiny", "--out", folder, "batch_size=1")
    assert status == 1 and "in the dry run, with batch_size=1. Not even one item at a time fits" in errors


@pytest.mark.parametrize(("first_step", "saved"), [(1, []), (3, [1, 2])])
def test_the_named_batch_size_works(folder, cli, monkeypatch, first_step, saved):
    limit_memory(monkeypatch, VocoderTrainer, lambda _, batch, step: step >= first_step and len(batch) > 2)
    words = (
        "train",
        "vocoder",
        "--preset",
        "tiny",
        "--out",
        folder,
        "steps=3",
        "save_every=1",
        "adversarial_after=null",
    )
    status, _, errors = cli(*words)
    remedy = re.search(r"(?:Try|add): (batch_size=2 accumulate=2.*)", errors)
    assert status == 1 and remedy and "Traceback" not in errors, errors
    assert [step for step in steps_in(folder) if step] == saved
    status, _, errors = cli(*words, *remedy[1].split())
    assert status == 0 and steps_in(folder)[-1] == 3, errors
