"""Policies that follow a plan by time-varying LQR, and hand over to the LQR at its end."""

from collections.abc import Iterator

import torch
from torch import Tensor

from nuqups.closed_loop import ClosedLoop
from nuqups.policies.base import Route
from nuqups.problem.arrays import eye
from nuqups.search.equilibrium import Equilibrium
from nuqups.search.ilqr import Plans, riccati
from nuqups.search.linearisation import linearise
from nuqups.search.lqr import Regulators

HANDOVER = (
    0.7,
    0.25,
)  # the LQR takes over within this drive, and this distance in the states' scales


@torch.no_grad()
def routes(
    loop: ClosedLoop,
    plans: Plans,
    ends: Tensor,
    goal: Equilibrium,
    holders: Regulators,
    scale: Tensor,
) -> Iterator[Route]:
    """One for each plan and regulator, with gains from the regulator's own Riccati solution."""
    (steps, count, actions), size = plans.drives.shape, loop.size
    running = (torch.arange(steps, device=ends.device)[:, None] < ends)[..., None, None]
    waiting = eye(size, scale, size + actions)
    moves = linearise(loop, plans.states[:-1], plans.drives)[1].where(running, waiting)
    gaps = loop.task.space.difference(plans.states[:-1], goal.state)
    for weights, value, gain in zip(holders.weights, holders.values, holders.gains, strict=True):
        costs = torch.cat([weights, torch.ones_like(goal.drive)]).diag() * running
        costs[..., size:, size:] = eye(actions, scale)
        gains = riccati(moves, costs, value.expand(count, -1, -1))
        holding = gaps @ gain.T
        held = (holding.abs().amax(-1) < HANDOVER[0]) & ((gaps / scale).norm(dim=-1) < HANDOVER[1])
        held = (held | ~running[..., 0, 0]).flip(0).cumprod(0).flip(0).bool().unsqueeze(-1)
        drives = plans.drives.where(~held, goal.drive + holding)
        gains = gains.where(~held.unsqueeze(-1), gain)
        for plan, end in enumerate(ends.tolist()):
            parts = (plans.states, goal.state), (drives, goal.drive), (gains, gain)
            yield Route(*(torch.cat([path[:end, plan], last[None]]) for path, last in parts))
