"""A formula for the rewards that the environment paid.

A few terms from a dictionary hold far from the data, where a kernel would fall back to its mean.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize, minimize_scalar

from nuqups.discovery.regions import LEVEL, is_sparse, paying_region
from nuqups.discovery.sparse import EXACT, Fit, Term, select, surprise
from nuqups.discovery.steps import Steps, Table, thinned
from nuqups.discovery.structure import waves
from nuqups.problem.formula import evaluated, symbol

ROWS, REGION_ROWS, LEAST_ROWS = 500, 5000, 20
TINY = (
    1e-4  # rewards that all stay below this are a peak's far skirt, and judged by their logarithm
)
SMALLEST = 1e-300  # a smaller one has lost its digits
USELESS = 1.0  # a formula with so large a held-out error, as a share of the sd, is dropped
FAR = 30.0  # times the data's range: how far away a peak is sought
QUARTERS = ("", " - pi/2", " + pi/2", " - pi")  # a found pair may have its zero at any of these
ROUNDS = 3  # of fitting a product's two factors in turn
TIP = 0.02  # of a distance's mean: how far a cone's tip is rounded, for a finite curvature
WIDTHS = (0.15, 0.25, 0.4, 0.6, 0.8, 1.0)  # of bumps at 0, as shares of a state's reach
BUMPS = 7  # along each state


class Candidate(NamedTuple):
    surprise: float
    formula: str
    error: float  # as a share of the rewards' sd
    exponent: Fit | None = None  # where the formula is the exponential of this sum


class FittedReward(NamedTuple):
    formula: str
    error: float  # on held-out steps, as a share of the sd
    measure: str  # what that error is of, if not of the rewards


def fit_reward(
    steps: Steps, rows: np.ndarray, followers: Mapping[str, str], goals: Sequence[str]
) -> FittedReward | None:
    """From these rows, unless it predicts nothing.

    Its error is that of the same form, fitted without the held-out rows.
    An environment may pay for the state before a step, or the one after it. The planner takes
    either as paid on arrival, which shifts the sum by one step.
    """
    rewards = steps.rewards
    fitter = partial(_Fitter, steps, followers, goals)
    tiny = rewards[rows].min() >= 0 and rewards[rows].max() < TINY
    if not tiny and is_sparse(rewards[rows]):
        return _region(steps, rows[:: math.ceil(len(rows) / REGION_ROWS)], fitter)
    rows = rows[rewards[rows] > SMALLEST] if tiny else rows
    if tiny and len(rows) < LEAST_ROWS:
        return None
    measured = _logarithm if tiny else np.asarray
    rows = thinned(rows, measured(rewards), ROWS)
    forms = [_Fitter.sum, _Fitter.exponential, _Fitter.products, _Fitter.distances, _Fitter.bumps]
    found = []
    for states, form in itertools.product(
        (steps.after, steps.before), forms[1:2] if tiny else forms
    ):
        found += [(one, states, form) for one in form(fitter(states, rows, measured))]
        if found and found[-1][0].error < 10 * EXACT:
            break
    best, states, form = min(found, key=lambda one: one[0].surprise)
    later, whole = steps.held_out[rows], fitter(states, rows, measured)
    error = math.inf
    if later.any() and not later.all() and np.ptp(rewards[rows[~later]]):
        for blind in sorted(form(fitter(states, rows[~later], measured)), key=lambda c: c[:2])[:1]:
            error = np.sqrt(np.mean(whole.errors(blind.formula)[later] ** 2)) / whole.targets.std()
    if error >= USELESS:
        return None
    formula = best.formula if best.exponent is None else whole.peaking(best.exponent, tiny)
    return FittedReward(formula, float(error), " of its logarithm" * bool(tiny))


def _region(
    steps: Steps, rows: np.ndarray, fitter: Callable[..., "_Fitter"]
) -> FittedReward | None:
    """A bump that is half as high at the region's edge, so that it slopes everywhere."""
    rewards, later = steps.rewards[rows], steps.held_out[rows]
    paid = rewards > (rewards.min() + rewards.max()) / 2

    def fitted(part: np.ndarray) -> str | None:
        own = fitter(steps.after, rows[part])
        mixed = 0 < paid[part].sum() < part.sum()
        return paying_region(own.column, paid[part], *own.names) if mixed else None

    if (distance := fitted(later | ~later)) is None:
        return None
    column = fitter(steps.after, rows).column
    if np.mean((column(distance) < 1) != paid) >= paid.var():
        return None
    # A new edge may show in the held-out steps alone, so their error is no reason to drop it.
    missed = (column(fitted(~later) or "1") < 1) != paid
    error = np.sqrt(np.mean(missed[later])) / paid.std()
    floor, level = np.median(rewards[~paid]), np.median(rewards[paid])
    floor = floor * (abs(floor) > LEVEL * (level - floor))
    formula = f"{level - floor:.3g}*exp(-{math.log(2):.3g}*({distance}))"
    return FittedReward(f"{floor:.3g} + " * bool(floor) + formula, float(error), " as a region")


