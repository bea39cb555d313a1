"""Set-points that move smoothly, for scenarios and trials. Times are (T, ..., 1) steps."""

import torch
from torch import Tensor

from nuqups.problem.task import Task

FADE = 0.15  # the share of the horizon over which a path fades in, and over which it slows down
STOP = 0.85  # the share by which it has come to rest, so that a steady state shows


def ramp(start: Tensor, end: Tensor, progress: Tensor) -> Tensor:
    return start + (end - start) * progress.clamp(0, 1)


def followed(task: Task, start: Tensor, size: Tensor, phase: Tensor, times: Tensor) -> Tensor:
    """`task.reference` from `start`, with its distance from there multiplied by `size`.

    A reference that outlasts the horizon is entered at `phase`, from 0 to 1, of what is spare.
    """
    reference, fade = start.new_tensor(task.reference), FADE * task.steps
    slowing = (times - (STOP * task.steps - fade)).clamp(0, fade)
    elapsed = times.clamp_max(STOP * task.steps) - slowing.square() / (2 * fade)
    last = len(reference) - 1
    place = (elapsed + phase * (last - elapsed.max()).clamp_min(0)).clamp_max(last)
    before = reference[place[..., 0].floor().long()]
    path = before.lerp(reference[place[..., 0].ceil().long()], place % 1)
    risen = (times / fade).clamp_max(1)
    return start + size * (path - start) * torch.sin(torch.pi / 2 * risen).square()
