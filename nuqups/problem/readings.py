"""Which readings can be true, by what a task says. A failed sensor often gives one like -9999."""

from dataclasses import dataclass

import numpy as np

from nuqups.problem.arrays import Array, constant
from nuqups.problem.space import Space
from nuqups.problem.task import Task

LARGEST = 1e30  # of any reading, so that a `float` has room to compute with it
PAST_LIMITS = 10.0  # times the largest magnitude of a state's limits
PAST_SETPOINTS = 100.0  # without limits, times that of its set-points and its start
LEAP = 0.25  # of the span of a state's limits: no plant leaves them by so long a step
NOISE = 0.05  # of that span: how far the reading of a dead sensor may wander


@dataclass(frozen=True)
class Credible:
    """Each state's largest magnitude, and its limits. An angle has neither: it may make turns."""

    largest: tuple[float, ...]
    low: tuple[float, ...]
    high: tuple[float, ...]

    @classmethod
    def anything(cls, space: Space) -> "Credible":
        return cls(*((sign * LARGEST,) * len(space.states) for sign in (1, -1, 1)))

    @property
    def limited(self) -> bool:
        return min(self.high) < LARGEST

    def possible(self, state: Array) -> Array:
        return abs(state) <= constant(self.largest, state)

    def inside(self, state: Array) -> Array:
        return (constant(self.low, state) <= state) & (state <= constant(self.high, state))

    def nearest(self, state: Array) -> Array:
        return state.clip(constant(self.low, state), constant(self.high, state))

    def leaps(self, state: Array, before: Array) -> Array:
        """Whether a state has leapt outwards, to beyond its limits."""
        outwards = np.sign(state - self.nearest(state)) * (state - before)
        return outwards > LEAP * np.subtract(self.high, self.low)

    def stays(self, state: Array, before: Array) -> Array:
        """Whether a state is beyond its limits, and where it was but for noise."""
        still = abs(state - before) <= NOISE * np.subtract(self.high, self.low)
        return still & ~self.inside(state)


def credible_readings(task: Task, space: Space) -> Credible:
    """For the states of `space`, which may have been found from the task's observations."""
    largest = {}
    if (start := task.start) is not None:
        starts = dict(zip(task.space.states, np.abs(start.mean) + start.sd, strict=True))
        for name, ends in task.setpoints.items():
            largest[name] = PAST_SETPOINTS * max(*np.abs(ends), starts[name])
    largest |= {name: PAST_LIMITS * np.abs(ends).max() for name, ends in task.limits.items()}
    free = (-LARGEST, LARGEST)
    rows = [
        (LARGEST, *free) if angle else (largest.get(name, LARGEST), *task.limits.get(name, free))
        for name, angle in zip(space.states, space.is_angle, strict=True)
    ]
    return Credible(*map(tuple, np.clip(rows, *free).T.tolist()))
