"""End stops, and the mechanics of the motion between them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch

from nuqups.discovery.steps import Steps, rounded
from nuqups.models.base import Trajectory
from nuqups.models.mechanics.fit import fit_mechanism
from nuqups.models.mechanics.mean import Mechanism
from nuqups.models.mechanics.model import MAX_COORDINATES
from nuqups.models.transitions import Transitions
from nuqups.problem.episode import Episode
from nuqups.problem.space import Space, embed
from nuqups.problem.stops import Path, between_contacts
from nuqups.problem.task import Ranges, Task
from nuqups.problem.window import Window

NEAR_STOP = 0.12  # of a position's range
CLEARANCE = 0.01  # of that range: a stop is put this far inside its contacts
FAR = 3.0  # ranges beyond the data, for the side on which no stop was met
MOST_ROWS, LEAST_RUN = 600, 30  # for a fit of mechanics
NEARLY_A_TURN = 6.0  # radians: an angle that has covered more has no stop
# Shares of the action's radius, of the longest move and of the range, for resting against a stop.
STRONG, STILL, PRESSED = 0.2, 0.01, 0.02
KNOCK = 4.0  # times the largest error of mechanics in free motion
JOLT, JOLTING = 3.0, 0.03  # times the mean acceleration, in this share of the steps: contacts


def has_contacts(steps: Steps, velocities: Mapping[str, str]) -> bool:
    """Whether one episode's accelerations often jump, with no jump of the action to explain it."""
    changes = steps.changes[:, [steps.space.index(name) for name in velocities.values()]]
    if not velocities or len(steps) < 3 / JOLTING:
        return False
    design, jumps = (
        np.c_[np.diff(steps.actions, axis=0), steps.changes[:-1]],
        np.diff(changes, axis=0),
    )
    missed = np.abs(jumps - design @ np.linalg.lstsq(design, jumps)[0])
    return bool((missed > JOLT * np.abs(changes).mean(0)).any(1).mean() > JOLTING)


def with_found_stops(task: Task, episodes: Sequence[Path], asked: Sequence[bool]) -> Task:
    """A trial that ended early may have run into a stop that the task does not name."""
    lengths = [len(actions) for (_, actions), own in zip(episodes, asked, strict=True) if own]
    if task.stops or not task.velocities or min(lengths, default=task.steps) >= task.steps:
        return task
    steps = Steps(task.space, [Episode(0.0, len(u), x, u) for x, u in episodes])
    stops = find_stops(steps, task.velocities)
    return replace(task, stops={name: (low, high) for name, (low, high) in stops.items()})


def find_stops(steps: Steps, velocities: Mapping[str, str]) -> dict[str, list[float]]:
    """Where a position is thrown back or stays, and mechanics cannot explain that."""
    stops = possible_stops(steps, velocities) | _resting_ends(steps, velocities)
    mechanism = free_mechanism(steps, steps.space, velocities, stops)[0] if stops else None
    if mechanism is None:
        return {}
    predicted = mechanism.flat_change(*_tensors(steps.before, steps.actions))
    missed = np.abs(steps.changes - predicted.numpy())
    touching = {}
    for name, (low, high) in stops.items():
        places = np.stack([steps.before, steps.after])[..., steps.space.index(name)]
        touching[name] = ((places <= low) | (places >= high)).any(0)
    free = ~np.any(list(touching.values()), 0)
    for name, rows in touching.items():
        rate = steps.space.index(velocities[name])
        own, usual = missed[:, rate], steps.changes[:, rate].std()
        least = max(KNOCK * np.quantile(own[free], 0.99), usual) if free.any() else math.inf
        if own[rows].max(initial=0.0) < least:
            del stops[name]
    return stops


