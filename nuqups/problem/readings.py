"""Which readings can be true, by what a task says. A failed sensor often gives one like -9999."""

import numpy as np

from nuqups.problem.space import Space
from nuqups.problem.task import Task

LARGEST = 1e30  # of any reading, so that a `float` has room to compute with it
PAST_LIMITS = 10.0  # times the largest magnitude of a state's limits
PAST_SETPOINTS = 100.0  # without limits, times that of its set-points and its start


def credible_readings(task: Task, space: Space) -> np.ndarray:
    """(D,) largest magnitudes, for the states of `space`. An angle may have made any turns."""
    largest = {}
    if (start := task.start) is not None:
        starts = dict(zip(task.space.states, np.abs(start.mean) + start.sd, strict=True))
        for name, ends in task.setpoints.items():
            largest[name] = PAST_SETPOINTS * max(*np.abs(ends), starts[name])
    largest |= {name: PAST_LIMITS * np.abs(ends).max() for name, ends in task.limits.items()}
    sizes = [largest.get(name, LARGEST) for name in space.states]
    return np.where(space.is_angle, LARGEST, np.minimum(sizes, LARGEST))
