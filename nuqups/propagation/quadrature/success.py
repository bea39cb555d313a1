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
from nuqups.problem.cubature import chance_between, sigma_points
from nuqups.problem.space import Space
from nuqups.propagation.quadrature.whole_space import WholeSpace
from nuqups.propagation.scenarios import Paths, Scenarios

MAX_STATES = 2  # above, the nodes are too far apart for a policy to hold an unstable target on them
NODES, BLOCK = 90_000, 2048  # in all, and at a time
PILOTS, MARGIN = 512, 0.1  # paths that show the lattice's box, and the share that it adds to them
PATHS = 32  # for each start, where there is no lattice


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
    if loop.size > MAX_STATES or loop.task.steps < 2:
        return sampled_success(loop, parameters, goal, starts, PATHS, seed)
    lattice, law = _lattice(loop, parameters, goal, starts, seed), loop.law(parameters)

    def step(states: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Rows of Φᵀ for each prediction's sigma points, and its exact chance to be in `goal`."""
        _, mean, variance = loop.averaged_step(law, states)
        # Spreading a point over a simplex adds this much variance, on average.
        sd = (variance - lattice.spacing**2 / 6).clamp_min(0).sqrt()
        points, alive = sigma_points(mean, sd.diag_embed()), loop.task.survival(states)
        mass = alive.unsqueeze(-1) * lattice.contains(points)  # to leave the box is to fail
        last = alive * loop.task.survival(mean) * goal.chance(mean, variance)
        return *lattice.rows(points.flatten(0, 1), mass.flatten()), last.nan_to_num(0.0).float()

    *rows, chance = map(torch.cat, zip(*map(step, lattice.nodes.split(BLOCK)), strict=True))
    phi = lattice.matrix(*rows)
    for _ in range(loop.task.steps - 2):
        chance = (phi @ chance).view(len(lattice), -1).mean(-1)
    chance = lattice.matrix(*step(starts)[:2]) @ chance
    return chance.view(len(starts), -1).mean(-1).to(starts).clamp_max(1)


def _lattice(
    loop: ClosedLoop, parameters: Tensor, goal: TargetSet, starts: Tensor, seed: int
) -> WholeSpace:
    """It covers the starts and the paths that succeed, so runaway ones cannot coarsen it."""
    rows = torch.linspace(0, len(starts) - 1, PILOTS, device=starts.device).long()
    ran = _paths(loop, parameters, starts[rows], seed)
    visits = ran.states[:, goal.contains(ran.states[-1])].flatten(0, 1)
    low, high = torch.cat([starts, visits]).aminmax(dim=0)
    margin = MARGIN * (high - low) + 1e-9 * (1 + high.abs())
    turning = (high - low + 2 * margin > math.tau) & (constant(loop.policy.embedded, low) > 0)
    counts = (round(NODES ** (1 / loop.size)),) * loop.size
    return WholeSpace.over(low - margin, high + margin, counts, tuple(turning.tolist()))


def _paths(loop: ClosedLoop, parameters: Tensor, starts: Tensor, seed: int) -> Paths:
    return replace(Scenarios.sample(loop, len(starts), seed), starts=starts).paths(parameters)


@torch.no_grad()
def sampled_success(
    loop: ClosedLoop, parameters: Tensor, goal: TargetSet, starts: Tensor, paths: int, seed: int
) -> Tensor:
    """The same from `paths` sampled trajectories for each start."""
    chances = []
    for index, chunk in enumerate(starts.split(max(1, 4096 // paths))):
        ran = _paths(loop, parameters, chunk.repeat_interleave(paths, 0), seed + index)
        chances.append((ran.alive[-1] * goal.contains(ran.states[-1])).view(-1, paths).mean(-1))
    return torch.cat(chances)
