"""Linear laws that hold the model at an equilibrium: LQR gains for many different weights."""

from dataclasses import dataclass

import numpy as np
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

    def __getitem__(self, rows: Tensor) -> "Regulators":
        return Regulators(self.weights[rows], self.values[rows], self.gains[rows])


def solve_lqr(move: Tensor, push: Tensor, weights: Tensor) -> Regulators:
    """By the structure-preserving doubling algorithm, batched over (C, D) weights."""
    value = torch.diag_embed(weights)
    power, reach = move.expand_as(value), (push @ push.T).expand_as(value)
    identity = torch.eye(len(move), dtype=move.dtype, device=move.device)
    for _ in range(DOUBLINGS):
        inverse = torch.linalg.inv_ex(identity + reach @ value).inverse
        value = value + power.mT @ value @ inverse @ power
        reach = reach + power @ inverse @ reach @ power.mT
        power = power @ inverse @ power
    effort = eye(push.shape[1], move) + push.T @ value @ push
    gains = -torch.linalg.solve_ex(effort, push.T @ value @ move).result
    return Regulators(weights, value.nan_to_num(0.0, 0.0, 0.0), gains.nan_to_num(0.0, 0.0, 0.0))


def random_weights(count: int, size: int, like: Tensor, rng: np.random.Generator) -> Tensor:
    logs = rng.normal(0, 1.2, (count, size)) + rng.uniform(-3, 1.5, (count, 1))
    return like.new_tensor(10**logs)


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
