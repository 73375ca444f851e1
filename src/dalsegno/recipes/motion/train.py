"""One step of the flow's training, and its validation."""

import math
from typing import Any

import numpy as np
import torch
from torch.optim.lr_scheduler import LambdaLR
from torch.utils.data import default_collate

import dalsegno as ds
from dalsegno import seeding
from dalsegno.motion import paths
from dalsegno.motion.skeleton import find_feet
from dalsegno.recipes import InitWeights, TrainContext, Trainer
from dalsegno.recipes.common import validation
from dalsegno.recipes.motion import data, inference
from dalsegno.recipes.motion.config import MotionConfig, NoamOptimConfig
from dalsegno.recipes.motion.flow import MoGlow, nll
from dalsegno.recipes.motion.rollout import RolloutBuffer
from dalsegno.recipes.motion.scaler import PoseScaler

_SAMPLES = 2
_WINDOWS = 1000  # To fit the linear layer to, and to start and compare rollouts.
# Seconds, and the seconds of walking that it is to x and to z: a left turn, a stop, and a turn to the right.
_VALIDATION_ROUTE = np.array([[0, 0, 0], [3, 0, 3], [6, 3, 3], [8, 3, 3], [10, 5, 3], [13, 5, 6]])


def noam_factor(updates: int, config: NoamOptimConfig) -> float:
    """The share of `lr` after this many updates."""
    step = updates + 1
    if step < config.warmup_steps:
        return step / config.warmup_steps
    return max(math.sqrt(config.warmup_steps / step), config.min_lr_ratio)


class MotionTrainer(Trainer):
    """The trainer of the flow, by maximum likelihood and by losses on its rollouts."""

    dataset: data.WindowDataset

    def __init__(self, config: MotionConfig, context: TrainContext) -> None:
        self.config, self.context, self.scaler = config, context, PoseScaler(context.metadata)
        self._scaler_state = context.metadata["scaler"]
        self.dataset = data.WindowDataset(config, context, self.scaler)
        self.held_out = [data.encode_clip(clip, self.scaler) for clip in validation.validation_clips(context.held_out)]
        self.flow = MoGlow(config.model, torch.from_numpy(self.scaler.stds), config.pose_dropout).to(context.device)
        with seeding.fork_rng(config.seed, "windows"):
            drawn = torch.randint(len(self.dataset), (_WINDOWS,)).tolist()
            real = default_collate([self.dataset[index] for index in drawn])
        if self.flow.linear:
            self.flow.linear.fit(*data.targets_and_conditions(real, config.model.context))
        self.rollouts = RolloutBuffer(config, self.flow, self.scaler, self._to_device(real))
        if config.practice.frames and not all(find_feet(self.scaler.features.skeleton)):
            context.info(
                "No joints are named as feet, like LeftFoot and RightFoot, so sliding is neither trained against nor "
                "measured. The likelihood alone then chooses the best checkpoint: generate with --at latest."
            )
        self.ema = ds.EMA(self.flow, config.ema_decay, warmup=True)
        optim = config.optim
        self.optimizer = torch.optim.AdamW(
            self.flow.parameters(), optim.lr, optim.betas, weight_decay=optim.weight_decay, fused=True
        )
        self.scheduler = LambdaLR(self.optimizer, lambda updates: noam_factor(updates, optim))
        self.tracked = {
            "flow": self.flow,
            "ema": self.ema,
            "walkers": self.rollouts,
            "optimizer": self.optimizer,
            "scheduler": self.scheduler,
        }

    def init_weights(self, init: InitWeights) -> None:
        weights = dict(init.weights)
        if self.flow.linear and init.metadata.get("scaler") != self._scaler_state:
            # Training never changes this layer, so one that was fitted to other numbers would stay wrong for good.
            weights |= self.flow.linear.state_dict(prefix="linear.")
        init.load("flow", self.flow, weights)
        if not init.metadata:
            self.context.info(
                "MoGlow's files hold no skeleton and no scaler, so the weights must adapt to those of this data."
            )

    def training_step(self, batch: data.Window, step: int) -> dict[str, Any]:
        config = self.config
        poses, condition = data.targets_and_conditions(self._to_device(batch), config.model.context)
        with self.context.autocast():
            noise, log_determinant = self.flow(poses, condition)
        terms = {"nll": nll(noise, log_determinant, config.model.degrees).mean()}
        if step == 1:
            self.ema.reset()  # ActNorm has just set itself.
        if config.practice.frames:
            terms |= self.rollouts.losses(step)
        lr = self.optimizer.param_groups[0]["lr"]
        weighted = {name: getattr(config.practice, name, 1) * term for name, term in terms.items()}
        if self.context.backward_and_step(weighted, self.optimizer, self.scheduler, max_norm=config.optim.max_norm):
            self.ema.update()
        return {"loss": terms, "lr": lr}

    def validate(self, step: int) -> dict[str, Any]:
        flow, scaler, up = self.flow, self.scaler, self.scaler.features.up
        with self.ema.applied():
            metrics = inference.compute_metrics(flow, scaler, self.held_out)
            values = {name: value for name, value in metrics.items() if value is not None}
            # The likelihood levels off long before the gait has become steady, so alone it would choose badly.
            weight = self.config.practice.slide if self.config.practice.frames else 0
            values["loss"] = values["nll"] + weight * values.get("slide", 0)
            for number, clip in enumerate(self.held_out[:_SAMPLES], 1):
                sampled = inference.sample_along_clip(flow, scaler, clip)
                values[f"sample_{number}"] = ds.Motion(sampled, target=scaler.features.decode(*clip), up=up)
            times, points = _VALIDATION_ROUTE[:, 0], _VALIDATION_ROUTE[:, 1:] * scaler.pace
            path = paths.path_from_waypoints(points, times, scaler.frame_rate)
            control = paths.path_to_control(path, scaler.frame_rate)
            sampled = scaler.to_animation(inference.sample_along_control(flow, scaler, control), control, path[0])
        return values | {"course": ds.Motion(sampled, target=paths.world_positions(path, up), up=up)}

    def _to_device(self, batch: data.Window) -> data.Window:
        return data.Window(*(each.to(self.context.device, non_blocking=True) for each in batch))
