"""One step of the flow's training, and its validation."""

import math
from typing import Any

import numpy as np
import torch
from torch.optim.lr_scheduler import LambdaLR
from torch.utils.data import default_collate

import dalsegno as ds
from dalsegno import seeding
from dalsegno.data.clips import Clip
from dalsegno.motion import paths
from dalsegno.motion.skeleton import feet
from dalsegno.recipes import excerpts
from dalsegno.recipes.motion import data, model
from dalsegno.recipes.motion.body import Body
from dalsegno.recipes.motion.config import MotionConfig, Optim
from dalsegno.recipes.motion.flow import Flow, surprise
from dalsegno.recipes.motion.practice import Walkers
from dalsegno.recipes.recipe import Setup, Trainer
from dalsegno.recipes.starting import Init
from dalsegno.run.ema import restart_unused

_SAMPLES = 2
_WINDOWS = 1000  # To fit the linear layer to, and to practise with.
# Seconds, and the seconds of walking that it is to x and to z: a left turn, a stop, and a turn to the right.
_COURSE = np.array([[0, 0, 0], [3, 0, 3], [6, 3, 3], [8, 3, 3], [10, 5, 3], [13, 5, 6]])


def noam(updates: int, config: Optim) -> float:
    """The share of `lr` after this many updates."""
    step = updates + 1
    return step / config.ramp if step < config.ramp else max(math.sqrt(config.ramp / step), config.floor)


class MotionTrainer(Trainer):
    """A flow by maximum likelihood, and by practice."""

    dataset: data.Windows

    def __init__(self, config: MotionConfig, setup: Setup) -> None:
        self.config, self.updates, self.body = config, setup.updates, Body(setup.conventions)
        self._scaler = setup.conventions["scaler"]
        self.dataset = data.Windows(config, setup, self.body)
        self.held_out = [data.encoded(clip, self.body) for clip in excerpts.spread(setup.held_out)]
        self.flow = Flow(config.model, torch.from_numpy(self.body.spreads), config.pose_dropout).to(
            setup.updates.device
        )
        with seeding.apart(config.seed, "windows"):
            drawn = torch.randint(len(self.dataset), (_WINDOWS,)).tolist()
            real = default_collate([self.dataset[index] for index in drawn])
        if self.flow.linear:
            self.flow.linear.fit(*data.examples(real, config.model.context))
        self.walkers = Walkers(config, self.flow, self.body, self._on_device(real))
        if config.practice.frames and not all(feet(self.body.features.skeleton)):
            setup.tell(
                "No joints are named as feet, like LeftFoot and RightFoot, so sliding is neither trained against nor "
                "measured. The likelihood alone then chooses the best checkpoint: generate with --at latest."
            )
        self.ema = ds.EMA(self.flow, config.ema_decay, warmup=True)
        optim = config.optim
        self.optimizer = torch.optim.AdamW(
            self.flow.parameters(), optim.lr, optim.betas, weight_decay=optim.weight_decay, fused=True
        )
        self.scheduler = LambdaLR(self.optimizer, lambda updates: noam(updates, optim))
        self.tracked = {name: getattr(self, name) for name in ("flow", "ema", "walkers", "optimizer", "scheduler")}

    def clip(self, index: int) -> Clip:
        return self.dataset.clip(index)

    def start_from(self, init: Init) -> None:
        weights = dict(init.weights)
        if self.flow.linear and init.conventions.get("scaler") != self._scaler:
            # Training never changes this layer, so one that was fitted to other numbers would stay wrong for good.
            weights |= self.flow.linear.state_dict(prefix="linear.")
        init.load("flow", self.flow, weights)
        if not init.conventions:
            init.tell("MoGlow's files hold no skeleton and no scaler, so the weights must adapt to those of this data.")

    def step(self, batch: data.Window, step: int) -> dict[str, Any]:
        config = self.config
        with self.updates.autocast():
            noise, log_determinant = self.flow(*data.examples(self._on_device(batch), config.model.context))
        terms = {"nll": surprise(noise, log_determinant, config.model.degrees).mean()}
        if step == 1:
            restart_unused(self.flow)  # ActNorm has just set itself.
        if config.practice.frames:
            terms |= self.walkers.losses(step)
        rate = self.optimizer.param_groups[0]["lr"]
        weighted = {name: getattr(config.practice, name, 1) * term for name, term in terms.items()}
        if self.updates.apply(weighted, self.optimizer, self.scheduler, config.optim.max_norm):
            self.ema.update()
        return {"loss": terms, "lr": rate}

    def validate(self, step: int) -> dict[str, Any]:
        flow, body, up = self.flow, self.body, self.body.features.up
        with self.ema.applied():
            figures = model.figures(flow, body, self.held_out)
            values = {name: value for name, value in figures.items() if value is not None}
            # The likelihood levels off long before the gait has become steady, so alone it would choose badly.
            weight = self.config.practice.slide if self.config.practice.frames else 0
            values["loss"] = values["nll"] + weight * values.get("slide", 0)
            for number, clip in enumerate(self.held_out[:_SAMPLES], 1):
                real = body.features.decode(*clip)
                values[f"sample_{number}"] = ds.Motion(model.imitated(flow, body, clip), target=real, up=up)
            path = paths.through(_COURSE[:, 1:] * body.pace, _COURSE[:, 0], body.frame_rate)
            control = paths.control_of(path, body.frame_rate)
            made = body.animation(model.walked(flow, body, control), control, path[0])
        return values | {"course": ds.Motion(made, target=paths.in_world(path, up), up=up)}

    def _on_device(self, batch: data.Window) -> data.Window:
        return data.Window(*(each.to(self.updates.device, non_blocking=True) for each in batch))
