"""Columns of Φ within a budget of entries, with every expected value unchanged.

Light mass is never just dropped: uncertain mass spreads thin, so a cut-off would remove exactly
the failures, and a search would exploit that.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from nuqups.propagation.quadrature.stencil import moment_weights


@dataclass(frozen=True)
class Entries:
    """The entries of Φ diag(mass), in the order of their source nodes."""

    sources: Tensor  # (K,)
    masses: Tensor  # (K,)
    places: Tensor  # (K, D), whole numbers of the finest spacing
    deviates: Tensor  # (K, D), the standard normal values that the places stand for


def allot(mass: Tensor, budget: int, level: Tensor) -> tuple[Tensor, Tensor]:
    """Share the budget by systematic sampling: each node's number of entries, and its new mass.

    A node too light for one entry gets one with probability p, and then carries mass / p.
    """
    unit = mass.sum() / budget
    ends = (mass.cumsum(0) / unit + level).floor().clamp_max(budget)
    counts = ends.diff(prepend=ends.new_zeros(1))
    return counts, mass.maximum(unit) * (counts > 0)


def thinned_columns(
    mass: Tensor, mean: Tensor, sd: Tensor, whiten: Tensor, levels: Tensor
) -> Entries:
    """Spread whitened Gaussians, whose Cholesky factors are `whiten * sd`, one axis at a time.

    `levels` holds uniform numbers, D for each entry of the budget and a last row for `allot`.
    """
    counts, masses = allot(mass, len(levels) - 1, levels[-1, 0])
    masses *= mass.sum() / masses.sum()  # else the total would wander from step to step
    sources = counts.nonzero().squeeze(-1)
    counts, masses, places = counts[sources], masses[sources], mean[sources]
    deviates = torch.zeros_like(places)
    for axis in range(mean.shape[1]):
        own_sd = sd[sources, axis]
        width = whiten[axis, axis] * own_sd
        stride = _stride(width)
        place = places[:, axis] / stride
        middle = place.round()
        offset = place - middle
        # The least variance that keeps the weights non-negative binds only on the finest stride.
        variance = torch.maximum((width / stride).square(), offset.abs() - offset.square())
        below = moment_weights(offset, variance, 3)[:, :2].clamp_min(0).cumsum(-1).clamp_max(1)
        # An entry hands its count on to its three neighbours, in proportion to their weights.
        total, level = counts.unsqueeze(-1), levels[: len(counts), axis, None]
        shares = (below * total + level).floor().diff(prepend=0 * total, append=total)
        rows, step = shares.nonzero().unbind(-1)
        masses = (masses / counts)[rows] * shares[rows, step]
        counts, step = shares[rows, step], step - 1
        sources, places, deviates = sources[rows], places[rows], deviates[rows]
        deviates[:, axis] = (step - offset[rows]) * (variance[rows] + 1e-300).rsqrt()
        # Later axes are conditioned on where this one landed.
        places[:, axis + 1 :] += (deviates[:, axis] * own_sd[rows]).outer(whiten[axis + 1 :, axis])
        places[:, axis] = (middle[rows] + step) * stride[rows]
    return Entries(sources, masses, places, deviates)


def _stride(sd: Tensor) -> Tensor:
    """The first of 1, 2, 3, 4, 6, 8, 12, ... on which three weights can hold this variance."""
    least = sd / math.sqrt(0.75)
    power = torch.exp2(least.log2().ceil().clamp_min(0))
    return torch.where(least <= 0.75 * power, (0.75 * power).ceil(), power)
