"""Monotonic rational-quadratic splines (Durkan et al., 2019), which are the identity outside ±5."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

BINS = 10
_BOUND = 5.0
_LEAST = 1e-3  # A bin's smallest share of the width and of the height, and the smallest derivative.


class Spline(NamedTuple):
    """The unnormalised parameters of one spline for each element: `[..., BINS]` twice, and `[..., BINS - 1]`."""

    widths: Tensor
    heights: Tensor
    derivatives: Tensor


class _Bin(NamedTuple):
    """The bin that each element lies in: its lower corner, its size, and the derivatives at its two ends."""

    x: Tensor
    y: Tensor
    width: Tensor
    height: Tensor
    first: Tensor
    last: Tensor


def transform(x: Tensor, spline: Spline) -> tuple[Tensor, Tensor]:
    """The spline's value at `x`, and the logarithm of its derivative there."""
    clamped = x.clamp(-_BOUND, _BOUND)
    at = _find_bin(clamped, spline, by_output=False)
    slope, share = at.height / at.width, (clamped - at.x) / at.width
    middle = share * (1 - share)
    denominator = slope + (at.first + at.last - 2 * slope) * middle
    y = at.y + at.height * (slope * share.square() + at.first * middle) / denominator
    numerator = at.last * share.square() + 2 * slope * middle + at.first * (1 - share).square()
    log_derivative = numerator.log() + 2 * (slope / denominator).log()
    inside = x.abs() <= _BOUND
    return torch.where(inside, y, x), log_derivative * inside


def invert(y: Tensor, spline: Spline) -> Tensor:
    """The place at which the spline has the value `y`."""
    clamped = y.clamp(-_BOUND, _BOUND)
    at = _find_bin(clamped, spline, by_output=True)
    slope, rise = at.height / at.width, clamped - at.y
    bend = rise * (at.first + at.last - 2 * slope)
    a, b, c = at.height * (slope - at.first) + bend, at.height * at.first - bend, slope * rise
    share = 2 * c / (b + (b * b + 4 * a * c).clamp(min=1e-12).sqrt())
    return torch.where(y.abs() <= _BOUND, at.x + share * at.width, y)


def _knots(sizes: Tensor) -> Tensor:
    """The `BINS + 1` edges. A product with a triangle sums them, as CUDA has no deterministic `cumsum`."""
    shares = _LEAST + (1 - _LEAST * BINS) * sizes.softmax(-1)
    places = torch.arange(BINS + 1, device=sizes.device)
    before = (places[:-1, None] < places).to(shares.dtype)
    return (shares.unsqueeze(-1) * before).sum(-2) * (2 * _BOUND) - _BOUND


def _find_bin(values: Tensor, spline: Spline, *, by_output: bool) -> _Bin:
    xs, ys = _knots(spline.widths), _knots(spline.heights)
    unit = math.log(math.expm1(1 - _LEAST))  # Gives a derivative of 1 at both ends.
    derivatives = _LEAST + functional.softplus(functional.pad(spline.derivatives, (1, 1), value=unit))
    edges = ys if by_output else xs
    index = (values.unsqueeze(-1) >= edges[..., 1:-1]).sum(-1, keepdim=True)
    chosen = (index == torch.arange(BINS, device=values.device)).to(values.dtype)
    x, y, first = ((each[..., :-1] * chosen).sum(-1) for each in (xs, ys, derivatives))
    right, top, last = ((each[..., 1:] * chosen).sum(-1) for each in (xs, ys, derivatives))
    return _Bin(x, y, right - x, top - y, first, last)
