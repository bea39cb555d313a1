"""A controller's step and a trial's, run on symbols. C and ONNX are written from these."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nuqups.agents.base import Trial
from nuqups.policies.controller import Controller, require_known
from nuqups.policies.guard import Watch
from nuqups.policies.step import Memory
from nuqups.problem.arrays import Array
from nuqups.tracing.symbols import Symbol, symbol, unknown

Outputs = dict[str, Symbol]


def trace(controller: Controller, remembers: bool = True) -> Outputs:
    """To `action` and the next `memory`, whose first entry says whether there is a fault.

    The inputs are `observation`, `memory` if it `remembers`, the action limits `low` and `high`,
    and `setpoint` and `upcoming` where the policy sees them.
    """
    window, commands = controller.window, controller.setpoints
    count, ends = len(window.setpoints), (np.array(commands.low), np.array(commands.high))
    setpoint, upcoming = unknown("setpoint", count), unknown("upcoming", window.preview, count)
    if count:  # firmware cannot refuse one outside its range
        setpoint, upcoming = (
            np.where(np.isfinite(given), given.clip(*ends), given) for given in (setpoint, upcoming)
        )
    before = _memory(controller) if remembers else Memory(*map(np.zeros, controller.step.sizes))
    return _outputs(controller, controller.step(before, _state(controller), setpoint, upcoming))


def trace_trial(trial: Trial) -> Outputs:
    """With `watch` in and out too. The other inputs are the step's `Trial.rows`."""
    controller, sizes = trial.controller, Watch.sizes(trial.controller.space)
    watch = Watch(*_split(unknown("watch", sum(sizes)), sizes))
    rows = {name: unknown(name, *row.shape) for name, row in trial.rows(0).items()}
    memory, watch = trial.step(_memory(controller), watch, _state(controller), **rows)
    return _outputs(controller, memory) | {"watch": symbol(np.concatenate(watch))}


def _state(controller: Controller) -> Array:
    require_known(controller.policy)
    return controller.space.state(unknown("observation", len(controller.space.observations)))


def _split(flat: Array, sizes: Sequence[Any]) -> list[Array]:
    return [flat[end - size : end] for size, end in zip(sizes, np.cumsum(sizes), strict=True)]


def _outputs(controller: Controller, memory: Memory) -> Outputs:
    """The limits are inputs, since in `float` they must be rounded inward."""
    action = memory.action.clip(*_limits(controller))
    return {"action": action, "memory": symbol(np.concatenate(memory._replace(action=action)))}


def _memory(controller: Controller) -> Memory:
    """An action at a rounded limit counts as saturated."""
    sizes, space, (low, high) = controller.step.sizes, controller.space, _limits(controller)
    memory = Memory(*_split(unknown("memory", sum(sizes)), sizes))
    action = np.where(memory.action <= low, space.low, memory.action)
    return memory._replace(action=np.where(action >= high, space.high, action))


def _limits(controller: Controller) -> list[Array]:
    return [unknown(name, len(controller.rest)) for name in ("low", "high")]


def single_limits(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Finite float32 limits that lie inside the given ones."""
    most = float(np.finfo(np.float32).max)
    lower, upper = (np.clip(limit, -most, most).astype(np.float32) for limit in (low, high))
    return (
        np.where(lower < low, np.nextafter(lower, upper), lower),
        np.where(upper > high, np.nextafter(upper, lower), upper),
    )
