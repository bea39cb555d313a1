"""Least squares that keeps only the terms of a dictionary that earn their place."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

MAX_TERMS, SHORT = 12, 6  # in a formula, and in one that no chance explains
INDEPENDENT = 40  # rows at most: the errors of neighbouring steps are alike
PRICE = 6.0  # of a term, in twice the log likelihood
UNBOUNDED = 80.0  # the further price of a term that lacks its bound
EXACT = 1e-5  # a relative error that single precision explains


@dataclass(frozen=True)
class Term:
    formula: str
    price: float = 1.0
    concave: bool = False  # its weight may not be positive, or a planner would run off along it
    bound: str | None = None  # its square, without which a planner would run off along this one


@dataclass(frozen=True)
class Fit:
    terms: tuple[Term, ...]  # without the constant, whose weight is the first
    weights: np.ndarray
    values: np.ndarray

    @property
    def price(self) -> float:
        return sum(term.price for term in self.terms)

    def formula(self, constant: float | None = None) -> str:
        """Six digits, since terms may nearly cancel."""
        constant = self.weights[0] if constant is None else constant
        pairs = zip(self.weights[1:], self.terms, strict=True)
        parts = [f"{weight:.6g}*{term.formula}" for weight, term in pairs]
        if abs(constant) > EXACT * np.ptp(self.values) or not parts:
            parts.insert(0, f"{constant:.6g}")
        return " + ".join(parts).replace("+ -", "- ")


def surprise(errors: np.ndarray, targets: np.ndarray, price: float, enough: float = EXACT) -> float:
    """An information criterion: the lower, the better."""
    mean_square = np.mean(errors**2) * len(errors) / max(len(errors) - 2 * price - 1, 0.01)
    floor = enough**2 * targets.var() + 1e-300
    return min(len(errors), INDEPENDENT) * math.log(mean_square + floor) + PRICE * price


def select(
    terms: Sequence[Term],
    column: Callable[[str], np.ndarray],
    targets: np.ndarray,
    weights: np.ndarray | float = 1.0,
    enough: float = EXACT,
) -> Fit:
    """Add the best term and drop those that it makes idle, again and again; keep the best set.

    Args:
        column: Gives a formula's value in each row.
        weights: Multiply each row's error.
        enough: A relative error below this is worth no further term.
    """
    raw = np.column_stack([np.ones(len(targets)), *(column(term.formula) for term in terms)])
    design, wanted = raw * np.reshape(weights, (-1, 1)), targets * weights
    norms = np.linalg.norm(design, axis=0) + 1e-300
    design = design / norms
    peaks = np.abs(raw).max(0) / norms
    prices = np.array([0.0, *(term.price for term in terms)])
    concave = np.array([False, *(term.concave for term in terms)])

    def solved(chosen: list[int]) -> np.ndarray:
        return np.linalg.lstsq(design[:, chosen], wanted)[0]

    def score(chosen: list[int]) -> float:
        solution = solved(chosen)
        if (solution[concave[chosen]] > 0).any():
            return math.inf
        parts = {
            terms[i - 1].formula: w * peaks[i]
            for i, w in zip(chosen[1:], solution[1:], strict=True)
        }
        bounds = (
            (part, terms[i - 1].bound) for i, part in zip(chosen[1:], parts.values(), strict=True)
        )
        # The top of the parabola is then no farther from 0 than twice the data's reach.
        unbounded = sum(abs(part) > -4 * parts.get(bound, 0.0) for part, bound in bounds if bound)
        errors = design[:, chosen] @ solution - wanted
        return surprise(errors, wanted, prices[chosen].sum(), enough) + UNBOUNDED * unbounded

    def pruned(chosen: list[int]) -> list[int]:
        while len(chosen) > 2:
            fewer = min(([i for i in chosen if i != j] for j in chosen[1:-1]), key=score)
            if score(fewer) > score(chosen):
                break
            chosen = fewer
        return chosen

    best = chosen = [0]
    for _ in range(min(MAX_TERMS, len(targets) // 2)):
        basis = np.linalg.qr(design[:, chosen])[0]
        novel = design - basis @ (basis.T @ design)
        sizes = (novel**2).sum(0)
        gains = np.where(sizes > 1e-14, (novel.T @ wanted) ** 2 / (sizes + 1e-300), 0.0)
        tries = [[*chosen, int(i)] for i in np.argsort(-gains, kind="stable")[:12] if gains[i] > 0]
        if not tries or score(chosen := min(tries, key=score)) == math.inf:
            break
        chosen = pruned(chosen)
        best = min(best, chosen, key=score)
    # Among terms that are much alike, greed can miss a short formula that all together give.
    parts = np.abs(np.linalg.lstsq(design, wanted)[0][1:])
    support = 1 + np.flatnonzero(parts > EXACT * np.linalg.norm(wanted))
    best = sorted(min(best, [0, *support.tolist()], key=score) if len(support) <= SHORT else best)
    solution = solved(best) / norms[best]
    return Fit(tuple(terms[i - 1] for i in best[1:]), solution, raw[:, best] @ solution)
