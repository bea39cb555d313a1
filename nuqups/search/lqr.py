"""Linear laws that hold the model at the target: LQR gains for many different weights."""

import numpy as np
import torch
from torch import Tensor

from nuqups.closed_loop import ClosedLoop
from nuqups.search.ilqr import linearise

DOUBLINGS = 8  # the Riccati equation is solved for a horizon of 2^DOUBLINGS steps


@torch.no_grad()
def balancing_laws(
    loop: ClosedLoop, target: Tensor, scale: Tensor, count: int, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """The drive (F,) that best holds the target, and (count, F, D) gains around it."""
    size, actions = loop.size, len(loop.task.space.actions)
    drive = target.new_zeros(actions)
    for _ in range(3):
        mean, jacobian = linearise(loop, target, drive)
        push = jacobian[:, size:] / scale.unsqueeze(-1)
        drive = (drive - torch.linalg.pinv(push) @ ((mean - target) / scale)).clamp(-2, 2)
    move = (jacobian[:, :size] * scale / scale.unsqueeze(-1)).expand(count, -1, -1)

    logs = rng.normal(0, 1.2, (count, size)) + rng.uniform(-3, 1, (count, 1))
    value = torch.diag_embed(target.new_tensor(10**logs))
    # The structure-preserving doubling algorithm, batched over the weights.
    power, reach = move, (push @ push.T).expand_as(move)
    identity = torch.eye(size, dtype=move.dtype, device=move.device)
    for _ in range(DOUBLINGS):
        inverse = torch.linalg.inv_ex(identity + reach @ value).inverse
        value = value + power.mT @ value @ inverse @ power
        reach = reach + power @ inverse @ reach @ power.mT
        power = power @ inverse @ power
    effort = torch.eye(actions, dtype=move.dtype, device=move.device) + push.T @ value @ push
    gains = -torch.linalg.solve_ex(effort, push.T @ value @ move).result / scale
    return drive, gains.nan_to_num(0.0, 0.0, 0.0)
