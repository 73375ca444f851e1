"""The voice recipe: from anyone's singing or speech to the same in a trained voice."""

from dalsegno.recipes import AudioData, Recipe
from dalsegno.recipes.common.quality import best_rule
from dalsegno.recipes.voice.config import VoiceConfig
from dalsegno.recipes.voice.dataset import fit_metadata
from dalsegno.recipes.voice.generate import VoiceConverter
from dalsegno.recipes.voice.train import VoiceTrainer

__all__: list[str] = []

RECIPE = Recipe(
    config=VoiceConfig,
    trainer=VoiceTrainer,
    model=VoiceConverter,
    data=AudioData(sample_rate=lambda config: config.mel.sample_rate),
    best=best_rule,
    architecture_keys=("mel", "content", "pitch", "synthesiser", "refiner"),
    usage="SONG.wav --out OUTPUT.wav",
    fit_metadata=fit_metadata,
    # The encoder's folder may move. Its weights may not, and the metadata sees to that.
    mutable_keys=("best_metric", "content.encoder"),
    path_keys=("content", "content.encoder"),
)
