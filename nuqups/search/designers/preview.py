"""Feed-forward that follows waves like a task's reference with no error, whatever the feedback.

A regulator's own preview gains shun the motion that a path needs, the more so the more it damps.
"""

import torch
from torch import Tensor

from nuqups.problem.arrays import eye

WAVES = 6  # frequencies, from 0 to the highest
FASTER = 1.3  # the highest, over the reference's usual one
RAMP_WEIGHT = 1e3  # of the frequency 0, so that a ramp still has no lag
SINGULAR = 1e-9


def frequencies(reference: Tensor) -> Tensor:
    """In radians a step, for a (T, set-points) path."""
    speeds = reference.diff(dim=0)
    usual = (speeds.diff(dim=0).norm(dim=0) / speeds.norm(dim=0)).nan_to_num(0.0).max()
    return torch.linspace(0, FASTER, WAVES).to(reference) * usual


def fitted_preview(
    closed: Tensor, B: Tensor, gains: Tensor, errors: int, waves: Tensor, ridge: Tensor
) -> Tensor:
    """`gains`, changed as little as `ridge` asks so that commands of those frequencies are met.

    Args:
        closed: (..., n, n): the features' dynamics under feedback. The errors come first.
        B: (..., n, F), on the moves.
        gains: (..., F, taps, set-points), on the command's last change and its coming ones.
        errors: How many there are.
        waves: (W,) frequencies, from 0.
        ridge: (..., 1, 1).
    """
    taps, count = gains.shape[-2:]
    identity, z = (
        eye(closed.shape[-1], B),
        torch.polar(torch.ones_like(waves), waves)[:, None, None],
    )
    shifts = z[:, 0] ** torch.arange(taps, device=z.device)  # (W, taps)
    resolvent = (z * identity - closed.unsqueeze(-3)).mT
    rows = torch.linalg.solve_ex(resolvent, identity[None, :, :errors].to(z)).result.mT
    plant = rows @ B.unsqueeze(-3).to(z)  # (..., W, errors, F)
    error = plant @ torch.einsum("wk,...fks->...wfs", shifts, gains.to(z)) - z * rows[..., :count]
    gram = plant @ plant.mH
    gram = gram + SINGULAR * gram.diagonal(dim1=-2, dim2=-1).diag_embed()
    wanted = -plant.mH @ torch.linalg.solve_ex(gram, error).result  # (..., W, F, set-points)

    design, wanted = (
        torch.cat([part.real, part.imag], -2) for part in (shifts, wanted.flatten(-2))
    )
    leeway = torch.ones_like(design[:, 0])
    leeway[0] = RAMP_WEIGHT**-2
    dual = torch.linalg.solve_ex(design @ design.T + ridge * leeway.diag(), wanted).result
    return gains + (design.T @ dual).unflatten(-1, (-1, count)).transpose(-3, -2).nan_to_num(
        0, 0, 0
    )
