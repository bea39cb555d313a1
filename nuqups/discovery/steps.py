"""Episodes as the tables that the finders read."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from nuqups.models.forecasts import HELD_OUT
from nuqups.problem.episode import Episode
from nuqups.problem.formula import evaluated
from nuqups.problem.space import Space


class Steps:
    """A row for each transition of episodes that have at least one."""

    def __init__(self, space: Space, episodes: Sequence[Episode]) -> None:
        self.space, self.episodes = space, episodes
        self.paths = [space.state(np.asarray(episode.observations)) for episode in episodes]
        self.states = np.concatenate(self.paths)
        self.before = np.concatenate([path[:-1] for path in self.paths])
        self.after = np.concatenate([path[1:] for path in self.paths])
        self.changes = space.difference(self.after, self.before)
        self.actions = np.concatenate([np.asarray(episode.actions) for episode in episodes])
        self.firsts = np.stack([path[0] for path in self.paths])
        self.lasts = np.cumsum([len(path) - 1 for path in self.paths]) - 1  # rows
        self.final = np.zeros(len(self), dtype=bool)  # the step that terminated its episode
        self.final[self.lasts] = [episode.ending == "terminated" for episode in episodes]
        lengths = np.diff(self.lasts, prepend=-1)
        left = self.lasts.repeat(lengths) - np.arange(len(self))
        self.held_out = left < HELD_OUT * lengths.repeat(lengths)  # as the models have them

    def __len__(self) -> int:
        return len(self.actions)

    @property
    def rewards(self) -> np.ndarray:
        """NaN where they are not known."""
        return np.concatenate(
            [
                np.full(len(path) - 1, np.nan) if episode.rewards is None else episode.rewards
                for episode, path in zip(self.episodes, self.paths, strict=True)
            ]
        )

    @property
    def home(self) -> np.ndarray:
        """The mean of the first states."""
        return self.firsts[0] + self.space.difference(self.firsts, self.firsts[0]).mean(0)


class Table:
    """States and actions, on which formulas are evaluated."""

    def __init__(self, space: Space, states: np.ndarray, actions: np.ndarray) -> None:
        self.values = space.named(*(torch.tensor(x, device="cpu") for x in (states, actions)))

    def __call__(self, formula: str) -> np.ndarray:
        return evaluated(formula, self.values).numpy()


def thinned(rows: np.ndarray, values: np.ndarray, most: int) -> np.ndarray:
    """At most `most` of the rows: half evenly in time, half evenly over the range of `values`."""
    if len(rows) <= most:
        return rows
    order = rows[values[rows].argsort(kind="stable")]
    levels = np.linspace(values[order[0]], values[order[-1]], most // 2)
    by_value = order[np.searchsorted(values[order], levels).clip(0, len(rows) - 1)]
    return np.union1d(by_value, rows[np.linspace(0, len(rows) - 1, most // 2).astype(int)])


def strided(episode: Episode, stride: int) -> Episode:
    """Every `stride`th observation, with the mean action and the total reward in between."""
    if stride == 1 or episode.observations is None or episode.actions is None:
        return episode
    count = len(episode.actions) // stride

    def grouped(values: np.ndarray) -> np.ndarray:
        return values[: count * stride].reshape(count, stride, *values.shape[1:])

    return replace(
        episode,
        observations=episode.observations[: count * stride + 1 : stride],
        actions=grouped(episode.actions).mean(1),
        rewards=None if episode.rewards is None else grouped(episode.rewards).sum(1),
    )


def rounded(value: float, digits: int = 4) -> float:
    return float(f"{value:.{digits}g}")
