"""For `compare`: a baseline of random actions, and one score over all tasks."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.stats import trim_mean

from nuqups.plots.statistics import RESAMPLES, measured
from nuqups.plots.sweep import Group

RANDOM, EPISODES = "random actions", 10


def random_groups(groups: Sequence[Group], trust: bool) -> list[Group]:
    """One for each task, in which each episode is a run that has learned from nothing."""
    from nuqups.runs.evaluate import random_returns  # only this needs a simulator

    start, found = {"episode": 0, "env_steps": 0, "cpu_seconds": 0.0}, []
    for task, folder in {group.task: group.folder for group in groups if group.folder}.items():
        returns = random_returns(folder, EPISODES, trust=trust)
        runs = [[start | {"return": value, "eval_return": value}] for value in returns]
        found.append(Group(task, RANDOM, runs, RANDOM))
    return found


def aggregate_rows(
    groups: Sequence[Group], metric: str, statistic: str, thresholds: Mapping[str, float]
) -> list[list[str]]:
    """For each setting that ran on every one of several tasks, by the runs' last values.

    Where every task has a threshold, that counts as 1, and 0 is what random actions earn, if known.
    """
    tasks, lasts = {group.task for group in groups}, defaultdict[str, dict[str, np.ndarray]](dict)
    for group in groups:
        lines = [own[-1] for run in group.runs if (own := measured(run, metric))]
        lasts[group.label] |= {group.task: np.array([m[metric] for m in lines])} if lines else {}
    zeros = dict.fromkeys(tasks, 0.0) | {t: own.mean() for t, own in lasts[RANDOM].items()}
    scaled, rows = all(thresholds.get(task, -np.inf) > zeros[task] for task in tasks), []
    for label, values in lasts.items():
        if len(values) == len(tasks) > 1:
            if scaled:
                values = {t: (x - zeros[t]) / (thresholds[t] - zeros[t]) for t, x in values.items()}
            centre, low, high = _pooled(list(values.values()), 0.25 * (statistic == "iqm"))
            runs = sum(map(len, values.values()))
            rows.append(
                [label, str(len(tasks)), str(runs), f"{centre:.3g} ({low:.3g}, {high:.3g})"]
            )
    name = f"{'score' if scaled else metric}, {statistic} (95%)"
    return [["over all tasks", "tasks", "runs", name], *rows] if rows else []


def _pooled(tasks: list[np.ndarray], trimmed: float) -> tuple[float, float, float]:
    """Of all runs together, with the interval of a bootstrap within each task."""
    rng = np.random.default_rng(0)
    resampled = np.hstack([rng.choice(values, (RESAMPLES, len(values))) for values in tasks])
    low, high = np.quantile(trim_mean(resampled, trimmed, axis=1), [0.025, 0.975])
    return trim_mean(np.concatenate(tasks), trimmed), low, high
