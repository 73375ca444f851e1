"""The codec recipe: from a wave to a few kilobits a second of tokens, and back."""

from dalsegno.recipes import AudioData, Recipe
from dalsegno.recipes.codec import dac_folder
from dalsegno.recipes.codec.config import CodecConfig
from dalsegno.recipes.codec.dac_train import build_trainer
from dalsegno.recipes.codec.generate import Codec
from dalsegno.recipes.common.quality import best_rule

__all__: list[str] = []

RECIPE = Recipe(
    config=CodecConfig,
    trainer=build_trainer,
    model=Codec,
    data=AudioData(sample_rate=lambda config: config.sample_rate),
    best=best_rule,
    mutable_keys=("best_metric",),
    architecture_keys=("sample_rate", "segment", "network", "quantizer", "discriminators"),
    usage="INPUT.wav --out OUTPUT.dsc",
    open_source=dac_folder.open_source,
    import_checkpoint=dac_folder.import_checkpoint,
    export_imported=False,
    exporters={"": dac_folder.export_folder},
)
