"""Finds wild cells in observations, so that fits can give them no weight. None is rewritten.

A glitch is a reading that leaps away, and soon leaps back or stays stuck. An impact leaves a
lasting change instead. Errors too small to be found here are left to the fits' robust losses.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nuqups.problem.arrays import wrap
from nuqups.problem.task import Task

WILD = 8.0  # times the usual departure of a step from those about it: a leap
LEAST_SCALE = 0.1  # of a usual step, or a noise-free log would make any kink a leap
SUDDEN = 3.0  # times the steps about it: a glitch's leap
MAX_BURST = 5  # rows of a glitch, unless the reading is stuck
LAG = 4  # steps within which a change of the action may explain a leap
ABSURD = 1e6  # usual steps: no cause explains such a leap
HUGE = 1e60  # larger values would overflow
SENTINELS = (-127, 85, -999, 999, -9999, 9999, -32768, 32767, 65535)  # sensors' words for a fault

Pair = tuple[np.ndarray, np.ndarray]


class Glitches(NamedTuple):
    cells: np.ndarray  # (rows, observations): those that are wild
    jumps: np.ndarray  # (rows - 1,): the steps in which a position leapt, and stayed


def find_glitches(
    task: Task, observations: np.ndarray, actions: np.ndarray, parted: np.ndarray
) -> Glitches:
    """In one log, or in all of a run's episodes at once.

    Args:
        observations: (rows, observations), of one or more episodes end to end. NaN is empty.
        actions: (rows, actions), each applied after its row. An episode's last is not read.
        parted: (rows - 1,), true between two episodes.

    Example: `find_glitches(task, x, u, np.zeros(len(x) - 1, bool)).cells`
    """
    names, values = task.space.observations, observations.clip(-HUGE, HUGE)
    columns = [_Column(task, name, own, parted) for name, own in zip(names, values.T, strict=True)]
    leaps = np.column_stack([column.leaps for column in columns])
    novelty = _novelty(actions, parted, np.asarray(leaps.any(1)))
    # Nothing else shows what a far larger change of the action than any other does.
    sizes = np.column_stack([np.abs(column.steps) / column.usual for column in columns])
    caused = (novelty[:, None] > 2) & (sizes < WILD * novelty[:, None] ** 2)
    cells, spans = np.zeros(values.shape, bool), []
    for index, column in enumerate(columns):
        for first, end, step in column.excursions():
            coded = np.isin(values[first:end, index], SENTINELS).all()
            coded |= sizes[step, index] > ABSURD
            if coded or not (column.name in task.disturbances or caused[step, index]):
                cells[first:end, index] = True
                spans += [] if coded else [(first, end, step, index)]
    lasting = leaps & ~cells[:-1] & ~cells[1:]
    for first, end, step, index in spans:
        # A real blow also moves other states, and for good: at an episode's end, for all one knows.
        last = end == len(values) or parted[end - 1]
        others = np.delete(sizes[step] * (leaps if last else lasting)[step], index)
        cells[first:end, index] = sizes[step, index] > WILD**2 * others.max(initial=0)
    lasting = leaps & ~cells[:-1] & ~cells[1:] & ~caused
    jumps = [column.jumps(own) for column, own in zip(columns, lasting.T, strict=True)]
    return Glitches(cells, np.any(jumps, 0))


def without_glitches(
    task: Task, episodes: Sequence[Pair], asked: Sequence[bool]
) -> tuple[list[Pair], list[bool]]:
    """(observations, actions) pairs without the steps to and from their glitches.

    Also gives, for each pair, whether it is the beginning of an episode that `asked` marks.
    """
    observations = np.concatenate([seen for seen, _ in episodes])
    actions = np.concatenate([part for _, done in episodes for part in (done, done[-1:])])
    firsts = np.cumsum([0] + [len(seen) for seen, _ in episodes[:-1]])
    parted = np.zeros(len(observations) - 1, bool)
    parted[firsts[1:] - 1] = True
    cells, jumps = find_glitches(task, observations, actions, parted)
    pieces = whole_pieces(np.where(cells, math.nan, observations), parted | jumps)
    if not pieces:
        return list(episodes), list(asked)
    starts = set(firsts[list(asked)].tolist())
    pairs = [(observations[a:b], actions[a : b - 1]) for a, b in pieces]
    return pairs, [first in starts for first, _ in pieces]


def likely_readings(task: Task, observations: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """One episode's observations with their glitches bridged, for what needs every row."""
    actions, parted = np.vstack([actions, actions[-1:]]), np.zeros(len(actions), bool)
    wild = find_glitches(task, observations, actions, parted).cells
    likely = bridged(task, np.where(wild, math.nan, observations), actions, parted)
    return np.where(np.isnan(likely), observations, likely)


