"""From a log to episodes: split where time breaks, and at the run's rate."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from nuqups.errors import InputError, require
from nuqups.logs import timing
from nuqups.logs.arrays import from_arrays, read_npz
from nuqups.logs.headers import Layout, setpoint_of
from nuqups.logs.table import Table, lacks_cell, row_list
from nuqups.logs.text import Text
from nuqups.problem.columns import parse_columns
from nuqups.problem.glitches import bridged, find_glitches, whole_pieces
from nuqups.problem.task import Task

ACTION_SLACK = 0.05  # of the range: a measured action may overshoot its limit by this much
MAX_GUESSED = 0.2  # of a column's cells

Log = str | PathLike[str] | Mapping[str, Any]
Opened = Text | tuple[str, Mapping[str, Any]]  # arrays come with the name of their source


@dataclass(frozen=True)
class Piece:
    rows: np.ndarray  # (T + 1,): where its observations are in the log
    observations: np.ndarray  # with glitches bridged, for checks and rewards
    actions: np.ndarray
    begins: bool  # false where it only goes on after a gap
    recorded: np.ndarray  # the observations as they were read, which is how they are stored

    def part(self, rows: slice, begins: bool) -> "Piece":
        kept = self.rows[rows]
        actions = self.actions[rows][: len(kept) - 1]
        return Piece(kept, self.observations[rows], actions, begins, self.recorded[rows])


@dataclass
class Reading:
    table: Table
    pieces: list[Piece]
    period: float | None  # None for a log without a clock
    in_seconds: bool  # whether the period's unit is known
    findings: list[str] = field(default_factory=list)  # glitches, and what contradicts the task
    end: int = 0  # the last row that a piece holds

    def setpoints(self, piece: Piece, names: Sequence[str], planned: np.ndarray) -> np.ndarray:
        """(T + 1, S), from the log's own columns where it has them.

        `planned` has a row for each step from the first piece's start, and its last is held.
        """
        rows = np.searchsorted(self.table.rows, piece.rows)
        since = rows - np.searchsorted(self.table.rows, self.pieces[0].rows[0])
        first = round(since[0] * (len(rows) - 1) / (rows[-1] - rows[0]))  # it may be resampled
        values = planned[(first + np.arange(len(rows))).clip(0, len(planned) - 1)]
        for index, name in enumerate(names):
            if (column := self.table.columns.get(setpoint_of(name))) is not None:
                logged = column[rows]
                logged[-1] = logged[-2] if np.isnan(logged[-1]) else logged[-1]
                values[:, index] = np.where(np.isnan(logged), values[:, index], logged)
        return values


def open_log(log: Log) -> Opened:
    if not isinstance(log, str | PathLike):
        require(hasattr(log, "keys"), f"a log is a file or a dict of arrays, not {log!r:.60}")
        return "the arrays", dict(log)
    path = Path(log).expanduser()
    return (str(path), read_npz(path)) if path.suffix.lower() == ".npz" else Text(path)


def layout_of(task: Task) -> Layout:
    space = task.space
    names = [*space.observations, *space.actions]
    turning = [name for name, angle in zip(space.states, space.is_angle, strict=True) if angle]
    spins = [task.velocities[name] for name in turning if name in task.velocities]
    columns = parse_columns(task.columns, space.observations, space.actions)
    angular = [*turning, *spins, *map(setpoint_of, turning)]
    optional = [*space.actions, *map(setpoint_of, task.setpoints)]
    return Layout(names, columns, task.time, angular, optional, commanded=list(task.setpoints))


def read_log(
    log: Opened,
    task: Task,
    period: float | None = None,
    answers_trial: bool = False,
) -> Reading:
    """`period` is the run's, if it has one yet."""
    space, layout = task.space, layout_of(task)
    table = log.table(layout) if isinstance(log, Text) else from_arrays(*log, layout)
    require(len(table.rows) > 1, f"{table.source}, row {table.rows[0]}: an episode needs two rows")
    _drop_repeats(table)
    try:
        clock, fresh, broken = _breaks(table, period)
    except InputError:
        if table.short:  # the likelier cause
            raise lacks_cell(table.source, table.rows[table.short[0]]) from None
        raise
    observations, actions = table.stacked(space.observations), table.stacked(space.actions)
    parted = fresh | np.any(list(broken.values()), 0)
    ends = np.append(parted, True)
    _refuse_short_rows(table, ends, observations, actions)
    actions = _applied(table, task, actions, ends, timed=clock is not None)
    broken["the action before is empty"] = np.isnan(actions[:-1]).any(1) & ~parted
    parted |= broken["the action before is empty"]

    wild, jumps = find_glitches(task, observations, actions, parted)
    likely = bridged(task, np.where(wild, math.nan, observations), actions, parted)
    recorded = np.where(wild, observations, likely)
    findings = _describe_repairs(table, task, observations, likely, wild)
    broken["a position leaps"] = jumps
    timing.describe_breaks(table, broken)
    spans = whole_pieces(likely, parted | jumps)
    _note_unused(table, task, spans, observations)
    episode = np.append(0, fresh.cumsum())[[first for first, _ in spans]]
    pieces = [
        Piece(table.rows[a:b], likely[a:b], actions[a : b - 1], bool(begins), recorded[a:b])
        for (a, b), begins in zip(spans, np.diff(episode, prepend=-1), strict=True)
    ]
    own = None if clock is None else timing.seconds(clock, period)
    in_seconds = clock is not None and (clock.in_seconds or period is not None)
    reading = Reading(table, pieces, own, in_seconds, findings)
    if clock is not None and own is not None and period is not None:
        if not timing.agree(own, period, clock.slack):
            _resample(reading, task, own, period, clock.in_seconds)
    elif answers_trial and len(pieces) == 1:
        _thin_out(reading, task)
    reading.end = reading.pieces[-1].rows[-1]
    return reading


