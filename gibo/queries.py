"""A fast maximiser of the gradient information, for one query at a time."""

from collections.abc import Callable

import torch
from torch import Tensor

from gibo.gp import UnitGP

CANDIDATES, STARTS, STEPS = 32, 4, 6
TINY = 1e-300

Objective = Callable[[Tensor], tuple[Tensor, Tensor]]  # (m, d) -> values (m, 1), gradients (m, d)


def log_information(gp: UnitGP, center: Tensor, noise: float, metric: Tensor | float) -> Objective:
    """log `gp.trace_drop` of single points, with the gradient in closed form for speed."""
    gradient_rows = gp.gradient_rows(center)

    def objective(x: Tensor) -> tuple[Tensor, Tensor]:
        offsets = x - center
        _, slope, curvature = gp.profile(offsets.square().sum(-1, keepdim=True))
        k, slopes = gp.kernel(x)
        rows = gp.whiten(k)
        cross = -2 * slope * offsets - rows @ gradient_rows.T
        variance = (1 + noise - rows.square().sum(-1, keepdim=True)).clamp_min(0.5 * noise)
        weighted = cross * metric
        squared = (cross * weighted).sum(-1, keepdim=True) + TINY
        weighted = weighted / squared
        through_data = gp.pull(x, slopes * gp.unwhiten(rows / variance - weighted @ gradient_rows))
        along = (offsets * weighted).sum(-1, keepdim=True)
        direct = slope * weighted + 2 * curvature * along * offsets
        return (squared / variance).log(), 2 * through_data - 4 * direct

    return objective


def ascend(
    objective: Objective, candidates: Tensor, center: Tensor, project: Callable[[Tensor], Tensor]
) -> Tensor:
    """Projected gradient ascent from the best few candidates at once; returns the best point."""
    x = project(candidates)
    value, gradient = objective(x)
    best = value[:, 0].topk(STARTS).indices
    x, value, gradient = x[best], value[best], gradient[best]
    length = 0.5 * (x - center).norm(dim=-1, keepdim=True)
    for _ in range(STEPS):
        tried = project(x + length / (gradient.norm(dim=-1, keepdim=True) + TINY) * gradient)
        new_value, new_gradient = objective(tried)
        better = new_value > value
        x, value = tried.where(better, x), new_value.where(better, value)
        gradient, length = new_gradient.where(better, gradient), length.where(better, 0.4 * length)
    return x[value.argmax()]


def with_pending(gp: UnitGP, pending: Tensor, noise: float) -> UnitGP:
    """Covariances do not depend on values, so points under way count as observed."""
    if not len(pending):
        return gp
    zeros = pending.new_zeros(len(pending))
    values, noises = torch.cat([gp.values, zeros]), torch.cat([gp.noise, zeros + noise])
    return UnitGP(torch.cat([gp.points, pending]), values, noises, gp.profile)