def whole_pieces(observations: np.ndarray, parted: np.ndarray) -> list[tuple[int, int]]:
    """The first row and the end of each stretch of two or more complete rows."""
    complete = np.isfinite(observations).all(1)
    return [(a, b + 1) for a, b in _runs(complete[:-1] & complete[1:] & ~parted)]


def bridged(
    task: Task, observations: np.ndarray, actions: np.ndarray, parted: np.ndarray
) -> np.ndarray:
    """With each short gap of NaNs filled from the readings beside it."""
    values, episodes = observations.copy(), np.append(0, parted.cumsum())
    is_angle = np.isin(task.space.observations, task.space.angles)
    for column, wraps in zip(values.T, is_angle, strict=True):
        for first, end in _runs(np.isnan(column)):
            sides = [row for row in (first - 1, end) if 0 <= row < len(column)]
            for row in range(first, end) if end - first <= MAX_BURST else ():
                if own := [side for side in sides if episodes[side] == episodes[row]]:
                    known = np.unwrap(column[own]) if wraps else column[own]
                    column[row] = np.interp(row, own, known)
    # A single row lies off that line as the other rows do, by their motion and their actions.
    steps = np.diff(observations, axis=0)
    steps = np.where(is_angle, wrap(steps), steps)
    across = observations[2:] - observations[:-2]
    causes = np.hstack([np.where(is_angle, wrap(across), across), np.diff(actions[:-1], axis=0)])
    usable, bends = np.isfinite(causes).all(1) & ~parted[:-1] & ~parted[1:], steps[:-1] - steps[1:]
    whole = usable & np.isfinite(bends).all(1)
    if (usable & ~whole).any() and whole.sum() > 4 * causes.shape[1]:
        offsets = causes @ np.linalg.lstsq(causes[whole], bends[whole] / 2)[0]
        values[1:-1] += np.where(usable[:, None] & np.isnan(bends), offsets, 0)
    return values


def _runs(mask: np.ndarray) -> list[tuple[int, int]]:
    """The first place and the end of each stretch in which `mask` holds."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def _novelty(actions: np.ndarray, parted: np.ndarray, leaps: np.ndarray) -> np.ndarray:
    """For each step, the actions' recent change over the largest that led to no leap."""
    turns = np.abs(np.nan_to_num(np.diff(actions[:-1], axis=0, prepend=actions[:1])))
    turns[np.append(True, parted[:-1]) | parted] = 0
    calm = np.convolve(leaps, np.ones(LAG + 1))[LAG:] == 0
    tried = turns[calm].max(0, initial=0) if calm.sum() > LAG else math.inf
    ratios = (turns / (tried + 1e-3 * turns.max(0) + 1e-100)).max(1)
    return sliding_window_view(np.pad(ratios, (LAG, 0)), LAG + 1).max(1)


