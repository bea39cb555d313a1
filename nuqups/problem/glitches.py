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

from nuqups.problem.arrays import wrap
from nuqups.problem.task import Task

WILD = 8.0  # times the usual surprise: how far off a glitch is
LEAST_SURPRISE = 0.1  # of a usual step, or a noise-free log would make any kink a glitch
MAX_BURST = 5  # rows that are mended; a longer stretch is cut out
MAX_WINDOW = 40  # rows that are judged together
MARGIN = 4  # rows either side of a glitch that must look ordinary
FIT_ROWS = 5000
PASSES = 3  # a large glitch can hide a smaller one beside it
SENTINELS = (-127, 85, -999, 999, -9999, 9999, -32768, 32767, 65535)  # sensors' words for a fault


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
        log.fit()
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


def runs(mask: np.ndarray) -> list[tuple[int, int]]:
    """The first place and the end of each stretch in which `mask` holds."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def _near(mask: np.ndarray, before: int, after: int) -> np.ndarray:
    """Whether `mask` holds within so many places before or after each place."""
    sums = np.concatenate([[0], np.cumsum(mask)])
    places = np.arange(len(mask))
    return sums[(places + after + 1).clip(max=len(mask))] > sums[(places - before).clip(0)]


def _sample(mask: np.ndarray) -> np.ndarray:
    places = np.flatnonzero(mask)
    return places[np.linspace(0, len(places) - 1, min(len(places), FIT_ROWS)).astype(int)]


class _Log:
    """Step t leads from row t to row t + 1."""

    def __init__(
        self, task: Task, observations: np.ndarray, actions: np.ndarray, parted: np.ndarray
    ) -> None:
        self.task, self.values, self.parted = task, observations.astype(float), parted
        self.is_angle = np.isin(task.space.observations, task.space.angles)
        self.is_position = np.isin(task.space.observations, list(task.velocities))
        self.glitches = np.zeros(observations.shape, bool)
        self.edges = np.concatenate([[0], np.flatnonzero(parted) + 1, [len(observations)]])
        self.opens = np.append(True, parted[:-1])  # the first step of each episode
        turns = np.nan_to_num(np.diff(actions[:-1], axis=0, prepend=actions[:1]))
        turns[self.opens | parted] = 0
        self.pushes = np.hstack([turns, np.roll(turns, 1, 0) * ~self.opens[:, None]])

    def short_way(self, change: np.ndarray) -> np.ndarray:
        """A wrapped angle leaps by one turn. More than that is no wrapping."""
        if not self.is_angle.any():
            return change
        return np.where(self.is_angle & (np.abs(change) < 3 * math.pi), wrap(change), change)

    def fit(self) -> None:
        self.steps = self.short_way(np.diff(self.values, axis=0))
        self.steps[self.parted] = math.nan
        sizes = np.abs(self.steps)
        self.usual, quantum = np.transpose([self._sizes(j) for j in range(sizes.shape[1])])
        self.leaps = np.zeros(sizes.shape, bool)
        for step, column in _leaps(sizes, self.usual):
            self.leaps[step, column] = True
        before = np.roll(self.steps, 1, 0)
        before[self.opens] = math.nan
        inputs = np.hstack([before, self.pushes])
        known = np.isfinite(self.steps).all(1) & ~self.opens & np.isfinite(before).all(1)
        rows = _sample(known & ~_near(self.leaps.sum(1) > 0, 1, 0))
        floor = np.maximum(LEAST_SURPRISE * self.usual, quantum / 2)
        self.weights, errors = _trimmed_fit(inputs[rows], self.steps[rows], floor)
        self.scale = np.maximum(errors if len(errors) else self.usual, floor)
        self.surprises = np.abs(self.steps - inputs @ self.weights) / self.scale
        # A first step has no step before it to go by.
        self.blind = np.maximum(self.usual, self.scale)
        self.surprises[self.opens] = sizes[self.opens] / self.blind
        calm = ~_near((self.surprises > WILD).any(1), 0, MARGIN)
        tried = np.abs(self.pushes[calm]).max(0, initial=0)
        self.novelty = (np.abs(self.pushes) / (tried + 1e-100)).max(1)
        self.untried = self.novelty > 2

    def _sizes(self, column: int) -> tuple[float, float]:
        """A column's usual step, and its smallest, which is the quantum if it has one."""
        sizes = np.abs(self.steps[:, column])
        sizes = sizes[_sample(sizes > 1e-12 * np.abs(self.values[1:, column]))]
        if not len(sizes):
            return math.inf if np.isnan(self.values[:, column]).all() else 1e-9, 1e-9
        usual, least = (
            np.quantile(sizes, 0.75 if len(sizes) > 8 else 0.25, method="lower"),
            sizes.min(),
        )
        level = abs(np.nanmedian(self.values[:, column])) if least == sizes.max() else 0
        if level and np.isin(self.values[:, column], SENTINELS).any():
            usual = least = min(least, level / 100)  # all else is constant
        return usual, least

    def mend_surprises(self) -> bool:
        """Whether it found a glitch."""
        found = self.glitches.sum()
        if not self._cut_stuck_stretches():
            odd = (self.surprises > WILD / 2).any(1)
            between = _near(odd, MAX_BURST - 2, 0) & _near(odd, 0, MAX_BURST - 2)
            for first, end in runs(_near(odd, 1, 1) | between):
                for start, stop in self._episodes(first, end):
                    self._judge(max(first, start), min(end + 1, stop), start, stop)
        self._fill_holes()
        return bool(self.glitches.sum() > found)

    def _episodes(self, first: int, last: int) -> Iterator[tuple[int, int]]:
        low, high = self.edges.searchsorted([first, last], "right")
        return zip(self.edges[low - 1 : high].tolist(), self.edges[low:].tolist(), strict=False)

    def _cut_stuck_stretches(self) -> bool:
        """A sensor that leaps to a sentinel, or to one impossible value for many rows."""
        found = self.glitches.sum()
        for column, values in enumerate(self.values.T.copy()):
            stuck = (self.steps[:, column] == 0) & self.leaps[:, column].any()
            lasting = [values[first] for first, last in runs(stuck) if last - first >= MAX_BURST]
            suspects = [*np.unique(values[np.isin(values, SENTINELS)])]
            for value in suspects + [value for value, _ in Counter(lasting).most_common(3)]:
                self._cut(column, value, values)
        return bool(self.glitches.sum() > found)

    def _cut(self, column: int, value: float, values: np.ndarray) -> None:
        others, leaps = values[(values != value) & np.isfinite(values)], self.leaps[:, column]
        if len(others) < 3:
            return
        known = value in SENTINELS
        varied = len(others) > max(2 * MAX_BURST, len(values) / 10) and np.ptp(others) > 0
        if not known and not (varied and _impossible(value, others)):
            return
        sizes, outside = np.abs(self.steps[:, column]), not others.min() <= value <= others.max()
        for first, end in runs(values == value):
            sides = [t for t in (first - 1, end - 1) if 0 <= t < len(leaps) and not self.parted[t]]
            caused = all(self.untried[max(t - MARGIN, 0) : t + 1].any() for t in sides)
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
                        filled = self._solve(rows, holes[rows], rows.start == start)[0]
                        self.values[low:high] = filled[low - rows.start : high - rows.start]

    def _surroundings(self, first: int, end: int, start: int, stop: int) -> slice:
        return slice(max(first - MARGIN, start), min(end + MARGIN, stop))

    def _judge(self, first: int, end: int, start: int, stop: int) -> None:
        """Mend the glitches among these rows, if glitches are what makes them surprising."""
        if not 1 < end - first <= MAX_WINDOW:
            return
        surprised = (self.surprises[first : end - 1] > WILD / 2).any(0)
        moves = self.steps[first : end - 1]
        returns = np.nansum(np.abs(moves), 0) - np.abs(np.nansum(moves, 0)) > self.scale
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
                mended, left = self._solve(rows, suspects | holes, rows.start == start)
                errors = np.where(suspects, np.abs(self.short_way(values - mended)) / self.scale, 0)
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
        novelty = self.novelty[max(places[0] - MARGIN, start) : places[0]].max(initial=0)
        sizes = (np.abs(values - mended) / self.usual)[suspects]
        if novelty > WILD or (novelty > 2 and sizes.max() < WILD * novelty**2):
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

    def _solve(self, rows: slice, free: np.ndarray, opens: bool) -> tuple[np.ndarray, np.ndarray]:
        """The least surprising values for the free cells, and the surprises that they leave."""
        values, places = self.values[rows].copy(), np.arange(rows.stop - rows.start)
        for column in np.flatnonzero(free.any(0)):
            known = ~free[:, column]
            kept = values[known, column]
            kept = np.unwrap(kept) if self.is_angle[column] else kept
            values[~known, column] = np.interp(places[~known], places[known], kept)
        size = values.shape[1]
        cells = np.argwhere(free)
        nudges = np.zeros((len(cells), *values.shape))
        nudges[np.arange(len(cells)), cells[:, 0], cells[:, 1]] = self.scale[cells[:, 1]]

        def surprises(steps: np.ndarray) -> np.ndarray:
            later = (steps[..., 1:, :] - steps[..., :-1, :] @ self.weights[:size]) / self.scale
            return np.concatenate([steps[..., :1, :] / self.blind * opens, later], -2)

        now = surprises(self.short_way(np.diff(values, axis=0)))
        now[1:] -= self.pushes[rows][1 : len(now)] @ self.weights[size:] / self.scale
        effects = surprises(np.diff(nudges, axis=1)).reshape(len(cells), -1).T
        amounts = np.linalg.lstsq(effects, -now.ravel())[0]
        values[free] += amounts * self.scale[cells[:, 1]]
        return values, np.abs(now + (effects @ amounts).reshape(now.shape))

    def jumps(self) -> np.ndarray:
        """Where a position moved in one step far more than it ever does otherwise."""
        jumps = np.zeros(len(self.parted), bool)
        sizes = np.nan_to_num(np.abs(self.short_way(np.diff(self.values, axis=0))))
        sizes[self.parted] = 0
        for column in np.flatnonzero(self.is_position & self.leaps.any(0)):
            ordinary = sizes[~self.leaps[:, column], column].max(initial=0)
            large = (sizes[:, column] > WILD * ordinary) & ~self.untried
            moving = sizes[:, column] > ordinary
            alone = ~np.roll(moving, 1) & ~np.roll(moving, -1) & ~self.opens
            followed = ~np.append(self.parted[1:], True)
            jumps |= large & alone & followed & (ordinary > 0)
        return jumps


