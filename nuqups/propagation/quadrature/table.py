"""Predictions at fixed nodes. Only the action changes with the policy, so tabulate over it."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from nuqups.models.base import Dynamics
from nuqups.problem.space import Space

Rows = slice | Tensor  # some of the nodes
# Their actions (..., B, F) to the next state's mean and variance, each (..., B, D).
NodeDynamics = Callable[[Rows, Tensor], tuple[Tensor, Tensor]]

EVERY = slice(None)
BUILD_BLOCK = 2**16  # nodes
MEAN_TOLERANCE, VARIANCE_TOLERANCE = 1e-3, 1e-2  # in standard deviations; relative


def at_nodes(dynamics: Dynamics, space: Space, nodes: Tensor) -> NodeDynamics:
    """The shortest Chebyshev interpolant that passes a spot check, or else the model itself."""

    def direct(points: Tensor) -> NodeDynamics:
        return lambda rows, action: dynamics(points[rows].expand(*action.shape[:-1], -1), action)

    if len(space.actions) == 1:
        sample = nodes[:: 1 + len(nodes) // 211]
        levels = torch.linspace(-1, 1, 7, dtype=nodes.dtype, device=nodes.device)
        probes = space.action(levels.view(-1, 1, 1).expand(-1, len(sample), 1))
        mean, variance = direct(sample)(EVERY, probes)
        for terms in (4, 6, 8, 12):
            guess, guess_variance = _interpolant(direct(sample), space, sample, terms)(
                EVERY, probes
            )
            close = (guess - mean).abs() <= MEAN_TOLERANCE * variance.sqrt() + 1e-12 * mean.abs()
            alike = (guess_variance - variance).abs() <= VARIANCE_TOLERANCE * variance
            if (close & alike).all():
                return _interpolant(direct(nodes), space, nodes, terms)
    return direct(nodes)


def _interpolant(exact: NodeDynamics, space: Space, nodes: Tensor, terms: int) -> NodeDynamics:
    ranks = torch.arange(terms, dtype=nodes.dtype, device=nodes.device)
    knots = torch.cos((ranks + 0.5) * math.pi / terms)
    to_powers = torch.linalg.inv(knots.unsqueeze(-1) ** ranks)
    powers = nodes.new_empty(terms, 2 * nodes.shape[1], len(nodes))  # long rows suit vector units
    for first in range(0, len(nodes), BUILD_BLOCK):
        rows = slice(first, first + BUILD_BLOCK)
        actions = space.action(knots.view(-1, 1, 1).expand(-1, len(nodes[rows]), 1))
        values = torch.stack([torch.cat(exact(rows, action), -1).T for action in actions])
        powers[..., rows] = torch.tensordot(to_powers, values, 1)

    def interpolated(rows: Rows, action: Tensor) -> tuple[Tensor, Tensor]:
        values = _Polynomial.apply(space.unit_action(action).mT, powers[..., rows])
        mean, variance = values.mT.chunk(2, -1)
        return mean, variance.clamp_min(0)

    return interpolated


class _Polynomial(torch.autograd.Function):
    """Horner's scheme in place: autograd would keep every partial sum."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, coefficients: Tensor) -> Tensor:
        value = coefficients[-1].expand(*x.shape[:-2], -1, -1).clone()
        ctx.slope = torch.zeros_like(value)
        for coefficient in reversed(coefficients[:-1].unbind()):
            torch.addcmul(value, ctx.slope, x, out=ctx.slope)
            torch.addcmul(coefficient, value, x, out=value)
        return value

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, incoming: Tensor) -> tuple[Tensor, None]:
        return (incoming * ctx.slope).sum(-2, keepdim=True), None
