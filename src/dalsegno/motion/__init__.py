"""Motion capture: BVH files, features for a model, and autoregressive sampling."""

from typing import TYPE_CHECKING

from dalsegno import lazy

__all__ = ["Animation", "EncodedMotion", "Features", "Skeleton", "conditions", "load", "sample", "save"]

if TYPE_CHECKING:
    from dalsegno.motion.animation import Animation
    from dalsegno.motion.autoregressive import conditions, sample
    from dalsegno.motion.bvh import load, save
    from dalsegno.motion.features import EncodedMotion, Features
    from dalsegno.motion.skeleton import Skeleton
else:
    _HOMES = {
        "Animation": "animation",
        "EncodedMotion": "features",
        "Features": "features",
        "Skeleton": "skeleton",
        "conditions": "autoregressive",
        "load": "bvh",
        "sample": "autoregressive",
        "save": "bvh",
    }
    __getattr__, __dir__ = lazy.lazy_attributes(__name__, _HOMES)
