"""A log's rate, the places where its time breaks, and its rows at the run's rate."""

from dataclasses import dataclass

import numpy as np

from nuqups.errors import InputError, require
from nuqups.logs.table import Clock, Table, row_list

TOLERANCE = 0.1  # two periods this close are one
SPAN = 25  # steps over which jitter averages out, so that another rate shows
MAX_BREAKS = 1 / 3  # of the steps; beyond, the rows have no rate at all
MAX_VARIATION = 0.25  # of an action's spread, within one decision, for its mean to stand for it
DAY = 86400.0
WINDOWS_TICK = 1 / 64


@dataclass(frozen=True)
class Timing:
    period: float
    slack: float  # how far jitter may have put the period off, as a share of it
    restarts: np.ndarray  # for each step, whether time went back
    gaps: np.ndarray  # for each step, whether rows are missing
    in_seconds: bool


def rate(period: float) -> str:
    return f"{period:.4g} s ({1 / period:.4g} Hz)"


def read_clock(
    table: Table, clock: Clock, parted: np.ndarray, expected: float | None
) -> Timing | None:
    """`parted` marks the steps between labelled episodes. None if the column is no clock."""
    known = np.flatnonzero(np.abs(clock.times) < 1e30)
    if 2 * len(known) <= len(clock.times) or parted.all():
        table.notes.append(f"Column {clock.header!r} holds no times that can be read.")
        return None
    times = _filled(clock.times, known)
    steps = np.diff(times)
    steps[(steps < -0.9 * DAY) & (times[:-1] <= DAY) & clock.in_seconds] += DAY  # midnight
    inside = steps[~parted]
    if not inside.any():
        table.notes.append(f"Column {clock.header!r} never advances, so it gives no rate.")
        return None
    usual = np.median(np.abs(inside[inside != 0]))
    # One wild stamp between two that fit each other.
    wild = (np.abs(steps[:-1] + steps[1:] - 2 * usual) < usual / 2) & (
        np.abs(steps[1:]) > 4 * usual
    )
    if clock.certain and wild.any():
        steps[np.append(wild, False) | np.append(False, wild)] = usual
        table.notes.append(f"Ignored the wild time in {row_list(table.rows[1:-1][wild])}.")
    if not clock.certain and np.mean(np.abs(np.abs(inside) - usual) < 0.25 * usual) < 0.75:
        return None
    where = f"{table.source}, column {clock.header!r}"
    back = (steps < 0) & ~parted
    backwards = _streak(back, 3) if back.mean() <= 0.5 else int(back.argmax())
    if backwards is not None:
        raise InputError(
            f"{where}, row {table.rows[backwards + 1]}: time runs backwards. "
            "Sort the rows, oldest first"
        )
    if np.mean(inside == 0) > 0.1:
        timing = _coarse(steps, parted | back, usual)
    else:
        # A clock that ticks only a little faster than the rows gives steps of one and two ticks.
        mean = inside[(inside >= 0) & (inside < 2.1 * usual)].mean()
        fits = expected and agree(mean, expected) and not agree(usual, expected)
        usual = mean if fits or abs(usual / WINDOWS_TICK - 1) < 0.03 else usual
        timing = _fine(steps, parted | back, usual, table, where)
    period, slack, gaps = timing
    unit = 1.0 if clock.in_seconds else _calendar_unit(times[0], period)
    return Timing(period * unit, slack, back, gaps, clock.in_seconds or unit != 1)


def _calendar_unit(first: float, period: float) -> float:
    """Milli-, micro- or nanoseconds since 1970 show in their size, as do a spreadsheet's days."""
    if 36_000 < first < 73_000 and period < 9e-5:
        return DAY
    return next((unit for unit in (1e-3, 1e-6, 1e-9) if 1e9 < first * unit < 4e9), 1.0)


def _filled(times: np.ndarray, known: np.ndarray) -> np.ndarray:
    """A row without a time is taken to be where its neighbours put it."""
    places, step = np.arange(len(times)), np.median(np.diff(times[known]) / np.diff(known))
    beyond = places - places.clip(known[0], known[-1])
    return np.interp(places, known, times[known]) + step * beyond


