"""How large each state's motions are, which makes the search the same in any units."""

import math

from torch import Tensor

from nuqups.closed_loop import ClosedLoop
from nuqups.problem.arrays import constant, spread

WIDE = 0.15  # of a state's scale: a start with a larger sd needs more than one plan


def state_scale(loop: ClosedLoop, seen: Tensor, target: Tensor | None = None) -> Tensor:
    """(D,) in the proportions of the real states `seen`, and large enough to reach the target."""
    space, home = loop.task.space, seen.new_tensor(loop.start.mean)
    scale = spread(space.difference(seen, home))
    if target is None:
        target = seen.new_tensor(space.vector(loop.task.target or {}, math.nan))
    reach = (space.difference(target, home).abs() / (2 * scale)).nan_to_num(0.0)
    scale = scale * reach[loop.window.parts[0]].max().clamp_min(1)
    most = {name: (high - low) / 2 for name, (low, high) in loop.task.limits.items()}
    scale = scale.minimum(constant(space.vector(most, math.inf), scale))
    scale = scale.clamp_max(2.0).where(constant(space.is_angle, scale) > 0, scale)
    scale[loop.window.parts[2]] = scale.new_tensor(space.action_radius * loop.window.actions)
    return scale


def is_wide(loop: ClosedLoop, seen: Tensor) -> bool:
    """Whether episodes start at clearly different states."""
    return bool((seen.new_tensor(loop.start.sd) > WIDE * state_scale(loop, seen)).any())
