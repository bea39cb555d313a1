"""What to add to the actions while there is no model yet."""

import numpy as np

from nuqups.problem.task import Task

GENTLE = 0.2  # of the action's range, where a fall ends the episode
PUSH, JITTER = 0.6, 0.6
PUSH_LENGTHS = 1 / 12, 1 / 3  # of the steps that the model looks ahead


def first_excitation(task: Task, rng: np.random.Generator) -> np.ndarray:
    """(horizon, F) offsets: pushes to and fro of random length, with jitter on top.

    The pushes swing a system far, whatever its resonance, and never run off in one direction.
    The jitter tells the action's effect apart from the state's.
    """
    shape = (task.horizon, len(task.space.actions))
    jitter = rng.uniform(-1, 1, shape)
    if task.limits:
        return GENTLE * jitter * task.space.action_radius
    shortest, longest = np.log(PUSH_LENGTHS)
    lengths = 1 + (task.steps - 1) * np.exp(rng.uniform(shortest, longest, shape))
    lengths[0] /= 2
    turns = [np.searchsorted(ends, np.arange(task.horizon)) for ends in lengths.cumsum(0).T]
    pushes = (-1.0) ** np.stack(turns, -1) * rng.choice([-1, 1], shape[1])
    return (PUSH * pushes + JITTER * jitter).clip(-1, 1) * task.space.action_radius
