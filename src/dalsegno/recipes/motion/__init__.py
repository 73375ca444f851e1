"""The motion recipe: a normalising flow that walks where it is told."""

from dalsegno.recipes.motion import data, published, synthetic
from dalsegno.recipes.motion.config import MotionConfig
from dalsegno.recipes.motion.generate import Walker
from dalsegno.recipes.motion.train import MotionTrainer
from dalsegno.recipes.recipe import Recipe

__all__: list[str] = []

RECIPE = Recipe(
    config=MotionConfig,
    trainer=MotionTrainer,
    model=Walker,
    sample_rate=lambda config: None,
    needs_text=False,
    best="val/loss",
    weights="ema",
    inherited=("model", "frame_rate"),
    usage="WAYPOINTS.csv --out walk.bvh",
    survey=data.survey,
    audit=data.audit,
    corpus=synthetic.write,
    recognise=published.recognise,
)
