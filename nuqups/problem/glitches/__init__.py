"""Finds and mends wild cells in observations, so that no fit or return rests on one.

Each step of the observations is predicted from the step before and the change of the actions, by
a linear fit that leaves the surprises out. Cells are glitches if other values in their place take
a surprise away altogether. An impact leaves a lasting change, which no such values can undo.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from nuqups.problem.glitches.masks import near, runs
from nuqups.problem.glitches.step_model import MARGIN, SENTINELS, WILD, StepModel
from nuqups.problem.task import Task

MAX_BURST = 5  # rows that are mended; a longer stretch is cut out
MAX_WINDOW = 40  # rows that are judged together
FAR = 10.0  # times the range of all other values
HUGE = 1e60  # larger values would overflow the fit
PASSES = 3  # a large glitch can hide a smaller one beside it


@dataclass(frozen=True)
class Mended:
    observations: np.ndarray  # NaN where too many rows in succession had no true value
    glitches: np.ndarray  # (rows, observations): the cells that were wild
    jumps: np.ndarray  # (rows - 1,): the steps in which a position leapt, and stayed


def mend(task: Task, observations: np.ndarray, actions: np.ndarray, parted: np.ndarray) -> Mended:
    """Put likely values in the place of glitches and of NaNs.

    Args:
        observations: (rows, observations), of one or more episodes end to end.
        actions: (rows, actions), each applied after its row. An episode's last is not read.
        parted: (rows - 1,), true between two episodes.

    Example: `mend(task, x, u, np.zeros(len(x) - 1, bool)).observations`
    """
    log = _Log(task, observations, actions, parted)
    for _ in range(PASSES):
        log.model.fit()
        if not log.mend_surprises():
            break
    return Mended(log.values, log.glitches, log.jumps())


def mended_episodes(
    task: Task, episodes: Sequence[tuple[np.ndarray, np.ndarray]], asked: Sequence[bool]
) -> tuple[list[tuple[np.ndarray, np.ndarray]], list[bool]]:
    """(observations, actions) pairs without their glitches, split where those could not be mended.

    Also gives, for each pair, whether it is the beginning of an episode that `asked` marks.
    """
    observations = np.concatenate([seen for seen, _ in episodes])
    actions = np.concatenate([part for _, done in episodes for part in (done, done[-1:])])
    firsts = np.cumsum([0] + [len(seen) for seen, _ in episodes[:-1]])
    parted = np.zeros(len(observations) - 1, bool)
    parted[firsts[1:] - 1] = True
    result = mend(task, observations, actions, parted)
    pieces = whole_pieces(result.observations, parted | result.jumps)
    if not pieces:
        return list(episodes), list(asked)
    starts = set(firsts[list(asked)].tolist())
    pairs = [(result.observations[a:b], actions[a : b - 1]) for a, b in pieces]
    return pairs, [first in starts for first, _ in pieces]


def whole_pieces(observations: np.ndarray, parted: np.ndarray) -> list[tuple[int, int]]:
    """The first row and the end of each stretch of two or more complete rows."""
    complete = np.isfinite(observations).all(1)
    return [(a, b + 1) for a, b in runs(complete[:-1] & complete[1:] & ~parted)]


class _Log:
    """Observations that are mended in place. `start` and `stop` bound an episode's rows."""

    def __init__(
        self, task: Task, observations: np.ndarray, actions: np.ndarray, parted: np.ndarray
    ) -> None:
        self.task, self.values, self.parted = task, observations.clip(-HUGE, HUGE), parted
        self.is_position = np.isin(task.space.observations, list(task.velocities))
        self.glitches = np.zeros(observations.shape, bool)
        self.edges = np.concatenate([[0], np.flatnonzero(parted) + 1, [len(observations)]])
        self.model = StepModel(task.space, self.values, actions, parted)

    def mend_surprises(self) -> bool:
        """Whether it found a glitch."""
        found = self.glitches.sum()
        self._cut_stuck_stretches()
        self._cut_outliers()
        if self.glitches.sum() == found:  # or else the model must first be fitted without those
            odd = (self.model.surprises > WILD / 2).any(1)
            between = near(odd, MAX_BURST - 2, 0) & near(odd, 0, MAX_BURST - 2)
            for first, end in runs(near(odd, 1, 1) | between):
                for start, stop in self._episodes(first, end):
                    self._judge(max(first, start), min(end + 1, stop), start, stop)
        self._fill_holes()
        return bool(self.glitches.sum() > found)

    def _episodes(self, first: int, last: int) -> Iterator[tuple[int, int]]:
        low, high = self.edges.searchsorted([first, last], "right")
        return zip(self.edges[low - 1 : high].tolist(), self.edges[low:].tolist(), strict=False)

    def _cut_stuck_stretches(self) -> None:
        """A sensor that leaps to a sentinel, or to one impossible value for many rows."""
        for column, values in enumerate(self.values.T.copy()):
            stuck = (self.model.steps[:, column] == 0) & self.model.leaps[:, column].any()
            lasting = [values[first] for first, last in runs(stuck) if last - first >= MAX_BURST]
            suspects = [*np.unique(values[np.isin(values, SENTINELS)])]
            for value in suspects + [value for value, _ in Counter(lasting).most_common(3)]:
                self._cut(column, value, values)

    def _cut_outliers(self) -> None:
        """Brief visits far beyond all other motion, which need no model to be seen."""
        for column in np.flatnonzero(np.isfinite(self.values).any(0)):
            values = self.values[:, column]
            low, high = np.nanquantile(values, [0.1, 0.9])
            far = np.abs(values - (low + high) / 2) > FAR * (high - low)
            rest = values[~far & np.isfinite(values)]
            if not far.any() or len(rest) < 8 or np.diff(rest).var() >= rest.var():
                continue  # nothing is far, or all else is mere noise
            pushes = np.abs(self.model.pushes)
            tried = pushes[~near(far, 0, MARGIN)[:-1]].max(0, initial=0)
            beyond = np.abs(values - np.median(rest)) > FAR * np.ptp(rest)
            for first, end in runs(far):
                inside = first and end < len(values) and not self.parted[first - 1 : end].any()
                caused = (pushes[max(first - MARGIN, 0) : first] > WILD * tried).any()
                if inside and end - first <= MAX_BURST and beyond[first:end].all() and not caused:
                    self.glitches[first:end, column] = True
                    values[first:end] = math.nan

    def _cut(self, column: int, value: float, values: np.ndarray) -> None:
        others, leaps = values[(values != value) & np.isfinite(values)], self.model.leaps[:, column]
        if len(others) < 3:
            return
        known = value in SENTINELS
        varied = len(others) > max(2 * MAX_BURST, len(values) / 10) and np.ptp(others) > 0
        if not known and not (varied and _impossible(value, others)):
            return
        sizes, outside = (
            np.abs(self.model.steps[:, column]),
            not others.min() <= value <= others.max(),
        )
        for first, end in runs(values == value):
            sides = [t for t in (first - 1, end - 1) if 0 <= t < len(leaps) and not self.parted[t]]
            caused = all(self.model.untried[max(t - MARGIN, 0) : t + 1].any() for t in sides)
            brief = known and end - first <= MAX_BURST
            sudden = leaps[sides] | (brief & (sizes[sides] > np.ptp(others)))
            if sides and sudden.all() and (outside if known else not caused):
                self.glitches[first:end, column] = True
                self.values[first:end, column] = math.nan

    def _fill_holes(self) -> None:
        holes = np.isnan(self.values)
        for first, end in runs(holes.any(1)):
            for start, stop in self._episodes(first, end - 1):
                low, high = max(first, start), min(end, stop)
                if high - low <= MAX_BURST and stop - start > high - low + 1:
                    rows = self._surroundings(low, high, start, stop)
                    if not holes[rows].all(0).any():
                        filled = self.model.solve(rows, holes[rows], rows.start == start)[0]
                        self.values[low:high] = filled[low - rows.start : high - rows.start]

    def _surroundings(self, first: int, end: int, start: int, stop: int) -> slice:
        return slice(max(first - MARGIN, start), min(end + MARGIN, stop))

    def _judge(self, first: int, end: int, start: int, stop: int) -> None:
        """Mend the glitches among these rows, if glitches are what makes them surprising."""
        if not 1 < end - first <= MAX_WINDOW:
            return
        surprised = (self.model.surprises[first : end - 1] > WILD / 2).any(0)
        moves = self.model.steps[first : end - 1]
        returns = np.nansum(np.abs(moves), 0) - np.abs(np.nansum(moves, 0)) > self.model.scale
        if not (surprised & returns).any() and first > start and end < stop:
            return
        rows = self._surroundings(first, end, start, stop)
        values = self.values[rows]
        holes = np.isnan(values)
        # At an episode's edge, a glitch in one row could as well be one in all rows before it.
        for skip_first, skip_last in ((1, 1), (first > start, 1), (1, end < stop)):
            suspects = np.zeros(values.shape, bool)
            suspects[first + skip_first - rows.start : end - skip_last - rows.start] = surprised
            suspects &= ~holes
            while suspects.any() and not (suspects | holes).all(0).any():
                mended, left = self.model.solve(rows, suspects | holes, rows.start == start)
                errors = np.where(
                    suspects, np.abs(self.model.short_way(values - mended)) / self.model.scale, 0
                )
                kept = errors > max(WILD / 2, errors.max() / WILD)
                if (kept == suspects).all():
                    if _explains(errors, suspects, left) and not self._may_be_real(
                        rows, suspects, mended, start, stop
                    ):
                        self.glitches[rows] |= suspects
                        values[suspects] = mended[suspects]
                        return
                    break
                suspects = kept
            if first > start and end < stop:
                return

    def _may_be_real(
        self, rows: slice, suspects: np.ndarray, mended: np.ndarray, start: int, stop: int
    ) -> bool:
        values = self.values[rows]
        if np.isin(values[suspects], SENTINELS).all():
            return False
        places = rows.start + np.flatnonzero(suspects.any(1))
        novelty = self.model.novelty[max(places[0] - MARGIN, start) : places[0]].max(initial=0)
        sizes = (np.abs(values - mended) / self.model.usual)[suspects]
        if novelty > 2 and sizes.max() < (WILD * novelty**2 if novelty < WILD else 1e6):
            return True  # nothing else shows what such a change of the action does
        if places[0] > start and places[-1] < stop - 1:
            return False
        # An edge has no way back to go by, so the value itself must be out of the question.
        if sizes.min() < WILD / 2:
            return True
        for column in np.flatnonzero(suspects[0]).tolist() if places[0] == start else ():
            if _is_declared_start(self.task, column, values[0, column]):
                return True
        others = np.delete(self.values[start:stop], places - start, 0)
        for row, column in np.argwhere(suspects & ~self.is_position):
            rest = others[np.isfinite(others[:, column]), column]
            if len(rest) < 3 or not _impossible(values[row, column], rest):
                return True
            if abs(values[row, column] - mended[row, column]) < np.ptp(rest) / 2:
                return True
        return len(others) < 3

    def jumps(self) -> np.ndarray:
        """Where a position moved in one step far more than it ever does otherwise."""
        jumps = np.zeros(len(self.parted), bool)
        sizes = np.nan_to_num(np.abs(self.model.short_way(np.diff(self.values, axis=0))))
        sizes[self.parted] = 0
        for column in np.flatnonzero(self.is_position & self.model.leaps.any(0)):
            ordinary = sizes[~self.model.leaps[:, column], column].max(initial=0)
            large = (sizes[:, column] > WILD * ordinary) & ~self.model.untried
            moving = sizes[:, column] > ordinary
            alone = ~np.roll(moving, 1) & ~np.roll(moving, -1) & ~self.model.opens
            followed = ~np.append(self.parted[1:], True)
            jumps |= large & alone & followed & (ordinary > 0)
        return jumps


