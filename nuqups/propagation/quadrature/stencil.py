"""Weights on a few neighbouring nodes that have the moments of a Gaussian."""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from nuqups.problem.arrays import constant


@cache
def _lagrange(points: int) -> tuple[tuple[float, ...], ...]:
    """Row k holds each Lagrange polynomial's coefficient of x^k."""
    places = np.arange(points) - points // 2
    return tuple(map(tuple, np.linalg.inv(np.vander(places, increasing=True)).tolist()))


def moment_weights(offset: Tensor, variance: Tensor, points: int) -> Tensor:
    """(points, N) weights on consecutive nodes, exact for polynomials of degree points - 1.

    `offset` is the mean's distance from the middle node. Both arguments are in spacings.
    """
    moments = [torch.ones_like(offset), offset]
    for power in range(2, points):
        moments.append(torch.addcmul(offset * moments[-1], variance, moments[-2], value=power - 1))
    return constant(_lagrange(points), offset).T @ torch.stack(moments)
