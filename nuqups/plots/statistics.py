"""A metric over seeds: its centre and 95% interval along the runs, and when it reached a level."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from nuqups.plots.sweep import History

AXES = {"episodes": "episode", "steps": "env_steps"}  # each with its key in the metrics
STATISTICS = {"mean": "mean", "iqm": "interquartile mean"}
RESAMPLES, MOST_POINTS = 2000, 500


@dataclass(frozen=True)
class Curve:
    places: np.ndarray  # episodes or steps
    centres: np.ndarray
    lows: np.ndarray  # NaN for a single run
    highs: np.ndarray
    counts: np.ndarray


def measured(run: History, metric: str) -> History:
    return [line for line in run if isinstance(line.get(metric), int | float)]


def columns(runs: Sequence[History], metric: str, axis: str) -> dict[int, History]:
    """The lines that count at each place. Runs share no step counts, so there each one's last."""
    runs = [lines for run in runs if (lines := measured(run, metric))]
    found: dict[int, History] = {}
    if axis == "episodes":
        for line in (line for run in runs for line in run):
            found.setdefault(line["episode"], []).append(line)
    elif runs:
        steps = [[line["env_steps"] for line in run] for run in runs]
        places = np.unique(np.concatenate(steps))
        places = places[places >= max(own[0] for own in steps)]
        places = places[np.unique(np.linspace(0, len(places) - 1, MOST_POINTS).round()).astype(int)]
        for run, own in zip(runs, steps, strict=True):
            for place, count in zip(places, np.searchsorted(own, places, "right"), strict=True):
                found.setdefault(int(place), []).append(run[count - 1])
    return dict(sorted(found.items()))


def curve(
    runs: Sequence[History], metric: str, axis: str = "episodes", statistic: str = "mean"
) -> Curve:
    found = columns(runs, metric, axis)
    values = [np.array([line[metric] for line in lines], dtype=float) for lines in found.values()]
    rows = np.reshape([estimate(column, statistic) for column in values], (-1, 3))
    centres, lows, highs = rows.T
    return Curve(np.array(list(found)), centres, lows, highs, np.array(list(map(len, values))))


def estimate(values: np.ndarray, statistic: str) -> tuple[float, float, float]:
    """The mean with Student's interval, or the interquartile mean with a bootstrap's."""
    count = len(values)
    if count == 1:
        return values[0], math.nan, math.nan
    if statistic == "mean":
        margin = stdtrit(count - 1, 0.975) * values.std(ddof=1) / math.sqrt(count)
        return values.mean(), values.mean() - margin, values.mean() + margin
    values, middle = np.sort(values), slice(count // 4, count - count // 4)
    resampled = np.sort(np.random.default_rng(0).choice(values, (RESAMPLES, count)))
    low, high = np.quantile(resampled[:, middle].mean(1), [0.025, 0.975])
    return values[middle].mean(), low, high


def first_reached(run: History, metric: str, level: float, axis: str) -> float:
    """Infinity for a run that never did, so that it counts in a median."""
    reached = (line[AXES[axis]] for line in measured(run, metric) if line[metric] >= level)
    return next(reached, math.inf)
