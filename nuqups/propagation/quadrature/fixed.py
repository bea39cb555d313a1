"""Quadrature on nodes that stay put: one Φ serves every time step (equations 9 and 10)."""

import math
from abc import abstractmethod

import torch
from torch import Tensor

from nuqups.propagation.base import ClosedLoop, Distribution, Objective
from nuqups.propagation.quadrature.table import at_nodes
from nuqups.propagation.quadrature.transition import propagate


class FixedNodes(Objective):
    """A rule supplies the nodes, the start's mass on them, and `columns`."""

    exact_gradient = True

    def __init__(self, loop: ClosedLoop, nodes: Tensor, start: Tensor, around: Tensor) -> None:
        self.loop, self.nodes, self.start = loop, nodes, start
        self.alive = loop.task.survival(nodes)
        self.dynamics = at_nodes(loop.dynamics, loop.task.space, nodes)
        self.sensor_errors = (simplex(loop.size, nodes) * loop.dynamics.sensor_sd).unsqueeze(1)
        # Lost mass earns the worst reward there is, so that a search gains nothing by losing it.
        self.worst = loop.reward(nodes, loop.policy(around, nodes)).min().clamp_max(0).detach()

    @abstractmethod
    def columns(self, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Spread each node's (N, D) prediction over the nodes, times its chance to be alive.

        Returns Φ's offsets, targets and values as `propagate` takes them, and each column's sum.
        """

    def predictions(self, parameters: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each node's mean action, and its next mean and variance with sensor noise included."""
        actions = self.loop.policy(parameters, self.nodes + self.sensor_errors)
        means, variances = self.dynamics(actions)
        mean = means.mean(0)
        return actions.mean(0), mean, (variances + (means - mean).square()).mean(0)

    def _solve(self, parameters: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The return, the (T + 1, N) masses, and the mass lost at each step."""
        steps = self.loop.task.steps
        action, mean, variance = self.predictions(parameters)
        offsets, targets, values, sums = self.columns(mean, variance)
        masses = propagate(offsets, targets, values, self.start, steps)
        rewards = self.loop.reward.expected(mean, variance, action) * self.alive
        earned, lost = (torch.stack([rewards, self.alive - sums]) @ masses.T)[:, :-1]
        lost = torch.cat([1 - self.start.sum(0, keepdim=True), lost])
        return earned.sum() + self.worst * lost.cumsum(0)[:-1].sum(), masses, lost

    def __call__(self, parameters: Tensor) -> Tensor:
        return self._solve(parameters)[0]

    @torch.no_grad()
    def distributions(self, parameters: Tensor) -> list[Distribution]:
        return [Distribution(self.nodes, mass * self.alive) for mass in self._solve(parameters)[1]]

    @torch.no_grad()
    def report(self, parameters: Tensor) -> dict[str, float]:
        value, _, lost = self._solve(parameters)
        return {
            "predicted_return": value.item(),
            "nodes": len(self.nodes),
            "lost_mass": lost.sum().clamp(0, 1).item(),
        }


def simplex(size: int, like: Tensor) -> Tensor:
    """size + 1 points with mean 0 and unit covariance: the smallest rule of degree 2."""
    ranks = torch.arange(size + 1, dtype=like.dtype, device=like.device)
    return math.sqrt(2) * torch.cos(math.pi * (ranks[:, None] + 0.5) * ranks[1:] / (size + 1))
