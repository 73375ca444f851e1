"""The voice recipe: from anyone's singing or speech to the same in a trained voice."""

from dalsegno.recipes.recipe import Recipe
from dalsegno.recipes.voice.config import VoiceConfig
from dalsegno.recipes.voice.dataset import survey
from dalsegno.recipes.voice.generate import Converter
from dalsegno.recipes.voice.train import VoiceTrainer

__all__: list[str] = []

RECIPE = Recipe(
    config=VoiceConfig,
    trainer=VoiceTrainer,
    model=Converter,
    sample_rate=lambda config: config.mel.sample_rate,
    needs_text=False,
    best="val/loss",
    weights="ema",
    inherited=("mel", "content", "pitch", "synthesiser", "refiner"),
    usage="SONG.wav --out OUTPUT.wav",
    survey=survey,
    free=("content.encoder",),  # Its folder may move. Its weights may not, and the conventions see to that.
    files=("content", "content.encoder"),
)
