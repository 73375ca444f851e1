"""Tacotron 2 (Shen and others, 2018): from symbols to a log-mel spectrogram."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils import rnn

from dalsegno.recipes.common.host_sync import copy_async
from dalsegno.recipes.tts.config import TacotronConfig, TTSConfig
from dalsegno.recipes.tts.decoder import LocationSensitiveAttention, TacotronDecoder, autocast_off
from dalsegno.recipes.tts.metadata import TTSMetadata


class TacotronOutput(NamedTuple):
    """A teacher-forced result: log-mels `[batch, n_mels, frames]` around the postnet, gate logits and attention."""

    draft: Tensor
    mel: Tensor
    gate: Tensor
    attention: Tensor


class Synthesis(NamedTuple):
    """A spoken phrase: log-mels `[n_mels, frames]`, attention `[steps, symbols]`, and whether it ended by itself."""

    draft: Tensor
    mel: Tensor
    attention: Tensor
    stopped: bool


class ConvStack(nn.Module):
    """A stack of convolutions with batch norm, which sees zeros beyond each item's end whatever the padding holds."""

    def __init__(self, channels: Sequence[int], kernel_size: int, dropout: float) -> None:
        super().__init__()
        pairs = list(itertools.pairwise(channels))
        self.layers = nn.ModuleList(nn.Conv1d(*pair, kernel_size, padding=kernel_size // 2) for pair in pairs)
        self.norms = nn.ModuleList(nn.BatchNorm1d(size) for _, size in pairs)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor, valid: Tensor, activation: Callable[[Tensor], Tensor]) -> Tensor:
        for number, (layer, norm) in enumerate(zip(self.layers, self.norms, strict=True)):
            if number:
                x = self.dropout(activation(x))
            x = layer(x * valid[:, None])
            x = norm(x) if x.numel() > x.shape[1] else norm(x.expand(2, -1, -1))[:1]  # One value has no variance.
        return x


class Tacotron(nn.Module):
    """The Tacotron 2 network: an encoder, an attention decoder and a postnet.

    Symbol 0 is padding. Inside, mels are shifted by `mel_mean` and scaled by `mel_scale`.
    """

    mel_mean: Tensor
    mel_scale: Tensor

    def __init__(self, sizes: TacotronConfig, *, symbols: int, speakers: int, n_mels: int) -> None:
        super().__init__()
        self.frames_per_step = sizes.frames_per_step
        self.embedding = nn.Embedding(symbols, sizes.embedding, padding_idx=0)
        widths = [sizes.embedding, *[sizes.encoder] * sizes.encoder_layers]
        self.encoder = ConvStack(widths, sizes.kernel_size, sizes.dropout)
        self.encoder_rnn = nn.LSTM(sizes.encoder, sizes.encoder // 2, batch_first=True, bidirectional=True)
        # Added to the encoder's output, so that no other shape depends on the speakers.
        self.speakers = nn.Embedding(speakers, sizes.encoder)
        nn.init.zeros_(self.speakers.weight)
        attention = LocationSensitiveAttention(
            prenet=sizes.prenet,
            memory=sizes.encoder,
            rnn=sizes.attention_rnn,
            size=sizes.attention,
            filters=sizes.location_filters,
            kernel_size=sizes.location_kernel_size,
        )
        self.decoder = TacotronDecoder(
            attention,
            n_mels=n_mels,
            prenet=sizes.prenet,
            memory=sizes.encoder,
            rnn=sizes.decoder_rnn,
            frames_per_step=sizes.frames_per_step,
        )
        widths = [n_mels, *[sizes.postnet] * (sizes.postnet_layers - 1), n_mels]
        self.postnet = ConvStack(widths, sizes.kernel_size, sizes.dropout)
        nn.init.constant_(self.postnet.get_parameter(f"norms.{sizes.postnet_layers - 1}.weight"), 0.1)
        self.register_buffer("mel_mean", torch.zeros(n_mels, 1))
        self.register_buffer("mel_scale", torch.ones(()))

    def forward(self, ids: Tensor, speakers: Tensor, target: Tensor, frames: Tensor) -> TacotronOutput:
        """Predict each step of `target` `[batch, n_mels, frames]` from the real frames before it.

        `ids` may still be on the CPU, which spares a host sync.
        """
        length, padding = target.shape[-1], copy_async(ids == 0, target.device)
        scaled = nn.functional.pad((target - self.mel_mean) / self.mel_scale, (0, -length % self.frames_per_step))
        draft, gate, attention = self.decoder(self._encode(ids, speakers), padding, scaled.transpose(1, 2))
        valid = torch.arange(length, device=target.device) < frames[:, None]
        return TacotronOutput(*self._apply_postnet(draft[:, :length], valid), gate.float(), attention)

    @torch.no_grad()
    def infer(self, ids: Sequence[int], speaker: int, *, max_frames: int, threshold: float) -> Synthesis:
        """Say one text. The prenet's dropout draws from torch's global generator."""
        device = self.mel_mean.device
        memory = self._encode(torch.tensor([ids], device="cpu"), torch.tensor([speaker], device=device))
        max_steps = math.ceil(max_frames / self.frames_per_step)
        frames, attention, stopped = self.decoder.infer(memory, max_steps, threshold)
        draft, mel = self._apply_postnet(frames, frames.new_ones(frames.shape[:2]))
        return Synthesis(draft[0], mel[0], attention, stopped)

    def _encode(self, ids: Tensor, speakers: Tensor) -> Tensor:
        # Packing would wait for the device twice if it had to sort the texts itself.
        lengths, order = (ids != 0).sum(1).cpu().sort(descending=True)
        ids, order, inverse = (copy_async(each, speakers.device) for each in (ids, order, order.argsort()))
        x = self.encoder.dropout(self.encoder(self.embedding(ids).transpose(1, 2), ids != 0, torch.relu).relu())
        packed = rnn.pack_padded_sequence(x.float().mT.index_select(0, order), lengths, batch_first=True)
        with autocast_off(x):
            encoded = self.encoder_rnn(packed)[0]
        memory = rnn.pad_packed_sequence(encoded, batch_first=True, total_length=ids.shape[1])[0]
        result: Tensor = memory.index_select(0, inverse) + self.speakers(speakers)[:, None]
        return result

    def _apply_postnet(self, frames: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
        draft = frames.transpose(1, 2).float()
        refined = draft + self.postnet(draft, valid, torch.tanh)
        return draft * self.mel_scale + self.mel_mean, refined * self.mel_scale + self.mel_mean


def build_tacotron(config: TTSConfig, metadata: TTSMetadata) -> Tacotron:
    """A network with fresh weights."""
    counts = {"symbols": len(metadata.symbols), "speakers": len(metadata.speakers)}
    return Tacotron(config.model, **counts, n_mels=config.mel.n_mels)


def synthesize_mel(
    model: Tacotron, ids: Sequence[int], speaker: int, config: TTSConfig, metadata: TTSMetadata
) -> Synthesis:
    """Speak one phrase. A decoder that has not stopped a second after three times the usual length is cut off."""
    seconds = 1 + 3 * len(ids) * metadata.seconds_per_symbol
    frames = round(seconds * config.mel.sample_rate / config.mel.hop_length)
    return model.infer(ids, speaker, max_frames=frames, threshold=config.gate_threshold)
