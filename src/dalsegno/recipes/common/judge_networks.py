"""The two published networks that judge speech, laid out so that their makers' weights load."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from dalsegno import audio

RATE = 16000


class DistillMOS(nn.Module):
    """The predictor of listeners' mean opinion score by Stahl and Gamper (2025), for `WINDOW` samples at a time."""

    WINDOW = 122880

    def __init__(self) -> None:
        super().__init__()
        channels = (2, 64, 64, 128, 256, 256, 256)
        strides = ((1, 1), (2, 1), (2, 1), (2, 1), (2, 1), (2, 2))  # Along frequency and time.
        self.cnn = nn.Sequential()
        for inputs, outputs, stride in zip(channels[:-1], channels[1:], strides, strict=True):
            self.cnn.extend([nn.Conv2d(inputs, outputs, 3, stride, padding=(0, 1)), nn.LeakyReLU(0.1, inplace=True)])
        self.norm_input, self.norm, self.norm_trans = nn.BatchNorm1d(1024), nn.BatchNorm1d(1024), nn.BatchNorm1d(200)
        self.linear_proj = nn.Linear(1024, 200)
        self.pe = nn.Parameter(torch.zeros(1, 384, 200))
        self.layers = nn.Sequential(*(nn.TransformerEncoderLayer(200, 8, 400, batch_first=True) for _ in range(7)))
        self.linear1, self.linear2, self.linear3 = nn.Linear(200, 400), nn.Linear(400, 1), nn.Linear(200, 1)

    def load_published(self, checkpoint: dict[str, dict[str, Tensor]]) -> None:
        """Take the weights of the makers' checkpoint, whose modules are nested more deeply than these."""
        parents = ("cnn.", "transformer_pool_attn.", "transformer.", "transformer_encoder.", "position_encoding.")
        state = {}
        for name, tensor in checkpoint["model"].items():
            for parent in (*parents, "pool."):
                name = name.removeprefix(parent)
            state[name] = tensor
        self.load_state_dict(state)

    def forward(self, waves: Tensor) -> Tensor:
        """Scores `[batch]` from 1 to 5, for waves `[batch, WINDOW]`."""
        waves = waves / (waves.abs().amax(1, keepdim=True) + 1e-8)
        padded = functional.pad(waves, (80, 80), mode="reflect")
        spectra = torch.stft(padded, 320, 160, window=torch.hann_window(320), center=False, return_complex=True)
        compressed = spectra * spectra.abs().clamp_min(1e-12) ** -0.7
        features = self.cnn(torch.view_as_real(compressed).permute(0, 3, 1, 2)).flatten(1, 2)
        hidden = self.layers(self.linear_proj(self.norm(self.norm_input(features)).mT) + self.pe)
        hidden = self.norm_trans(hidden.mT).mT
        attention = self.linear2(self.linear1(hidden).relu()).softmax(1)
        scores: Tensor = 1 + 4 * self.linear3((attention * hidden).sum(1)).sigmoid()
        return scores[:, 0]


class SpeakerEncoder(nn.Module):
    """Resemblyzer's speaker encoder: an LSTM that was trained with the loss of Wan and others (2018)."""

    _HOP_LENGTH, _WINDOW_FRAMES, _HOP_FRAMES = 160, 160, 77

    def __init__(self) -> None:
        super().__init__()
        sizes = {"sample_rate": RATE, "n_fft": 400, "win_length": 400, "hop_length": self._HOP_LENGTH, "n_mels": 40}
        mel = audio.Mel.named(
            "hifigan", **sizes, padding="center", pad_mode="constant", power=2, epsilon=0, floor=1e-20
        )
        self.to_mel = audio.MelTransform(mel)
        self.lstm = nn.LSTM(40, 256, 3, batch_first=True)
        self.linear = nn.Linear(256, 256)

    def load_published(self, checkpoint: dict[str, dict[str, Tensor]]) -> None:
        """Take the weights of the makers' checkpoint, which also has those of its loss."""
        self.load_state_dict({name: checkpoint["model_state"][name] for name in self.state_dict()})

    def forward(self, wave: Tensor) -> Tensor:
        """A unit vector for a wave `[samples]`: the mean direction over overlapping windows of 1.6 s."""
        window, hop = self._WINDOW_FRAMES * self._HOP_LENGTH, self._HOP_FRAMES * self._HOP_LENGTH
        count = 1 + max(math.floor((len(wave) - 0.75 * window) / hop), 0)  # The last may be a quarter padding.
        mels = self.to_mel(functional.pad(wave, (0, window))).exp()
        windows = mels.T.unfold(0, self._WINDOW_FRAMES, self._HOP_FRAMES)[:count].mT
        _, (states, _) = self.lstm(windows)
        embeddings = functional.normalize(self.linear(states[-1]).relu(), dim=1)
        return functional.normalize(embeddings.mean(0), dim=0)
