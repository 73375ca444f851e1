"""MoGlow's network: a normalising flow over one pose, given the past and the control.

Poses are `[batch, frames, channels]`. Each layer's `forward` goes toward the noise, and also gives its log-determinant.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn

from dalsegno import ranks
from dalsegno.recipes.motion.config import Model

CONTROLS = 3
_RIDGE = 1e-4
_CONTROL_BLUR = 3  # Times that of the first component.


class Linear(nn.Module):
    """Takes away a linear prediction of the pose, and whitens the rest. It is fitted once, and not trained.

    A flow that begins with it starts out as the linear Gaussian model, and learns only what that misses.
    """

    weight: Tensor
    bias: Tensor
    whitening: Tensor

    def __init__(self, channels: int, conditions: int) -> None:
        super().__init__()
        self.register_buffer("weight", torch.zeros(channels, conditions))
        self.register_buffer("bias", torch.zeros(channels))
        self.register_buffer("whitening", torch.eye(channels))

    def fit(self, x: Tensor, told: Tensor, ridge: float = _RIDGE) -> None:
        """By least squares, from tensors on the CPU."""
        x, told = x.flatten(0, 1).double(), told.flatten(0, 1).double()
        centred = told - told.mean(0)
        square = centred.T @ centred + len(x) * ridge * torch.eye(told.shape[1])
        weight = torch.linalg.solve(square, centred.T @ x).T
        rest = x - told @ weight.T
        self.weight.copy_(weight)
        self.bias.copy_(rest.mean(0))
        spread = torch.linalg.cholesky(rest.T.cov() + 1e-8 * torch.eye(x.shape[1]))
        self.whitening.copy_(torch.linalg.inv(spread).tril())

    def forward(self, x: Tensor, told: Tensor) -> tuple[Tensor, Tensor]:
        with torch.autocast(x.device.type, enabled=False):
            return (x - self.prediction(told)) @ self.whitening.T, self.whitening.diagonal().log().sum()

    def prediction(self, told: Tensor) -> Tensor:
        return told @ self.weight.T + self.bias


class ActNorm(nn.Module):
    """A shift and scale for each channel, which the first training batch sets to make it standard.

    That this has happened is a buffer, so a resumed run never does it again.
    """

    initialised: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.bias, self.log_scale = nn.Parameter(torch.zeros(channels)), nn.Parameter(torch.zeros(channels))
        self.register_buffer("initialised", torch.tensor(False))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        if self.training and not self.initialised:
            with torch.no_grad():
                variance, mean = torch.var_mean(x, (0, 1), correction=0)
                self.bias.copy_(ranks.from_primary(-mean))
                self.log_scale.copy_(ranks.from_primary(-0.5 * torch.log(variance + 1e-8)))
                self.initialised.fill_(True)
        return (x + self.bias) * self.log_scale.exp(), self.log_scale.sum()

    def inverse(self, z: Tensor) -> Tensor:
        return z * torch.exp(-self.log_scale) - self.bias


class Mixing(nn.Module):
    """An invertible 1x1 convolution, kept as its LU decomposition. It begins as a random rotation."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        parts = factors(torch.linalg.qr(torch.randn(channels, channels)).Q)
        self.permutation, self.sign = nn.Buffer(parts["permutation"]), nn.Buffer(parts["sign"])
        self.lower, self.upper, self.log_diagonal = (
            nn.Parameter(parts[name]) for name in ("lower", "upper", "log_diagonal")
        )

    def matrix(self) -> Tensor:
        lower = self.lower.tril(-1) + torch.diag(torch.ones_like(self.sign))
        return self.permutation @ lower @ (self.upper.triu(1) + torch.diag(self.sign * self.log_diagonal.exp()))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        with torch.autocast(x.device.type, enabled=False):
            return x @ self.matrix().T, self.log_diagonal.sum()


