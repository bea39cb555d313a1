"""What in a log contradicts the task."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nuqups.agents.base import Trial
from nuqups.errors import InputError
from nuqups.logs.episodes import Piece, Reading
from nuqups.problem.arrays import wrap
from nuqups.problem.excitation import is_one_sine
from nuqups.problem.real_starts import far_from_start
from nuqups.problem.task import Task

MAX_STEPS = 20_000  # that are looked at
MIN_STEPS = 12  # fewer show nothing
PAST = 2  # earlier steps that show whether an action is feedback
DEGREE = math.pi / 180


class Steps:
    """The first steps of a log, by state."""

    def __init__(self, task: Task, pieces: Sequence[Piece]) -> None:
        space, paths, actions, left = task.space, [], [], MAX_STEPS
        for piece in pieces:
            if left > 0:
                paths.append(space.state(piece.observations[: left + 1]))
                actions.append(piece.actions[:left])
                left -= len(piece.actions)
        self.before = np.concatenate([path[:-1] for path in paths])
        self.after = np.concatenate([path[1:] for path in paths])
        self.actions = np.concatenate(actions)
        self.changes = space.difference(self.after, self.before)
        self.piece = np.repeat(np.arange(len(actions)), list(map(len, actions)))
        self.followed = np.flatnonzero(np.diff(self.piece) == 0)  # by another of the same piece

    def __len__(self) -> int:
        return len(self.actions)


def _unexplained(targets: np.ndarray, *inputs: np.ndarray) -> np.ndarray:
    """The variance of each target that a linear fit on the inputs leaves."""
    design = np.column_stack(inputs)
    design = (design - design.mean(0)) / (design.std(0) + 1e-300)
    centred = targets - targets.mean(0)
    left = centred - design @ np.linalg.lstsq(design, centred, rcond=1e-9)[0]
    spare = len(left) - design.shape[1] - 1
    variance = np.square(left).sum(0) / spare if spare > design.shape[1] else centred.var(0)
    return variance + 1e-12 * centred.var(0) + 1e-300


def refuse_degrees(task: Task, reading: Reading) -> None:
    """Angles are radians. A column whose unit was stated is taken at its word."""
    steps = Steps(task, reading.pieces) if task.space.angles else None
    for name in task.space.angles:
        if steps is None or name not in task.space.states or name in reading.table.units:
            continue
        if evidence := _degrees(task, reading, steps, name):
            spin = f", {task.velocities[name]}: deg/s" if name in task.velocities else ""
            raise InputError(
                f"{reading.table.source}, column {reading.table.headers[name]!r} is under "
                f"task.angles, so it must be in radians, but {evidence}. If it is in degrees, set "
                f"task.columns: {{{name}: deg{spin}}}. If it is in radians, {{{name}: rad}}"
            )


def _degrees(task: Task, reading: Reading, steps: Steps, name: str) -> str | None:
    index = task.space.index(name)
    angle, moves = steps.before[:, index], steps.after[:, index] - steps.before[:, index]
    reach = f"it runs from {angle.min():.4g} to {angle.max():.4g}"
    home = 0.0 if task.start is None else task.start.mean[index]
    if abs(home) > 0.2 and abs(angle[0] * DEGREE / home - 1) < 0.1:
        return f"it starts at {angle[0]:.4g}, where task.start has {home:.4g}"
    if reading.in_seconds and name in task.velocities:
        fit, factor = _velocity_fit(task, steps, name, reading.period)
        if fit > 0.8 and 0.8 < factor * DEGREE < 1.25:
            return f"it moves {factor:.0f} times as far as its velocity says"
    if np.ptp(angle) < 2.1 * math.pi:
        return None
    leaps = np.abs(moves) > math.pi
    if leaps.sum() >= max(2, 0.05 * len(moves)) or (np.abs(np.abs(moves) - 360) < 30).any():
        return f"{reach}, by up to {np.abs(moves).max():.3g} in one step"
    # A body that turns many times feels the same forces at each turn.
    rows, turned = steps.followed, np.abs(moves).sum()
    if len(rows) < 2 * MIN_STEPS or turned < 1.2 * np.ptp(angle) or np.ptp(angle) > 720:
        return None
    speed = task.space.index(task.velocities[name]) if name in task.velocities else None
    pull = np.diff(moves)[rows] if speed is None else steps.changes[rows + 1, speed]
    others = np.delete(steps.before, index, 1)[rows + 1], moves[rows]
    known = *others, steps.actions[rows], steps.actions[rows + 1]
    here = angle[rows + 1]
    radians = _unexplained(pull, *known, np.sin(here), np.cos(here))
    degrees = _unexplained(pull, *known, np.sin(here * DEGREE), np.cos(here * DEGREE))
    return (
        f"{reach}, and what drives it does not repeat every 2π" if 4 * degrees < radians else None
    )


def _velocity_fit(
    task: Task, steps: Steps, position: str, period: float | None
) -> tuple[float, float]:
    """How well a position's motion follows its velocity, and by what factor."""
    place, speed = task.space.index(position), task.space.index(task.velocities[position])
    moves = steps.after[:, place] - steps.before[:, place]
    if task.space.is_angle[place] and np.ptp(steps.before[:, place]) < 2.1 * math.pi:
        moves = wrap(moves)
    speeds = (steps.before[:, speed] + steps.after[:, speed]) / 2 * (period or 1.0)
    width = max(1, min(5, len(moves) // MIN_STEPS))  # a sum of steps has less noise
    moves, speeds = (np.convolve(values, np.ones(width), "valid") for values in (moves, speeds))
    product = float(moves @ speeds)
    sizes = float(np.linalg.norm(moves) * np.linalg.norm(speeds)) + 1e-300
    return product / sizes, product / (float(speeds @ speeds) + 1e-300)


def ran_trial(plan: Trial, steps: int, piece: Piece) -> bool:
    """Whether the logged actions are the trial's, from its first step on."""
    logged, space = piece.actions[: min(steps, 100)], plan.controller.space
    seen, radius = piece.observations[: len(logged)], np.array(space.action_radius)
    # A rig that plays excitation.csv has no guard.
    for form in (plan, replace(plan, guard=None)):
        asked = np.array([form.act(observation, step) for step, observation in enumerate(seen)])
        # A measured action is noisy, and may lag.
        allowed = np.maximum(asked.std(0) / 2, 0.05 * radius)
        errors = [logged - asked] + [logged[1:] - asked[:-1]] * (len(logged) > 2)
        if any((_rms(error) <= allowed).all() for error in errors):
            return True
    # A policy that remembers its actions can blow a log's rounding up, unless it follows the log.
    moves = np.diff(logged, axis=0, prepend=logged[:1])
    return bool((_rms(plan.replayed(seen, logged) - logged) < _rms(moves) / 4).all())


def _rms(values: np.ndarray) -> np.ndarray:
    return np.sqrt(np.square(values).mean(0))


class Breach(NamedTuple):
    """Where a piece of a log first passes a limit."""

    state: str
    step: int
    row: int
    final: bool  # it also ends past one


def breach(task: Task, reading: Reading, piece: Piece) -> Breach | None:
    """A log's last reading counts as it was read, glitch or not: a rig would stop on it."""
    table, last, row = reading.table, piece.recorded[-1], piece.rows[-1]
    if row == reading.end:
        last, row = (
            np.array([table.columns[n][-1] for n in task.space.observations]),
            table.rows[-1],
        )
    final = task.outside(last) or task.outside(piece.observations[-1])
    beyond = task.beyond(piece.observations[1:]).items()
    if firsts := [(int(past.argmax()) + 1, name) for name, past in beyond if past.any()]:
        step, name = min(firsts)
        return Breach(name, step, piece.rows[step], final is not None)
    return None if final is None else Breach(final, len(piece.actions), row, True)


def contradictions(task: Task, reading: Reading, asked: bool) -> list[str]:
    """`asked` says that the log begins with a trial of this run."""
    steps = Steps(task, reading.pieces)
    found = list(_starts(task, reading, steps, asked))
    if len(steps) >= MIN_STEPS:
        found += [*_dead_sensors(task, reading, steps, asked), *_velocities(task, reading, steps)]
        found += _late_actions(task, steps)
        if all(is_one_sine(piece.actions) for piece in reading.pieces):
            found.append(
                "the action is a single sine, so this log cannot show the dynamics at any other "
                "frequency. Add steps or noise to it."
            )
        if (np.ptp(steps.actions, axis=0) > task.space.action_radius).all():  # it was pushed hard
            found += _target(task, reading)
    return found


def _dead_sensors(task: Task, reading: Reading, steps: Steps, asked: bool) -> Iterator[str]:
    space = task.space
    changed = np.ptp(steps.actions, axis=0) > 0
    for name in () if asked else np.array(space.actions)[~changed]:
        yield f"{name} never changes, so this log cannot show what it does."
    if not changed.any():
        return
    for index, name in enumerate(space.states):
        moving = np.flatnonzero(steps.changes[:, index])
        value = steps.after[-1, index]
        matters = name in (*(task.target or ()), *task.velocities, *task.velocities.values())
        drawn = task.start is not None and task.start.sd[index] > 0 and not matters  # a goal, say
        if not len(moving) and not (drawn and not far_from_start(task, steps.after[-1:])[0, index]):
            yield f"{name} stays at {value:.6g} whatever the action: is its sensor dead?"
        elif len(moving) > MIN_STEPS and len(moving) > 0.7 * (since := moving[-1] + 1):
            frozen = len(steps) - since > max(MIN_STEPS, len(steps) / 5)
            if frozen and np.ptp(steps.actions[since:]) > np.ptp(steps.actions) / 2:
                row = np.concatenate([piece.rows[:-1] for piece in reading.pieces])[since]
                yield f"{name} stays at {value:.6g} from row {row} on: is its sensor dead?"
        if len(moving) > 4 * MIN_STEPS and name in (task.target or ()) and _is_noise(steps, index):
            yield f"{name} shows only noise, whatever the action: is its sensor dead?"


def _is_noise(steps: Steps, index: int) -> bool:
    values = (steps.before + steps.changes)[:, index]  # an encoder's wrap is no jump
    past = [np.roll(steps.before, lag, 0) for lag in range(len(steps) // 40 + 1)[:8]]
    return bool(_unexplained(values, *past, steps.actions) > 0.9 * values.var())


def _starts(task: Task, reading: Reading, steps: Steps, asked: bool) -> Iterator[str]:
    if task.start is None or not any(piece.begins for piece in reading.pieces):
        return
    firsts = task.space.state(np.stack([p.observations[0] for p in reading.pieces if p.begins]))
    far = far_from_start(task, firsts, steps.before, steps.changes).all(0)
    for index in np.flatnonzero(far):
        real, declared = np.median(firsts[:, index]), task.start.mean[index]
        name = task.space.states[index]
        sequel = "" if asked else " If trials start there too, correct it."
        yield f"{name} starts at {real:.4g}, far from task.start's {declared:.4g}.{sequel}"


def _velocities(task: Task, reading: Reading, steps: Steps) -> Iterator[str]:
    for position, velocity in task.velocities.items():
        index = task.space.index(position)
        noise = np.abs(np.diff(steps.changes[:, index])).mean()
        if np.ptp(steps.before[:, index]) <= 10 * noise:
            continue  # it hardly moved
        fit, factor = _velocity_fit(task, steps, position, reading.period)
        if fit < -0.7:
            yield f"{velocity} has the opposite sign to the motion of {position}."
        elif fit < 0.7:
            yield f"{velocity} is not the velocity of {position}: they correlate by {fit:.2f}."
        elif fit > 0.9 and reading.period and not 0.7 < factor < 1.4:
            clock = "" if reading.in_seconds else ", or is the time not in seconds"
            yield (
                f"{position} moves {factor:.3g} times as far as its velocity {velocity} says: "
                f"are they in different units{clock}?"
            )


def _late_actions(task: Task, steps: Steps) -> Iterator[str]:
    """Under feedback the next action reveals the step that led to it, without being its cause.

    The two cannot be told apart, so only an action that ignores the observations is judged.
    """
    rows = steps.followed[steps.followed >= PAST]
    rows = rows[steps.piece[rows - PAST] == steps.piece[rows]]
    if len(rows) < MIN_STEPS:
        return
    states, changes = steps.before[rows], steps.changes[rows]
    now, following = steps.actions[rows], steps.actions[rows + 1]
    as_logged = _unexplained(changes, states, now)
    with_both = _unexplained(changes, states, now, following)
    acted = [steps.actions[rows - back] for back in range(PAST + 1)]
    seen = [steps.before[rows - back] for back in range(PAST + 1)]
    surprise, spread = _unexplained(following, *acted, *seen), following.var(0)
    # A test signal is held, or large and random, and the observations help nothing to predict it.
    large = spread > np.square(task.space.action_radius) / 16
    signal = ((following == now).mean(0) > 0.3) | (large & (surprise > 0.8 * spread))
    signal &= surprise > 0.8 * _unexplained(following, *acted)
    feedback = ~signal | (_unexplained(following, steps.after[rows]) < 0.05 * spread)
    for index, name in enumerate(task.space.actions):
        shifted = np.where(np.arange(now.shape[1]) == index, following, now)
        as_late = _unexplained(changes, states, shifted)
        gains = as_logged / as_late
        # If it is late, the action of a step's own row adds nothing.
        explained = (gains > 2.5) & (as_late < 1.2 * with_both)
        if not feedback[index] and explained.any() and gains.min() > 0.7:
            yield (
                f"{name} seems logged one row late: each step follows the action in the row that "
                f"ends it. If so, withdraw the log and set task.columns: {{{name}: {{late: 1}}}}."
            )


def _target(task: Task, reading: Reading) -> Iterator[str]:
    states = task.space.state(np.concatenate([piece.observations for piece in reading.pieces]))
    for name, value in (task.target or {}).items():
        index = task.space.index(name)
        low, high = states[:, index].min(), states[:, index].max()
        gap = max(low - value, value - high)
        if not task.space.is_angle[index] and gap > 3 * (high - low) > 0:
            yield (
                f"the target of {name}, {value:.4g}, is far outside this log's {low:.4g} to "
                f"{high:.4g}: are they in the same unit?"
            )
