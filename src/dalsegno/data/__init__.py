"""Data sets: reading their lists, and serving their audio to a loop."""

from typing import TYPE_CHECKING

from dalsegno import lazy

__all__ = ["BucketSampler", "Clip", "FeatureCache", "PadCollate", "Segments", "read"]

if TYPE_CHECKING:
    from dalsegno.data.batching import BucketSampler, PadCollate
    from dalsegno.data.clips import Clip
    from dalsegno.data.features import FeatureCache
    from dalsegno.data.reading import read
    from dalsegno.data.segments import Segments
else:
    _HOMES = {
        "BucketSampler": "batching",
        "Clip": "clips",
        "FeatureCache": "features",
        "PadCollate": "batching",
        "Segments": "segments",
        "read": "reading",
    }
    __getattr__, __dir__ = lazy.attributes(__name__, _HOMES)
