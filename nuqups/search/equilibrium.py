"""The state to hold and the drive that holds it, found on the model."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from nuqups.closed_loop import ClosedLoop
from nuqups.problem.arrays import constant, eye
from nuqups.search.linearisation import (
    convex_expansion,
    drive_action,
    following,
    linearise,
)

STARTS, ITERATIONS = 24, 12  # of Newton's method, where the reward must choose
STILL = 3e-3  # of each state's scale: a change so small in a step counts as none
MAX_DRIVE = 2.0  # beyond, feedback has no room to act
NEARNESS = 1e-3  # the cost of a scale's distance from the start, as a reward may ignore a state
DAMPING = 1e-2  # of each Newton step
STEP_SIZES = 1.0, 0.3, 0.1, 0.0  # of its line search


@dataclass(frozen=True)
class Equilibrium:
    state: Tensor  # (D,)
    drive: Tensor  # (F,)


@torch.no_grad()
def find_equilibrium(
    loop: ClosedLoop, seen: Tensor, scale: Tensor, rng: np.random.Generator
) -> Equilibrium:
    """The one at the task's target; without a target, the one that the reward likes best."""
    # A rate limit never binds at rest, and on the way there it would hide the drive's slope.
    loop = replace(loop, window=replace(loop.window, max_change=()))
    space, target = loop.task.space, loop.task.target
    if target is not None:
        first = seen.new_tensor([space.vector(target, 0.0)])
        free = seen.new_tensor(space.vector(dict.fromkeys(target, 0.0), 1.0))
        states, drives, _ = _settle(loop, first, scale, free, liking=0.0)
        return Equilibrium(states[0], drives[0])
    first = seen[rng.integers(len(seen), size=STARTS)]
    turned = seen.new_tensor(rng.uniform(-np.pi, np.pi, first.shape))
    first = torch.where(constant(space.is_angle, seen) > 0, turned, first)
    first[0] = seen.new_tensor(loop.start.mean)
    states, drives, misfit = _settle(loop, first, scale, torch.ones_like(scale), liking=1.0)
    best = misfit.argmin()
    return Equilibrium(states[best], drives[best])


def _settle(
    loop: ClosedLoop, states: Tensor, scale: Tensor, free: Tensor, liking: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Damped Newton steps on `liking` times the cost, plus the squared change of state.

    Where the model is unsure a change counts less, so that the reward decides there.
    """
    space, size = loop.task.space, loop.size
    points = torch.cat([states, states.new_zeros(len(states), len(space.actions))], -1)
    units = torch.cat([scale * free, torch.ones_like(points[0, size:])])
    home, identity = states.new_tensor(loop.start.mean), eye(len(units), units)
    nearness = NEARNESS * liking / scale.square()

    def cost(points: Tensor) -> Tensor:
        state, action = points[..., :size], drive_action(loop, points[..., size:])
        gap = space.difference(state, home) * (1 - constant(space.is_angle, state))
        return liking * loop.reward.cost(state, action) + gap.square() @ nearness

    def misfit(points: Tensor, allowed: Tensor) -> Tensor:
        moved = following(loop, points[..., :size], points[..., size:]) - points[..., :size]
        return (cost(points) + 0.5 * (moved / allowed).square().sum(-1)).nan_to_num(torch.inf)

    for iteration in range(ITERATIONS if liking else ITERATIONS // 3):
        states, drives = points[:, :size], points[:, size:]
        variance = loop.apply(drive_action(loop, drives), states).variance
        allowed = (liking * variance + (STILL * scale).square()).sqrt()
        allowed = allowed * 2 ** (liking * max(ITERATIONS // 2 - iteration, 0))
        mean, jacobian = linearise(loop, states, drives)
        change = (jacobian - identity[:size]) * units / allowed.unsqueeze(-1)
        slope, curvature = convex_expansion(cost, points)
        slope = slope * units + (((mean - states) / allowed).unsqueeze(-1) * change).sum(-2)
        curvature = (
            curvature * units * units.unsqueeze(-1) + change.mT @ change + DAMPING * identity
        )
        step = -units * torch.linalg.solve_ex(curvature, slope).result.nan_to_num(0.0, 0.0, 0.0)
        tried = points + constant(STEP_SIZES, step).view(-1, 1, 1) * step
        tried[..., size:].clamp_(-MAX_DRIVE, MAX_DRIVE)
        lowest, best = misfit(tried, allowed).min(0)
        points = tried[best, torch.arange(len(points), device=best.device)]
    outside = loop.task.survival(points[:, :size]) < 0.5
    return points[:, :size], points[:, size:], lowest.masked_fill(outside, torch.inf)
