"""The small tensor and training helpers that every project needs. They follow their inputs' device and dtype."""

from dalsegno.distributed import get_rank, get_world_size, is_primary
from dalsegno.ops.devices import choose_device, to_device
from dalsegno.ops.masks import alignment_path, causal_mask, length_mask, padding_mask
from dalsegno.ops.metrics import Mean, accuracy
from dalsegno.ops.model_building import ModelSize, flat_padding, gated_tanh, init_weights, model_size, same_padding
from dalsegno.ops.optimizers import clip_gradients, scale_lr
from dalsegno.ops.sequences import PaddedBatch, pad, pad_batches, random_segments, slice_segments
from dalsegno.seeding import seed_everything

__all__ = [
    "Mean",
    "ModelSize",
    "PaddedBatch",
    "accuracy",
    "alignment_path",
    "causal_mask",
    "choose_device",
    "clip_gradients",
    "flat_padding",
    "gated_tanh",
    "get_rank",
    "get_world_size",
    "init_weights",
    "is_primary",
    "length_mask",
    "model_size",
    "pad",
    "pad_batches",
    "padding_mask",
    "random_segments",
    "same_padding",
    "scale_lr",
    "seed_everything",
    "slice_segments",
    "to_device",
]
