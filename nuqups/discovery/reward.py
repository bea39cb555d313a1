"""A formula for the rewards that the environment paid.

A few terms from a dictionary hold far from the data, where a kernel would fall back to its mean.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar

from nuqups.discovery.sparse import EXACT, Fit, Term, select, surprise
from nuqups.discovery.steps import Steps, Table, thinned
from nuqups.discovery.structure import waves
from nuqups.problem.formula import symbol

ROWS = 500
QUARTERS = ("", " - pi/2", " + pi/2", " - pi")  # a found pair may have its zero at any of these
ROUNDS = 3  # of fitting a product's two factors in turn
TIP = 0.02  # of a distance's mean: how far a cone's tip is rounded, for a finite curvature
WIDTHS = (0.15, 0.25, 0.4, 0.6, 0.8, 1.0)  # of bumps at 0, as shares of a state's reach
BUMPS = 7  # along each state


class Candidate(NamedTuple):
    surprise: float
    formula: str
    error: float  # as a share of the rewards' sd


def fit_reward(
    steps: Steps, rows: np.ndarray, derived: Mapping[str, str], goals: Sequence[str]
) -> Candidate:
    """From these rows. An environment may pay for the state before a step, or the one after it.

    The planner takes either as paid on arrival, which shifts the sum by one step.
    """
    rows = thinned(rows, steps.rewards, ROWS)
    found: list[Candidate] = []
    for states in (steps.after, steps.before):
        fitter = _Fitter(steps, states[rows], rows, derived, goals)
        for form in (fitter.sum, fitter.products, fitter.distances, fitter.bumps):
            found += form()
            if min(found).error < 10 * EXACT:
                return min(found)
    return min(found)


class _Fitter:
    def __init__(
        self,
        steps: Steps,
        states: np.ndarray,
        rows: np.ndarray,
        derived: Mapping[str, str],
        goals: Sequence[str],
    ) -> None:
        space, self.rewards = steps.space, steps.rewards[rows]
        self.column = cache(Table(space, states, steps.actions[rows]))
        kinds = list(zip(map(symbol, space.states), space.is_angle, strict=True))
        angles = [name for name, angle in kinds if angle]
        self.lines = [name for name, angle in kinds if not angle] + list(derived.values())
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
        self.angles = angles

    def _judged(self, formula: str, price: float) -> Candidate:
        errors = np.nan_to_num(self.column(formula) - self.rewards, nan=1e30).clip(-1e30, 1e30)
        error = np.sqrt(np.mean(errors**2)) / self.rewards.std()
        return Candidate(surprise(errors, self.rewards, price), formula, float(error))

    def _sum(self, extra: Sequence[Term] = ()) -> Fit:
        terms = [*self.terms, *self.waves, *extra]
        return select(terms, self.column, self.rewards, enough=1e-3 if extra else EXACT)

    def sum(self) -> Iterator[Candidate]:
        fit = self._sum()
        yield self._judged(fit.formula(), fit.price)

    def products(self) -> Iterator[Candidate]:
        """exp(B) for a saturating reward, and A exp(B) with A a sum of waves."""
        rewards = self.rewards
        if rewards.min() < 0:
            return
        top = 1.0 if rewards.max() <= 1 else float(f"{rewards.max():.3g}")
        # Sensor noise is even in the logarithm, but rounding swamps the smallest rewards.
        exponent = self._exponent([*self.terms, *self.waves], np.full(len(rewards), top), 0.1)
        size = "" if top == 1 else f"{top}*"
        judged = self._judged(f"{size}exp({exponent.formula()})", exponent.price)
        yield judged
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
        usable = (factor > 0) & (self.rewards > 1e-30)
        ratios = np.where(usable, self.rewards, 1.0) / np.where(usable, factor, 1.0)
        return select(terms, self.column, np.log(ratios), usable * self.rewards**power + 1e-30)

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
