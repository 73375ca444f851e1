"""The stochastic duration predictor: a flow over each token's log duration and one auxiliary channel."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from dalsegno.recipes.vits.architecture import Architecture
from dalsegno.recipes.vits.networks import spline
from dalsegno.recipes.vits.networks.layers import ChannelFlip, ChannelNorm, same_conv

_COUPLINGS = 4
_DILATIONS = (1, 3, 9)
_DROPOUT = 0.5


class SeparableConvs(nn.Module):
    """A residual stack of dilated, depthwise-separable convolutions."""

    def __init__(self, channels: int, dropout: float) -> None:
        super().__init__()
        self.convs_sep = nn.ModuleList(
            same_conv(channels, channels, 3, dilation=dilation, groups=channels) for dilation in _DILATIONS
        )
        self.convs_1x1 = nn.ModuleList(nn.Conv1d(channels, channels, 1) for _ in _DILATIONS)
        self.norms_1 = nn.ModuleList(ChannelNorm(channels) for _ in _DILATIONS)
        self.norms_2 = nn.ModuleList(ChannelNorm(channels) for _ in _DILATIONS)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        for depthwise, first_norm, pointwise, second_norm in zip(
            self.convs_sep, self.norms_1, self.convs_1x1, self.norms_2, strict=True
        ):
            update = functional.gelu(first_norm(depthwise(x * mask)))
            x = x + self.dropout(functional.gelu(second_norm(pointwise(update))))
        return x * mask


class Affine(nn.Module):
    """A learnt scale and shift of each of the two channels."""

    def __init__(self) -> None:
        super().__init__()
        self.m = nn.Parameter(torch.zeros(2, 1))
        self.logs = nn.Parameter(torch.zeros(2, 1))

    def forward(self, x: Tensor, mask: Tensor, *, inverse: bool = False) -> Tensor:
        if inverse:
            return (x - self.m) * torch.exp(-self.logs) * mask
        return (x * torch.exp(self.logs) + self.m) * mask


class SplineCoupling(nn.Module):
    """A coupling layer that passes the second channel through a spline that depends on the first."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.pre = nn.Conv1d(1, channels, 1)
        self.convs = SeparableConvs(channels, 0.0)
        self.proj = nn.Conv1d(channels, 3 * spline.BINS - 1, 1)
        for parameter in self.proj.parameters():
            nn.init.zeros_(parameter)

    def forward(self, x: Tensor, mask: Tensor, condition: Tensor, *, inverse: bool = False) -> tuple[Tensor, Tensor]:
        """The result, and the log determinant `[batch]`, which is left at zero for the inverse."""
        raw = (self.proj(self.convs(self.pre(x[:, :1]) + condition, mask)) * mask).float().transpose(1, 2)
        widths, heights, derivatives = raw.split([spline.BINS, spline.BINS, spline.BINS - 1], 2)
        scale = math.sqrt(self.proj.in_channels)
        curve = spline.Spline(widths / scale, heights / scale, derivatives)
        if inverse:
            moved = spline.invert(x[:, 1].float(), curve)
            log_derivative = torch.zeros_like(moved)
        else:
            moved, log_derivative = spline.transform(x[:, 1].float(), curve)
        return torch.stack([x[:, 0], moved], 1) * mask, (log_derivative * mask[:, 0]).sum(1)


def _build_flows(channels: int) -> nn.ModuleList:
    flows = nn.ModuleList([Affine()])
    for _ in range(_COUPLINGS):
        flows.extend([SplineCoupling(channels), ChannelFlip()])
    return flows


def _apply_flows(flows: nn.ModuleList, x: Tensor, mask: Tensor, condition: Tensor) -> tuple[Tensor, Tensor]:
    log_det = (flows.get_parameter("0.logs") * mask).sum((1, 2))
    x = flows[0](x, mask)
    for index in range(1, len(flows), 2):
        x, change = flows[index](x, mask, condition)
        x, log_det = flows[index + 1](x), log_det + change
    return x, log_det


def _normal_log_density(x: Tensor, mask: Tensor) -> Tensor:
    return (-0.5 * (x.square() + math.log(2 * math.pi)) * mask).sum((1, 2))


class DurationPredictor(nn.Module):
    """The distribution of each token's duration in frames, given the text encoder's hidden states.

    The `post_` layers are the variational posterior, which only `loss` uses. No gradient reaches the inputs.
    """

    def __init__(self, sizes: Architecture) -> None:
        super().__init__()
        channels = sizes.hidden_channels
        self.flows = _build_flows(channels)
        self.post_pre = nn.Conv1d(1, channels, 1)
        self.post_proj = nn.Conv1d(channels, channels, 1)
        self.post_convs = SeparableConvs(channels, _DROPOUT)
        self.post_flows = _build_flows(channels)
        self.pre = nn.Conv1d(channels, channels, 1)
        self.proj = nn.Conv1d(channels, channels, 1)
        self.convs = SeparableConvs(channels, _DROPOUT)
        if sizes.condition_channels:
            self.cond = nn.Conv1d(sizes.condition_channels, channels, 1)

    def forward(self, hidden: Tensor, mask: Tensor, noise: Tensor, speaker: Tensor | None = None) -> Tensor:
        """Log durations `[batch, 1, tokens]`, for Gaussian `noise` of `[batch, 2, tokens]`."""
        condition = self._condition(hidden, mask, speaker)
        x = noise
        # The first coupling changes only the auxiliary channel, so sampling leaves it out.
        for index in reversed(range(3, len(self.flows), 2)):
            x, _ = self.flows[index](self.flows[index + 1](x), mask, condition, inverse=True)
        both: Tensor = self.flows[0](self.flows[2](x), mask, inverse=True)
        return both[:, :1]

    def loss(self, hidden: Tensor, mask: Tensor, durations: Tensor, speaker: Tensor | None = None) -> Tensor:
        """An upper bound `[batch]` on the negative log-likelihood of whole `durations` of `[batch, 1, tokens]`."""
        condition = self._condition(hidden, mask, speaker)
        observed = self.post_proj(self.post_convs(self.post_pre(durations), mask)) * mask
        noise = torch.randn(len(hidden), 2, hidden.shape[2], device=hidden.device) * mask
        drawn, posterior_log_det = _apply_flows(self.post_flows, noise, mask, condition + observed)
        logit, auxiliary = drawn.split(1, 1)
        sigmoid_log_det = ((functional.logsigmoid(logit) + functional.logsigmoid(-logit)) * mask).sum((1, 2))
        log_posterior = _normal_log_density(noise, mask) - posterior_log_det - sigmoid_log_det

        log_durations = (durations - torch.sigmoid(logit)).clamp(min=1e-5).log() * mask
        x, log_det = _apply_flows(self.flows, torch.cat([log_durations, auxiliary], 1), mask, condition)
        log_likelihood = _normal_log_density(x, mask) + log_det - log_durations.sum((1, 2))
        return log_posterior - log_likelihood

    def _condition(self, hidden: Tensor, mask: Tensor, speaker: Tensor | None) -> Tensor:
        x = self.pre(hidden.detach())
        if speaker is not None:
            x = x + self.cond(speaker.detach())
        condition: Tensor = self.proj(self.convs(x, mask))
        return condition * mask
