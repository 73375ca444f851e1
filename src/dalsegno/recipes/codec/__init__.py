"""The codec recipe: from a wave to a few kilobits a second of tokens, and back."""

from dalsegno.recipes.codec.config import CodecConfig
from dalsegno.recipes.codec.generate import Codec
from dalsegno.recipes.codec.train import CodecTrainer
from dalsegno.recipes.recipe import Recipe

__all__: list[str] = []

RECIPE = Recipe(
    config=CodecConfig,
    trainer=CodecTrainer,
    model=Codec,
    sample_rate=lambda config: config.sample_rate,
    needs_text=False,
    best="val/mel",
    weights="ema",
    inherited=("sample_rate", "segment", "network", "quantizer", "discriminators"),
    usage="INPUT.wav --out OUTPUT.dsc",
)
