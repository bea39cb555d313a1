"""Angles that never wrap: the positions with which, as angles, mechanics explains the data best."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize_scalar

from nuqups.discovery.circles import usual_turn
from nuqups.discovery.contacts import free_mechanism, possible_stops
from nuqups.discovery.steps import Steps, rounded
from nuqups.models.mechanics.model import MAX_COORDINATES
from nuqups.problem.task import Ranges

LEAST_ROWS = 30
HILL = 0.9  # of a turn: less of a lone position's wave may be a hill, and no circle
SWINGS = 0.12, 12.0  # the turns that an angle may have spanned; with less, a length serves as well
# What an angle must gain, in the mean log of the errors' sd: in radians or degrees, and otherwise.
USUAL, UNUSUAL = 0.1, 0.4
POWERS = 0.9  # a turn of unusual length is tried if its waves leave this share of powers' error
EXACT = 0.005  # of the accelerations: smaller errors tell no fit from another
REFINEMENTS = 7

Turns = Mapping[str, float]  # the length of a whole turn, by position


def find_periods(steps: Steps, velocities: Mapping[str, str], names: list[str]) -> Turns:
    """Among the positions `names`. All likely ones begin as angles, and each must earn it."""
    if not names or len(steps) < LEAST_ROWS or len(velocities) > MAX_COORDINATES:
        return {}
    stops = possible_stops(steps, velocities)
    known: dict[tuple[tuple[str, float], ...], float] = {}

    def error(turns: Turns) -> float:
        if (key := tuple(sorted(turns.items()))) not in known:
            known[key] = _mechanical_error(steps, velocities, turns, stops)
        return known[key] + sum(USUAL if t in (math.tau, 360) else UNUSUAL for t in turns.values())

    spans = {name: np.ptp(steps.states[:, steps.space.index(name)]) for name in names}
    usual = {
        name: [turn for turn in (math.tau, 360.0) if SWINGS[0] < span / turn < SWINGS[1]]
        for name, span in spans.items()
    }
    best = {name: turns[0] for name, turns in usual.items() if turns}
    for name in names:
        others = {other: turn for other, turn in best.items() if other != name}
        if usual[name]:
            best = min([others, *(others | {name: turn} for turn in usual[name])], key=error)
    for name in names:
        if not (guess := _guessed_turn(steps, velocities, name)):
            continue
        if len(velocities) == 1 and spans[name] < HILL * guess:
            best = {n: turn for n, turn in best.items() if usual_turn(guess, 0.2) == turn}
            continue
        if abs(guess / best.get(name, math.inf) - 1) < 0.03:
            continue
        if error(best | {name: guess}) < error(best) + UNUSUAL:
            turn = minimize_scalar(
                lambda turn, name=name, best=best: error(best | {name: turn}),
                bounds=(0.7 * guess, 1.4 * guess),
                options={"maxiter": REFINEMENTS},
            ).x
            best = min(best, best | {name: usual_turn(rounded(turn), 0.03)}, key=error)
    return best


def _mechanical_error(
    steps: Steps, velocities: Mapping[str, str], turns: Turns, stops: Ranges
) -> float:
    """A position's unit does not enter it, since only the velocities' errors count."""
    old = steps.space
    units = {name: [0.0, turn / math.tau] for name, turn in turns.items()}
    space = replace(old, angles=[*old.angles, *turns], calibration={**old.calibration, **units})
    sizes = steps.changes[:, [old.index(name) for name in velocities.values()]].std(0)
    floor = np.log(EXACT * sizes + 1e-300).mean()
    return float(np.logaddexp(free_mechanism(steps, space, velocities, stops)[1], floor))


def _guessed_turn(steps: Steps, velocities: Mapping[str, str], name: str) -> float | None:
    """By regression of its own acceleration on one wave, which may also scale the pushes."""
    index, rate = steps.space.index(name), steps.space.index(velocities[name])
    rows = slice(None, None, math.ceil(len(steps) / 1000))
    middle, wanted = (steps.before + steps.changes / 2)[rows], steps.changes[rows, rate]
    place = middle[:, index] - middle[:, index].mean()
    factors = np.column_stack([np.ones(len(place)), steps.actions[rows]])

    def error(*shapes: np.ndarray) -> float:
        design = np.column_stack(
            [middle[:, rate], factors, *(factors * s[:, None] for s in shapes)]
        )
        design = design / (np.abs(design).max(0) + 1e-300)
        return float(np.std(design @ np.linalg.lstsq(design, wanted)[0] - wanted))

    turns = np.ptp(place) * np.geomspace(1 / SWINGS[1], 3, 80)
    errors = [error(np.sin(phase), np.cos(phase)) for phase in math.tau * place / turns[:, None]]
    return turns[np.argmin(errors)] if min(errors) < POWERS * error(place, place**2) else None
