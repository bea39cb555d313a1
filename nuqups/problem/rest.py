"""The action that leaves a system at ease, and the one for when a sensor has failed."""

from collections.abc import Mapping, Sequence

import numpy as np

from nuqups.problem.space import Space
from nuqups.problem.task import Task


def nearest_zero(space: Space) -> np.ndarray:
    return np.clip(0.0, space.low, space.high)


def rest_action(task: Task, logged: Sequence[np.ndarray] = ()) -> np.ndarray:
    """(F,): `task.rest`, else the mean of the (T, F) logged actions, else the nearest to 0."""
    space = task.space
    usual = np.concatenate(logged).mean(0) if logged else nearest_zero(space)
    rest = [task.rest.get(name, value) for name, value in zip(space.actions, usual, strict=True)]
    return np.clip(np.round(rest) if space.discrete else rest, space.low, space.high).astype(float)


def fault_action(space: Space, fault: Mapping[str, float], rest: Mapping[str, float]) -> np.ndarray:
    """(F,): `task.fault`, else 0 if that is allowed, else `task.rest`, else the nearest to 0."""
    nearest = zip(space.actions, nearest_zero(space).tolist(), strict=True)
    action = [fault.get(name, rest.get(name, value) if value else 0.0) for name, value in nearest]
    return np.round(action) if space.discrete else np.array(action, dtype=float)
