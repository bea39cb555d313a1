"""The chance of ending in a target set, from every start at once.

It is an estimate under the learned model, and no certificate.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from nuqups.closed_loop import ClosedLoop
from nuqups.errors import require
from nuqups.problem.arrays import constant
from nuqups.problem.cubature import chance_between
from nuqups.problem.rewards import FunctionReward
from nuqups.problem.space import Space
from nuqups.problem.starts import UniformStart
from nuqups.propagation.particles import ParticleObjective
from nuqups.propagation.quadrature.grid import Grid
from nuqups.propagation.quadrature.lattice import MAX_GRID_DIMENSIONS
from nuqups.propagation.quadrature.table import EVERY

NODES, PATHS = 90_000, 32


@dataclass(frozen=True)
class TargetSet:
    """A box around the target. States without a tolerance are free."""

    space: Space
    target: Mapping[str, float]
    tolerance: Mapping[str, float]

    def __post_init__(self) -> None:
        for name, value in self.tolerance.items():
            self.space.index(name)
            valid = isinstance(value, int | float) and value > 0
            require(valid, f"tolerance.{name} must be a positive number, not {value!r}")

    def _gap(self, state: Tensor) -> tuple[Tensor, Tensor]:
        centre = constant(self.space.vector(self.target, 0.0), state)
        radius = constant(self.space.vector(self.tolerance, math.inf), state)
        return self.space.difference(state, centre), radius

    def contains(self, state: Tensor) -> Tensor:
        gap, radius = self._gap(state)
        return (gap.abs() < radius).all(-1)

    def chance(self, mean: Tensor, variance: Tensor) -> Tensor:
        """Under a Gaussian with independent axes."""
        (gap, radius), sd = self._gap(mean), variance.sqrt().clamp_min(1e-150)
        return chance_between(-radius, radius, gap, sd).prod(-1)


@torch.no_grad()
def success_map(
    loop: ClosedLoop, parameters: Tensor, goal: TargetSet, starts: Tensor, seed: int = 0
) -> Tensor:
    """For (N, D) starts, the chance to stay within the limits and be in `goal` at the last step."""
    low, high = starts.aminmax(dim=0)
    everywhere = UniformStart(tuple(low.tolist()), tuple(high.tolist()))
    # The lattice covers the paths that have reward ahead, so runaway ones cannot coarsen it.
    arrival = FunctionReward(lambda state, _: goal.contains(state).to(state))
    loop = replace(loop, task=replace(loop.task, start=everywhere, reward=arrival))
    if loop.size <= MAX_GRID_DIMENSIONS:
        return _pulled_back(Grid(loop, parameters, NODES, seed), parameters, goal, starts)
    # Here the lattice is thinned at every step, which leaves many starts with no descendants.
    return sampled_success(loop, parameters, goal, starts, PATHS, seed)


def _pulled_back(grid: Grid, parameters: Tensor, goal: TargetSet, starts: Tensor) -> Tensor:
    """One backward pass through Φ. Mass that leaves the lattice counts as a failure."""
    _, mean, variance = grid.predictions(parameters, EVERY)
    grid.phi.targets[:], grid.phi.values[:] = grid.columns(mean, variance, grid.alive)
    transposed = grid.phi.transposed()
    chance = grid.alive * goal.chance(mean, variance)  # the last step is exact
    for _ in range(grid.loop.task.steps - 1):
        chance = (transposed @ chance).clamp(0, 1)  # some weights are negative
    table = chance.view(1, *(axis.count for axis in grid.axes)).expand(
        len(starts), *[-1] * len(grid.axes)
    )
    rows = torch.arange(len(starts), device=starts.device).unsqueeze(-1)
    for axis, places in zip(grid.axes, starts.T, strict=True):
        numbers, weights = axis.stencil(places, torch.zeros_like(places))
        table = torch.einsum("np,np...->n...", weights.T, table[rows, numbers.T.long()])
    return table.clamp(0, 1)


@torch.no_grad()
def sampled_success(
    loop: ClosedLoop, parameters: Tensor, goal: TargetSet, starts: Tensor, paths: int, seed: int
) -> Tensor:
    """The same from `paths` sampled trajectories for each start."""
    chances = []
    for index, chunk in enumerate(starts.split(max(1, 4096 // paths))):
        particles = ParticleObjective(loop, len(chunk) * paths, seed + index)
        particles.starts = chunk.repeat_interleave(paths, 0)
        ran = particles.paths(parameters)
        chances.append((ran.alive[-1] * goal.contains(ran.states[-1])).view(-1, paths).mean(-1))
    return torch.cat(chances)
