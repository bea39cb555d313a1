"""Linear laws that hold the model at an equilibrium: LQR gains for many different weights."""

from dataclasses import dataclass

import torch
from torch import Tensor

from nuqups.closed_loop import ClosedLoop
from nuqups.problem.arrays import eye
from nuqups.search.equilibrium import Equilibrium
from nuqups.search.linearisation import following, secant

DOUBLINGS = 10  # the Riccati equation is solved for a horizon of 2^DOUBLINGS steps
SECANT = 0.05  # of each state's scale


@dataclass(frozen=True)
class Regulators:
    """Each minimises the sum of `weights` times squared gaps, plus the squared drive."""

    weights: Tensor  # (C, D)
    values: Tensor  # (C, D, D): the Riccati solutions
    gains: Tensor  # (C, F, D)


def solve_lqr(A: Tensor, B: Tensor, weights: Tensor) -> Regulators:
    """By the structure-preserving doubling algorithm. (..., D) weights broadcast with A and B."""
    P, identity = torch.diag_embed(weights), eye(A.shape[-1], A)
    power, G = A, B @ B.mT
    for _ in range(DOUBLINGS):
        inverse = torch.linalg.inv_ex(identity + G @ P).inverse
        P = P + power.mT @ P @ inverse @ power
        G = G + power @ inverse @ G @ power.mT
        power = power @ inverse @ power
    K = -torch.linalg.solve_ex(eye(B.shape[-1], B) + B.mT @ P @ B, B.mT @ P @ A).result
    return Regulators(weights, P.nan_to_num(0.0, 0.0, 0.0), K.nan_to_num(0.0, 0.0, 0.0))


@torch.no_grad()
def regulators(loop: ClosedLoop, at: Equilibrium, scale: Tensor, weights: Tensor) -> Regulators:
    """For (C, D) weights on gaps in units of `scale`."""
    size, units = loop.size, torch.cat([scale, torch.ones_like(at.drive)])
    jacobian = secant(
        lambda points: following(loop, points[:, :size], points[:, size:]),
        torch.cat([at.state, at.drive]),
        SECANT * units,
    )
    jacobian = jacobian * units / scale.unsqueeze(-1)
    found = solve_lqr(jacobian[:, :size], jacobian[:, size:], weights)
    values = found.values / scale / scale.unsqueeze(-1)
    return Regulators(weights / scale.square(), values, found.gains / scale)
