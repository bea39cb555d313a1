"""End stops, such as a rail's. No smooth model holds there, so plans and data keep clear."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nuqups.problem.space import Space
from nuqups.problem.task import Ranges, Task

Path = tuple[np.ndarray, np.ndarray]  # observations and actions
LEAST_STEPS = 3
ANYWHERE = 1.75  # radians of sd, nearly that of a whole turn


def clear_of_stops(task: Task, episodes: Sequence[Path]) -> tuple[Task, list[Path]]:
    """The task with its stops as limits, and the episodes without their contacts."""
    if not task.stops:
        return task, list(episodes)
    home = dict(zip(task.space.states, task.objective()[0].mean, strict=True))
    ahead = {name: pair for name, pair in task.stops.items() if pair[0] < home[name] < pair[1]}
    # Plans from starts all round the circle cannot keep to one side of an angle's stop.
    ahead = {name: pair for name, pair in ahead.items() if not _starts_anywhere(task, name)}
    pieces = between_contacts(task.space, task.stops, episodes)
    return replace(task, limits={**ahead, **task.limits}), pieces


def _starts_anywhere(task: Task, name: str) -> bool:
    index = task.space.index(name)
    return task.space.is_angle[index] and task.objective()[0].sd[index] > ANYWHERE


def between_contacts(space: Space, stops: Ranges, episodes: Sequence[Path]) -> list[Path]:
    """The stretches that touch no stop; or the whole episodes, if there are none."""
    columns, pieces = [space.index(name) for name in stops], []
    low, high = np.reshape(list(stops.values()), (-1, 2)).T
    for observations, actions in episodes:
        places = space.state(observations)[:, columns]
        free = np.r_[False, ((low < places) & (places < high)).all(1), False]
        for first, end in np.flatnonzero(np.diff(free)).reshape(-1, 2):
            if end - first > LEAST_STEPS:
                pieces.append((observations[first:end], actions[first : end - 1]))
    return pieces or list(episodes)
