"""Costs of 10 to 30 parameters, on linear plants that the seed draws."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import expm, solve_discrete_are, solve_discrete_lyapunov
from scipy.optimize import Bounds, minimize


@dataclass(frozen=True)
class Cost:
    """Without noise. A cost is cut off at `cap`, as when a trial is aborted."""

    uncapped: Callable[[np.ndarray], float]
    x0: np.ndarray
    bounds: Bounds
    cap: float = np.inf
    log: bool = False

    def __call__(self, x: np.ndarray) -> float:
        return min(self.uncapped(x), self.cap)

    def inward(self, x: np.ndarray) -> np.ndarray:
        """To the unit cube, in which the peers search."""
        x, low, high = (np.log(v) if self.log else v for v in (x, self.bounds.lb, self.bounds.ub))
        return (x - low) / (high - low)

    def outward(self, z: np.ndarray) -> np.ndarray:
        low, high = self.bounds.lb, self.bounds.ub
        return low * (high / low) ** z if self.log else low + z * (high - low)

    def best(self) -> float:
        """The foot of the start's valley. Short first steps keep clear of the cap."""
        start = 100 * self.inward(self.x0)
        found = minimize(
            lambda z: np.log(self(self.outward(z / 100))),
            start,
            bounds=[(0, 100)] * len(start),
            options={"ftol": 1e-8, "gtol": 1e-6, "maxiter": 60},
        )
        return float(np.exp(found.fun))


def _box(d: int, low: float, high: float) -> Bounds:
    return Bounds(np.full(d, float(low)), np.full(d, float(high)))


