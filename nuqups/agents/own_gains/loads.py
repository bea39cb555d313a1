"""A load that steps in during a trial, and that no column logs.

Under feedback the action rises to meet it while the state gives way, so a fit that knew nothing of
it would learn that the action works backwards.
"""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import uniform_filter1d

from nuqups.problem.space import Space, embed

LAGS = 8  # of the action, in the linear fit that shows a load
STRETCHES = 50  # a log is averaged over this share of its length, so that noise does not hide it
EXPLAINED = 0.7  # of what that fit leaves of some state, which the step must account for
ONSETS = 500  # the most that are tried
STEPS = 100, 20_000  # the shortest and the longest trial that is looked at


@dataclass(frozen=True)
class Load:
    onset: int
    size: np.ndarray  # (F,): the change of the actions that has the same effect

    def added(self, actions: np.ndarray) -> np.ndarray:
        return actions + (np.arange(len(actions)) >= self.onset)[:, None] * self.size


def find_load(space: Space, observations: np.ndarray, actions: np.ndarray) -> Load | None:
    steps, states = len(actions), space.state(observations)
    if not STEPS[0] <= steps <= STEPS[1]:
        return None
    changes, rows = space.difference(states[1:], states[:-1]), np.arange(LAGS, steps)
    onsets = rows[LAGS : -LAGS : -(-steps // ONSETS)]
    pushes = [actions[rows - lag] for lag in range(LAGS + 1)]
    others = [embed(states[rows], space.is_angle), changes[rows - 1], np.ones((len(rows), 1))]
    design, targets, loads = (
        uniform_filter1d(values.astype(float), steps // STRETCHES, axis=0)
        for values in (np.hstack([*pushes, *others]), changes[rows], rows[:, None] >= onsets)
    )
    left, own = (y - design @ np.linalg.lstsq(design, y)[0] for y in (targets, loads))
    sizes = np.outer(np.square(own).sum(0), np.square(left).sum(0)) + 1e-300
    explained = np.square(own.T @ left) / sizes
    best, state = np.unravel_index(explained.argmax(), explained.shape)
    if explained[best, state] < EXPLAINED:
        return None
    *weights, effect = np.linalg.lstsq(np.c_[design, loads[:, best]], targets[:, state])[0]
    by_lag = np.reshape(weights[: len(pushes) * actions.shape[1]], (len(pushes), -1))
    gains = by_lag.sum(0)
    size = effect * gains / (gains @ gains + 1e-300)
    # An action would have had to begin earlier, by its own delay.
    delay = np.clip(np.arange(len(pushes)) @ by_lag @ gains / (gains @ gains + 1e-300), 0, LAGS)
    credible = (np.abs(size) < space.action_radius).all()
    return Load(int(onsets[best] - round(delay)), size) if credible else None
