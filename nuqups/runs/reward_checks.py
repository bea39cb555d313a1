"""A fault in the user's reward must show at once, not after an episode on the rig."""

import numpy as np
import torch

from nuqups.errors import InputError
from nuqups.problem.task import Task
from nuqups.problem.user_code import tried

PROBES = 512
REACH = 10  # times the size of the start and the target: how far a state without limits is tried


def try_reward(task: Task, name: str, device: torch.device | str) -> None:
    """It must map batches of states and actions to batches of rewards."""
    assert task.reward is not None
    sizes = len(task.space.states), len(task.space.actions)
    state, action = (
        torch.full((3, 5, n), 0.1, dtype=torch.float64, device=device, requires_grad=True)
        for n in sizes
    )
    wanted = f"task.reward {name} must map torch states (..., {sizes[0]}) "
    wanted += f"and actions (..., {sizes[1]}) on {device} to rewards (...)"
    tried(task.reward, state, action, (3, 5), wanted)


@torch.no_grad()
def require_defined_reward(task: Task, everywhere: bool) -> None:
    """It must be finite at the start, and with `everywhere`, a number inside all the limits."""
    assert task.reward is not None
    space, rng = task.space, np.random.default_rng(0)
    target = np.array(space.vector(task.target or {}, 0.0))
    start = target if task.start is None else np.array(task.start.mean)
    spread = np.zeros_like(start) if task.start is None else np.array(task.start.sd)
    reach = REACH * np.maximum(1, np.abs(start) + np.abs(target) + spread)
    ranges = [
        task.limits.get(name, (-far, far)) for name, far in zip(space.states, reach, strict=True)
    ]
    least, most = np.transpose(ranges)
    states = rng.uniform(least, most, (PROBES, len(start)))
    at_start = np.arange(PROBES) < (PROBES // 8 if everywhere else PROBES)
    states[at_start] = start
    low, high = np.nan_to_num([space.low, space.high], posinf=REACH, neginf=-REACH)
    actions = low + (high - low) * rng.uniform(size=(PROBES, len(low)))
    rewards = task.reward(torch.from_numpy(states), torch.from_numpy(actions)).numpy()
    wrong = np.where(at_start, ~np.isfinite(rewards) & bool(task.start), np.isnan(rewards))
    for index in np.flatnonzero(wrong)[:1]:
        values = zip(
            (*space.states, *space.actions), (*states[index], *actions[index]), strict=True
        )
        place = ", ".join(f"{name}={value:.3g}" for name, value in values)
        raise InputError(
            f"task.reward is {rewards[index]} at {place:.300}. It must be a number wherever a "
            "trial can go: use abs() under a root, or set task.limits"
        )
