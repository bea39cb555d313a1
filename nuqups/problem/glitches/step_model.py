"""What a log's steps usually are, and how surprising each one is."""

import math
from collections.abc import Iterator

import numpy as np

from nuqups.problem.arrays import wrap
from nuqups.problem.glitches.masks import near
from nuqups.problem.space import Space

WILD = 8.0  # times the usual surprise: how far off a glitch is
LEAST_SURPRISE = 0.1  # of a usual step, or a noise-free log would make any kink a glitch
MARGIN = 4  # rows either side of a glitch that must look ordinary
FIT_ROWS = 5000
SENTINELS = (-127, 85, -999, 999, -9999, 9999, -32768, 32767, 65535)  # sensors' words for a fault


class StepModel:
    """Predicts step t, from row t to row t + 1, from the step before and the actions' changes.

    After `fit`, for each column: `usual` is a large but ordinary step, and `scale` a large but
    ordinary error. For each step: `surprises` are errors over `scale`, `leaps` are far larger
    than the steps about them, and `novelty` is the actions' change over the largest that
    surprised nothing.
    """

    def __init__(
        self, space: Space, values: np.ndarray, actions: np.ndarray, parted: np.ndarray
    ) -> None:
        self.values, self.parted = values, parted
        self.is_angle = np.isin(space.observations, space.angles)
        self.opens = np.append(True, parted[:-1])  # the first step of each episode
        turns = np.nan_to_num(np.diff(actions[:-1], axis=0, prepend=actions[:1]))
        turns[self.opens | parted] = 0
        self.pushes = np.hstack([turns, np.roll(turns, 1, 0) * ~self.opens[:, None]])

    def short_way(self, change: np.ndarray) -> np.ndarray:
        """A wrapped angle leaps by one turn. More than that is no wrapping."""
        if not self.is_angle.any():
            return change
        return np.where(self.is_angle & (np.abs(change) < 3 * math.pi), wrap(change), change)

    def fit(self) -> None:
        self.steps = self.short_way(np.diff(self.values, axis=0))
        self.steps[self.parted] = math.nan
        sizes = np.abs(self.steps)
        self.usual, quantum = np.transpose([self._sizes(j) for j in range(sizes.shape[1])])
        self.leaps = np.zeros(sizes.shape, bool)
        for step, column in _leaps(sizes, self.usual):
            self.leaps[step, column] = True
        before = np.roll(self.steps, 1, 0)
        before[self.opens] = math.nan
        inputs = np.hstack([before, self.pushes])
        known = np.isfinite(self.steps).all(1) & ~self.opens & np.isfinite(before).all(1)
        rows = _sample(known & ~near(self.leaps.sum(1) > 0, 1, 0))
        floor = np.maximum(LEAST_SURPRISE * self.usual, quantum / 2)
        self.weights, errors = _trimmed_fit(inputs[rows], self.steps[rows], floor)
        self.scale = np.maximum(errors if len(errors) else self.usual, floor)
        self.surprises = np.abs(self.steps - inputs @ self.weights) / self.scale
        # A first step has no step before it to go by.
        self.blind = np.maximum(self.usual, self.scale)
        self.surprises[self.opens] = sizes[self.opens] / self.blind
        calm = ~near((self.surprises > WILD).any(1), 0, MARGIN)
        tried = np.abs(self.pushes[calm]).max(0, initial=0)
        self.novelty = (np.abs(self.pushes) / (tried + 1e-100)).max(1)
        self.untried = self.novelty > 2

    def _sizes(self, column: int) -> tuple[float, float]:
        """A column's usual step, and its smallest, which is the quantum if it has one."""
        sizes = np.abs(self.steps[:, column])
        sizes = sizes[_sample(sizes > 1e-12 * np.abs(self.values[1:, column]))]
        if not len(sizes):
            return 1e-9, 1e-9
        usual = np.quantile(sizes, 0.75 if len(sizes) > 8 else 0.25, method="lower")
        least = sizes.min()
        level = abs(np.nanmedian(self.values[:, column])) if least == sizes.max() else 0
        if level and np.isin(self.values[:, column], SENTINELS).any():
            usual = least = min(least, level / 100)  # all else is constant
        return usual, least

    def solve(self, rows: slice, free: np.ndarray, opens: bool) -> tuple[np.ndarray, np.ndarray]:
        """The least surprising values for the free cells, and the surprises that they leave."""
        values, places = self.values[rows].copy(), np.arange(rows.stop - rows.start)
        for column in np.flatnonzero(free.any(0)):
            known = ~free[:, column]
            kept = values[known, column]
            kept = np.unwrap(kept) if self.is_angle[column] else kept
            values[~known, column] = np.interp(places[~known], places[known], kept)
        size = values.shape[1]
        cells = np.argwhere(free)
        nudges = np.zeros((len(cells), *values.shape))
        nudges[np.arange(len(cells)), cells[:, 0], cells[:, 1]] = self.scale[cells[:, 1]]

        def surprises(steps: np.ndarray) -> np.ndarray:
            later = (steps[..., 1:, :] - steps[..., :-1, :] @ self.weights[:size]) / self.scale
            return np.concatenate([steps[..., :1, :] / self.blind * opens, later], -2)

        now = surprises(self.short_way(np.diff(values, axis=0)))
        now[1:] -= self.pushes[rows][1 : len(now)] @ self.weights[size:] / self.scale
        effects = surprises(np.diff(nudges, axis=1)).reshape(len(cells), -1).T
        amounts = np.linalg.lstsq(effects, -now.ravel())[0]
        values[free] += amounts * self.scale[cells[:, 1]]
        return values, np.abs(now + (effects @ amounts).reshape(now.shape))


