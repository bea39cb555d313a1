"""Columns of Φ within a budget of entries, with every expected value unchanged.

Light mass is never just dropped: uncertain mass spreads thin, so a cut-off would remove exactly
the failures, and a search would exploit that.
"""

import math

import torch
from torch import Tensor

from nuqups.propagation.quadrature.stencil import moment_weights


def allot(mass: Tensor, level: Tensor | float, count: int = 0) -> tuple[Tensor, Tensor]:
    """Systematic resampling into `count` equal particles, or as many: their sources and masses.

    A source too light for one particle gets one with probability p, and then carries mass / p.
    """
    with torch.no_grad():
        ends, count = mass.cumsum(0), count or len(mass)
        unit = ends[-1] / count
        marks = unit * (torch.arange(count, dtype=mass.dtype, device=mass.device) + level)
        sources = torch.searchsorted(ends, marks, right=True).clamp_max(len(mass) - 1)
    drawn = mass[sources]
    return sources, drawn * (unit / drawn.detach())  # the chances are held constant


def land(mean: Tensor, sd: Tensor, whiten: Tensor, levels: Tensor) -> tuple[Tensor, Tensor]:
    """Draw one entry from each column, one axis at a time. All but `whiten` are (D, B).

    The Gaussians are whitened, with Cholesky factors `whiten * sd`, and `levels` are uniform.
    Gives places in whole numbers of the finest spacing, and the normal values they stand for.
    """
    widths = whiten.diagonal().unsqueeze(-1) * sd
    strides = _stride(widths)
    variances, places, deviates = (widths / strides).square(), mean.clone(), []
    for axis, (stride, level) in enumerate(zip(strides, levels, strict=True)):
        place = places[axis] / stride
        middle = place.round()
        offset = place - middle
        # The least variance that keeps the weights non-negative binds only on the finest stride.
        variance = torch.maximum(variances[axis], offset.abs().addcmul_(offset, offset, value=-1))
        below, _, above = moment_weights(offset, variance, 3)
        step = (level + above).floor_() + (level - below).floor_()
        deviates.append((step - offset) * (variance + 1e-300).rsqrt_())
        # Later axes are conditioned on where this one landed.
        places.addr_(whiten[:, axis], deviates[-1] * sd[axis])
        torch.mul(middle + step, stride, out=places[axis])
    return places, torch.stack(deviates)


def _stride(sd: Tensor) -> Tensor:
    """The first of 1, 2, 3, 4, 6, 8, 12, ... on which three weights can hold this variance."""
    least = sd / math.sqrt(0.75)
    power = torch.exp2(least.log2().ceil().clamp_min(0))
    return torch.where(least <= 0.75 * power, (0.75 * power).ceil(), power)
