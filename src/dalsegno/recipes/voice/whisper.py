"""Whisper's encoder on a wave of any length up to 30 s. transformers would pad each to 30 s, and pay for that."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from dalsegno.audio import Mel, MelTransform

_LEVEL = 0.05  # The root mean square of ordinary speech. Whisper hears level, and was trained on no one level.
_RANGE = 8  # Powers of ten below the loudest bin that its log-mel keeps.


class WhisperLayers(nn.Module):
    """The layers of transformers' `WhisperEncoder`, without its last norm.

    It turns a wave at 16 kHz with a spread of 1 into `[frames, width]`. The first frame is centred 20 ms after the
    start, and the last 20 ms before the end.
    """

    receptive_field = 640

    def __init__(self, encoder: Any) -> None:
        super().__init__()
        self.encoder = encoder
        mel = Mel(
            sample_rate=16000,
            n_fft=400,
            win_length=400,
            hop_length=160,
            n_mels=encoder.config.num_mel_bins,
            padding="center",
            power=2,
            epsilon=0,
            log="log10",
            floor=1e-10,
        )
        self.to_mel = MelTransform(mel)

    def forward(self, wave: Tensor) -> Tensor:
        log_mel = self.to_mel(_LEVEL * wave[None])[..., :-1]
        log_mel = (torch.maximum(log_mel, log_mel.max() - _RANGE) + 4) / 4
        states: Tensor = functional.gelu(self.encoder.conv2(functional.gelu(self.encoder.conv1(log_mel)))).mT
        states = states + self.encoder.embed_positions.weight[: states.shape[1]]
        for layer in self.encoder.layers:
            states = states + _attend(layer.self_attn, layer.self_attn_layer_norm(states))
            states = states + layer.fc2(layer.activation_fn(layer.fc1(layer.final_layer_norm(states))))
        frames: Tensor = states[0, 1:]
        return frames


def _attend(attention: Any, states: Tensor) -> Tensor:
    """From the weights alone, since the arguments and results of a layer differ between versions of transformers."""
    query, key, value = (
        project(states).unflatten(-1, (attention.num_heads, -1)).transpose(1, 2)
        for project in (attention.q_proj, attention.k_proj, attention.v_proj)
    )
    heads = functional.scaled_dot_product_attention(query, key, value)
    result: Tensor = attention.out_proj(heads.transpose(1, 2).flatten(2))
    return result
