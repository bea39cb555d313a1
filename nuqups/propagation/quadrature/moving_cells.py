"""A cell rule above two dimensions, on cells that move with the distribution.

Fixed cells would need more nodes than any budget has. Here each step's nodes are cut into cells
by a k-d tree. A cell's Gaussian predictions are pooled, and the rule is laid over the
parallelepiped with their mean and covariance. So a step keeps the mass, mean and covariance of
every cell, however narrow the predictions are.
"""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from nuqups.closed_loop import ClosedLoop
from nuqups.problem.arrays import sobol
from nuqups.problem.cubature import simplex
from nuqups.propagation.base import Distribution, Objective
from nuqups.propagation.checked import CrossChecked
from nuqups.propagation.quadrature.cell_rules import CellRule


class _Cells(Objective):
    """Which nodes share a cell is settled at `around`, which leaves the return smooth."""

    exact_gradient = True

    def __init__(
        self, loop: ClosedLoop, around: Tensor, rule: CellRule, cells: int, seed: int
    ) -> None:
        self.loop, self.seed, self.splits = loop, seed, cells.bit_length() - 1
        self.points = math.sqrt(3) * around.new_tensor(rule.nodes)  # of covariance I
        errors = simplex(loop.size, around) * loop.dynamics.sensor_sd
        self.sensor = errors.unsqueeze(1)
        self.weights = around.new_tensor(rule.weights)
        count = 2**self.splits * len(self.weights)
        self.starts = loop.start.quantile(sobol(count, loop.size, seed, loop.device))
        self.members: list[Tensor] = []  # for each step, (cells, K) node numbers
        self.distributions(around)

    def _steps(self, parameters: Tensor) -> Iterator[tuple[Tensor, Distribution]]:
        loop, law, nodes = self.loop, self.loop.law(parameters), self.starts
        mass = loop.task.survival(nodes) / len(nodes)
        for step in range(loop.task.steps):
            action, mean, variance = loop.step(law, nodes, self.sensor)
            earned = mass @ loop.reward.expected(mean, variance, action).mean(0)
            if step == len(self.members):
                self.members.append(k_d_cells(mean.mean(0), self.splits))
            # A sensor error moves the states together, which a variance for each would lose.
            shares = (mass / len(mean) + 1e-100).expand(len(mean), -1)
            parts = (x.transpose(0, 1)[self.members[step]] for x in (shares, mean, variance))
            nodes, mass = self._pooled(*(part.flatten(1, 2) for part in parts))
            mass = mass * loop.task.survival(nodes)
            yield earned, Distribution(nodes, mass)

    def _pooled(self, mass: Tensor, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        """New nodes and masses, from each cell's K Gaussians."""
        total = mass.sum(-1, keepdim=True)
        shares = (mass / total).unsqueeze(-1)
        centre = (shares * mean).sum(-2, keepdim=True)
        gaps = mean - centre
        own = (shares * (variance + 1e-9 * gaps.square())).sum(-2) + 1e-30
        root = torch.linalg.cholesky_ex((shares * gaps).mT @ gaps + own.diag_embed()).L
        return (centre + self.points @ root.mT).flatten(0, 1), (total * self.weights).flatten()

    def __call__(self, parameters: Tensor) -> Tensor:
        return torch.stack([earned for earned, _ in self._steps(parameters)]).sum()

    @torch.no_grad()
    def distributions(self, parameters: Tensor) -> list[Distribution]:
        start = Distribution(self.starts, self.loop.task.survival(self.starts) / len(self.starts))
        return [start, *(nodes for _, nodes in self._steps(parameters))]


class MovingCells(CrossChecked, _Cells):
    name = "the composed rule"

    def report(self, parameters: Tensor) -> dict[str, float]:
        own = {"nodes": len(self.starts), "cells": 2**self.splits, "lost_mass": 0.0}
        return super().report(parameters) | own


def k_d_cells(points: Tensor, splits: int) -> Tensor:
    """Rows of point numbers. Each split halves every cell along its relatively widest axis."""
    points = points / (points.std(0) + 1e-300)
    members = torch.arange(len(points), device=points.device).unsqueeze(0)
    for _ in range(splits):
        inside = points[members]
        axes = inside.var(-2, keepdim=True).argmax(-1, keepdim=True)
        order = inside.take_along_dim(axes, -1).squeeze(-1).argsort(dim=-1, stable=True)
        members = members.gather(-1, order).view(2 * len(members), -1)
    return members
