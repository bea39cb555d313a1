"""Trajectories and feedback gains planned on the model's mean, by a batch of iLQR runs."""

from dataclasses import dataclass

import torch
from torch import Tensor

from nuqups.problem.arrays import eye, jacobian_of
from nuqups.propagation.scenarios import Scenarios
from nuqups.search.linearisation import convex_expansion, drive_action
from nuqups.search.planning.cost import PlanCost

STEP_SIZES = (1.0, 0.5, 0.2, 0.05)  # of the line search, all tried at once
LONG, SHORT, FAILED = 0.3, 1.5, 6.0  # the damping's factor after each kind of step
DAMPING = 1e-3, 1e4  # its range
SETTLED = 0.01  # it stops once no plan gains this share of its cost


@dataclass(frozen=True)
class Plans:
    """The law at step t is drives[t] + gains[t] @ (state - states[t])."""

    states: Tensor  # (T + 1, B, D)
    drives: Tensor  # (T, B, F)
    gains: Tensor  # (T, B, F, D)


def follow(cost: PlanCost, plans: Plans, drives: Tensor) -> Plans:
    """Roll out (T, ..., B, F) drives with the plans' feedback."""
    applied = []

    def law(state: Tensor, step: int) -> Tensor:
        gap = (state - plans.states[step]).unsqueeze(-2)
        applied.append(drives[step] + (plans.gains[step] * gap).sum(-1))
        return drive_action(cost.loop, applied[-1])

    states, _ = Scenarios(cost.loop, plans.states[0], len(drives)).rollout(law, drives.shape[1:-2])
    running = cost.running(len(drives), drives.ndim - 1).unsqueeze(-1)
    return Plans(stopped(cost, states), torch.stack(applied).where(running, drives), plans.gains)


def stopped(cost: PlanCost, states: Tensor) -> Tensor:
    """Each plan stays put after its end."""
    running = cost.running(len(states) - 1, states.ndim - 1)
    times = torch.cat([torch.zeros_like(running[:1]), running]).cumsum(0)
    return states.take_along_dim(times.unsqueeze(-1), 0)


@torch.no_grad()
def optimise(cost: PlanCost, plans: Plans, iterations: int) -> Plans:
    total = cost.total(plans.states, plans.drives)
    damping, each = torch.ones_like(total), torch.arange(len(total), device=total.device)
    sizes = total.new_tensor(STEP_SIZES).view(-1, 1, 1)
    for _ in range(iterations):
        change, gains = improvement(cost, plans, damping)
        drives = plans.drives.unsqueeze(1) + sizes * change.unsqueeze(1)
        tried = follow(cost, Plans(plans.states, plans.drives, gains), drives)
        lowest, best = cost.total(tried.states, tried.drives).min(0)
        better = lowest < total
        plans = Plans(
            tried.states[:, best, each].where(better.unsqueeze(-1), plans.states),
            tried.drives[:, best, each].where(better.unsqueeze(-1), plans.drives),
            gains,
        )
        damping = damping * torch.where(better, torch.where(best < 2, LONG, SHORT), FAILED)
        if better.any() and (lowest > (1 - SETTLED * total.sign()) * total).all():
            break
        total, damping = lowest.minimum(total), damping.clamp(*DAMPING)
    return plans


@torch.no_grad()
def improvement(cost: PlanCost, plans: Plans, damping: Tensor) -> tuple[Tensor, Tensor]:
    """The change of the drives and the gains, by a Riccati recursion in (1, state, drive)."""
    pad, head = torch.nn.functional.pad, cost.loop.size + 1
    jacobian, gradient, hessian = _expansion(cost, plans)
    A_B, costs = pad(jacobian, (1, 0, 1, 0)), pad(hessian, (1, 0, 1, 0))
    A_B[..., 0, 0] = 1
    costs[..., 1:, :1], costs[..., :1, 1:] = gradient, gradient.mT
    costs[..., head:, head:].diagonal(dim1=-2, dim2=-1).add_(damping.unsqueeze(-1))
    laws = riccati(A_B, costs, torch.zeros_like(costs[0, :, :head, :head]))
    return laws[..., 0], laws[..., 1:]


def riccati(A_B: Tensor, costs: Tensor, value: Tensor) -> Tensor:
    """The (T, B, F, n) best laws, for (T, B, n, n + F) Jacobians, square costs and a last value."""
    size, laws = value.shape[-1], []
    for slopes, cost in zip(A_B.flip(0), costs.flip(0), strict=True):
        total = torch.baddbmm(cost, slopes.mT, value.bmm(slopes))
        cross = total[:, size:, :size]
        laws.append(torch.linalg.solve_ex(total[:, size:, size:], cross).result)
        value = torch.baddbmm(total[:, :size, :size], cross.mT, laws[-1], alpha=-1)
        value = 0.5 * (value + value.mT)
    return -torch.stack(laws[::-1]).nan_to_num(0.0, 0.0, 0.0)


def _expansion(cost: PlanCost, plans: Plans) -> tuple[Tensor, Tensor, Tensor]:
    """Each step's Jacobian, and its cost's gradient and convex Hessian, in (state, drive)."""
    size, running = cost.loop.size, cost.running(len(plans.drives))
    with torch.enable_grad():  # half of all the steps lie past their plan's end
        point = torch.cat([plans.states[:-1], plans.drives], -1)[running].requires_grad_()
        action = drive_action(cost.loop, point[:, size:])
        _, mean, variance = cost.loop.apply(action, point[:, :size])
        sd = (cost.sd(variance) + 0 * point[:, 0]).unsqueeze(-1)
        slopes = point.new_zeros(*running.shape, size + 1, point.shape[1])
        slopes[running] = torch.cat([jacobian_of(mean, point), jacobian_of(sd, point)], 1)
    jacobian, caution = slopes[..., :size, :], cost.caution.unsqueeze(-1) * slopes[..., size, :]
    after = torch.cat([plans.states[1:], plans.drives], -1)
    slope, curvature = convex_expansion(lambda z: cost.steps(z[..., :size], z[..., size:]), after)
    passes = eye(after.shape[-1], after)[size:]
    chain = torch.cat([jacobian, passes.expand(*jacobian.shape[:-2], -1, -1)], -2)
    gradient = caution.unsqueeze(-1) + chain.mT @ slope.unsqueeze(-1)
    return jacobian, gradient, chain.mT @ curvature @ chain