def _drop_repeats(table: Table) -> None:
    """A logger that polls faster than its source writes a row twice, time and all."""
    if table.clock is None or not (still := np.diff(table.clock.times) == 0).any():
        return
    columns = [*table.columns.values(), *table.labels.values()]
    twice = still & np.all([np.diff(column) == 0 for column in columns], 0)
    if (still & ~twice).mean() > 0.02 or twice.all() or not twice.any():
        return  # the clock is too coarse to tell a repeat from a system at rest
    table.notes.append(f"Skipped {row_list(table.rows[1:][twice])} (the row above again).")
    table.keep(np.append(True, ~twice))


def _breaks(
    table: Table, period: float | None
) -> tuple[timing.Timing | None, np.ndarray, dict[str, np.ndarray]]:
    """The clock, the steps after which a trial begins, and all that are no steps, by cause."""
    fresh = np.zeros(len(table.rows) - 1, bool)
    broken = {"": fresh.copy()}
    for header, labels in table.labels.items():
        changes = np.diff(labels) != 0
        if changes.all():
            table.notes.append(f"Column {header!r} changes in every row, so it marks no episodes.")
        else:
            broken[f"{header!r} changes"] = changes & ~fresh
            fresh |= changes
    clock = table.clock and timing.read_clock(table, table.clock, fresh, period)
    if clock:
        broken["time restarts"], broken["time jumps"] = clock.restarts, clock.gaps
        return clock, fresh | clock.restarts, broken
    # With no clock to go by, a line of text may stand for a restart or for lost rows.
    interrupted = np.isin(np.arange(1, len(table.rows)), table.resumed)
    if interrupted.mean() <= MAX_GUESSED:
        broken["after a line of text"] = interrupted & ~fresh
    return None, fresh, broken


def _refuse_short_rows(
    table: Table, ends: np.ndarray, observations: np.ndarray, actions: np.ndarray
) -> None:
    """Only a logger that leaves the action off each episode's last row may write such rows."""
    habit = np.isnan(actions[:-1][ends[:-1]]).mean() > 0.5 if ends[:-1].any() else False
    for row in table.short:
        last = ends[row] and not ends[row - 1] and (habit or row == len(ends) - 1)
        if not (last and np.isfinite(observations[row]).all() and np.isnan(actions[row]).all()):
            raise lacks_cell(table.source, table.rows[row])


