"""Tacotron 2's decoder: a prenet, location-sensitive attention, and a gate that says when to stop."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

# While speaking, attention may move this many symbols back, and this many and a symbol a frame ahead, in one step.
_BACK, _AHEAD = 3, 4
_NEAR_END = 4  # The gate counts once attention has come within this many symbols of the end.


def unmixed(like: Tensor) -> torch.autocast:
    """Keeps an LSTM in float32. Most CPUs have no narrower one, and a state that is rounded at every step drifts."""
    return torch.autocast(like.device.type, enabled=False)


class _Reading(NamedTuple):
    """A batch of texts, with all that attention needs and that no step changes."""

    memory: Tensor
    keys: Tensor
    kernel: Tensor


class _Gaze(NamedTuple):
    """The attention's state. `weights` are the last step's, and `total` their sum over all steps."""

    hidden: Tensor
    cell: Tensor
    context: Tensor
    weights: Tensor
    total: Tensor


class Attention(nn.Module):
    """Additive attention that also sees where it has been (Chorowski and others, 2015), with the LSTM that asks."""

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

    def begin(self, memory: Tensor) -> tuple[_Reading, _Gaze]:
        """For encoded texts `[batch, symbols, channels]`."""
        batch, symbols, channels = memory.shape
        # Two linear maps in a row are one, and one matrix product is far cheaper than a small convolution.
        kernel = self.location.weight @ self.location_filters.weight.flatten(1)
        sizes = (self.rnn.hidden_size, self.rnn.hidden_size, channels, symbols, symbols)
        return _Reading(memory, self.key(memory), kernel), _Gaze(*(memory.new_zeros(batch, size) for size in sizes))

    def forward(self, heard: Tensor, reading: _Reading, gaze: _Gaze, barred: Tensor) -> _Gaze:
        """One step. `barred` `[batch, symbols]` is true where attention may not go."""
        with unmixed(heard):
            hidden, cell = self.rnn(torch.cat([heard.float(), gaze.context], 1), (gaze.hidden, gaze.cell))
        width = self.location_filters.kernel_size[0]
        history = functional.pad(torch.stack([gaze.weights, gaze.total], 2), (0, 0, width // 2, width // 2))
        location = functional.linear(history.unfold(1, width, 1).flatten(2), reading.kernel)
        scores = self.score((reading.keys + location + self.query(hidden)[:, None]).tanh())[..., 0]
        weights = scores.float().masked_fill(barred, -torch.inf).softmax(1)
        context = (weights[..., None] * reading.memory).sum(1)
        return _Gaze(hidden, cell, context, weights, gaze.total + weights)


class Decoder(nn.Module):
    """Makes `frames_per_step` frames at a time, from the last frame before them."""

    def __init__(
        self, attention: Attention, *, n_mels: int, prenet: int, memory: int, rnn: int, frames_per_step: int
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
        reading, gaze = self.attention.begin(memory)
        gazes = []
        for heard in self._hear(previous).unbind(1):
            gazes.append(gaze := self.attention(heard, reading, gaze, padding))
        hidden, context, weights = (
            torch.stack([getattr(each, name) for each in gazes], 1) for name in ("hidden", "context", "weights")
        )
        # Attention does not depend on the second LSTM, which can therefore take all steps in one call.
        frames, gate, _ = self._emit(hidden, context, None)
        return frames, gate, weights

    def speak(self, memory: Tensor, max_steps: int, threshold: float) -> tuple[Tensor, Tensor, bool]:
        """Frames `[1, frames, n_mels]`, attention `[steps, symbols]` and whether the gate ended them, for one text."""
        reading, gaze = self.attention.begin(memory)
        places = torch.arange(memory.shape[1], device=memory.device)[None]
        frames, state = [memory.new_zeros(1, 1, self.n_mels)], None
        weights: list[Tensor] = []
        place, furthest, stopped = 0, 0, False
        while len(weights) < max_steps and not stopped:
            barred = (places < place - _BACK) | (places > place + _AHEAD + self.frames_per_step)
            gaze = self.attention(self._hear(frames[-1][:, -1]), reading, gaze, barred)
            made, gate, state = self._emit(gaze.hidden[:, None], gaze.context[:, None], state)
            frames.append(made)
            weights.append(gaze.weights)
            place = int(gaze.weights.argmax())
            furthest = max(furthest, place)
            stopped = furthest >= memory.shape[1] - _NEAR_END and float(gate.sigmoid()) > threshold
        return torch.cat(frames[1:], 1), torch.cat(weights), stopped

    def _hear(self, frames: Tensor) -> Tensor:
        for layer in self.prenet:
            # Also when speaking: the decoder has never learnt to follow its own frames without this noise.
            frames = functional.dropout(layer(frames).relu(), 0.5, training=True)
        return frames

    def _emit(
        self, hidden: Tensor, context: Tensor, state: tuple[Tensor, Tensor] | None
    ) -> tuple[Tensor, Tensor, tuple[Tensor, Tensor] | None]:
        with unmixed(hidden):
            output, state = self.rnn(torch.cat([self.dropout(hidden), context], 2), state)
        output = torch.cat([self.dropout(output), context], 2)
        return self.frames(output).reshape(len(output), -1, self.n_mels), self.gate(output)[..., 0], state
