"""The vits recipe: from phonemes to a wave in one model (Kim, Kong and Son, 2021), as Piper runs it."""

from dalsegno.recipes import AudioData, Recipe
from dalsegno.recipes.vits import import_checkpoint, metadata, onnx_export, open_piper
from dalsegno.recipes.vits.config import VitsConfig
from dalsegno.recipes.vits.generate import VitsVoice
from dalsegno.recipes.vits.train import build_trainer

__all__: list[str] = []

RECIPE = Recipe(
    config=VitsConfig,
    trainer=build_trainer,
    model=VitsVoice,
    data=AudioData(sample_rate=lambda config: config.sample_rate, text=True),
    weights="voice",
    best="val/sound_error",
    architecture_keys=("model", "sample_rate", "phonemes"),
    mutable_keys=("sentences",),
    path_keys=("phonemes.lexicon",),
    usage='"TEXT" --out OUTPUT.wav',
    fit_metadata=metadata.fit_metadata,
    check_clips=metadata.check_clips,
    open_source=open_piper.open_source,
    import_checkpoint=import_checkpoint.import_checkpoint,
    export_imported=False,
    exporters={".onnx": onnx_export.export_onnx},
)
