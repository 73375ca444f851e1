"""The vocoder recipe: from a mel spectrogram to a wave."""

from dalsegno.recipes import AudioData, Recipe
from dalsegno.recipes.common.quality import best_rule
from dalsegno.recipes.vocoder import hifigan_layout, onnx_export, torch_export, vocos_layout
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
    open_source=vocos_layout.open_source,
    import_checkpoint=lambda found: hifigan_layout.import_checkpoint(found) or vocos_layout.import_checkpoint(found),
    exporters={
        ".onnx": onnx_export.export_onnx,
        ".pt": torch_export.export_state_dict,
        ".pth": torch_export.export_state_dict,
        "": vocos_layout.export_folder,
    },
)
