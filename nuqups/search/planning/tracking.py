"""Policies that follow a plan by time-varying LQR, and hand over to the LQR at its end."""

import torch

from nuqups.policies.base import Route
from nuqups.problem.arrays import eye
from nuqups.search.equilibrium import Equilibrium
from nuqups.search.linearisation import linearise
from nuqups.search.lqr import Regulators
from nuqups.search.planning.cost import PlanCost
from nuqups.search.planning.ilqr import Plans, riccati

BASIN_DRIVE, BASIN_DISTANCE = 0.7, 0.25  # the LQR takes over within both; the second is in scales


@torch.no_grad()
def routes(
    cost: PlanCost, plans: Plans, goal: Equilibrium, regulators: Regulators
) -> tuple[list[Route], bool]:
    """One for each plan and regulator, and whether any plan ends in its regulator's basin."""
    loop, scale, ends = cost.loop, cost.scale, cost.ends
    assert ends is not None
    (steps, count, actions), size = plans.drives.shape, loop.size
    running = cost.running(steps)[..., None, None]
    waiting = eye(size, scale, size + actions)
    A_B = linearise(loop, plans.states[:-1], plans.drives)[1].where(running, waiting)
    gaps, near = loop.task.space.difference(plans.states, goal.state), cost.distance(plans.states)
    found, arrived = [], False
    for Q, P, K in zip(regulators.weights, regulators.values, regulators.gains, strict=True):
        costs = torch.cat([Q, torch.ones_like(goal.drive)]).diag() * running
        costs[..., size:, size:] = eye(actions, scale)
        gains, feedback = riccati(A_B, costs, P.expand(count, -1, -1)), gaps @ K.T
        inside = (feedback.abs().amax(-1) < BASIN_DRIVE) & (near < BASIN_DISTANCE**2)
        arrived |= bool(inside[-1].any())
        held = (inside[:-1] | ~running[..., 0, 0]).flip(0).cumprod(0).flip(0).bool().unsqueeze(-1)
        drives = plans.drives.where(~held, goal.drive + feedback[:-1])
        gains = gains.where(~held.unsqueeze(-1), K)
        for plan, end in enumerate(ends.tolist()):
            parts = (plans.states, goal.state), (drives, goal.drive), (gains, K)
            found.append(
                Route(*(torch.cat([path[:end, plan], last[None]]) for path, last in parts))
            )
    return found, arrived
