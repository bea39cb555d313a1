"""How a position follows from its velocity."""

import math

import torch
from torch import Tensor

from nuqups.models.transitions import Transitions

FAINT = 0.1  # of what a prior misses of a position


def integrator(
    data: Transitions, position: int, velocity: int, inputs: Tensor, step: float | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """Regress a position's change on (velocity, its change, 1, inputs): weights, residuals, noise.

    The information criterion chooses between the trapezoid rule, any other blend of the two
    velocities, and a linear correction on top. The first weight is the time step. Given that
    `step`, the changes are what a prior misses: for a position that is at its simplest a share
    of what it misses of the velocity.
    """
    moved, speed_up = data.changes[:, position], data.changes[:, velocity]
    design = torch.cat(
        [torch.stack([data.states[:, velocity], speed_up, torch.ones_like(moved)], -1), inputs], -1
    )
    everything = torch.eye(design.shape[1], dtype=moved.dtype, device=moved.device)
    if step is not None and abs(step) * speed_up.norm() < FAINT * moved.norm():
        everything[1, 1] = 0  # that share would be huge, and would magnify a GP's errors
    simplest = (step is None) * everything[:, :1] + 0.5 * everything[:, 1:2]
    count = len(moved)
    fits: list[tuple[float, tuple[Tensor, Tensor, Tensor]]] = []
    for terms in (simplest, everything[:, :2], everything):
        unknowns = terms.shape[1]
        if fits and count < 2 * unknowns + 2:
            break
        columns = design @ terms
        size = columns.norm(dim=0).clamp_min(1e-100)
        weights = terms @ (torch.linalg.pinv(columns / size, rtol=1e-8) @ moved / size)
        residuals = moved - design @ weights
        noise = residuals.square().sum() / max(count - unknowns, 1)
        criterion = count * math.log(noise.item() + 1e-300) + 2 * unknowns * math.log(count)
        fits.append((criterion, (weights, residuals, noise)))
    return min(fits, key=lambda fit: fit[0])[1]
