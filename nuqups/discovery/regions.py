"""Sparse rewards: the ellipsoid in which the environment pays, by logistic regression."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from nuqups.discovery.sparse import INDEPENDENT, PRICE, Term
from nuqups.problem.arrays import wrap

LEVEL, MOSTLY = 0.1, 0.98  # a reward is sparse if this close to an extreme in this share of steps
LASSO = 1e-3  # the cost of a unit of weight, on a square that is at most 1 where it paid
PERFECT = 0.02  # a smaller loss is worth no further term
OFF_CENTRE = 2.0  # the price of a square about the middle of what paid; one about 0 has 1

Column = Callable[[str], np.ndarray]


def is_sparse(rewards: np.ndarray) -> bool:
    shares = (rewards - rewards.min()) / np.ptp(rewards)
    return bool(np.mean(np.minimum(shares, 1 - shares) < LEVEL) >= MOSTLY)


def paying_region(
    column: Column,
    paid: np.ndarray,
    lines: Sequence[str],
    angles: Sequence[str],
    goals: Sequence[str],
) -> str | None:
    """A formula for the squared distance from the region's centre, which is 1 on its edge."""
    terms = list(_squares(column, paid, [name for name in lines if name not in goals], angles))
    terms += [Term(f"({a} - {b})**2") for a, b in itertools.product(lines, goals) if a not in goals]
    if not terms:
        return None
    squares = np.column_stack([column(term.formula) for term in terms])
    extents = squares[paid].max(0) + 1e-4 * squares.mean(0) + 1e-300
    prices = np.array([term.price for term in terms])

    def fitted(chosen: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        design = -squares[:, chosen] / extents[chosen]
        weights, loss = logistic(design, paid, LASSO * prices[chosen])
        chosen, weights = chosen[weights[1:] > 0], weights[np.r_[True, weights[1:] > 0]]
        criterion = INDEPENDENT * math.log(loss + PERFECT) + PRICE * prices[chosen].sum()
        return criterion, chosen, weights

    best = fitted(np.arange(len(terms)))
    while len(best[1]) > 1:
        tries = (fitted(np.delete(best[1], rank)) for rank in range(len(best[1])))
        if (fewer := min(tries, key=lambda one: one[0]))[0] > best[0]:
            break
        best = fewer
    _, chosen, weights = best
    if weights[0] <= 0:
        return None
    pairs = zip(chosen, weights[1:] / extents[chosen] / weights[0], strict=True)
    return " + ".join(f"{weight:.4g}*{terms[i].formula}" for i, weight in pairs) or None


def _squares(
    column: Column, paid: np.ndarray, lines: Sequence[str], angles: Sequence[str]
) -> Iterator[Term]:
    """About the nearest natural centre, and about the middle of the values that paid."""
    for name in (*lines, *angles):
        values, zero, function = column(name)[paid], 0.0, "wrap" * (name in angles)
        if function:
            zero = math.pi / 2 * round(np.angle(np.exp(1j * values).mean()) / (math.pi / 2))
            values = zero + wrap(values - zero)
        for centre, price in (zero, 1.0), ((values.min() + values.max()) / 2, OFF_CENTRE):
            yield Term(f"{function}({shifted(name, centre)})**2", price)


def shifted(name: str, centre: float) -> str:
    return f"{name} {'+' if centre < 0 else '-'} {abs(centre):.6g}" if centre else name


def logistic(
    design: np.ndarray, labels: np.ndarray, lasso: np.ndarray | None = None, ridge: float = 0.0
) -> tuple[np.ndarray, float]:
    """The constant and the weights, and their loss. Both labels count alike, however rare one is.

    With `lasso`, the cost of each weight, none is negative.
    """
    design, signs = np.column_stack([np.ones(len(design)), design]), np.where(labels, 1.0, -1.0)
    shares = 1 / np.where(labels, labels.sum(), (~labels).sum())
    costs = np.r_[0, np.zeros(design.shape[1] - 1) if lasso is None else lasso]

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        margins, own = signs * (design @ weights), np.r_[0, weights[1:]]
        slope = costs + ridge * own - design.T @ (shares * signs * expit(-margins))
        return shares @ np.logaddexp(0, -margins) + (costs + ridge * own / 2) @ own, slope

    bounds = [(None, None)] + [(None if lasso is None else 0, None)] * (len(costs) - 1)
    weights = minimize(loss, 0 * costs, jac=True, bounds=bounds, method="L-BFGS-B").x
    return weights, float(shares @ np.logaddexp(0, -signs * (design @ weights)))