def _resting_ends(steps: Steps, velocities: Mapping[str, str]) -> dict[str, list[float]]:
    """The ends of its range at which a position has long stood still under a strong action."""
    pushing, ends = (np.abs(steps.space.unit_action(steps.actions)) > STRONG).any(1), {}
    for name in (name for name in velocities if not _turns(steps, name)):
        index = steps.space.index(name)
        places, moves = steps.after[:, index], np.abs(steps.changes[:, index])
        low, span = places.min(), np.ptp(places) + 1e-300
        shares = (places[pushing & (moves < STILL * moves.max())] - low) / span
        sides = [shares[shares < PRESSED], 1 - shares[shares > 1 - PRESSED]]
        gaps = [np.median(own) + CLEARANCE if len(own) >= LEAST_RUN else -FAR for own in sides]
        if max(gaps) > 0:
            ends[name] = [rounded(low + span * share) for share in (gaps[0], 1 - gaps[1])]
    return ends


def _turns(steps: Steps, name: str) -> bool:
    """Whether it is an angle that may go all the way round."""
    space, index = steps.space, steps.space.index(name)
    return space.is_angle[index] and (
        name not in space.angles or np.ptp(steps.states[:, index]) > NEARLY_A_TURN
    )


def free_mechanism(
    steps: Steps, space: Space, velocities: Mapping[str, str], stops: Ranges
) -> tuple[Mechanism | None, float]:
    """Fitted in `space` to the steps clear of the stops, with the mean log of its errors' sd."""
    if len(velocities) > MAX_COORDINATES:
        return None, math.inf
    whole = [(np.asarray(e.observations), np.asarray(e.actions)) for e in steps.episodes]
    pieces = between_contacts(steps.space, stops, whole)
    data = Transitions.of(space, [_tensors(*piece) for piece in _first_steps(pieces)])
    try:
        fitted = fit_mechanism(Task(space, 1, velocities=velocities), data, Window(space))
    except torch.linalg.LinAlgError:
        return None, math.inf
    return (fitted.mechanism, fitted.error) if math.isfinite(fitted.error) else (None, math.inf)


def _first_steps(pieces: list[Path]) -> list[Path]:
    """A share of the rows from the start of each, since a system that is held shows little."""
    most = max(MOST_ROWS // len(pieces), LEAST_RUN)
    return [(x[: most + 1], u[:most]) for x, u in pieces[: MOST_ROWS // LEAST_RUN]]


def _tensors(states: np.ndarray, actions: np.ndarray) -> Trajectory:
    return torch.tensor(states, device="cpu"), torch.tensor(actions, device="cpu")


def possible_stops(steps: Steps, velocities: Mapping[str, str]) -> dict[str, list[float]]:
    """Where, near an end of its range, a position is thrown back by an unexplained force."""
    space, stops = steps.space, {}
    rates = [space.index(name) for name in velocities.values()]
    inputs = np.column_stack([embed(steps.before, space.is_angle), steps.actions])
    inputs = np.column_stack([inputs, steps.before[:, rates] ** 2])
    for name, rate in zip(velocities, rates, strict=True):
        index = space.index(name)
        low, high = steps.states[:, index].min(), steps.states[:, index].max()
        old, new = (
            (x[:, index] - low) / (high - low + 1e-300) for x in (steps.before, steps.after)
        )
        edges = np.minimum(old, new), np.maximum(old, new)
        inner = (edges[0] > NEAR_STOP) & (edges[1] < 1 - NEAR_STOP)
        design = np.column_stack([inputs, old**0, old**2, old**3])
        if _turns(steps, name) or inner.sum() < 4 * design.shape[1]:
            continue
        design, pushed = design / (np.abs(design).max(0) + 1e-300), steps.changes[:, rate]
        missed = pushed - design @ np.linalg.lstsq(design[inner], pushed[inner])[0]
        missed *= np.sign(steps.changes[:, index] @ steps.after[:, rate])
        large = max(3 * np.abs(missed[inner]).max(), pushed[inner].std())
        below = edges[0][(missed > large) & (edges[0] <= NEAR_STOP)]
        above = edges[1][(missed < -large) & (edges[1] >= 1 - NEAR_STOP)]
        if len(below) or len(above):
            shares = below.max(initial=-FAR) + CLEARANCE, above.min(initial=1 + FAR) - CLEARANCE
            stops[name] = [rounded(low + share * (high - low)) for share in shares]
    return stops
