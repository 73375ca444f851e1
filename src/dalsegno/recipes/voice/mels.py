"""Log-mels with as many frames as the features, whichever padding their definition has."""

from collections.abc import Iterable, Iterator

from torch import Tensor
from torch.nn import functional

from dalsegno.audio import MelTransform
from dalsegno.recipes.common import streams

_CHUNK = 2048


def aligned_mel(transform: MelTransform, wave: Tensor, frames: int) -> Tensor:
    """The log-mel of a wave that is padded with silence to this many frames."""
    result: Tensor = transform(functional.pad(wave, (0, frames * transform.mel.hop_length - wave.shape[-1])))
    return result[..., :frames]


def stream_mel(transform: MelTransform, blocks: Iterable[Tensor], frames: int) -> Iterator[Tensor]:
    """The first `frames` of the log-mel of a wave that comes in blocks."""
    hop = transform.mel.hop_length
    context = transform.mel.n_fft // hop + 1
    for window, before in streams.windows(blocks, _CHUNK * hop, context * hop):
        is_last = len(window) - before <= _CHUNK * hop
        yield transform(window)[:, before // hop :][:, : frames if is_last else _CHUNK]
        frames -= _CHUNK
