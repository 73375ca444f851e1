"""Tacotron 2's decoder: a prenet, location-sensitive attention, and a gate that says when to stop."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

# While speaking, attention may move this many symbols back, and this many and a symbol a frame ahead, in one step.
_WINDOW_BACK, _WINDOW_AHEAD = 3, 4
_NEAR_END = 4  # The gate counts once attention has come within this many symbols of the end.


def autocast_off(like: Tensor) -> torch.autocast:
    """A context that keeps an LSTM in float32: most CPUs have no narrower one, and a rounded state drifts."""
    return torch.autocast(like.device.type, enabled=False)


class EncoderMemory(NamedTuple):
    """A batch of encoded texts, with all that attention needs and that no step changes."""

    memory: Tensor
    keys: Tensor
    kernel: Tensor


class AttentionState(NamedTuple):
    """The attention's state. `weights` are the last step's, and `total` their sum over all steps."""

    hidden: Tensor
    cell: Tensor
    context: Tensor
    weights: Tensor
    total: Tensor


class LocationSensitiveAttention(nn.Module):
    """Additive attention that also sees where it has been (Chorowski and others, 2015), with its query LSTM."""

    def __init__(self, *, prenet: int, memory: int, rnn: int, size: int, filters: int, kernel_size: int) -> None:
        super().__init__()
        self.rnn = nn.LSTMCell(prenet + memory, rnn)
        self.query = nn.Linear(rnn, size, bias=False)
        self.key = nn.Linear(memory, size, bias=False)
        self.location_filters = nn.Conv1d(2, filters, kernel_size, bias=False)
        self.location = nn.Linear(filters, size, bias=False)
        self.score = nn.Linear(size, 1, bias=False)
        for layer in (self.query, self.key, self.location_filters, self.location, self.score):
            nn.init.xavier_uniform_(layer.weight, nn.init.calculate_gain("tanh"))

    def initial_state(self, memory: Tensor) -> tuple[EncoderMemory, AttentionState]:
        """The memory and the first state, for encoded texts `[batch, symbols, channels]`."""
        batch, symbols, channels = memory.shape
        # Two linear maps in a row are one, and one matrix product is far cheaper than a small convolution.
        kernel = self.location.weight @ self.location_filters.weight.flatten(1)
        sizes = (self.rnn.hidden_size, self.rnn.hidden_size, channels, symbols, symbols)
        return EncoderMemory(memory, self.key(memory), kernel), AttentionState(
            *(memory.new_zeros(batch, size) for size in sizes)
        )

    def forward(
        self, prenet_out: Tensor, encoded: EncoderMemory, state: AttentionState, mask: Tensor
    ) -> AttentionState:
        """One step. `mask` `[batch, symbols]` is true where attention may not go."""
        with autocast_off(prenet_out):
            hidden, cell = self.rnn(torch.cat([prenet_out.float(), state.context], 1), (state.hidden, state.cell))
        width = self.location_filters.kernel_size[0]
        history = functional.pad(torch.stack([state.weights, state.total], 2), (0, 0, width // 2, width // 2))
        location = functional.linear(history.unfold(1, width, 1).flatten(2), encoded.kernel)
        scores = self.score((encoded.keys + location + self.query(hidden)[:, None]).tanh())[..., 0]
        weights = scores.float().masked_fill(mask, -torch.inf).softmax(1)
        context = (weights[..., None] * encoded.memory).sum(1)
        return AttentionState(hidden, cell, context, weights, state.total + weights)


class TacotronDecoder(nn.Module):
    """The autoregressive decoder, which makes `frames_per_step` frames at a time from the last frame before them."""

    def __init__(
        self,
        attention: LocationSensitiveAttention,
        *,
        n_mels: int,
        prenet: int,
        memory: int,
        rnn: int,
        frames_per_step: int,
    ) -> None:
        super().__init__()
        self.n_mels, self.frames_per_step = n_mels, frames_per_step
        self.prenet = nn.ModuleList(nn.Linear(size, prenet, bias=False) for size in (n_mels, prenet))
        self.attention = attention
        self.rnn = nn.LSTM(attention.rnn.hidden_size + memory, rnn, batch_first=True)
        self.frames = nn.Linear(rnn + memory, n_mels * frames_per_step)
        self.gate = nn.Linear(rnn + memory, 1)
        self.dropout = nn.Dropout(0.1)

    def forward(self, memory: Tensor, padding: Tensor, target: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Frames, gate logits `[batch, steps]` and attention `[batch, steps, symbols]`, given the real frames.

        `target` is `[batch, frames, n_mels]`, with a whole number of steps.
        """
        previous = functional.pad(target[:, self.frames_per_step - 1 : -1 : self.frames_per_step], (0, 0, 1, 0))
        encoded, state = self.attention.initial_state(memory)
        states = []
        for prenet_out in self._apply_prenet(previous).unbind(1):
            state = self.attention(prenet_out, encoded, state, padding)
            states.append(state)
        hidden, context, weights = (
            torch.stack([getattr(each, name) for each in states], 1) for name in ("hidden", "context", "weights")
        )
        # Attention does not depend on the second LSTM, which can therefore take all steps in one call.
        frames, gate, _ = self._predict_frames(hidden, context, None)
        return frames, gate, weights

    def infer(self, memory: Tensor, max_steps: int, threshold: float) -> tuple[Tensor, Tensor, bool]:
        """Frames `[1, frames, n_mels]`, attention `[steps, symbols]` and whether the gate ended them, for one text."""
        encoded, state = self.attention.initial_state(memory)
        positions = torch.arange(memory.shape[1], device=memory.device)[None]
        frames, rnn_state = [memory.new_zeros(1, 1, self.n_mels)], None
        weights: list[Tensor] = []
        position, furthest, stopped = 0, 0, False
        while len(weights) < max_steps and not stopped:
            mask = (positions < position - _WINDOW_BACK) | (positions > position + _WINDOW_AHEAD + self.frames_per_step)
            state = self.attention(self._apply_prenet(frames[-1][:, -1]), encoded, state, mask)
            predicted, gate, rnn_state = self._predict_frames(state.hidden[:, None], state.context[:, None], rnn_state)
            frames.append(predicted)
            weights.append(state.weights)
            position = int(state.weights.argmax())
            furthest = max(furthest, position)
            stopped = furthest >= memory.shape[1] - _NEAR_END and float(gate.sigmoid()) > threshold
        return torch.cat(frames[1:], 1), torch.cat(weights), stopped

    def _apply_prenet(self, frames: Tensor) -> Tensor:
        for layer in self.prenet:
            # Also when speaking: the decoder has never learnt to follow its own frames without this noise.
            frames = functional.dropout(layer(frames).relu(), 0.5, training=True)
        return frames

    def _predict_frames(
        self, hidden: Tensor, context: Tensor, rnn_state: tuple[Tensor, Tensor] | None
    ) -> tuple[Tensor, Tensor, tuple[Tensor, Tensor] | None]:
        with autocast_off(hidden):
            output, rnn_state = self.rnn(torch.cat([self.dropout(hidden), context], 2), rnn_state)
        output = torch.cat([self.dropout(output), context], 2)
        return self.frames(output).reshape(len(output), -1, self.n_mels), self.gate(output)[..., 0], rnn_state