def _streak(mask: np.ndarray, length: int) -> int | None:
    """Where `mask` first holds `length` times in a row."""
    found = np.flatnonzero(_sums(mask, length)[length // 2 :] == length)
    return int(found[0]) if len(found) else None


def _sums(values: np.ndarray, width: int) -> np.ndarray:
    """Over a window about each place."""
    return np.convolve(values, np.ones(width))[(width - 1) // 2 :][: len(values)]


def _fine(
    steps: np.ndarray, broken: np.ndarray, usual: float, table: Table, where: str
) -> tuple[float, float, np.ndarray]:
    """A late stamp makes one step long and its neighbour short. A gap is never made up for."""
    period = usual
    for _ in range(2):
        excess = np.where(broken, 0.0, steps / period - 1)
        lost = excess + _sums(excess.clip(max=0), 5) > 0.5
        gained = (excess < -0.5) & (_sums(excess.clip(max=1), 5) < -0.75)
        gaps = ((excess > 0.5) & lost) | gained
        even = ~broken & ~gaps
        period = float(steps[even].mean()) if even.any() and steps[even].any() else period
    require(
        even.any() and steps[even].std() < period / 2,
        f"{where}: the rows come at no one rate. If only their stamps are uneven, set "
        "task.time: false",
    )
    odd = _streak(gaps, 8)
    if odd is None and gaps.sum() > max(1, MAX_BREAKS * (~broken).sum()):
        odd = int(gaps.argmax())
    other = 0.0 if odd is None else float(np.median(steps[odd:][gaps[odd:]][:8]))
    # A rate that differs by less than a gap shows only in the mean of many steps.
    piece = np.cumsum(~even)[even]
    places = np.flatnonzero(even)
    firsts = np.flatnonzero(np.diff(piece, prepend=-1) | (np.arange(len(piece)) % SPAN == 0))
    counts = np.diff(firsts, append=len(piece))
    means = np.add.reduceat(steps[even], firsts) / counts if len(firsts) else np.zeros(0)
    jitter = 2 * float(np.abs(np.diff(steps[even])).mean()) / period if even.sum() > 1 else 0.0
    wrong = (np.abs(means / period - 1) > TOLERANCE + 2 * jitter / counts) & (counts > 4)
    if odd is None and wrong.any():
        odd, other = int(places[firsts[wrong.argmax()]]), float(means[wrong.argmax()])
        period = float(means[np.abs(means - other).argmax()])
    if odd is not None:
        raise InputError(
            f"{where}, row {table.rows[odd]}: rows are {rate(max(other, 1e-9))} apart here, and "
            f"{rate(period)} elsewhere. A file needs one rate: split it, or log at a fixed rate"
        )
    return period, jitter / max(even.sum(), 1), gaps


def _coarse(steps: np.ndarray, broken: np.ndarray, tick: float) -> tuple[float, float, np.ndarray]:
    """For a clock that ticks more slowly than the rows come, such as whole seconds at 10 Hz."""
    gaps = (steps > 1.5 * tick) & ~broken
    ticks = np.flatnonzero((steps != 0) | broken)
    even = ~(broken | gaps)[ticks]
    whole = even[1:] & even[:-1]  # the rows between two ticks
    if whole.any():
        period = steps[ticks[1:][whole]].sum() / np.diff(ticks)[whole].sum()
        return float(period), 1 / np.diff(ticks)[whole].sum(), gaps
    return float(tick * max(even.sum(), 1) / (~broken).sum()), 0.5, gaps


def seconds(timing: Timing, period: float | None) -> float:
    """The log's period. Bare numbers are seconds, unless only another unit fits the run."""
    if period is not None and not timing.in_seconds:
        for unit in (1e-3, 1e-6, 1e-9, DAY):
            if agree(timing.period * unit, period, timing.slack):
                return timing.period * unit
    return timing.period


def agree(period: float, other: float, slack: float = 0.0) -> bool:
    return abs(period / other - 1) <= TOLERANCE + slack


def resample(
    observations: np.ndarray, actions: np.ndarray, ratio: float, angles: list[int]
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Rows `ratio` apart: their places, observations and mean actions, and the actions' variance
    within a decision. The rows are those where the actions change, as far as there are any.
    """
    places = np.arange(len(observations))
    phase = 0
    if ratio.is_integer() and len(actions) > 1:
        changes = np.abs(np.diff(actions, axis=0)) / (np.ptp(actions, axis=0) + 1e-300)
        votes = np.bincount(places[1:-1] % int(ratio), np.square(changes).sum(1))
        phase = int(votes.argmax()) if votes.max() > 2 * votes[0] else 0
    grid = phase + ratio * np.arange(int((len(actions) - phase) / ratio + 1e-9) + 1)

    def at_grid(values: np.ndarray) -> np.ndarray:
        return np.stack([np.interp(grid, places, column) for column in values.T], -1)

    def mean(values: np.ndarray) -> np.ndarray:
        sums = np.concatenate([np.zeros_like(values[:1]), values.cumsum(0)])
        return np.diff(at_grid(sums), axis=0) / ratio

    below = grid.astype(int)
    unwound = observations.copy()
    unwound[:, angles] = np.unwrap(observations[:, angles], axis=0)
    seen = observations[below] + (at_grid(unwound) - unwound[below])
    held = actions[below[:-1]]
    centred = actions - actions.mean(0)
    means = mean(centred)
    variance = (mean(np.square(centred)) - np.square(means)).clip(0)
    exact = np.isclose(means + actions.mean(0), held, rtol=0, atol=1e-9 * np.ptp(actions))
    return below, seen, np.where(exact, held, means + actions.mean(0)), variance


def at_period(
    pieces: list[tuple[np.ndarray, np.ndarray]],
    own: float,
    period: float,
    angles: list[int],
    source: str,
) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """The kept rows, observations and actions of each piece, or a refusal that names both rates."""
    rates = f"{source}: its rows are {rate(own)} apart, and the run's period is {rate(period)}"
    ratio, nearest = period / own, max(1, round(period / own))
    require(ratio > 1, f"{rates}. A slower log cannot be used")
    require(ratio > 2 * (1 - TOLERANCE), f"{rates}. A faster log needs at least twice the rate")
    spread = np.concatenate([actions for _, actions in pieces]).var(0)
    for step in [float(nearest)] * agree(nearest, ratio) + [ratio] * (ratio > 2):
        results = [resample(*piece, step, angles) for piece in pieces]
        variances = np.concatenate([result[3] for result in results])
        require(len(variances), f"{rates}, so it holds no whole decision")
        if (variances.mean(0) <= MAX_VARIATION**2 * spread + 1e-24).all():
            return [result[:3] for result in results]
    raise InputError(
        f"{rates}. It cannot be resampled, since its actions change within one period of the run"
    )


def describe_breaks(table: Table, causes: dict[str, np.ndarray]) -> None:
    parts = [
        f"{row_list(table.rows[1:][steps])} ({cause})"
        for cause, steps in causes.items()
        if steps.any()
    ]
    if parts:
        table.notes.append(f"New episodes begin at {'; '.join(parts)}.")
