"""Motion capture: BVH files, features for a model, and autoregressive sampling."""

from typing import TYPE_CHECKING

from dalsegno import lazy

__all__ = ["Animation", "Features", "Skeleton", "conditions", "load", "sample", "save"]

if TYPE_CHECKING:
    from dalsegno.motion.animation import Animation
    from dalsegno.motion.bvh import load, save
    from dalsegno.motion.features import Features
    from dalsegno.motion.sampling import conditions, sample
    from dalsegno.motion.skeleton import Skeleton
else:
    _HOMES = {
        "Animation": "animation",
        "Features": "features",
        "Skeleton": "skeleton",
        "conditions": "sampling",
        "load": "bvh",
        "sample": "sampling",
        "save": "bvh",
    }
    __getattr__, __dir__ = lazy.attributes(__name__, _HOMES)
