"""Taking our training step from a reference's weights and batch, and measuring how far the two end apart."""

import contextlib
import re
import tempfile
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import torch

import dalsegno as ds
from dalsegno.recipes import TrainContext
from dalsegno.recipes.api.optimizer_step import OptimizerStep
from dalsegno.recipes.engine import configure
from dalsegno.recipes.vocoder.train import VocoderTrainer

PUBLISHED_NAMES = {"original0": "weight_g", "original1": "weight_v", "original": "weight_orig"}


class Step(NamedTuple):
    """One training step. The last three fields have an entry for `generator` and for each kind of discriminator.

    The losses are weighted, as they enter the gradient.
    """

    batch: torch.Tensor
    losses: dict
    before: dict
    gradients: dict
    after: dict


@contextlib.contextmanager
def in_float64():
    """Both sides compute in float64, also where they ask for float32. What differs then is not rounding."""
    torch.set_default_dtype(torch.float64)
    try:
        with (
            mock.patch.object(torch.Tensor, "float", torch.Tensor.double),
            mock.patch.object(torch, "FloatTensor", torch.DoubleTensor),
        ):
            yield
    finally:
        torch.set_default_dtype(torch.float32)


def states_of(modules):
    return {name: {key: each.clone() for key, each in module.state_dict().items()} for name, module in modules.items()}


def gradients_of(modules):
    return {name: {key: each.grad.clone() for key, each in _parameters(module)} for name, module in modules.items()}


def weights_of(modules):
    return {name: {key: each.detach().clone() for key, each in _parameters(module)} for name, module in modules.items()}


def _parameters(module):
    for key, parameter in module.named_parameters():
        yield re.sub(r"parametrizations\.weight\.(\w+)$", lambda match: PUBLISHED_NAMES[match[1]], key), parameter


def build_trainer(preset, overrides, clips):
    config, device = configure.build_config("vocoder", None, overrides, preset=preset), torch.device("cpu")
    context = TrainContext(
        clips=clips,
        held_out=clips[:1],
        device=device,
        metadata={},
        init=None,
        cache=Path(tempfile.gettempdir()),
        info=print,
        _optimizer_step=OptimizerStep(device, torch.float32),
    )
    return VocoderTrainer(config, context)


def our_step(trainer, reference):
    """The trainer's first step, from the reference's weights and batch."""
    ours = {"generator": trainer.generator, **dict(trainer.discriminators.named_children())}
    modules = {name: ours[name] for name in reference.before}
    for name, module in modules.items():
        ds.warm_start(module, reference.before[name])
    logged = trainer.training_step(reference.batch, 1)["loss"]
    losses = {name: getattr(trainer.config.loss, name, 1) * loss.item() for name, loss in logged.items()}
    return Step(reference.batch, losses, reference.before, gradients_of(modules), weights_of(modules))


def differences(step, reference):
    """The relative difference of each loss, and of each module's gradient and updated weights by their norms."""
    found = {f"loss/{name}": abs(step.losses[name] / loss - 1) for name, loss in reference.losses.items()}
    for name in reference.gradients:
        found[f"gradient/{name}"] = _relative(step.gradients[name], reference.gradients[name])
        found[f"weights/{name}"] = _relative(step.after[name], reference.after[name])
    return found


def _relative(ours, theirs):
    assert ours.keys() == theirs.keys()
    error = sum((ours[key] - each).square().sum().item() for key, each in theirs.items())
    return (error / sum(each.square().sum().item() for each in theirs.values())) ** 0.5