def _leaps(sizes: np.ndarray, usual: np.ndarray) -> Iterator[tuple[np.ndarray, int]]:
    """For each column, the steps that are far larger than usual and than most about them."""
    for column, size in enumerate(usual):
        large = np.flatnonzero(sizes[:, column] > WILD / 2 * size)
        about = (large[:, None] + np.arange(-7, 8)) % len(sizes)
        local = np.median(np.nan_to_num(sizes[about, column]), 1)
        yield large[sizes[large, column] > WILD / 2 * local], column


def _trimmed_fit(
    inputs: np.ndarray, targets: np.ndarray, floor: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Weights, and the size of a large but ordinary error; neither where rows are too few."""
    weights, errors = np.zeros((inputs.shape[1], targets.shape[1])), np.zeros(0)
    kept = np.ones(len(inputs), bool)
    for _ in range(4):
        if kept.sum() < 2 * inputs.shape[1] + 2:
            break
        spread = np.abs(inputs[kept]).max(0) + 1e-300
        scaled = inputs[kept] / spread
        inverse = np.linalg.solve(scaled.T @ scaled + 1e-6 * np.eye(len(spread)), scaled.T)
        weights = inverse @ targets[kept] / spread[:, None]
        misses = np.abs(targets - inputs @ weights)
        leverage = np.einsum("ij,ji->i", scaled, inverse)
        misses[kept] /= (1 - leverage).clip(0.05)[:, None]  # as if each row had been left out
        errors = np.quantile(misses[kept], 0.9, axis=0)
        worst = (misses / np.maximum(np.quantile(misses, 0.7, axis=0), floor / 2)).max(1)
        trimmed = ~_near(worst > 5, 1, 1) if (worst > 5).mean() < 0.1 else worst <= 5
        if (trimmed == kept).all():
            break
        kept = trimmed
    return weights, errors


def _explains(errors: np.ndarray, suspects: np.ndarray, left: np.ndarray) -> bool:
    """Whether the suspects are far off, and little is surprising once they are mended."""
    least = np.where(suspects, errors, np.inf).min(0)
    rows = np.asarray(suspects.any(1))
    if np.convolve(rows, np.ones(2 * MAX_BURST)).max() > MAX_BURST:
        return False  # so long a spell is motion
    # A real blow also shows in other columns, more than in the rows about it.
    touched = _near(rows[1:] | rows[:-1], 1, 0)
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
