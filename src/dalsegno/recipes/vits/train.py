"""The choice between the vits recipe's ways of training."""

from dalsegno.recipes import TrainContext, Trainer
from dalsegno.recipes.vits.adapt.trainer import AdaptTrainer
from dalsegno.recipes.vits.config import VitsConfig
from dalsegno.recipes.vits.full.trainer import FullTrainer


def build_trainer(config: VitsConfig, context: TrainContext) -> Trainer:
    """The trainer of the config's `method`."""
    if config.method == "full":
        return FullTrainer(config, context)
    return AdaptTrainer(config, context)