class _Column:
    """One observation. Step t leads from row t to row t + 1."""

    def __init__(self, task: Task, name: str, values: np.ndarray, parted: np.ndarray) -> None:
        self.task, self.name, self.values, self.parted = task, name, values, parted
        self.steps = np.nan_to_num(self._short_way(np.diff(values))) * ~parted
        self.trend = _running_median(self.steps, MAX_BURST)
        departures, sizes = np.abs(self.steps - self.trend), np.abs(self.steps[self.steps != 0])
        self.usual, quantum = (_large(sizes), sizes.min()) if len(sizes) else (math.inf, math.inf)
        scale = max(_large(departures), LEAST_SCALE * self.usual, quantum / 2)
        local = _running_median(departures, MAX_BURST + 2)
        self.leaps = (departures > WILD * local.clip(scale)) & ~parted & (self.steps != 0)
        coded = np.isin(values, SENTINELS)
        others = values[~coded & np.isfinite(values)]
        for first, end in _runs(coded) if len(others) else ():
            sides = [t for t in (first - 1, end - 1) if 0 <= t < len(parted) and not parted[t]]
            self.leaps[sides] |= (departures[sides] > np.ptp(others)) & (end - first <= MAX_BURST)

    def _short_way(self, change: np.ndarray) -> np.ndarray:
        """A wrapped angle leaps by one turn. More than that is no wrapping."""
        wraps = self.name in self.task.space.angles
        return np.where(wraps & (np.abs(change) < 3 * math.pi), wrap(change), change)

    def excursions(self) -> Iterator[tuple[int, int, int]]:
        """Each stretch that is far from the readings beside it: its first row, end and leap."""
        edges = [0, *(np.flatnonzero(self.parted) + 1).tolist(), len(self.values)]
        for start, stop in pairwise(edges):
            cuts = [start, *(np.flatnonzero(self.leaps[start : stop - 1]) + start + 1), stop]
            done = start - 1  # the row after the last stretch
            for rank, first in enumerate(cuts[:-1]):
                # It leaves at once, where a real motion gathers speed.
                before = abs(self.steps[first - 2]) if first - 2 >= max(start, done) else 0.0
                if first <= done or (
                    first > start and abs(self.steps[first - 1]) < SUDDEN * before
                ):
                    continue
                ends = cuts[rank + 1 : rank + 1 + MAX_BURST]
                if end := next((end for end in ends if self._is_wild(first, end, start, stop)), 0):
                    done = end
                    yield first, end, first - 1 if first > start else end - 1

    def _is_wild(self, first: int, end: int, start: int, stop: int) -> bool:
        values, short = self.values[first:end], end - first <= MAX_BURST
        if (first, end) == (start, stop) or not (short or np.ptp(values) == 0):
            return False
        sides = [step for step in (first - 1, end - 1) if start <= step < stop - 1]
        leap = np.abs(self.steps[sides]).min()
        if short and len(sides) == 2:
            ends = self.values[[first - 1, end]]
            missed = self._short_way(np.diff(ends) - self.trend[first - 1 : end].sum())
            return bool(SUDDEN * abs(missed[0]) < leap and self.steps[sides].prod() < 0)
        # With no way back to go by, the value itself must be out of the question.
        others = np.r_[self.values[start:first], self.values[end:stop]]
        others = others[np.isfinite(others) & (others != values[0])]
        if len(others) < 3 or (first == start and self._is_declared_start(values[0])):
            return False
        low, high = np.quantile(others, [0.02, 0.98])
        if np.isin(values, SENTINELS).all():
            return not low <= values[0] <= high
        steps = np.abs(self._short_way(np.diff(others)))
        if not short and np.count_nonzero(steps) < len(steps) / 10:
            return False  # it moves in stairs anyway
        if leap < max(WILD * np.quantile(steps, 0.8, method="higher"), WILD * np.ptp(values)):
            return False
        if self.name in self.task.velocities and short:
            return True
        if np.abs(others).min() < max(-low, high) / 4:  # a speed may rebound
            return bool((np.abs(values) > 2 * max(-low, high)).all())
        return bool((np.abs(values - (low + high) / 2) > high - low).all() and high > low)

    def _is_declared_start(self, value: float) -> bool:
        task = self.task
        if task.start is None or self.name not in task.space.states:
            return False
        index = task.space.index(self.name)
        return abs(value - task.start.mean[index]) <= 4 * task.start.sd[index]

    def jumps(self, lasting: np.ndarray) -> np.ndarray:
        """Of these leaps, those in which a position moved far more than it ever does otherwise."""
        ordinary = np.abs(self.steps[~self.leaps]).max(initial=0)
        is_position = self.name in self.task.velocities and ordinary > 0
        alone = np.convolve(self.leaps | self.parted, np.ones(3))[1:-1] == 1
        alone[[0, -1]] = False
        return lasting & alone & (np.abs(self.steps) > WILD * ordinary) & is_position


def _running_median(values: np.ndarray, reach: int) -> np.ndarray:
    return np.median(sliding_window_view(np.pad(values, reach, "reflect"), 2 * reach + 1), 1)


def _large(sizes: np.ndarray) -> float:
    """A large but ordinary one."""
    return float(np.quantile(sizes, 0.75 if len(sizes) > 8 else 0.25, method="lower"))