class Coupling(nn.Module):
    """An LSTM reads the first half of the channels and the conditions, and shifts and scales the second half."""

    def __init__(self, channels: int, conditions: int, hidden: int, layers: int) -> None:
        super().__init__()
        self.kept = channels // 2
        self.lstm = nn.LSTM(self.kept + conditions, hidden, layers, batch_first=True)
        self.output = nn.Linear(hidden, 2 * (channels - self.kept))
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    def forward(self, x: Tensor, told: Tensor) -> tuple[Tensor, Tensor]:
        kept, changed = x[..., : self.kept], x[..., self.kept :]
        with torch.autocast("cpu", enabled=False):  # On many processors oneDNN has no LSTM in half precision.
            hidden = self.lstm(torch.cat([kept, told], 2))[0]
        shift, scale = self._affine(hidden)
        return torch.cat([kept, (changed + shift) * scale], 2), scale.log().sum(2)

    def inverse(self, z: Tensor, told: Tensor, memory: list[tuple[Tensor, ...]]) -> Tensor:
        """Of one frame, `[batch, channels]`. `memory` has the two states of each layer, and is moved on."""
        kept, changed = z[:, : self.kept], z[:, self.kept :]
        hidden = torch.cat([kept, told], 1)
        layers: Any = self.lstm.all_weights
        for layer, weights in enumerate(layers):  # For a single frame, cells take half the time of the module.
            memory[layer] = torch.lstm_cell(hidden, memory[layer], *weights)
            hidden = memory[layer][0]
        shift, scale = self._affine(hidden)
        return torch.cat([kept, changed / scale - shift], 1)

    def _affine(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        both = self.output(hidden).to(self.output.weight.dtype)
        return both[..., 0::2], torch.sigmoid(both[..., 1::2] + 2) + 1e-6


class Block(nn.Module):
    """One step of the flow."""

    def __init__(self, channels: int, conditions: int, hidden: int, layers: int) -> None:
        super().__init__()
        self.norm, self.mixing = ActNorm(channels), Mixing(channels)
        self.coupling = Coupling(channels, conditions, hidden, layers)

    def forward(self, x: Tensor, told: Tensor) -> tuple[Tensor, Tensor]:
        x, scaled = self.norm(x)
        x, mixed = self.mixing(x)
        x, coupled = self.coupling(x, told)
        return x, scaled + mixed + coupled


class Flow(nn.Module):
    """`told` is what `motion.conditions` gives. Under autocast only the couplings' networks lose precision.

    Args:
        spreads: How much each component varied before it was scaled. The LSTMs see the past poses through noise of
            `shape.blur` times the first's, since by the small ones they would tell the clips apart and memorise them.
        pose_dropout: In training, the chance that the LSTMs are not shown a past pose, so that they heed the control.
    """

    def __init__(self, shape: Model, spreads: Tensor, pose_dropout: float = 0) -> None:
        super().__init__()
        self.shape, self._pose_dropout = shape, pose_dropout
        controls = torch.full(((shape.context + 1) * CONTROLS,), _CONTROL_BLUR)
        blur = shape.blur * torch.cat([(spreads[0] / spreads).repeat(shape.context), controls]).float()
        self.clear = nn.Buffer((1 + blur**2).rsqrt(), persistent=False)
        self.blurred = nn.Buffer(blur * self.clear, persistent=False)
        sizes = shape.components, len(blur)
        self.linear = Linear(*sizes) if shape.linear else None
        self.blocks = nn.ModuleList(Block(*sizes, shape.hidden, shape.layers) for _ in range(shape.blocks))

    def forward(self, x: Tensor, told: Tensor) -> tuple[Tensor, Tensor]:
        """The noise behind these poses, and each frame's log-determinant."""
        x, total = self.linear(x, told) if self.linear else (x, x.new_zeros(()))
        told = told * self.clear
        if self.training and self._pose_dropout:
            shown = torch.rand(*x.shape[:2], self.shape.context, device=x.device) >= self._pose_dropout
            shown = shown.repeat_interleave(self.shape.components, 2)
            told = told * nn.functional.pad(shown, (0, told.shape[2] - shown.shape[2]), value=True)
        for block in self.blocks:
            is_blurred = self.training and self.shape.blur
            x, change = block(x, told + self.blurred * torch.randn_like(told) if is_blurred else told)
            total = total + change
        return x, total

    def blank_memory(self, batch: int) -> Tensor:
        """The LSTMs' states before the first frame: `[blocks, layers, 2, batch, hidden]`."""
        return self.clear.new_zeros(self.shape.blocks, self.shape.layers, 2, batch, self.shape.hidden)


class Stepper:
    """A flow's inverse, a frame at a time, for `motion.sample`. It holds the LSTMs' states from call to call."""

    def __init__(self, flow: Flow, memory: Tensor) -> None:
        self._flow, self._memory = flow, [[layer.unbind() for layer in block] for block in memory]
        self._blocks: list[Any] = list(flow.blocks)
        self._unmixings = [_inverse(block.mixing.matrix()).T for block in self._blocks]
        self._colouring = _inverse(flow.linear.whitening).T if flow.linear else torch.empty(0)

    def __call__(self, noise: Tensor, told: Tensor) -> Tensor:
        x, seen = noise, told * self._flow.clear
        for block, unmixing, memory in reversed(list(zip(self._blocks, self._unmixings, self._memory, strict=True))):
            x = block.norm.inverse(block.coupling.inverse(x, seen, memory) @ unmixing)
        return x @ self._colouring + self._flow.linear.prediction(told) if self._flow.linear else x

    def memory(self) -> Tensor:
        """To go on from later."""
        return torch.stack([torch.stack([torch.stack(layer) for layer in block]) for block in self._memory]).detach()


def factors(matrix: Tensor) -> dict[str, Tensor]:
    """The state of a `Mixing` with this matrix."""
    permutation, lower, upper = torch.linalg.lu(matrix)
    parts = {"permutation": permutation, "lower": lower.tril(-1), "upper": upper.triu(1)}
    parts |= {"sign": upper.diagonal().sign(), "log_diagonal": upper.diagonal().abs().log()}
    return {name: part.contiguous() for name, part in parts.items()}


def surprise(noise: Tensor, log_determinant: Tensor, degrees: float | None = None) -> Tensor:
    """Each frame's negative log-likelihood in nats a component. The noise is normal, or with `degrees` Student's t."""
    count, square = noise.shape[2], noise.square().sum(2)
    if degrees is None:
        return ((square + count * math.log(2 * math.pi)) / 2 - log_determinant) / count
    constant = math.lgamma(degrees / 2) - math.lgamma((degrees + count) / 2) + count / 2 * math.log(math.pi * degrees)
    return (constant + (degrees + count) / 2 * (square / degrees).log1p() - log_determinant) / count


def _inverse(matrix: Tensor) -> Tensor:
    inverse: Tensor = torch.linalg.inv(matrix.cpu().double())  # MPS has no float64.
    return inverse.to(matrix)
