"""Where trials really start, if that is not where the task says."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nuqups.problem.starts import GaussianStart, UniformStart
from nuqups.problem.task import Task

SDS = 4.0  # standard deviations: as far as a start reaches, even a box, which is often rough
SLACK = 0.1  # of the data's standard deviation: a smaller difference changes no plan
AGREEING_LOGS = 3


def far_from_start(
    task: Task,
    firsts: np.ndarray,
    states: np.ndarray | None = None,
    changes: np.ndarray | None = None,
) -> np.ndarray:
    """For each value of each first state, whether `task.start` rules it out.

    The data's `states` and their `changes` allow for sensor noise and for differences too small
    to matter.
    """
    assert task.start is not None
    slack = np.zeros(firsts.shape[1])
    if states is not None and changes is not None and len(changes) > 2:
        # Noise enters two successive changes with opposite signs, and motion does not.
        noise = np.sqrt((-(changes[1:] * changes[:-1]).mean(0)).clip(0))
        slack = np.maximum(SLACK * states.std(0), SDS * noise)
    gaps = np.abs(task.space.difference(firsts, np.array(task.start.mean)))
    return gaps > SDS * np.array(task.start.sd) + slack + 1e-6


def with_real_start(task: Task, episodes: Sequence[np.ndarray], trials: Sequence[bool]) -> Task:
    """The task, with its start moved along the states in which the data contradict it.

    Args:
        episodes: the observations of each.
        trials: for each, whether it is a trial that the agent asked for, from its first step.

    Such trials show where the next one will start, so they replace the declared start. Other
    logs may have been cut anywhere, or run for another purpose. They only widen it, and only if
    none of them begins there, and either several begin at one place or no data come near it.

    Example: `with_real_start(task, [first.observations], [True]).start`
    """
    assert task.start is not None
    space, declared = task.space, np.array(task.start.mean)
    paths = [space.state(observations) for observations in episodes]
    states = np.concatenate(paths)
    changes = np.concatenate([space.difference(path[1:], path[:-1]) for path in paths])
    asked = [path for path, trial in zip(paths, trials, strict=True) if trial]
    # A sensor that was dead throughout an episode shows no start.
    alive = np.stack([np.ptp(path, axis=0) > 0 for path in asked or paths])
    alive |= ~changes.any(0)
    firsts = np.stack([path[0] for path in asked or paths])
    firsts = np.where(alive, firsts, declared)
    far = far_from_start(task, firsts, states, changes)
    # Offsets from the declared start, with all the angles on one side of it.
    offsets = space.difference(firsts[0], declared) + space.difference(firsts, firsts[0])
    if asked:
        moved = far.mean(0) > 1 / 3
        low, high = offsets.min(0), offsets.max(0)
        centre, sd = offsets.mean(0), offsets.std(0)
    else:
        gaps = np.abs(space.difference(states, declared)).min(0)
        unseen = gaps > SDS * np.array(task.start.sd) + states.std(0)
        agree = (len(firsts) >= AGREEING_LOGS) & (offsets.std(0) < 0.2 * states.std(0))
        moved = far.all(0) & (unseen | agree)
        nearest = np.take_along_axis(offsets, np.abs(offsets).argmin(0)[None], 0)[0]
        low, high = np.minimum(nearest, 0), np.maximum(nearest, 0)
        centre, sd = nearest / 2, np.abs(nearest) / 2
    if isinstance(task.start, UniformStart):
        centre = (low + high) / 2
    for name, (least, most) in task.limits.items():
        index = space.index(name)
        moved[index] &= least < declared[index] + centre[index] < most
    if not moved.any():
        return task
    mean = declared + centre * moved
    if isinstance(task.start, GaussianStart):
        sd = np.maximum(task.start.sd, sd * moved)
        return replace(task, start=GaussianStart(tuple(mean.tolist()), tuple(sd.tolist())))
    reach = np.maximum(np.subtract(task.start.high, task.start.low), (high - low) * moved) / 2
    box = tuple((mean - reach).tolist()), tuple((mean + reach).tolist())
    return replace(task, start=UniformStart(*box))
