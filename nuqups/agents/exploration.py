"""What to add to the actions while there is no model yet."""

from dataclasses import dataclass

import numpy as np

from nuqups.policies.controller import Controller
from nuqups.problem.task import Task

LEAST_REACH = 0.4  # of the action's radius, however near to a limit the rest action is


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
WITH_LIMITS = Signal(first=0.2, last=0.55, growth=0.8, lengths=(1 / 40, 1 / 10), jitter=0.4)


def first_excitation(task: Task, idle: Controller, rng: np.random.Generator) -> np.ndarray:
    """(horizon, F) offsets that spread a constant policy's actions evenly about its rest action.

    Near a limit the spread moves inward, since what is clipped away would teach nothing.
    """
    space, signal = task.space, WITH_LIMITS if task.limits else FREE
    low, high, radius = map(np.array, (space.low, space.high, space.action_radius))
    room = np.maximum(np.minimum(idle.rest - low, high - idle.rest), LEAST_REACH * radius)
    times = np.arange(task.horizon)[:, None] / (signal.growth * task.steps)
    reach = room * np.interp(times, [0, 1], [signal.first, signal.last])
    centre = np.clip(idle.rest, low + reach, high - reach)
    return centre + reach * _shape(task, signal, rng) - _held(idle)


def _held(idle: Controller) -> np.ndarray:
    """A constant policy's action, which without a bias is not the rest action."""
    return idle.policy(idle.parameters, np.zeros(len(idle.window.space.states)))


def _shape(task: Task, signal: Signal, rng: np.random.Generator) -> np.ndarray:
    """Values in [-1, 1]. Each push is answered by one as long, so that nothing drifts."""
    shape = (task.horizon, len(task.space.actions))
    halves = 0.5 + task.steps / 2 * np.exp(rng.uniform(*np.log(signal.lengths), shape))
    halves = halves.repeat(2, 0)[: task.horizon]
    lengths = halves + np.vstack([np.zeros(shape[1]), halves[:-1]])
    turns = [np.searchsorted(ends, np.arange(task.horizon) + 0.5) for ends in lengths.cumsum(0).T]
    pushes = (-1.0) ** np.stack(turns, -1) * rng.choice([-1, 1], shape[1])
    # An unstable system gives only its first few steps, so those are nearly all jitter.
    jitter = signal.jitter + (1 - signal.jitter) * 0.8 ** np.arange(task.horizon)[:, None]
    return (1 - jitter) * pushes + jitter * rng.uniform(-1, 1, shape)
