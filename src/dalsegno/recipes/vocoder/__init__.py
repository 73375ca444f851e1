"""The vocoder recipe: from a mel spectrogram to a wave."""

from dalsegno.recipes.recipe import Recipe
from dalsegno.recipes.vocoder import portable, published
from dalsegno.recipes.vocoder.config import VocoderConfig
from dalsegno.recipes.vocoder.generate import Vocoder
from dalsegno.recipes.vocoder.train import VocoderTrainer

__all__: list[str] = []

RECIPE = Recipe(
    config=VocoderConfig,
    trainer=VocoderTrainer,
    model=Vocoder,
    sample_rate=lambda config: config.mel.sample_rate,
    needs_text=False,
    best="val/mel",
    weights="ema",
    inherited=("mel", "segment", "generator", "discriminators"),
    recognise=published.recognise,
    onnx=portable.write,
)
