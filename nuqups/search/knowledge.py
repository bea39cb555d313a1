"""Where a model is sure enough for a design to rest on it."""

from dataclasses import replace

import torch
from torch import Tensor

from nuqups.closed_loop import ClosedLoop
from nuqups.problem.commands import commanded_states
from nuqups.problem.windowed import unwindowed

DOUBT = 3.0  # times the model's usual sd on the data: where it is less sure, it is not believed
USUAL = 0.9  # the share of the data at which the sd is usual
PROBES = 16  # set-points between the edge of the data and the end of their range


@torch.no_grad()
def known(loop: ClosedLoop, seen: Tensor, windows: Tensor) -> Tensor:
    """Whether the model is about as sure at each of (..., D) windows as at the real ones."""

    def sd(states: Tensor) -> Tensor:
        last = states[..., loop.window.parts[2]][..., : len(loop.task.space.actions)]
        return loop.apply(last, states).variance[..., loop.window.parts[0]].sqrt()

    return (sd(windows) <= DOUBT * sd(seen).quantile(USUAL, dim=0)).all(-1)


def with_known_setpoints(loop: ClosedLoop, seen: Tensor) -> ClosedLoop:
    """Each range ends where the model stops being sure. Gains beyond are those of the edge."""
    if not loop.window.actions or not loop.task.setpoints:
        return loop
    task, ranges = unwindowed(loop.task), {}
    values, shares = commanded_states(task, seen), torch.linspace(0, 1, PROBES).to(seen)
    for own, (name, (low, high)) in zip(values.T, task.setpoints.items(), strict=True):
        edges = torch.stack([own.argmin(), own.argmax()])
        places = own[edges, None].lerp(own.new_tensor([[low], [high]]), shares)
        windows = seen[edges, None].repeat(1, PROBES, 1)
        windows[..., task.space.index(name)] = places
        reached = known(loop, seen, windows).cumprod(1).sum(1, keepdim=True).clamp_min(1) - 1
        ranges[name] = places.gather(1, reached).clamp(low, high).flatten().tolist()
    return replace(loop, task=replace(task, setpoints=ranges))