def _plant(states: int, actions: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Stable, but lightly damped."""
    a = rng.standard_normal((states, states)) / states**0.5
    return 0.97 * a / np.abs(np.linalg.eigvals(a)).max(), rng.standard_normal((states, actions))


def _average_cost(a: np.ndarray, b: np.ndarray, gain: np.ndarray, weights: np.ndarray) -> float:
    """Of u = -gain x under unit noise, with a weight for each state and then each action."""
    closed = a - b @ gain
    if np.abs(np.linalg.eigvals(closed)).max() >= 1:
        return np.inf
    spread = solve_discrete_lyapunov(closed, np.eye(len(a)))
    return float(weights @ np.concatenate([spread.diagonal(), (gain @ spread @ gain.T).diagonal()]))


def lqr_weights(states: int, actions: int, seed: int) -> Cost:
    """The weights of an LQR that is designed on a slightly wrong model."""
    rng, d = np.random.default_rng([seed, states]), states + actions
    a, b = _plant(states, actions, rng)
    wrong, weights = b + 0.1 * rng.standard_normal(b.shape), 10 ** rng.uniform(-1.5, 1.5, d)

    def cost(x: np.ndarray) -> float:
        p = solve_discrete_are(a, wrong, np.diag(x[:states]), np.diag(x[states:]))
        gain = np.linalg.solve(np.diag(x[states:]) + wrong.T @ p @ wrong, wrong.T @ p @ a)
        return _average_cost(a, b, gain, weights)

    return Cost(cost, np.ones(d), _box(d, 1e-3, 1e3), 100 * cost(np.ones(d)), log=True)


def feedback(states: int, actions: int, seed: int) -> Cost:
    """Every gain of a state feedback, from none. A trial ends at twice the start's cost."""
    a, b = _plant(states, actions, np.random.default_rng([seed, states]))
    d, weights = states * actions, np.ones(states + actions)

    def cost(x: np.ndarray) -> float:
        return _average_cost(a, b, x.reshape(actions, states), weights)

    return Cost(cost, np.zeros(d), _box(d, -1, 1), 2 * cost(np.zeros(d)))


def sphere(d: int, seed: int) -> Cost:
    """All but a speck of the box is at the cap."""
    return Cost(lambda x: 0.1 + np.square(x - 0.1).sum(), np.zeros(d), _box(d, -5, 5), 1.1)


def dampers(masses: int, seed: int) -> Cost:
    """A damper and a spring to the ground on each mass of a chain, in N s/m and N/m."""
    rng, dt = np.random.default_rng([seed, masses]), 0.02
    mass, links = rng.uniform(1, 8, masses), rng.uniform(200, 900, masses)
    stretch = np.eye(masses) - np.eye(masses, k=-1)
    push = np.vstack([np.zeros((masses, masses)), np.diag(1 / mass)])
    forces = np.hstack([stretch.T @ np.diag(links) @ stretch, 0.5 * np.eye(masses)])
    rates = np.eye(2 * masses, k=masses) - push @ forces
    step = expm(dt * np.block([[rates, push], [np.zeros((masses, 3 * masses))]]))[: 2 * masses]
    weights = np.repeat([300, 1, 0.003], masses) * rng.uniform(0.3, 3, 3 * masses)

    def cost(x: np.ndarray) -> float:
        gain = np.hstack([np.diag(x[:masses]), np.diag(x[masses:])])
        return _average_cost(step[:, : 2 * masses], step[:, 2 * masses :], gain, weights)

    x0 = np.repeat([10.0, 2.0], masses)
    return Cost(cost, x0, Bounds(x0 / 30, 300 * x0), 100 * cost(x0), log=True)


def filter_taps(taps: int, seed: int) -> Cost:
    """An equaliser for an echoing channel: its mean absolute error on a fixed record."""
    rng = np.random.default_rng([seed, taps])
    sent = rng.standard_normal(400)
    channel = np.append(1.0, 0.6 * rng.standard_normal(5) * 0.8 ** np.arange(5))
    heard = np.convolve(sent, channel)[:400] + 0.2 * rng.standard_normal(400)
    rows = np.stack([np.roll(heard, lag) for lag in range(taps)], -1)
    wanted = np.roll(sent, taps // 3)
    return Cost(lambda x: np.abs(rows @ x - wanted).mean(), np.zeros(taps), _box(taps, -2, 2))


def observer(states: int, sensors: int, seed: int) -> Cost:
    """An observer's gains, in units 100 apart. A trial ends at 1.5 times the start's error."""
    rng = np.random.default_rng([seed, states, sensors])
    a, c = _plant(states, sensors, rng)
    units = np.repeat(10 ** rng.uniform(-1, 1, sensors), states)
    weights = np.append(np.ones(states), rng.uniform(0.1, 3, sensors))

    def cost(x: np.ndarray) -> float:  # by duality with a regulator
        return _average_cost(a, c, (x / units).reshape(sensors, states), weights) ** 0.5

    return Cost(cost, 0 * units, Bounds(-2 * units, 2 * units), 1.5 * cost(0 * units))


def zones(count: int, seed: int) -> Cost:
    """A PI for each zone of an extruder's barrel. A trial ends at twice the start's cost."""
    rng = np.random.default_rng([seed, count, 1])
    flow = 0.04 * (np.eye(count, k=1) + np.eye(count, k=-1)) - 0.09 * np.eye(count)
    heat, lag = np.diag(rng.uniform(0.05, 0.3, count)), np.diag(rng.uniform(0.15, 0.5, count))
    one, none = np.eye(count), np.zeros((count, count))
    a = np.block([[one + flow, none, heat], [one, one, none], [none, none, one - lag]])
    b, weights = np.vstack([none, none, lag]), np.repeat([1, 0.02, 0, 0.01], count)

    def cost(x: np.ndarray) -> float:
        gain = np.hstack([np.diag(x[:count]), np.diag(x[count:]), none])
        return _average_cost(a, b, gain, weights)

    x0 = np.repeat([0.3, 0.01], count)
    return Cost(cost, x0, Bounds(x0 / 20, 200 * x0), 2 * cost(x0), log=True)


def feed_forward(knots: int, seed: int) -> Cost:
    """A cam's table of forces in newtons, for a spring that stiffens: the rms error in mm."""
    rng, times = np.random.default_rng([seed, knots, 2]), np.linspace(0, 1, 60)
    wanted = np.sin(np.pi * times[:, None] * np.arange(1, 4)) @ rng.uniform(-6, 6, 3)

    def cost(x: np.ndarray) -> float:
        place, speed, errors = 0.0, 0.0, []
        for force, aim in zip(np.interp(times, np.linspace(0, 1, knots), x), wanted, strict=True):
            speed += 0.004 * force - 0.08 * place - 2e-4 * place**3 - 0.25 * speed
            errors.append((place := place + speed) - aim)
        return float(np.sqrt(0.1 + np.mean(np.square(errors))))

    return Cost(cost, np.zeros(knots), _box(knots, -600, 600))


def steering(magnets: int, seed: int) -> Cost:
    """Correctors of a beam line, in milliamperes: the share of the beam that is lost."""
    rng = np.random.default_rng([seed, magnets, 3])
    phases, offsets = rng.uniform(0.3, 1.2, magnets).cumsum(), rng.normal(0, 25, magnets)
    response = np.tril(np.sin(phases[:, None] - phases + 0.5)) * rng.uniform(0.5, 2, magnets)
    response /= np.linalg.norm(response @ offsets)

    def cost(x: np.ndarray) -> float:
        return 1 - 0.95 * np.exp(-np.square(response @ (x - offsets)).sum())

    return Cost(cost, np.zeros(magnets), _box(magnets, -150, 150))


# Each with its budget. All but the last three served to choose the defaults.
COSTS: dict[str, tuple[Callable[[int], Cost], int]] = {
    "weights12": (lambda seed: lqr_weights(9, 3, seed), 80),
    "weights20": (lambda seed: lqr_weights(15, 5, seed), 120),
    "feedback24": (lambda seed: feedback(6, 4, seed), 150),
    "sphere20": (lambda seed: sphere(20, seed), 100),
    "dampers10": (lambda seed: dampers(5, seed), 70),
    "taps16": (lambda seed: filter_taps(16, seed), 100),
    "observer21": (lambda seed: observer(7, 3, seed), 130),
    "zones12": (lambda seed: zones(6, seed), 80),
    "cam18": (lambda seed: feed_forward(18, seed), 110),
    "steering28": (lambda seed: steering(28, seed), 170),
}
