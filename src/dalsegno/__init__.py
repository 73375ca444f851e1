"""A training kit for speech, audio and motion models in PyTorch.

Names are imported when first used, so that configs and histories can be read without starting torch.
"""

from typing import TYPE_CHECKING

from dalsegno import lazy
from dalsegno.errors import CheckpointError, ConfigError, DataError, Error

__version__ = "0.1.0"

__all__ = [
    "EMA",
    "Alignment",
    "Audio",
    "Best",
    "Checkpoint",
    "CheckpointError",
    "Config",
    "ConfigError",
    "DataError",
    "Error",
    "Histogram",
    "Image",
    "Keep",
    "Motion",
    "Run",
    "Sink",
    "Spectrogram",
    "WandB",
    "highest",
    "history",
    "import_object",
    "load",
    "load_config",
    "lowest",
    "save_config",
    "warm_start",
]

if TYPE_CHECKING:
    from dalsegno.checkpoint.loaded import Checkpoint
    from dalsegno.checkpoint.retention import Best, Keep, highest, lowest
    from dalsegno.config.importing import import_object
    from dalsegno.config.loading import load_config
    from dalsegno.config.saving import save_config
    from dalsegno.config.values import Config
    from dalsegno.journal.media import Alignment, Audio, Histogram, Image, Motion, Spectrogram
    from dalsegno.journal.metrics import history
    from dalsegno.journal.sinks import Sink
    from dalsegno.journal.wandb import WandB
    from dalsegno.run.loading import load
    from dalsegno.run.run import Run
    from dalsegno.state.ema import EMA
    from dalsegno.state.warm_start import warm_start
else:
    _HOMES = {
        "EMA": "state.ema",
        "Alignment": "journal.media",
        "Best": "checkpoint.retention",
        "Checkpoint": "checkpoint.loaded",
        "Config": "config.values",
        "Sink": "journal.sinks",
        "nn": "nn",
        "Histogram": "journal.media",
        "Image": "journal.media",
        "WandB": "journal.wandb",
        "plot": "plot",
        "Audio": "journal.media",
        "Keep": "checkpoint.retention",
        "Motion": "journal.media",
        "Run": "run.run",
        "Spectrogram": "journal.media",
        "audio": "audio",
        "data": "data",
        "highest": "checkpoint.retention",
        "history": "journal.metrics",
        "load": "run.loading",
        "load_config": "config.loading",
        "lowest": "checkpoint.retention",
        "import_object": "config.importing",
        "save_config": "config.saving",
        "motion": "motion",
        "ops": "ops",
        "recipes": "recipes",
        "text": "text",
        "warm_start": "state.warm_start",
    }
    __getattr__, __dir__ = lazy.lazy_attributes(__name__, _HOMES)
