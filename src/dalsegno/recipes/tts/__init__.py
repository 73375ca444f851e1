"""The text-to-speech recipe: Tacotron 2 behind `dalsegno.text`."""

from dalsegno.recipes.recipe import Recipe
from dalsegno.recipes.tts import foreign, transcripts
from dalsegno.recipes.tts.config import TTSConfig
from dalsegno.recipes.tts.generate import Synthesiser
from dalsegno.recipes.tts.train import TTSTrainer

__all__: list[str] = []

RECIPE = Recipe(
    config=TTSConfig,
    trainer=TTSTrainer,
    model=Synthesiser,
    sample_rate=lambda config: config.mel.sample_rate,
    needs_text=True,
    best="val/loss",
    weights="ema",
    inherited=("mel", "model", "text"),
    usage='"TEXT" --out OUTPUT.wav',
    survey=transcripts.survey,
    audit=transcripts.audit,
    recognise=foreign.recognise,
    free=("sentences", "stop_patience"),
    files=("text.lexicon", "sentences"),
)
