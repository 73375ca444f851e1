"""A generator that predicts spectra at the frame rate and inverts them, after Vocos (Siuzdak, 2023)."""

import math

import torch
from torch import Tensor, nn

from dalsegno.audio import Mel, MelTransform, stft
from dalsegno.audio.mel import left_padding, log_factor
from dalsegno.audio.mel_inverse import InverseMelScale, refine_phase
from dalsegno.nn.blocks import ConvNeXtBlock

SOFTNESS = 0.2


class FourierGenerator(nn.Module):
    """A Vocos-like generator, from log-mels `[batch, n_mels, frames]` to waves `[batch, frames * hop_length]`.

    The network predicts each bin's phase, and a correction to the magnitude that the mel filters'
    pseudo-inverse gives. Phases that agree from frame to frame take days to learn, so the head can
    improve on the predicted ones with `projections` rounds of fast Griffin-Lim.
    """

    window: Tensor

    def __init__(self, mel: Mel, *, channels: int, hidden: int, layers: int, projections: int) -> None:
        super().__init__()
        self.mel, self.projections = mel, projections
        self.context = 3 * (layers + 1) + (projections + 1) * math.ceil(mel.n_fft / mel.hop_length)
        self.prior = InverseMelScale(mel)
        self.embed = nn.Conv1d(mel.n_mels, channels, 7, padding=3)
        self.blocks = nn.Sequential(*(ConvNeXtBlock(channels, hidden, 1 / layers) for _ in range(layers)))
        self.norm = nn.LayerNorm(channels)
        self.gain = nn.Linear(channels, mel.n_fft // 2 + 1)
        self.phase = nn.Linear(channels, mel.n_fft // 2 + 1)
        nn.init.zeros_(self.gain.weight)
        nn.init.zeros_(self.gain.bias)
        self.register_buffer("window", MelTransform(mel).window, persistent=False)

    def forward(self, log_mel: Tensor) -> Tensor:
        return self._refine_and_invert(*self._predict_spectra(log_mel))

    def forward_with_draft(self, log_mel: Tensor) -> tuple[Tensor, Tensor]:
        """The wave, and the one that the predicted phases give unimproved.

        No gradient passes through the projections, where it would be mostly noise. So the wave trains the
        magnitudes, and the draft trains the phases.
        """
        magnitude, phasors = self._predict_spectra(log_mel)
        draft = stft.istft(magnitude.detach() * phasors, self.window, self.mel.hop_length, left_padding(self.mel))
        return self._refine_and_invert(magnitude, phasors), draft

    def predict_polar(self, log_mel: Tensor) -> tuple[Tensor, Tensor]:
        """The predicted magnitudes and phases, `[batch, frames, bins]`."""
        prior = self.prior(log_mel)
        # Bins outside the filters' range have no prior. They start from a share of the frame's level.
        prior = prior + 0.01 * prior.mean(-1, keepdim=True)
        levels = log_mel / (log_factor(self.mel) * self.mel.power)
        x = self.norm(self.blocks(self.embed((levels + 5) / 2).transpose(1, 2)))
        with torch.autocast(x.device.type, enabled=False):
            return prior * self.gain(x.float()).clamp(max=8).exp(), self.phase(x.float())

    def _predict_spectra(self, log_mel: Tensor) -> tuple[Tensor, Tensor]:
        magnitude, phase = self.predict_polar(log_mel)
        return magnitude, torch.complex(phase.cos(), phase.sin())

    def _refine_and_invert(self, magnitude: Tensor, phasors: Tensor) -> Tensor:
        phasors = refine_phase(magnitude, phasors, self.window, self.mel, self.projections, softness=SOFTNESS)
        return stft.istft(magnitude * phasors, self.window, self.mel.hop_length, left_padding(self.mel))
