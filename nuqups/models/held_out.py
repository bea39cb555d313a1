"""Judging a model by its forecasts over many steps: one step hides a missing history."""

from collections.abc import Sequence

import torch
from torch import Tensor

from nuqups.models.base import Dynamics, Trajectory
from nuqups.problem.arrays import spread
from nuqups.problem.space import Space
from nuqups.problem.window import Window

HELD_OUT = 0.25  # of each episode, at its end
MAX_STEPS, MAX_STARTS = 30, 400


def shortened(episodes: Sequence[Trajectory]) -> list[Trajectory]:
    """Without the steps that are held out."""
    cuts = [len(actions) - int(HELD_OUT * len(actions)) for _, actions in episodes]
    return [(x[: cut + 1], u[:cut]) for (x, u), cut in zip(episodes, cuts, strict=True)]


@torch.no_grad()
def forecast_error(
    space: Space, dynamics: Dynamics, episodes: Sequence[Trajectory], share: float = HELD_OUT
) -> float:
    """From each step in the last `share` of each episode, relative to taking the state as still.

    It is the geometric mean over the states and over 1 to MAX_STEPS steps ahead.
    """
    window = dynamics.window or Window(space)
    paths = [(window.along(space.state(x), u), torch.cat([u, u[-1:]])) for x, u in episodes]
    windows, actions = map(torch.cat, zip(*paths, strict=True))
    remaining = torch.cat([torch.arange(len(u), -1, -1, device=u.device) for _, u in episodes])
    most = torch.cat([remaining.new_full((len(u) + 1,), int(share * len(u))) for _, u in episodes])
    rows = ((remaining > 0) & (remaining <= most)).nonzero().squeeze(-1)
    rows = rows[:: 1 + len(rows) // MAX_STARTS]
    states, state = windows[:, window.parts[0]], windows[rows]
    size, ratios = spread(space.difference(states, states[0])), []
    for ahead in range(1, min(MAX_STEPS, int(most.max() + 1) * 2 // 3) + 1):
        action = actions[(rows + ahead - 1).clamp_max(len(actions) - 1)]
        mean, real = dynamics.mean(state, action), states[(rows + ahead).clamp_max(len(states) - 1)]
        state, counted = window.advance(state, action, mean), remaining[rows] >= ahead
        missed, moved = (space.difference(real, x)[counted] / size for x in (mean, states[rows]))
        ratios.append(_typical(missed) / _typical(moved))
    moving = states.diff(dim=0)[remaining[:-1] > 0].any(0)
    if not ratios or not moving.any():
        return 1.0
    return torch.stack(ratios)[:, moving].log().nanmean().exp().item()


def _typical(errors: Tensor) -> Tensor:
    """A forecast that ran off is wrong, and no more than that."""
    return errors.nan_to_num(3.0).abs().clamp(1e-9, 3.0).mean(0)
