"""The regulators that hold an equilibrium best, and whether a policy holds it at all."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from nuqups.closed_loop import ClosedLoop, Law
from nuqups.problem.arrays import constant
from nuqups.search.equilibrium import Equilibrium
from nuqups.search.linearisation import holding, secant
from nuqups.search.lqr import Regulators, random_weights, regulators
from nuqups.search.screening import Robust, score

PARTICLES, KNOCKS = 24, (0.003, 0.15)  # the range of their distances, in the states' scales
UPRIGHT = 0.4  # radians
SHARE = 0.4  # of the horizon, to see whether they return


@torch.no_grad()
def best_regulators(
    loop: ClosedLoop,
    goal: Equilibrium,
    scale: Tensor,
    count: int,
    keep: int,
    rng: np.random.Generator,
) -> Regulators:
    """Those that bring the system back from the most knocks, under noise and model errors."""
    task = replace(loop.task, lookahead=max(1, round(SHARE * loop.task.steps)))
    knocked = Robust(replace(loop, task=task), PARTICLES, rng)
    sizes = np.geomspace(*KNOCKS, PARTICLES)[:, None] * rng.normal(size=(PARTICLES, loop.size))
    knocked.starts = goal.state + scale * scale.new_tensor(sizes)
    weights = random_weights(count, loop.size, scale, rng)
    for _ in range(2):
        found = regulators(loop, goal, scale, weights)
        policies = loop.policy.hold(goal.state, goal.drive, found.gains, scale, rng)
        best = score(knocked, policies).argsort(descending=True, stable=True)
        parents = weights[best[: max(keep, count // 8)]]
        children = parents[rng.integers(len(parents), size=count)]
        changes = weights.new_tensor(10 ** rng.normal(0, 0.6, children.shape))
        weights = torch.cat([parents, children * changes])
    return found[best[:keep]]


@torch.no_grad()
def spectral_radius(
    loop: ClosedLoop, parameters: Tensor, goal: Equilibrium, scale: Tensor
) -> Tensor:
    """Of the closed loop about the equilibrium, for each policy. Above 1 it is unstable."""
    return _radius(loop, loop.law(parameters), goal, scale)


def _radius(loop: ClosedLoop, law: Law, goal: Equilibrium, scale: Tensor) -> Tensor:
    jacobian = secant(lambda states: loop.mean_step(law, states), goal.state, 0.01 * scale)
    return torch.linalg.eigvals(jacobian.nan_to_num(9.0, 9.0, 9.0).cpu()).abs().amax(-1).to(scale)


@torch.no_grad()
def balances(loop: ClosedLoop, goal: Equilibrium, scale: Tensor) -> bool:
    """Whether the task is to keep up something that starts nearly upright and would fall."""
    space, start = loop.task.space, loop.start
    gaps = space.difference(goal.state, scale.new_tensor(start.mean)).abs()
    tilts = (gaps + 2 * scale.new_tensor(start.sd))[constant(space.is_angle, scale) > 0]
    if not len(tilts) or tilts.max() > UPRIGHT:
        return False
    return bool(
        _radius(loop, holding(loop, goal.drive.expand(2 * loop.size, -1)), goal, scale) > 1.01
    )
