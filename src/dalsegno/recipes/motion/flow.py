"""MoGlow's network: a normalising flow over one pose, given the past and the control.

Poses are `[batch, frames, channels]`. Each layer's `forward` goes toward the noise, and also gives its log-determinant.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn

from dalsegno import distributed
from dalsegno.recipes.common.host_sync import InitializedOnce
from dalsegno.recipes.motion.config import MoGlowConfig

CONTROLS = 3
_RIDGE = 1e-4
_CONTROL_BLUR = 3  # Times that of the first component.


class LinearPredictionFlow(nn.Module):
    """A flow layer that takes away a linear prediction of the pose, and whitens the rest. It is fitted, not trained.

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

    def fit(self, x: Tensor, condition: Tensor, ridge: float = _RIDGE) -> None:
        """Fit by ridge regression, from tensors on the CPU."""
        x, condition = x.flatten(0, 1).double(), condition.flatten(0, 1).double()
        centered = condition - condition.mean(0)
        square = centered.T @ centered + len(x) * ridge * torch.eye(condition.shape[1])
        weight = torch.linalg.solve(square, centered.T @ x).T
        residual = x - condition @ weight.T
        self.weight.copy_(weight)
        self.bias.copy_(residual.mean(0))
        cholesky = torch.linalg.cholesky(residual.T.cov() + 1e-8 * torch.eye(x.shape[1]))
        self.whitening.copy_(torch.linalg.inv(cholesky).tril())

    def forward(self, x: Tensor, condition: Tensor) -> tuple[Tensor, Tensor]:
        with torch.autocast(x.device.type, enabled=False):
            return (x - self.predict(condition)) @ self.whitening.T, self.whitening.diagonal().log().sum()

    def predict(self, condition: Tensor) -> Tensor:
        return condition @ self.weight.T + self.bias


class ActNorm(InitializedOnce):
    """Activation normalization: a shift and scale for each channel, which the first training batch sets.

    That this has happened is a buffer, so a resumed run never does it again.
    """

    initialised: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.bias, self.log_scale = nn.Parameter(torch.zeros(channels)), nn.Parameter(torch.zeros(channels))
        self.register_buffer("initialised", torch.tensor(False))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        if self.training and not self.is_initialized(self.initialised):
            with torch.no_grad():
                variance, mean = torch.var_mean(x, (0, 1), correction=0)
                self.bias.copy_(distributed.broadcast(-mean))
                self.log_scale.copy_(distributed.broadcast(-0.5 * torch.log(variance + 1e-8)))
                self.mark_initialized(self.initialised)
        return (x + self.bias) * self.log_scale.exp(), self.log_scale.sum()

    def inverse(self, z: Tensor) -> Tensor:
        return z * torch.exp(-self.log_scale) - self.bias


