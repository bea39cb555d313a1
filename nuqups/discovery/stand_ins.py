"""Rewards to plan with where the environment's own has no slope."""

from collections.abc import Sequence

import numpy as np

from nuqups.discovery.regions import logistic, shifted
from nuqups.discovery.sparse import Fit, Term
from nuqups.discovery.steps import Steps, Table
from nuqups.discovery.structure import waves
from nuqups.problem.formula import symbol

RIDGE = 0.003  # on the weights that tell arrivals from other states
STEEPNESS = 8.0  # of the arrival's sigmoid, over the way from the start


def staying(steps: Steps, names: Sequence[str], home: np.ndarray) -> str:
    """1 at the start, and less by how far these states have ever strayed from it."""
    return f"exp(-({_squared_distance(steps, names, home)})/2)"


def leaving(steps: Steps, names: Sequence[str], home: np.ndarray) -> str:
    """0 at the start, and still rising well beyond the data."""
    return f"1 - exp(-({_squared_distance(steps, names, home)})/{4 * len(names)})"


def _squared_distance(steps: Steps, names: Sequence[str], home: np.ndarray) -> str:
    space, gaps = steps.space, []
    reach = np.abs(space.difference(steps.states, home)).max(0)
    for name, index in zip(names, map(space.index, names), strict=True):
        gap = f"({shifted(symbol(name), home[index])})"
        if reach[index]:
            gaps.append(f"({'wrap' * space.is_angle[index]}{gap}/{reach[index]:.3g})**2")
    return " + ".join(gaps)


def arriving(steps: Steps, names: Sequence[str]) -> str:
    """A logistic regression of having arrived, on these states, with a slope back to the start."""
    space = steps.space
    terms = [Term(symbol(name)) for name in names if not space.is_angle[space.index(name)]]
    terms += waves(space, names)
    table = Table(space, steps.after, steps.actions)
    raw = np.column_stack([table(term.formula) for term in terms])
    spread = np.ptp(raw, axis=0) + 1e-300
    weights = logistic((raw - raw.mean(0)) / spread, steps.final, ridge=RIDGE)[0][1:] / spread
    scores = raw @ weights
    level = np.median(scores[steps.final])
    factor = STEEPNESS / max(
        level - scores[np.r_[0, steps.lasts[:-1] + 1]].mean(), scores.std(), 1e-9
    )
    logit = Fit(tuple(terms), factor * np.r_[-level, weights], factor * scores)
    return f"(1 + tanh(({logit.formula()})/2))/2"
