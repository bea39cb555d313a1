"""Where episodes start, how they end, and how far a planner must look."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from nuqups.discovery.steps import Steps, rounded
from nuqups.problem.arrays import wrap
from nuqups.problem.task import Ranges

RESTLESS = 12.0  # a start with speeds of 1/12 of the usual may be anywhere that the system went
WHOLE_TURN = 0.7  # radians: an angle that starts further to either side may start anywhere
ROUND_ANGLE = 0.15  # radians from a multiple of a quarter turn
FEWEST_SWINGS, SWINGS = 3, 12  # times the steps that the fastest position needs for half its range
PUMPING = 3.0, 20.0  # times the steps to top speed: the least, and the most past those fewest
LEAST_LOOKAHEAD, MOST_LOOKAHEAD, MOST_STRIDE = 50, 100, 10


def find_start(
    steps: Steps, velocities: Mapping[str, str], falls: bool, limits: Ranges
) -> dict[str, Any]:
    """A box. With few episodes it leans on this: what starts in motion starts in many places."""
    space, count = steps.space, len(steps.firsts)
    offsets = space.difference(steps.firsts, steps.home)
    spread = space.difference(steps.states, steps.home).std(0)
    rates = [space.index(name) for name in velocities.values()]
    speeds = np.sqrt((steps.firsts[:, rates] ** 2).mean(0))
    restless = np.mean(speeds / (spread[rates] + 1e-300)) if rates else 0.0
    share = min(RESTLESS * restless, 1.0) if RESTLESS * restless > 0.3 else restless
    guess = spread * (np.clip(share, 0.1, 0.2) if falls else share)
    guess[rates] = np.minimum(speeds, 0.3 * spread[rates])
    # The guess counts as one episode, and fades.
    variance = (guess**2 / count + (offsets**2).sum(0)) / max(count - 1, 1)
    reach = np.maximum(np.sqrt(3 * variance * (1 + 0.5 / count)), np.abs(offsets).max(0))
    # A designer's fixed start is hanging, upright or level: any other was probably drawn.
    odd = np.abs(wrap(4 * steps.home)) / 4 > ROUND_ANGLE
    anywhere = (reach > WHOLE_TURN) | (odd & (count == 1) & (not falls))
    reach = np.where(np.array(space.is_angle) & anywhere, math.pi, reach)
    # A mean that the episodes cannot tell from 0 is 0.
    middle = np.where(np.abs(steps.home) < reach * min(1.2 / math.sqrt(count), 1), 0.0, steps.home)
    middle[rates] *= count > 1
    for name, (low, high) in limits.items():
        index = space.index(name)
        middle[index] = middle[index] if low < middle[index] < high else (low + high) / 2
    return {
        side: {n: rounded(value, 6) for n, value in zip(space.states, values, strict=True)}
        for side, values in (("low", middle - reach), ("high", middle + reach))
    }


def find_ending(steps: Steps) -> Literal["fall", "goal"] | None:
    """Ending is a goal if it pays more than going on: by a bonus, or by stopping a cost."""
    if not steps.final.any():
        return None
    rewards = np.nan_to_num(steps.rewards)
    last, others = rewards[steps.final].mean(), rewards[~steps.final]
    if not len(others):
        return "fall"
    margin = np.ptp(others) + abs(others.mean())
    if abs(last - others.mean()) > 2 * margin:
        return "goal" if last > others.mean() else "fall"
    return "goal" if others.max() < 0 and last >= others.mean() else "fall"


def find_limits(steps: Steps, names: Sequence[str], home: np.ndarray) -> dict[str, list[float]]:
    """For each state that alone explains a fall, by having never gone so far before."""
    columns = [steps.space.index(name) for name in names]
    gaps = steps.space.difference(steps.after, home)[:, columns]
    safe = np.vstack([gaps[~steps.final], steps.space.difference(steps.firsts, home)[:, columns]])
    fallen, limits = np.abs(gaps[steps.final]), {}
    beyond = fallen > np.abs(safe).max(0)
    alone = beyond & (beyond.sum(1, keepdims=True) == 1)
    for k in np.flatnonzero(alone.any(0)).tolist():
        reach = fallen[beyond[:, k], k].min()
        limits[names[k]] = [rounded(home[columns[k]] + side * reach, 6) for side in (-1, 1)]
    return limits


def find_lookahead(steps: Steps, positions: Sequence[str], velocities: Mapping[str, str]) -> int:
    """In the environment's steps. A strong actuator needs few swings, and a weak one many."""
    columns = [steps.space.index(name) for name in positions]
    spans = np.ptp(steps.space.difference(steps.states, steps.home), axis=0)[columns]
    fastest = np.abs(steps.changes).max(0)[columns]
    times = spans[fastest > 0] / (2 * fastest[fastest > 0])
    swing, pumping = min(times, default=0.0), _pumping(steps, velocities)
    if pumping is None:
        return max(LEAST_LOOKAHEAD, round(SWINGS * swing))
    needed = min(SWINGS * swing, FEWEST_SWINGS * swing + PUMPING[1] * pumping)
    return max(LEAST_LOOKAHEAD, round(needed), round(PUMPING[0] * pumping))


def _pumping(steps: Steps, velocities: Mapping[str, str]) -> float | None:
    """The steps in which a full action would build up the top speed that was seen."""
    space, rates = steps.space, [steps.space.index(name) for name in velocities.values()]
    if not rates or len(steps) < LEAST_LOOKAHEAD:
        return None
    # Between neighbouring steps, little but the action changes.
    jumps, pushes = (np.diff(x, axis=0) for x in (steps.changes, space.unit_action(steps.actions)))
    kept = np.delete(np.arange(len(jumps)), steps.lasts[:-1])
    gains = np.abs(np.linalg.lstsq(pushes[kept], jumps[kept][:, rates])[0]).sum(0)
    return 1 / (gains / (np.abs(steps.states[:, rates]).max(0) + 1e-300) + 1e-9).max()