def _logarithm(rewards: np.ndarray) -> np.ndarray:
    return np.log(rewards.clip(SMALLEST))


class _Fitter:
    def __init__(
        self,
        steps: Steps,
        followers: Mapping[str, str],
        goals: Sequence[str],
        states: np.ndarray,
        rows: np.ndarray,
        measured: Callable[[np.ndarray], np.ndarray] = np.asarray,
    ) -> None:
        space, self.rewards = steps.space, steps.rewards[rows]
        self.space, self.measured, self.targets = space, measured, measured(self.rewards)
        self.points = np.column_stack([states[rows], steps.actions[rows]])
        self.column = cache(Table(space, states[rows], steps.actions[rows]))
        kinds = list(zip(map(symbol, space.states), space.is_angle, strict=True))
        angles = [name for name, angle in kinds if angle]
        self.lines = [name for name, angle in kinds if not angle] + list(followers.values())
        self.waves = waves(space, space.states)
        self.terms = [
            Term(f"wrap({angle}{quarter})**2", concave=True)
            for angle in angles
            for quarter in QUARTERS
        ]
        for name in (*self.lines, *map(symbol, space.actions)):
            self.terms += [Term(f"{name}**2", concave=True), Term(name, 1.5, bound=f"{name}**2")]
            self.terms += [Term(f"abs({name})", 4, concave=True)]
        for goal, line in itertools.product(map(symbol, goals), self.lines):
            self.terms += [Term(f"{goal}*{line}", 2)] if goal != line else []
        self.angles, self.names = angles, (self.lines, angles, list(map(symbol, goals)))
        self.top = 1.0 if self.rewards.max() <= 1 else float(f"{self.rewards.max():.3g}")

    def errors(self, formula: str) -> np.ndarray:
        errors = self.measured(self.column(formula)) - self.targets
        return np.nan_to_num(errors, nan=1e30).clip(-1e30, 1e30)

    def _judged(self, formula: str, price: float) -> Candidate:
        errors = self.errors(formula)
        error = np.sqrt(np.mean(errors**2)) / self.targets.std()
        return Candidate(surprise(errors, self.targets, price), formula, float(error))

    def _sum(self, extra: Sequence[Term] = ()) -> Fit:
        terms = [*self.terms, *self.waves, *extra]
        return select(terms, self.column, self.rewards, enough=1e-3 if extra else EXACT)

    def sum(self) -> Iterator[Candidate]:
        fit = self._sum()
        yield self._judged(fit.formula(), fit.price)

    def exponential(self) -> Iterator[Candidate]:
        """exp(B), for a saturating reward."""
        if self.rewards.min() >= 0:
            # Sensor noise is even in the logarithm, but the largest rewards matter most.
            tops = np.full(len(self.rewards), self.top)
            exponent = self._exponent([*self.terms, *self.waves], tops, 0.1)
            yield self._judged(self._exp(exponent), exponent.price)._replace(exponent=exponent)

    def _exp(self, exponent: Fit, constant: float | None = None) -> str:
        return f"{self.top}*" * (self.top != 1) + f"exp({exponent.formula(constant)})"

    def peaking(self, exponent: Fit, exactly: bool) -> str:
        """With a peak of at most `top`. From afar, logarithms tell its place but not its height."""
        space, first = self.space, self.points[self.rewards.argmax()]
        units, formula = np.ptp(self.points, axis=0) + 1e-300, exponent.formula()

        def depth(moves: np.ndarray) -> float:
            values = zip((*space.states, *space.actions), first + units * moves, strict=True)
            return -float(evaluated(formula, dict(values)))

        bounds = [(-FAR, FAR)] * len(space.states) + [(-1, 1)] * len(space.actions)
        peak = -minimize(depth, 0 * first, bounds=bounds).fun
        return self._exp(exponent, exponent.weights[0] - (peak if exactly else max(peak, 0.0)))

    def products(self) -> Iterator[Candidate]:
        """A exp(B), with A a sum of waves."""
        rewards = self.rewards
        if rewards.min() < 0:
            return
        factor = select(self.waves, self.column, rewards)
        terms = self.terms[len(QUARTERS) * len(self.angles) :]
        for name, share in itertools.product(self.lines, WIDTHS):  # for a factor that levels off
            if width := share * np.abs(self.column(name)).max():
                terms.append(Term(f"exp(-({name}/{width:.3g})**2)", 1.5))
        for _ in range(ROUNDS if factor.terms else 0):
            exponent = self._exponent(terms, factor.values, 1.0)
            damping = np.exp(exponent.values - exponent.weights[0]).clip(1e-30, 1e30)
            factor = select(self.waves, self.column, rewards / damping, damping)
            formula = f"({factor.formula()})*exp({exponent.formula(0.0)})"
            yield self._judged(formula, factor.price + exponent.price)

    def _exponent(self, terms: Sequence[Term], factor: np.ndarray, power: float) -> Fit:
        usable = (factor > 0) & (self.rewards > SMALLEST)
        ratios = np.where(usable, self.rewards, 1.0) / np.where(usable, factor, 1.0)
        weights = usable * (self.rewards / self.rewards.max()) ** power + 1e-30
        return select(terms, self.column, np.log(ratios), weights)

    def distances(self) -> Iterator[Candidate]:
        """A sum with the length of two values, each in units of its own."""
        names = [name for name in self.lines if self.column(name).std() > 0]
        squares = {name: self.column(name) ** 2 for name in names}
        plain = [term.formula for term in self.terms if term.formula.endswith("**2")]
        actions = [
            self.column(formula) for formula in plain[4 * len(self.angles) + len(self.lines) :]
        ]
        basis = np.linalg.qr(np.column_stack([np.ones(len(self.rewards)), *actions]))[0]

        def misfit(log_ratio: float, first: str, second: str) -> float:
            length = np.sqrt(squares[first] + math.exp(log_ratio) * squares[second])
            length = length - basis @ (basis.T @ length)
            return (length @ self.rewards) / (np.linalg.norm(length) + 1e-300)

        found = []
        for pair in itertools.combinations(names, 2):
            even = math.log(squares[pair[0]].mean() / squares[pair[1]].mean())
            best = minimize_scalar(misfit, bounds=(even - 6, even + 6), args=pair, method="bounded")
            found.append((best.fun, math.exp(best.x), *pair))
        for _, ratio, first, second in sorted(found)[:1]:
            tip = TIP**2 * np.mean(squares[first] + ratio * squares[second])
            length = f"sqrt({first}**2 + {ratio:.4g}*{second}**2 + {tip:.2g})"
            fit = self._sum([Term(length, 2, concave=True)])
            yield self._judged(fit.formula(), fit.price)

    def bumps(self) -> Iterator[Candidate]:
        """A sum with Gaussian bumps along single states, for shapes that the rest lacks."""
        extra = []
        for name in self.lines:
            low, high = self.column(name).min(), self.column(name).max()
            for centre in np.linspace(low, high, BUMPS) if high > low else ():
                gap = f"({name} - {centre:.4g})/{1.5 * (high - low) / BUMPS:.4g}"
                extra.append(Term(f"exp(-({gap})**2)".replace("- -", "+ "), 3))
        fit = self._sum(extra)
        yield self._judged(fit.formula(), fit.price)