def _explains(errors: np.ndarray, suspects: np.ndarray, left: np.ndarray) -> bool:
    """Whether the suspects are far off, and little is surprising once they are mended."""
    least = np.where(suspects, errors, np.inf).min(0)
    rows = np.asarray(suspects.any(1))
    if np.convolve(rows, np.ones(2 * MAX_BURST)).max() > MAX_BURST:
        return False  # so long a spell is motion
    # A real blow also shows in other columns, more than in the rows about it.
    touched = near(rows[1:] | rows[:-1], 1, 0)
    elsewhere = 3 * left[~touched].max(0, initial=WILD / 6)
    slight = max(min(least.min() / 25, 2 * WILD), least.min() / 1000)
    allowed = np.where(suspects.any(0), least / WILD, np.maximum(elsewhere, slight))
    return bool(least.min() > WILD and (left.max(0) <= allowed).all())


def _impossible(value: float, others: np.ndarray) -> bool:
    """Far outside the other values, and no rebound of a speed among them."""
    low, high = others.min(), others.max()
    reach = max(-low, high)
    if np.abs(others).min() < reach / 4:
        return bool(abs(value) > 2 * reach)
    return bool(not low - (high - low) / 2 <= value <= high + (high - low) / 2)


def _is_declared_start(task: Task, column: int, value: float) -> bool:
    name = task.space.observations[column]
    if task.start is None or name not in task.space.states:
        return False
    index = task.space.index(name)
    return abs(value - task.start.mean[index]) <= 4 * task.start.sd[index]
