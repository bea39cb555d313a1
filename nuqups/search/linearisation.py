"""The model's mean and its slopes, as planners need them.

Planners work on a *drive* whose tanh is the unit action, so they keep the limits and their
feedback has room to act.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from nuqups.closed_loop import ClosedLoop
from nuqups.problem.arrays import jacobian_of

WILD = 9.0  # stands for a slope that is not finite
SMALL = 0.01  # of each state's scale: the motions whose stability is judged
BROAD = 0.3  # and those of a secant: dry friction's slope at rest holds for no real motion


def drive_action(loop: ClosedLoop, drives: Tensor) -> Tensor:
    return loop.task.space.action(drives.tanh())


def following(loop: ClosedLoop, states: Tensor, drives: Tensor) -> Tensor:
    return loop.mean_step(lambda _: drive_action(loop, drives), states)


def linearise(loop: ClosedLoop, states: Tensor, drives: Tensor) -> tuple[Tensor, Tensor]:
    """The next mean (..., D) and its Jacobian (..., D, D + F) in state and drive."""
    with torch.enable_grad():
        point = torch.cat([states, drives], -1).requires_grad_()
        mean = following(loop, point[..., : loop.size], point[..., loop.size :])
        return mean.detach(), jacobian_of(mean, point)


def secant(function: Callable[[Tensor], Tensor], point: Tensor, steps: Tensor) -> Tensor:
    """The Jacobian over finite `steps`: dry friction's slope at rest holds for no real motion."""
    moves = torch.cat([steps.diag(), -steps.diag()])
    ahead, behind = function(point + moves).chunk(2, -2)
    return (ahead - behind).mT / (2 * steps)


@torch.no_grad()
def spectral_radius(loop: ClosedLoop, parameters: Tensor, state: Tensor, scale: Tensor) -> Tensor:
    """Of the closed loop about an equilibrium, for each policy. Above 1 it is unstable."""
    law = loop.law(parameters)
    jacobian = secant(lambda states: loop.mean_step(law, states), state, SMALL * scale)
    return (
        torch.linalg.eigvals(jacobian.nan_to_num(WILD, WILD, WILD).cpu()).abs().amax(-1).to(scale)
    )


def convex_expansion(cost: Callable[[Tensor], Tensor], points: Tensor) -> tuple[Tensor, Tensor]:
    """A cost's gradient at each point, and its Hessian with every eigenvalue made positive."""
    with torch.enable_grad():
        points = points.detach().requires_grad_()
        total = cost(points).sum() + 0 * points.square().sum()  # so that both derivatives exist
        (slope,) = torch.autograd.grad(total, points, create_graph=True)
        curvature = jacobian_of(slope, points)
    bends, axes = torch.linalg.eigh(curvature.nan_to_num(0.0, 0.0, 0.0))
    return slope.detach().nan_to_num(0.0, 0.0, 0.0), (axes * bends.abs().unsqueeze(-2)) @ axes.mT