def _sample(mask: np.ndarray) -> np.ndarray:
    places = np.flatnonzero(mask)
    return places[np.linspace(0, len(places) - 1, min(len(places), FIT_ROWS)).astype(int)]


def _leaps(sizes: np.ndarray, usual: np.ndarray) -> Iterator[tuple[np.ndarray, int]]:
    """For each column, the steps that are far larger than usual and than most about them."""
    for column, size in enumerate(usual):
        large = np.flatnonzero(sizes[:, column] > WILD / 2 * size)
        about = (large[:, None] + np.arange(-7, 8)) % len(sizes)
        local = np.median(np.nan_to_num(sizes[about, column]), 1)
        yield large[sizes[large, column] > WILD / 2 * local], column


def _trimmed_fit(
    inputs: np.ndarray, targets: np.ndarray, floor: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Weights, and the size of a large but ordinary error; neither where rows are too few."""
    weights, errors = np.zeros((inputs.shape[1], targets.shape[1])), np.zeros(0)
    kept = np.ones(len(inputs), bool)
    for _ in range(4):
        if kept.sum() < 2 * inputs.shape[1] + 2:
            break
        spread = np.abs(inputs[kept]).max(0) + 1e-300
        scaled = inputs[kept] / spread
        inverse = np.linalg.solve(scaled.T @ scaled + 1e-6 * np.eye(len(spread)), scaled.T)
        weights = inverse @ targets[kept] / spread[:, None]
        misses = np.abs(targets - inputs @ weights)
        leverage = np.einsum("ij,ji->i", scaled, inverse)
        misses[kept] /= (1 - leverage).clip(0.05)[:, None]  # as if each row had been left out
        errors = np.quantile(misses[kept], 0.9, axis=0)
        worst = (misses / np.maximum(np.quantile(misses, 0.7, axis=0), floor / 2)).max(1)
        trimmed = ~near(worst > 5, 1, 1) if (worst > 5).mean() < 0.1 else worst <= 5
        if (trimmed == kept).all():
            break
        kept = trimmed
    return weights, errors
