"""Trajectories and feedback gains planned on the model's mean, by a batch of iLQR runs.

Plans work on a *drive* whose tanh is the unit action, so they keep the limits and their feedback
has room to act.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from nuqups.closed_loop import ClosedLoop
from nuqups.problem.arrays import constant

STEP_SIZES = (1.0, 0.5, 0.2, 0.05)
HORIZON_SHARES = (0.3, 0.3, 0.4, 0.6, 1.0)  # a short plan is easy, and seeds a longer one
FINAL_WEIGHT = 5.0  # on the last step's cost, for all the time after it


@dataclass(frozen=True)
class Plans:
    """The law at step t is drives[t] + gains[t] @ (state - states[t])."""

    states: Tensor  # (T + 1, B, D)
    drives: Tensor  # (T, B, F)
    gains: Tensor  # (T, B, F, D)


def linearise(loop: ClosedLoop, states: Tensor, drives: Tensor) -> tuple[Tensor, Tensor]:
    """The next mean (..., D) and its Jacobian (..., D, D + F) in state and drive."""
    with torch.enable_grad():
        point = torch.cat([states, drives], -1).requires_grad_()
        mean = _next(loop, point[..., : loop.size], point[..., loop.size :])
        return mean.detach(), _jacobian(mean, point)


def _jacobian(outputs: Tensor, point: Tensor) -> Tensor:
    rows = [
        torch.autograd.grad(row.sum(), point, retain_graph=True, materialize_grads=True)[0]
        for row in outputs.unbind(-1)
    ]
    return torch.stack(rows, -2)


def _next(loop: ClosedLoop, states: Tensor, drives: Tensor) -> Tensor:
    return loop.dynamics.mean(states, loop.task.space.action(drives.tanh()))


class Planner:
    """Each plan weighs effort, ending at rest and the model's doubt differently, for variety."""

    def __init__(
        self, loop: ClosedLoop, starts: Tensor, scale: Tensor, rng: np.random.Generator
    ) -> None:
        self.loop, self.starts, self.scale, self.rng = loop, starts, scale, rng
        self.effort = starts.new_tensor(10 ** rng.uniform(-2.0, 0.0, len(starts)))
        self.pull = starts.new_tensor(10 ** rng.uniform(0.5, 2.0, len(starts)))
        self.caution = starts.new_tensor(10 ** rng.uniform(-1.5, 0.5, len(starts)))

    @torch.no_grad()
    def plan(self, iterations: int) -> Plans:
        """Run `iterations` at each of the growing horizons."""
        steps, (count, size) = self.loop.task.steps, self.starts.shape
        actions = len(self.loop.task.space.actions)
        first = max(1, round(HORIZON_SHARES[0] * steps))
        knots = self.starts.new_tensor(self.rng.normal(size=(count, actions, 5)))
        drives = torch.nn.functional.interpolate(knots, first, mode="linear").permute(2, 0, 1)
        plans = Plans(
            self.starts.expand(first + 1, -1, -1), drives, drives.new_zeros(*drives.shape, size)
        )
        for share in HORIZON_SHARES:
            plans = self._extend(plans, max(1, round(share * steps)))
            cost, damping = self._total(plans.states, plans.drives), torch.ones_like(self.effort)
            for _ in range(iterations):
                plans, cost, damping = self._iterate(plans, cost, damping)
        return plans

    @torch.no_grad()
    def gains(self, plans: Plans, stiffness: float) -> Tensor:
        """Undamped gains for the plans, for which effort is `stiffness` times cheaper."""
        return self._backward(plans, 2 * self.effort * (1 / stiffness - 1))[1]

    def _extend(self, plans: Plans, steps: int) -> Plans:
        """Go on with the feedback of a late step, around the last state."""
        done = len(plans.drives)

        def padded(values: Tensor, filler: Tensor) -> Tensor:
            return torch.cat([values, filler.expand(steps - done, *filler.shape)])

        longer = Plans(
            padded(plans.states, plans.states[-1]),
            padded(plans.drives, torch.zeros_like(plans.drives[0])),
            padded(plans.gains, plans.gains[done * 2 // 3]),
        )
        return Plans(*self._follow(longer, longer.drives), longer.gains)

    def _follow(self, plans: Plans, drives: Tensor) -> tuple[Tensor, Tensor]:
        """Roll out (T, ..., B, F) drives with the plans' feedback."""
        states, applied = [self.starts.expand(*drives.shape[1:-1], -1)], []
        for drive, gain, reference in zip(drives, plans.gains, plans.states, strict=False):
            applied.append(drive + (gain * (states[-1] - reference).unsqueeze(-2)).sum(-1))
            states.append(_next(self.loop, states[-1], applied[-1]))
        return torch.stack(states), torch.stack(applied)

    def _goal_cost(self, following: Tensor, drives: Tensor) -> Tensor:
        cost = self.loop.reward.cost(following, self.loop.task.space.action(drives.tanh()))
        final = FINAL_WEIGHT * cost[-1:]
        if (target := self.loop.task.target) is not None:
            # Ask to end at rest on the target: a reward may be content with flying through it.
            space = self.loop.task.space
            gap = space.difference(following[-1], constant(space.vector(target, 0.0), following))
            final = final + self.pull * (gap / self.scale).square().sum(-1)
        cost = torch.cat([cost[:-1], final])
        return cost + self.effort * drives.square().sum(-1)

    def _doubt(self, states: Tensor, drives: Tensor) -> Tensor:
        variance = self.loop.dynamics(states, self.loop.task.space.action(drives.tanh()))[1]
        return self.caution * ((variance / self.scale**2).sum(-1) + 1e-12).sqrt()

    def _total(self, states: Tensor, drives: Tensor) -> Tensor:
        costs = self._goal_cost(states[1:], drives) + self._doubt(states[:-1], drives)
        return costs.sum(0).nan_to_num(torch.inf)

    def _iterate(self, plans: Plans, cost: Tensor, damping: Tensor) -> tuple[Plans, Tensor, Tensor]:
        change, gains = self._backward(plans, damping)
        sizes = cost.new_tensor(STEP_SIZES).view(-1, 1, 1)
        tried = plans.drives.unsqueeze(1) + sizes * change.unsqueeze(1)
        states, drives = self._follow(Plans(plans.states, plans.drives, gains), tried)
        lowest, best = self._total(states, drives).min(0)
        better, each = lowest < cost, torch.arange(len(cost), device=cost.device)
        improved = Plans(
            torch.where(better.unsqueeze(-1), states[:, best, each], plans.states),
            torch.where(better.unsqueeze(-1), drives[:, best, each], plans.drives),
            gains,
        )
        damping = damping * torch.where(better, torch.where(best < 2, 0.3, 1.5), 6.0)
        return improved, torch.minimum(lowest, cost), damping.clamp(1e-3, 1e4)

    def _expansion(self, plans: Plans) -> tuple[Tensor, Tensor, Tensor]:
        """Each step's Jacobian, and its cost's gradient and convex Hessian, in (state, drive)."""
        size = self.loop.size
        _, jacobian = linearise(self.loop, plans.states[:-1], plans.drives)
        with torch.enable_grad():
            before = torch.cat([plans.states[:-1], plans.drives], -1).requires_grad_()
            doubt = self._doubt(before[..., :size], before[..., size:]).sum()
            (caution,) = torch.autograd.grad(doubt + 0 * before.sum(), before)
            after = torch.cat([plans.states[1:], plans.drives], -1).requires_grad_()
            cost = self._goal_cost(after[..., :size], after[..., size:]).sum()
            (slope,) = torch.autograd.grad(cost, after, create_graph=True)
            curvature = _jacobian(slope, after)
        bends, axes = torch.linalg.eigh(curvature.nan_to_num(0.0, 0.0, 0.0))
        curvature = (axes * bends.abs().unsqueeze(-2)) @ axes.mT
        passes = torch.eye(after.shape[-1], dtype=after.dtype, device=after.device)[size:]
        chain = torch.cat([jacobian, passes.expand(*jacobian.shape[:-2], -1, -1)], -2)
        gradient = caution.unsqueeze(-1) + chain.mT @ slope.detach().unsqueeze(-1)
        return jacobian, gradient, chain.mT @ curvature @ chain

    def _backward(self, plans: Plans, damping: Tensor) -> tuple[Tensor, Tensor]:
        """The Riccati recursion in homogeneous coordinates (1, state, drive)."""
        pad, head = torch.nn.functional.pad, self.loop.size + 1
        jacobian, gradient, hessian = self._expansion(plans)
        moves, costs = pad(jacobian, (1, 0, 1, 0)), pad(hessian, (1, 0, 1, 0))
        moves[..., 0, 0] = 1
        costs[..., 1:, :1], costs[..., :1, 1:] = gradient, gradient.mT
        costs[..., head:, head:].diagonal(dim1=-2, dim2=-1).add_(damping.unsqueeze(-1))
        value, laws = torch.zeros_like(costs[0, :, :head, :head]), []
        for move, cost in zip(moves.flip(0), costs.flip(0), strict=True):
            total = torch.baddbmm(cost, move.mT, value.bmm(move))
            cross = total[:, head:, :head]
            laws.append(torch.linalg.solve_ex(total[:, head:, head:], cross).result)
            value = torch.baddbmm(total[:, :head, :head], cross.mT, laws[-1], alpha=-1)
            value = 0.5 * (value + value.mT)
        law = -torch.stack(laws[::-1]).nan_to_num(0.0, 0.0, 0.0)
        return law[..., 0], law[..., 1:]