def _applied(
    table: Table, task: Task, actions: np.ndarray, ends: np.ndarray, timed: bool
) -> np.ndarray:
    """Within the limits. An empty cell stays NaN, unless the action was held across it."""
    space = task.space
    actions = np.where(ends[:, None], math.nan, actions)  # these have no outcome
    applied = actions.clip(space.low, space.high)
    slack = 2 * ACTION_SLACK * np.array(space.action_radius)
    for row, column in np.argwhere(np.abs(actions - applied) > slack)[:1]:
        raise InputError(
            f"{table.at(space.actions[column], row)}: {actions[row, column]:g} is far "
            f"outside the limits [{space.low[column]:g}, {space.high[column]:g}]"
        )
    empty = np.isnan(applied) & ~ends[:, None]
    for column in np.flatnonzero(empty.mean(0) > MAX_GUESSED).tolist():
        raise table.lacks_number(space.actions[column], int(empty[:, column].argmax()))
    held = empty[1:-1] & (applied[:-2] == applied[2:]) & timed
    applied[1:-1][held] = applied[2:][held]
    if held.any():
        rows = row_list(table.rows[1:-1][held.any(1)])
        table.notes.append(f"Filled the empty action in {rows}, as it is the same either side.")
    return applied


def _describe_repairs(
    table: Table, task: Task, read: np.ndarray, likely: np.ndarray, glitches: np.ndarray
) -> list[str]:
    findings = []
    for column, name in enumerate(task.space.observations):
        empty, header = np.isnan(read[:, column]), table.headers[name]
        filled = empty & np.isfinite(likely[:, column])
        if filled.mean() > MAX_GUESSED:
            raise table.lacks_number(name, int(empty.argmax()))
        if filled.any():
            rows = row_list(table.rows[filled])
            table.notes.append(f"Filled the empty {header!r} in {rows} from the rows about it.")
        if len(wild := np.flatnonzero(glitches[:, column] & ~empty)):
            rows, was = row_list(table.rows[wild]), read[wild[0], column]
            findings.append(f"{header!r} has a glitch in {rows}: {was:.6g} is given no weight.")
    return findings


def _note_unused(
    table: Table, task: Task, spans: list[tuple[int, int]], observations: np.ndarray
) -> None:
    if not spans:
        for row, column in np.argwhere(np.isnan(observations))[:1]:
            raise table.lacks_number(task.space.observations[column], row)
        raise InputError(f"{table.source}, row {table.rows[0]}: an episode needs two rows")
    unused = np.ones(len(table.rows), bool)
    for first, end in spans:
        unused[first:end] = False
    if unused.any():
        table.notes.append(f"Skipped {row_list(table.rows[unused])} (part of no whole step).")


def _resample(reading: Reading, task: Task, own: float, period: float, in_seconds: bool) -> None:
    table, space = reading.table, task.space
    angles = [space.observations.index(name) for name in space.angles]
    pairs = [(piece.observations, piece.actions) for piece in reading.pieces]
    try:
        results = timing.at_period(pairs, own, period, angles, table.source)
    except InputError as error:
        hint = ". If its time is not in seconds, set task.columns: {time: ms}, or task.time: false"
        raise InputError(f"{error}{'' if in_seconds else hint}") from None
    reading.pieces = [
        Piece(piece.rows[kept], observations, actions, piece.begins, observations)
        for piece, (kept, observations, actions) in zip(reading.pieces, results, strict=True)
        if len(actions)
    ]
    reading.pieces[0] = replace(reading.pieces[0], begins=True)
    reading.period = period
    table.notes.append(f"Resampled from {timing.rate(own)} to the run's {timing.rate(period)}.")


def _thin_out(reading: Reading, task: Task) -> None:
    """The log of a trial shows the policy's rate if it holds each action for several rows."""
    [piece] = reading.pieces
    ratio = round(len(piece.actions) / task.horizon)
    changes = np.flatnonzero(np.diff(piece.actions, axis=0).any(1))
    if ratio < 2 or len(changes) < 3 or abs(len(piece.actions) / ratio - task.horizon) > 1:
        return
    if np.gcd.reduce(np.diff(changes)) == ratio:
        reading.pieces = [piece.part(slice((changes[0] + 1) % ratio, None, ratio), True)]
        reading.period = reading.period and reading.period * ratio
        reading.table.notes.append(
            f"Kept one row in {ratio}, as the trial decided once in as many."
        )
