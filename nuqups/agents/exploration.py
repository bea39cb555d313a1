"""What a trial adds to its policy's actions, and the first trial, which has no model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nuqups.agents.base import Trial
from nuqups.policies.controller import Controller
from nuqups.policies.guard import Bands, Guard
from nuqups.problem.task import Task

LEAST_REACH = 0.4  # of the action's radius, however near to a limit the rest action is
SETPOINT_REACH = 1.0  # the same where there are set-points, which need more than the rest action
CALM, STOP = 0.4, 0.85  # of the way from the start to a limit
LOOKAHEAD, LEAST_LOOKAHEAD = 0.08, 3.0  # as a share of the steps, and in steps
PAST_SETPOINTS = 0.25  # of their range: how far a state without limits may stray
FASTEST = 1.5  # radians in a step: at twice this, a sensor that wraps hides the direction
INHERITED = 0.1  # of the action's radius: the load on the user's controller in its first trial


@dataclass(frozen=True)
class Signal:
    """Pushes to and fro of random length, with jitter on top. It starts gently and grows.

    The pushes swing a system far, whatever its resonance, and never run off in one direction.
    The jitter tells the action's effect apart from the state's.
    """

    first: float  # The amplitude at the start, as a share of the action's reach.
    last: float  # And once it has grown.
    growth: float  # The share of the episode that it grows for.
    lengths: tuple[float, float]  # Of the pushes, as shares of the steps that the model predicts.
    jitter: float  # Its share of the amplitude.


FREE = Signal(first=0.4, last=0.8, growth=0.3, lengths=(1 / 12, 1 / 3), jitter=0.4)
WITH_LIMITS = Signal(first=0.2, last=0.8, growth=0.6, lengths=(1 / 30, 1 / 8), jitter=0.4)


def first_trial(task: Task, idle: Controller, rng: np.random.Generator) -> Trial:
    """Open loop, but for its guard."""
    return Trial(idle, first_excitation(task, idle, rng), first_guard(task, idle.rest))


def inherited_trial(task: Task, controller: Controller, rng: np.random.Generator) -> Trial:
    """The user's own controller, gently disturbed."""
    excitation = gentle_excitation(task, controller, INHERITED, rng)
    guard = replace(first_guard(task, controller.rest), calm=bands_beyond_task(task, CALM), stop={})
    return Trial(controller, excitation, guard, inherited=True)


def first_guard(task: Task, rest: np.ndarray) -> Guard:
    space, start = task.space, dict(zip(task.space.states, task.objective()[0].mean, strict=True))
    calm, stop = (
        {name: _band(limits, [start[name]], share) for name, limits in task.limits.items()}
        for share in (CALM, STOP)
    )
    for name, side in _drifting_sides(task, rest):
        low, high = task.limits[name]
        calm[name][side] = stop[name][side] = (2 * low - high, 2 * high - low)[side]
    for name, (low, high) in task.setpoints.items():
        past = PAST_SETPOINTS * (high - low)
        calm.setdefault(name, [min(low, start[name]) - past, max(high, start[name]) + past])
    angles = [name for name, angle in zip(space.states, space.is_angle, strict=True) if angle]
    lookahead = max(LEAST_LOOKAHEAD, LOOKAHEAD * task.steps * bool(task.limits))
    return Guard(lookahead, calm, dict.fromkeys(angles, FASTEST), stop)


def _drifting_sides(task: Task, rest: np.ndarray) -> Iterator[tuple[str, int]]:
    """Limits that no push leads to, so that to stop pushing would be the wrong cure.

    A pump at rest can only be turned up, and that raises the level: if it falls, it drains.
    """
    space, start = task.space, task.objective()[0].mean
    if not ((rest == space.low) | (rest == space.high)).all():
        return
    for name in task.limits.keys() & (task.target or {}).keys():
        index = space.index(name)
        gaps = np.array(task.setpoints.get(name, (task.target or {})[name])) - start[index]
        if not space.is_angle[index] and ((gaps > 0).all() or (gaps < 0).all()):
            yield name, int((gaps < 0).all())


