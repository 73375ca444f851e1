"""The text-to-speech recipe: Tacotron 2 behind `dalsegno.text`."""

from dalsegno.recipes import AudioData, Recipe
from dalsegno.recipes.common.quality import best_rule
from dalsegno.recipes.tts import corpus_text, import_checkpoint
from dalsegno.recipes.tts.config import TTSConfig
from dalsegno.recipes.tts.generate import TextToSpeech
from dalsegno.recipes.tts.train import TTSTrainer

__all__: list[str] = []

RECIPE = Recipe(
    config=TTSConfig,
    trainer=TTSTrainer,
    model=TextToSpeech,
    data=AudioData(sample_rate=lambda config: config.mel.sample_rate, text=True),
    best=best_rule,
    architecture_keys=("mel", "model", "text"),
    usage='"TEXT" --out OUTPUT.wav',
    fit_metadata=corpus_text.fit_metadata,
    check_clips=corpus_text.check_clips,
    import_checkpoint=import_checkpoint.import_checkpoint,
    mutable_keys=("best_metric", "sentences", "stop_patience"),
    path_keys=("text.lexicon", "sentences"),
)
