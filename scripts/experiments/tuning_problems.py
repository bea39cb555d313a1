"""Costs to minimise, for comparing optimisers: BBOB functions, and PID loops with a limit."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import cocoex
import numpy as np
from scipy.optimize import Bounds, differential_evolution

TUNED_ON, HELD_OUT = (1, 2, 6, 8, 10, 12, 13), (5, 9, 11, 14)  # BBOB's unimodal, stepless functions


@dataclass(frozen=True)
class Problem:
    """`f` gives the cost and the excess over a limit, both without noise."""

    f: Callable[[np.ndarray], tuple[float, float]]
    x0: np.ndarray
    bounds: Bounds
    best: float

    def gap(self, x: np.ndarray) -> float:
        """The share of the possible improvement that is left."""
        return (self.f(x)[0] - self.best) / (self.f(self.x0)[0] - self.best)


def bbob(number: int, d: int, seed: int) -> Problem:
    function = cocoex.BareProblem("bbob", number, d, seed + 1)
    x0 = np.random.default_rng([seed, number, d]).uniform(-4, 4, d)
    box = Bounds(np.full(d, -5.0), np.full(d, 5.0))
    return Problem(lambda x: (function(x), -1.0), x0, box, function.best_value())


@dataclass(frozen=True)
class Loop:
    """A unit step for a PID with a limited output, on gain · delay · lags in series."""

    gain: float
    lags: tuple[float, ...]
    delay: int  # steps
    dt: float
    most: float  # of the output
    load: float  # at the plant's input, from half time
    overshoot: float  # the limit
    start: tuple[float, float, float]
    lowest: tuple[float, float, float]  # each range is five decades
    integrates: bool = False
    power: int = 1  # of the error, in the cost
    steps: int = 300

    def __call__(self, gains: np.ndarray) -> tuple[float, float]:
        """The mean error, and the overshoot beyond its limit."""
        kp, ki, kd = map(float, gains)
        shares = [1 - math.exp(-self.dt / lag) for lag in self.lags]
        lagged, sent = [0.0] * len(shares), deque([0.0] * self.delay)
        y = last = rate = integral = cost = peak = 0.0
        for step in range(self.steps):
            integral += (1 - y) * self.dt
            rate, last = rate + 0.5 * ((y - last) / self.dt - rate), y
            sent.append(max(-self.most, min(self.most, kp * (1 - y) + ki * integral - kd * rate)))
            signal = self.gain * (sent.popleft() + self.load * (step >= self.steps // 2))
            for i, share in enumerate(shares):
                signal = lagged[i] = lagged[i] + share * (signal - lagged[i])
            y = y + self.dt * signal if self.integrates else signal
            cost, peak = cost + abs(1 - y) ** self.power, max(peak, y)
        return cost / self.steps, max(peak - 1, 0) - self.overshoot


LOOPS = {
    "oven": Loop(0.8, (60, 15), 6, 1, 6, -3, 0.05, (0.2, 2e-3, 0.3), (1e-2, 1e-4, 1e-2)),
    "lags": Loop(2, (1, 1, 1), 2, 0.1, 9, -2, 0.1, (0.05, 0.01, 0.01), (1e-3, 1e-3, 1e-3)),
    "servo": Loop(30, (0.1,), 3, 5e-3, 4, -2, 0.05, (0.05, 0.02, 1e-3), (1e-3, 1e-3, 1e-5), True),
    "flow": Loop(40, (2, 0.5), 8, 0.1, 0.2, -0.05, 0.02, (2e-3, 3e-4, 5e-4), (1e-5, 1e-5, 1e-5)),
    "stage": Loop(1, (1, 0.3), 5, 0.03, 1e6, 0, 0.05, (0.1, 0.05, 0.01), (1e-3,) * 3, power=2),
    "tank": Loop(1.5, (4, 2, 0.5), 3, 0.15, 1e6, 0, 0.03, (0.1, 0.01, 0.05), (1e-3,) * 3, power=2),
    "motor": Loop(5, (0.5, 0.1), 3, 0.01, 4, 0, 0.005, (0.02, 0.03, 1e-3), (1e-3, 1e-3, 1e-5)),
    "mixer": Loop(1, (3, 3), 10, 0.2, 1e6, 0, 0.01, (0.05, 0.01, 0.05), (1e-3, 1e-4, 1e-3)),
    "kiln": Loop(7, (900, 240), 5, 20, 0.8, -0.1, 0.04, (0.03, 2e-5, 2), (1e-3, 1e-7, 1e-2)),
    "coil": Loop(0.02, (4e-3, 1e-3), 4, 1e-4, 400, 0, 0.08, (8, 1500, 3e-3), (0.1, 10, 1e-5)),
    "hoist": Loop(0.3, (0.8,), 6, 0.04, 30, -4, 0.1, (0.4, 0.02, 0.2), (1e-2, 1e-3, 1e-2), True),
    "dryer": Loop(12, (30, 20, 8), 4, 1.5, 1, 0, 0.03, (0.01, 2e-4, 0.1), (1e-4, 1e-6, 1e-3)),
}
LOOP_SETS = {"tuned": list(LOOPS)[:8], "held_out": list(LOOPS)[8:]}


@cache
def _best_allowed(name: str, limited: bool) -> float:
    def penalised(logs: np.ndarray) -> float:
        cost, excess = LOOPS[name](10**logs)
        return cost + limited * 10 * max(excess, 0)

    low = np.log10(LOOPS[name].lowest)
    box = Bounds(low, low + 5)
    return float(differential_evolution(penalised, box, rng=0, maxiter=80, polish=False).fun)


def pid(name: str, seed: int, *, limited: bool) -> Problem:
    """From a timid start, which the seed moves by up to a factor of two."""
    loop = LOOPS[name]
    x0 = loop.start * 2 ** np.random.default_rng(seed).uniform(-1, 1, 3)
    box = Bounds(np.array(loop.lowest), 1e5 * np.array(loop.lowest))
    return Problem(loop, x0, box, _best_allowed(name, limited))
