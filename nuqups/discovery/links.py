"""Which state is the velocity of which, or which linear mix of states is."""

import itertools
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from nuqups.discovery.steps import Steps, rounded
from nuqups.problem.formula import symbol

UNEXPLAINED = 0.3  # of a position's motion, by its velocity
SHARES = 0.0, 0.5, 0.75, 1.0  # of a step, at which a simulator may take the velocity
OFFSET, MIX = 4.0, 6.0  # factors on the error of a velocity that has a zero, and of a mix
SLIGHT = 0.02  # of a position's motion: a state that explains less is no part of a mix
ROWS_FOR_WEIGHT = 8  # that an offset needs, and each state that a mix may have


class Link(NamedTuple):
    error: float
    position: str
    weights: tuple[tuple[str, float], ...]  # by state
    gain: float  # from their sum to the position's change
    zero: float = 0.0  # what a single velocity reads at rest

    @property
    def formula(self) -> str:
        parts = (f"{weight:g}*" * (weight != 1) + symbol(name) for name, weight in self.weights)
        return " + ".join(parts).replace("+ -", "- ")


def find_links(steps: Steps, mixable: Collection[str]) -> list[tuple[Link, str]]:
    """Independent ones, each with a state of its own: its velocity, or one that it can replace."""
    states, kept, rows = steps.space.states, list[Link](), list[list[float]]()
    for link in sorted(_links(steps, mixable)):
        weights = dict(link.weights)
        positions = {link.position, *(other.position for other in kept)}
        rates = {*weights, *(name for other in kept for name, _ in other.weights)}
        row = [weights.get(name, 0.0) for name in states]
        fresh = len(positions) > len(kept) and not positions & rates
        if fresh and np.linalg.matrix_rank([*rows, row]) > len(rows):
            kept, rows = [*kept, link], [*rows, row]
    if not kept:
        return []
    columns = linear_sum_assignment(np.log(np.abs(rows) + 1e-300), maximize=True)[1]
    return [(link, states[column]) for link, column in zip(kept, columns, strict=True)]


def _links(steps: Steps, mixable: Collection[str]) -> Iterator[Link]:
    """All that explain a state's changes."""
    span, states = min(max(len(steps) // 20, 1), 4), steps.space.states

    def summed(values: np.ndarray) -> np.ndarray:  # over several steps, sensor noise counts less
        return np.lib.stride_tricks.sliding_window_view(values, span, axis=0).sum(-1)

    changes, before, after = map(summed, (steps.changes, steps.before, steps.after))
    moving = np.flatnonzero(steps.changes.any(0)).tolist() if len(steps) >= 3 else []
    for position, share in itertools.product(moving, SHARES):
        moved, during = changes[:, position], before + share * (after - before)
        others = [i for i in moving if i != position and not steps.space.is_angle[i]]
        links, name = [], states[position]
        for i in others:
            (gain,), error = _regression(during[:, [i]], moved)
            links.append(Link(error, name, ((states[i], 1.0),), gain))
            if len(steps) >= ROWS_FOR_WEIGHT and moved.std() and during[:, i].std():
                design = during[:, [i]] - during[:, i].mean()
                (gain,), error = _regression(design, moved - moved.mean())
                zero = rounded(during[:, i].mean() - moved.mean() / (gain or np.inf))
                links.append(Link(OFFSET * error, name, ((states[i], 1.0),), gain, zero))
        mixed = np.array([i for i in others if states[i] in mixable], dtype=int)
        if 1 < len(mixed) <= len(steps) / ROWS_FOR_WEIGHT:
            parts = _regression(during[:, mixed], moved)[0] * during[:, mixed].std(0)
            if len(mixed := mixed[np.abs(parts) > SLIGHT * moved.std()]) > 1:
                gains, error = _regression(during[:, mixed], moved)
                gain = gains[np.abs(gains).argmax()]
                pairs = zip(mixed, gains / gain, strict=True)
                weights = tuple((states[i], rounded(weight, 3)) for i, weight in pairs)
                links.append(Link(MIX * error, name, weights, gain))
        yield from (link for link in links if link.gain and link.error < UNEXPLAINED)


def _regression(design: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, float]:
    """The weights, and the share of the values that they leave, which is never quite 0."""
    weights = np.linalg.lstsq(design, values)[0]
    left = np.linalg.norm(design @ weights - values) / (np.linalg.norm(values) + 1e-300)
    return weights, float(left) + 1e-4
