"""Set-points that move smoothly, for scenarios and trials. Times are (T, ..., 1) steps."""

from dataclasses import replace

import torch
from torch import Tensor

from nuqups.problem.task import Task

FADE = 0.25  # the share of the horizon over which a path fades in, and over which it slows down
STOP = 0.85  # the share by which it has come to rest, so that a steady state shows
BEYOND = 0.2  # of a range: set-points are drawn from so far past each end, and moved onto it
LEAST_STEP = 0.25  # of a range: a step beyond the data is as long as they span, or else this


def widened(values: Tensor, low: Tensor, high: Tensor, share: float = 1.0) -> tuple[Tensor, Tensor]:
    """The range of (N, n) values and a share of a step beyond. A negative share stays inside."""
    least, most = values.aminmax(dim=0)
    step = (most - least).maximum(LEAST_STEP * (high - low) * (share > 0))
    return (least - share * step).clamp(low, high), (most + share * step).clamp(low, high)


def commanded_states(task: Task, states: Tensor) -> Tensor:
    """Those with a set-point, each angle on the turn of its range."""
    home = states.new_tensor(task.commands.home)
    near = home + task.space.difference(states[..., : len(home)], home)
    return near[..., list(map(task.space.index, task.setpoints))]


def approached(task: Task, seen: Tensor) -> Task:
    """Each range that the (N, D) real states have yet to enter begins at the start instead."""
    low, high = seen.new_tensor([task.commands.low, task.commands.high])
    least, most = commanded_states(task, seen).aminmax(dim=0)
    start = commanded_states(task, seen.new_tensor(task.objective()[0].mean))
    ends = (
        low.where(most >= low, start.minimum(low)),
        high.where(least <= high, start.maximum(high)),
    )
    return _with_ranges(task, *ends)


def within_reach(task: Task, seen: Tensor, share: float) -> Task:
    """With only the set-points within a share of a step of the (N, D) real states."""
    low, high = seen.new_tensor([task.commands.low, task.commands.high])
    return _with_ranges(task, *widened(commanded_states(task, seen), low, high, share))


def _with_ranges(task: Task, low: Tensor, high: Tensor) -> Task:
    ranges = torch.stack([low, high], -1).tolist()
    return replace(task, setpoints=dict(zip(task.setpoints, ranges, strict=True)))


def setpoints(low: Tensor, high: Tensor, levels: Tensor) -> Tensor:
    """For uniform levels. Many are at the ends of their ranges, which are the hardest."""
    return low.lerp(high, ((1 + 2 * BEYOND) * levels - BEYOND).clamp(0, 1))


def ramp(start: Tensor, end: Tensor, progress: Tensor) -> Tensor:
    return start + (end - start) * progress.clamp(0, 1)


def followed(
    task: Task, start: Tensor, phase: Tensor, times: Tensor, size: Tensor, speed: Tensor
) -> Tensor:
    """`task.reference` from `start`, with factors on its distance from there and on its speeds.

    A reference that outlasts the horizon is entered at `phase`, from 0 to 1, of what is spare. It
    shrinks along each axis until it fits the set-points' ranges.
    """
    reference, fade = start.new_tensor(task.reference), FADE * task.steps
    slowing = (times - (STOP * task.steps - fade)).clamp(0, fade)
    elapsed = speed * (times.clamp_max(STOP * task.steps) - slowing.square() / (2 * fade))
    last = len(reference) - 1
    place = (elapsed + phase * (last - elapsed.max()).clamp_min(0)).clamp_max(last)
    axes = torch.arange(reference.shape[1], device=start.device)
    before, after = (reference[rows.long(), axes] for rows in (place.floor(), place.ceil()))
    path = before.lerp(after, place % 1)
    risen = (times / fade).clamp_max(1)
    gaps = size * (path - start) * torch.sin(torch.pi / 2 * risen).square()
    low, high = start.new_tensor([task.commands.low, task.commands.high])
    room = (high - start).where(gaps > 0, start - low).clamp_min(0)
    return start + gaps * (room / gaps.abs()).nan_to_num(1.0).amin(0).clamp_max(1)
