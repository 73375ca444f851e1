"""The motion recipe: a normalising flow that walks where it is told."""

from dalsegno.recipes import MotionData, Recipe
from dalsegno.recipes.motion import data, import_checkpoint, synthetic
from dalsegno.recipes.motion.config import MotionConfig
from dalsegno.recipes.motion.generate import MotionGenerator
from dalsegno.recipes.motion.train import MotionTrainer

__all__: list[str] = []

RECIPE = Recipe(
    config=MotionConfig,
    trainer=MotionTrainer,
    model=MotionGenerator,
    data=MotionData(demo=synthetic.write),
    architecture_keys=("model", "frame_rate"),
    usage="WAYPOINTS.csv --out walk.bvh",
    fit_metadata=data.fit_metadata,
    check_clips=data.check_clips,
    import_checkpoint=import_checkpoint.import_checkpoint,
)
