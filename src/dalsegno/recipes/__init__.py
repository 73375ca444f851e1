"""Recipes: complete models that train from the command line or with `train`, and the interface to write one."""

from typing import TYPE_CHECKING

from dalsegno import lazy

__all__ = [
    "AudioData",
    "ConfigSection",
    "FileData",
    "ImportedModel",
    "InitWeights",
    "MotionData",
    "Recipe",
    "RecipeConfig",
    "TrainContext",
    "Trainer",
    "load",
    "register",
    "train",
]

if TYPE_CHECKING:
    from dalsegno.recipes.api.config import ConfigSection, RecipeConfig
    from dalsegno.recipes.api.data_kinds import AudioData, FileData, MotionData
    from dalsegno.recipes.api.init_weights import InitWeights
    from dalsegno.recipes.api.registry import register
    from dalsegno.recipes.api.spec import ImportedModel, Recipe
    from dalsegno.recipes.api.trainer import TrainContext, Trainer
    from dalsegno.recipes.engine.loaded_model import load
    from dalsegno.recipes.engine.training import train
else:
    _HOMES = {
        "AudioData": "api.data_kinds",
        "ConfigSection": "api.config",
        "FileData": "api.data_kinds",
        "ImportedModel": "api.spec",
        "InitWeights": "api.init_weights",
        "MotionData": "api.data_kinds",
        "Recipe": "api.spec",
        "RecipeConfig": "api.config",
        "TrainContext": "api.trainer",
        "Trainer": "api.trainer",
        "load": "engine.loaded_model",
        "register": "api.registry",
        "train": "engine.training",
    }
    __getattr__, __dir__ = lazy.lazy_attributes(__name__, _HOMES)
