"""End stops, such as a rail's. No smooth model holds there, so plans and data keep clear."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nuqups.problem.task import Task

Path = tuple[np.ndarray, np.ndarray]  # observations and actions
LEAST_STEPS = 3


def clear_of_stops(task: Task, episodes: Sequence[Path]) -> tuple[Task, list[Path]]:
    """The task with its stops as limits, and the stretches of the episodes between contacts."""
    if not task.stops:
        return task, list(episodes)
    columns = [task.space.index(name) for name in task.stops]
    low, high = np.array(list(task.stops.values())).T
    pieces = []
    for observations, actions in episodes:
        places = task.space.state(observations)[:, columns]
        free = np.r_[False, ((low < places) & (places < high)).all(1), False]
        for first, end in np.flatnonzero(np.diff(free)).reshape(-1, 2):
            if end - first > LEAST_STEPS:
                pieces.append((observations[first:end], actions[first : end - 1]))
    home = task.objective()[0].mean
    ahead = {
        n: pair for n, pair in task.stops.items() if pair[0] < home[task.space.index(n)] < pair[1]
    }
    return replace(task, limits={**ahead, **task.limits}), pieces or list(episodes)
