"""Observations that stand for angles: sine and cosine pairs, and values that wrap round."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nuqups.discovery.steps import rounded

LEAST_ROWS, LEAST_FOR_CENTRE = 4, 12
# The most that points may stray from an ellipse, as a share of how far they travel round it.
STRAY, STRAY_WITH_CENTRE = 0.05, 1e-3
JUMP = 0.7  # of a value's range: a step this long went round the back


class Ellipse(NamedTuple):
    stray: float
    columns: tuple[int, int]
    centres: tuple[float, float]
    radii: tuple[float, float]


def find_ellipses(observations: np.ndarray, columns: Sequence[int]) -> list[Ellipse]:
    """The pairs of columns that stay on an ellipse, each column in one at most."""
    if len(observations) < LEAST_ROWS:
        return []
    found = [_ellipse(observations, pair) for pair in itertools.combinations(columns, 2)]
    kept: list[Ellipse] = []
    for ellipse in sorted(filter(None, found)):
        if not any(set(ellipse.columns) & set(other.columns) for other in kept):
            kept.append(ellipse)
    return sorted(kept, key=lambda ellipse: ellipse.columns)


def _ellipse(observations: np.ndarray, pair: tuple[int, int]) -> Ellipse | None:
    points = observations[:, pair]

    def candidate(centres: np.ndarray, radii: np.ndarray) -> Ellipse:
        squares = ((points - centres) / radii) ** 2
        stray = np.sqrt(np.mean((squares.sum(1) - 1) ** 2)) / (squares.std(0).min() + 1e-300)
        digits = (tuple(rounded(value, 7) for value in values) for values in (centres, radii))
        return Ellipse(stray if np.isfinite(stray) else math.inf, pair, *digits)  # type: ignore[arg-type]

    size, middle, spread = np.abs(points).max(0), points.mean(0), points.std(0)
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        unit = candidate(np.zeros(2), np.ones(2))
        weights = np.linalg.lstsq((points / size) ** 2, np.ones(len(points)))[0]
        scaled = candidate(np.zeros(2), size / np.sqrt(weights))
        best = unit if unit.stray < 3 * scaled.stray + 1e-3 else scaled
        if best.stray > STRAY_WITH_CENTRE and len(points) >= LEAST_FOR_CENTRE:
            z = (points - middle) / spread
            a, b, c, d, e = np.linalg.svd(np.c_[z**2, z, z[:, 0] ** 0], full_matrices=False)[2][-1]
            centres = -np.array([c / a, d / b]) / 2
            radii = np.sqrt((centres**2 @ [a, b] - e) / np.array([a, b]))
            moved = candidate(middle + spread * centres, spread * radii)
            if moved.stray < min(STRAY_WITH_CENTRE, best.stray / 10):
                return moved
    few = len(points) < LEAST_FOR_CENTRE and best is not unit  # two radii fit any short arc
    return best if best.stray < (STRAY_WITH_CENTRE if few else STRAY) else None


def find_turn(paths: Sequence[np.ndarray]) -> float | None:
    """The length of a whole turn, if a value jumps from one end of its range to the other."""
    span, turns = np.ptp(np.concatenate(paths)), []
    changes = [np.diff(path) for path in paths]
    sizes = np.abs(np.concatenate(changes)) / span
    if np.mean(sizes > JUMP) > 0.3 or ((sizes > 0.45) & (sizes <= JUMP)).any():
        return None
    for change in changes:
        for step in np.flatnonzero(np.abs(change[1:-1]) > JUMP * span) + 1:
            around = change[[step - 1, step + 1]]
            if (around * change[step] < 0).all() and np.abs(around).max() < JUMP * span:
                turns.append(abs(change[step] - around.mean()))
    return usual_turn(float(np.median(turns)), 0.02) if turns else None


def usual_turn(turn: float, tolerance: float) -> float:
    """In radians, degrees or revolutions, if it is near one of those."""
    near = (usual for usual in (math.tau, 360.0, 1.0) if abs(turn / usual - 1) < tolerance)
    return next(near, rounded(turn))
