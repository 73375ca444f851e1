"""A codec that learns nothing, to show what a bit rate gives by itself: a coarse mel spectrogram and Griffin-Lim."""

import math

from torch import Tensor
from torch.nn import functional

from dalsegno import audio

_FRAME_RATE = 40
_BITS = 4
_STEP = 4.5 / 20 * math.log(10)  # 4.5 dB as a natural logarithm.
_MAX_BANDS = 160


class GriffinLimCodec:
    """A codec that stores each band of 40 frames a second in 4 bits, with as many mel bands as fit in `kbps`.

    Attributes:
        kbps: The rate that it does use, without the one number for a clip's level.
    """

    def __init__(self, sample_rate: int, kbps: float) -> None:
        hop = math.ceil(sample_rate / _FRAME_RATE)
        band_kbps = _BITS * sample_rate / hop / 1000
        bands = min(max(int(round(kbps / band_kbps, 6)), 1), _MAX_BANDS)
        self.kbps = round(bands * band_kbps, 3)
        self._to_mel = audio.MelTransform(
            audio.Mel(
                sample_rate=sample_rate, n_fft=3 * hop, win_length=3 * hop, hop_length=hop, n_mels=bands, f_max=None
            )
        )

    def round_trip(self, wave: Tensor) -> Tensor:
        """The wave after coding and decoding, as that would be saved."""
        mel = self._to_mel.mel
        log_mel = self._to_mel(functional.pad(wave, (0, -len(wave) % mel.hop_length)))
        peak = log_mel.max()
        steps_down = ((peak - log_mel) / _STEP).round().clamp(max=2**_BITS - 1)
        return audio.griffin_lim(peak - _STEP * steps_down, mel)[: len(wave)].clamp(-1, 1)
