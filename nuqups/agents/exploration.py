"""What to add to the actions while there is no model yet."""

import numpy as np

from nuqups.policies.controller import Controller
from nuqups.problem.task import Task

GENTLE = 0.2  # of the action's range, where a fall ends the episode
LEAST_REACH = 0.4  # of the action's radius, however near to a limit the rest action is
PUSH, JITTER = 0.6, 0.6
PUSH_LENGTHS = 1 / 12, 1 / 3  # of the steps that the model looks ahead


def first_excitation(task: Task, idle: Controller, rng: np.random.Generator) -> np.ndarray:
    """(horizon, F) offsets that spread a constant policy's actions evenly about its rest action.

    Near a limit the spread moves inward, since what is clipped away would teach nothing.
    """
    space = task.space
    low, high, radius = map(np.array, (space.low, space.high, space.action_radius))
    room = np.minimum(idle.rest - low, high - idle.rest)
    reach = GENTLE * radius if task.limits else np.maximum(room, LEAST_REACH * radius)
    centre = np.clip(idle.rest, low + reach, high - reach)
    return centre + reach * _signal(task, rng) - idle(np.zeros(len(space.observations)))


def _signal(task: Task, rng: np.random.Generator) -> np.ndarray:
    """Values in [-1, 1]: pushes to and fro of random length, with jitter on top.

    The pushes swing a system far, whatever its resonance, and never run off in one direction.
    The jitter tells the action's effect apart from the state's.
    """
    shape = (task.horizon, len(task.space.actions))
    jitter = rng.uniform(-1, 1, shape)
    if task.limits:
        return jitter
    shortest, longest = np.log(PUSH_LENGTHS)
    lengths = 1 + (task.steps - 1) * np.exp(rng.uniform(shortest, longest, shape))
    lengths[0] /= 2
    turns = [np.searchsorted(ends, np.arange(task.horizon)) for ends in lengths.cumsum(0).T]
    pushes = (-1.0) ** np.stack(turns, -1) * rng.choice([-1, 1], shape[1])
    return (PUSH * pushes + JITTER * jitter).clip(-1, 1)