def bands_beyond_task(task: Task, share: float) -> Bands:
    """From the start, the target and the set-points, a share of the way to each limit."""
    start, target = task.objective()[0].mean, task.target or {}
    bands = {}
    for name, limits in task.limits.items():
        home = start[task.space.index(name)]
        wanted = [home, target.get(name, home), *task.setpoints.get(name, ())]
        bands[name] = _band(limits, np.clip(wanted, limits[0], limits[1]).tolist(), share)
    return bands


def _band(limits: Sequence[float], wanted: Sequence[float], share: float) -> list[float]:
    ends = min(wanted), max(wanted)
    return [end + share * (limit - end) for end, limit in zip(ends, limits, strict=True)]


def gentle_excitation(
    task: Task, controller: Controller, size: float, rng: np.random.Generator
) -> np.ndarray:
    """(horizon, F) offsets that act on a working loop as a load of `size` times the radius."""
    load = size * np.array(task.space.action_radius) * _shape(task, WITH_LIMITS, rng)
    return load - _carried(controller) * np.vstack([0 * load[:1], load[:-1]])


def _carried(controller: Controller) -> np.ndarray:
    """The share of its last actions that a policy passes on, which is 1 in incremental form."""
    window, space = controller.window, controller.space
    state = np.array(space.vector(controller.setpoints.command or dict(window.sums), 0.0))
    setpoint, step = np.array(controller.setpoints.default), 1e-3 * np.array(space.action_radius)
    low, high = (
        controller.policy(controller.parameters, window.begin(state, last, setpoint))
        for last in (space.action_centre - step, space.action_centre + step)
    )
    return ((high - low) / (2 * step)).clip(0, 1)


def first_excitation(task: Task, idle: Controller, rng: np.random.Generator) -> np.ndarray:
    """(horizon, F) offsets that spread a constant policy's actions evenly about its rest action.

    Near a limit the spread moves inward, since what is clipped away would teach nothing.
    """
    space, signal = task.space, WITH_LIMITS if task.limits else FREE
    low, high, radius = map(np.array, (space.low, space.high, space.action_radius))
    least = SETPOINT_REACH if task.setpoints else LEAST_REACH
    span = np.maximum(np.minimum(idle.rest - low, high - idle.rest), least * radius)
    times = np.arange(task.horizon)[:, None] / (signal.growth * task.steps)
    reach = span * np.interp(times, [0, 1], [signal.first, signal.last])
    centre = np.clip(idle.rest, low + reach, high - reach)
    return centre + reach * _shape(task, signal, rng) - _held(idle)


def _held(idle: Controller) -> np.ndarray:
    """A constant policy's action, which without a bias is not the rest action."""
    return idle.policy(idle.parameters, np.zeros(len(idle.window.space.states)))


def _shape(task: Task, signal: Signal, rng: np.random.Generator) -> np.ndarray:
    """Values in [-1, 1]. Each push is answered by one as long, so that nothing drifts."""
    shape = (task.horizon, len(task.space.actions))
    shortest, longest = np.log(signal.lengths)
    halves = 0.5 + task.steps / 2 * np.exp(rng.uniform(shortest, longest, shape))
    halves = halves.repeat(2, 0)[: task.horizon]
    lengths = halves + np.vstack([np.zeros(shape[1]), halves[:-1]])
    turns = [np.searchsorted(ends, np.arange(task.horizon) + 0.5) for ends in lengths.cumsum(0).T]
    pushes = (-1.0) ** np.stack(turns, -1) * rng.choice([-1, 1], shape[1])
    # An unstable system gives only its first few steps, so those are nearly all jitter.
    jitter = signal.jitter + (1 - signal.jitter) * 0.8 ** np.arange(task.horizon)[:, None]
    return (1 - jitter) * pushes + jitter * rng.uniform(-1, 1, shape)
