"""The vocoder recipe: from a mel spectrogram to a wave."""

from dalsegno.recipes import AudioData, Recipe
from dalsegno.recipes.common.quality import best_rule
from dalsegno.recipes.vocoder import import_checkpoint, onnx_export, torch_export
from dalsegno.recipes.vocoder.config import VocoderConfig
from dalsegno.recipes.vocoder.generate import Vocoder
from dalsegno.recipes.vocoder.train import VocoderTrainer

__all__: list[str] = []

RECIPE = Recipe(
    config=VocoderConfig,
    trainer=VocoderTrainer,
    model=Vocoder,
    data=AudioData(sample_rate=lambda config: config.mel.sample_rate),
    best=best_rule,
    mutable_keys=("best_metric",),
    architecture_keys=("mel", "segment", "generator", "discriminators"),
    import_checkpoint=import_checkpoint.import_checkpoint,
    exporters={
        ".onnx": onnx_export.export_onnx,
        ".pt": torch_export.export_state_dict,
        ".pth": torch_export.export_state_dict,
    },
)
