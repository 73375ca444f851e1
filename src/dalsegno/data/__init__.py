"""Data sets: reading their lists, and serving their audio to a loop."""

from typing import TYPE_CHECKING

from dalsegno import lazy

__all__ = [
    "BucketSampler",
    "Clip",
    "FeatureCache",
    "PadCollate",
    "Problem",
    "Segments",
    "ShardSampler",
    "TarShards",
    "read",
]

if TYPE_CHECKING:
    from dalsegno.data.batching import BucketSampler, PadCollate
    from dalsegno.data.clips import Clip, Problem
    from dalsegno.data.features import FeatureCache
    from dalsegno.data.reading import read
    from dalsegno.data.segments import Segments
    from dalsegno.data.shards import ShardSampler, TarShards
else:
    _HOMES = {
        "BucketSampler": "batching",
        "Clip": "clips",
        "FeatureCache": "features",
        "PadCollate": "batching",
        "Problem": "clips",
        "Segments": "segments",
        "ShardSampler": "shards",
        "TarShards": "shards",
        "read": "reading",
    }
    __getattr__, __dir__ = lazy.lazy_attributes(__name__, _HOMES)
