"""Quadrature on nodes that stay put: one Φ serves every time step (equations 9 and 10)."""

import math
from abc import abstractmethod

import torch
from torch import Tensor

from nuqups.propagation.base import ClosedLoop, Distribution, Objective
from nuqups.propagation.quadrature.table import at_nodes
from nuqups.propagation.quadrature.transition import blocks, propagate


class FixedNodes(Objective):
    """A rule supplies the nodes, the start's mass on them, and `columns`."""

    exact_gradient = True

    def __init__(self, loop: ClosedLoop, nodes: Tensor, start: Tensor, around: Tensor) -> None:
        self.loop, self.nodes, self.start = loop, nodes, start
        self.alive = loop.task.survival(nodes)
        parts = [nodes[block] for block in blocks(nodes)]
        self.tables = [(part, at_nodes(loop.dynamics, loop.task.space, part)) for part in parts]
        self.sensor_errors = (simplex(loop.size, nodes) * loop.dynamics.sensor_sd).unsqueeze(1)
        # Lost mass earns the worst reward there is, so that a search gains nothing by losing it.
        self.worst = loop.reward(nodes, loop.policy(around, nodes)).min().clamp_max(0).detach()

    @abstractmethod
    def columns(self, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Spread each node's (N, D) prediction over the nodes, times its chance to be alive.

        Returns Φ's offsets, targets and values as `propagate` takes them, and each column's sum.
        """

    def predictions(self, parameters: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each node's expected reward, and its next mean and variance, sensor noise included."""
        law, parts = self.loop.policy.bind(parameters), []
        for nodes, dynamics in self.tables:
            actions = law(nodes + self.sensor_errors)
            means, variances = dynamics(actions)
            mean = means.mean(0)
            variance = (variances + (means - mean).square()).mean(0)
            parts.append(
                (self.loop.reward.expected(mean, variance, actions.mean(0)), mean, variance)
            )
        rewards, mean, variance = map(torch.cat, zip(*parts, strict=True))
        return rewards, mean, variance

    def _solve(self, parameters: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The return, the (T + 1, N) masses, and the mass that was lost."""
        steps = self.loop.task.steps
        rewards, mean, variance = self.predictions(parameters)
        offsets, targets, values, sums = self.columns(mean, variance)
        left = torch.arange(steps, -1, -1, dtype=mean.dtype, device=mean.device)
        timing = torch.stack([left.clamp_max(1), (left - 1).clamp_min(0)])
        (visits, forfeits), masses = propagate(offsets, targets, values, self.start, timing)
        leaks, missing = self.alive - sums, 1 - self.start.sum()
        penalty = self.worst * (forfeits @ leaks + steps * missing).abs()
        return visits @ (rewards * self.alive) + penalty, masses, missing + visits @ leaks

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
            "lost_mass": lost.abs().clamp_max(1).item(),
        }


def simplex(size: int, like: Tensor) -> Tensor:
    """size + 1 points with mean 0 and unit covariance: the smallest rule of degree 2."""
    ranks = torch.arange(size + 1, dtype=like.dtype, device=like.device)
    return math.sqrt(2) * torch.cos(math.pi * (ranks[:, None] + 0.5) * ranks[1:] / (size + 1))