class InvertibleConv1x1(nn.Module):
    """An invertible 1x1 convolution, kept as its LU decomposition. It begins as a random rotation."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        parts = lu_state(torch.linalg.qr(torch.randn(channels, channels)).Q)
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


class AffineCoupling(nn.Module):
    """An affine coupling: an LSTM reads half of the channels and the condition, and shifts and scales the others."""

    def __init__(self, channels: int, conditions: int, hidden: int, layers: int) -> None:
        super().__init__()
        self.kept = channels // 2
        self.lstm = nn.LSTM(self.kept + conditions, hidden, layers, batch_first=True)
        self.output = nn.Linear(hidden, 2 * (channels - self.kept))
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    def forward(self, x: Tensor, condition: Tensor) -> tuple[Tensor, Tensor]:
        kept, changed = x[..., : self.kept], x[..., self.kept :]
        # Under any autocast cuDNN runs LSTMs in float16, where these small gradients round to zero unless the loss is
        # scaled. And on many processors oneDNN has no LSTM in half precision.
        with torch.autocast(x.device.type, enabled=False):
            hidden = self.lstm(torch.cat([kept, condition], 2))[0]
        shift, scale = self._affine(hidden)
        return torch.cat([kept, (changed + shift) * scale], 2), scale.log().sum(2)

    def inverse(self, z: Tensor, condition: Tensor, lstm_states: list[tuple[Tensor, ...]]) -> Tensor:
        """Invert one frame, `[batch, channels]`. `lstm_states` has each layer's two states, and is moved on."""
        kept, changed = z[:, : self.kept], z[:, self.kept :]
        hidden = torch.cat([kept, condition], 1)
        layers: Any = self.lstm.all_weights
        for layer, weights in enumerate(layers):  # For a single frame, cells take half the time of the module.
            lstm_states[layer] = torch.lstm_cell(hidden, lstm_states[layer], *weights)
            hidden = lstm_states[layer][0]
        shift, scale = self._affine(hidden)
        return torch.cat([kept, changed / scale - shift], 1)

    def _affine(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        both = self.output(hidden).to(self.output.weight.dtype)
        return both[..., 0::2], torch.sigmoid(both[..., 1::2] + 2) + 1e-6


class FlowStep(nn.Module):
    """One step of the flow: ActNorm, an invertible 1x1 convolution and an affine coupling."""

    def __init__(self, channels: int, conditions: int, hidden: int, layers: int) -> None:
        super().__init__()
        self.norm, self.mixing = ActNorm(channels), InvertibleConv1x1(channels)
        self.coupling = AffineCoupling(channels, conditions, hidden, layers)

    def forward(self, x: Tensor, condition: Tensor) -> tuple[Tensor, Tensor]:
        x, log_det_norm = self.norm(x)
        x, log_det_conv = self.mixing(x)
        x, log_det_coupling = self.coupling(x, condition)
        return x, log_det_norm + log_det_conv + log_det_coupling


class MoGlow(nn.Module):
    """The conditional flow from a pose to noise.

    `condition` is what `motion.conditions` gives. Under autocast only the couplings' last layers lose precision.

    Args:
        stds: How much each component varied before it was scaled. The LSTMs see the past poses through noise of
            `config.blur` times the first's, since by the small ones they would tell the clips apart and memorise them.
        pose_dropout: In training, the chance that the LSTMs are not shown a past pose, so that they heed the control.
    """

    def __init__(self, config: MoGlowConfig, stds: Tensor, pose_dropout: float = 0) -> None:
        super().__init__()
        self.config, self._pose_dropout = config, pose_dropout
        controls = torch.full(((config.context + 1) * CONTROLS,), _CONTROL_BLUR)
        blur = config.blur * torch.cat([(stds[0] / stds).repeat(config.context), controls]).float()
        self.signal_scale = nn.Buffer((1 + blur**2).rsqrt(), persistent=False)
        self.noise_scale = nn.Buffer(blur * self.signal_scale, persistent=False)
        sizes = config.components, len(blur)
        self.linear = LinearPredictionFlow(*sizes) if config.linear else None
        self.blocks = nn.ModuleList(FlowStep(*sizes, config.hidden, config.layers) for _ in range(config.blocks))

    def forward(self, x: Tensor, condition: Tensor) -> tuple[Tensor, Tensor]:
        """The noise behind these poses, and each frame's log-determinant."""
        x, total = self.linear(x, condition) if self.linear else (x, x.new_zeros(()))
        condition = condition * self.signal_scale
        if self.training and self._pose_dropout:
            keep = torch.rand(*x.shape[:2], self.config.context, device=x.device) >= self._pose_dropout
            keep = keep.repeat_interleave(self.config.components, 2)
            condition = condition * nn.functional.pad(keep, (0, condition.shape[2] - keep.shape[2]), value=True)
        for block in self.blocks:
            noisy = condition
            if self.training and self.config.blur:
                noisy = condition + self.noise_scale * torch.randn_like(condition)
            x, log_determinant = block(x, noisy)
            total = total + log_determinant
        return x, total

    def initial_lstm_states(self, batch: int) -> Tensor:
        """The LSTMs' states before the first frame: `[blocks, layers, 2, batch, hidden]`."""
        return self.signal_scale.new_zeros(self.config.blocks, self.config.layers, 2, batch, self.config.hidden)


class FlowSampler:
    """A flow's inverse, a frame at a time, for `motion.sample`. It holds the LSTMs' states from call to call."""

    def __init__(self, flow: MoGlow, lstm_states: Tensor) -> None:
        self._flow, self._lstm_states = flow, [[layer.unbind() for layer in block] for block in lstm_states]
        self._blocks: list[Any] = list(flow.blocks)
        self._inverse_convs = [_inverse(block.mixing.matrix()).T for block in self._blocks]
        self._unwhitening = _inverse(flow.linear.whitening).T if flow.linear else torch.empty(0)

    def __call__(self, noise: Tensor, condition: Tensor) -> Tensor:
        x, seen = noise, condition * self._flow.signal_scale
        for block, inverse_conv, lstm_states in reversed(
            list(zip(self._blocks, self._inverse_convs, self._lstm_states, strict=True))
        ):
            x = block.norm.inverse(block.coupling.inverse(x, seen, lstm_states) @ inverse_conv)
        return x @ self._unwhitening + self._flow.linear.predict(condition) if self._flow.linear else x

    def lstm_states(self) -> Tensor:
        """The LSTMs' states, to go on from later."""
        return torch.stack(
            [torch.stack([torch.stack(layer) for layer in block]) for block in self._lstm_states]
        ).detach()


def lu_state(matrix: Tensor) -> dict[str, Tensor]:
    """The state of an `InvertibleConv1x1` with this matrix."""
    permutation, lower, upper = torch.linalg.lu(matrix)
    parts = {"permutation": permutation, "lower": lower.tril(-1), "upper": upper.triu(1)}
    parts |= {"sign": upper.diagonal().sign(), "log_diagonal": upper.diagonal().abs().log()}
    return {name: part.contiguous() for name, part in parts.items()}


def nll(noise: Tensor, log_determinant: Tensor, degrees: float | None = None) -> Tensor:
    """Each frame's negative log-likelihood in nats a component. The noise is normal, or with `degrees` Student's t."""
    count, square = noise.shape[2], noise.square().sum(2)
    if degrees is None:
        return ((square + count * math.log(2 * math.pi)) / 2 - log_determinant) / count
    constant = math.lgamma(degrees / 2) - math.lgamma((degrees + count) / 2) + count / 2 * math.log(math.pi * degrees)
    return (constant + (degrees + count) / 2 * (square / degrees).log1p() - log_determinant) / count


def _inverse(matrix: Tensor) -> Tensor:
    exact = matrix.cpu().double() if matrix.is_mps else matrix.double()  # MPS has no float64.
    inverse: Tensor = torch.linalg.inv_ex(exact).inverse  # `inv` would wait for the GPU, to check the result.
    return inverse.to(matrix)
