"""Calling the user's controller on made-up readings. It is never given the real system."""

import copy
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from nuqups.errors import InputError, require
from nuqups.problem.arrays import stream
from nuqups.problem.space import Space
from nuqups.problem.task import Task

PROBES, STEPS = 200, 20


@dataclass(frozen=True)
class Record:
    """What a controller saw, was told to hold, and did. Each is (T, ..., n)."""

    observations: np.ndarray
    setpoints: np.ndarray
    actions: np.ndarray


def probed(task: Task) -> Record:
    """Short runs about the target, of every size from tiny to saturating."""
    rng, space, commands = stream(0, 0, "probes"), task.space, task.commands
    setpoints = rng.uniform(commands.low, commands.high, (PROBES, len(commands.names)))
    if commands.names and len(_parameters(_fresh(task))) < 2:
        raise InputError("with task.setpoints, task.controller must take (observation, setpoint)")
    centres = np.tile(space.vector(task.target or {}, 0.0), (PROBES, 1))
    centres[:, list(map(space.index, commands.names))] = setpoints
    shape = (PROBES, len(space.states))
    sizes = 10 ** rng.uniform(-3, 0, (PROBES, 1)) * _reach(task)
    steps = 10 ** rng.uniform(-2.5, -1, shape) * rng.uniform(-1, 1, (STEPS, *shape))
    states = centres + sizes * (rng.uniform(-1, 1, shape) + steps.cumsum(0))
    observations = space.observed(torch.from_numpy(states)).nan_to_num().numpy()
    runs = [_run(task, observations[:, k], setpoints[k]) for k in range(PROBES)]
    require(
        all(
            np.array_equal(_run(task, observations[:, k], setpoints[k]), runs[k]) for k in range(9)
        ),
        "task.controller answers the same readings differently a second time: make it a class, "
        "or give it a reset() that clears its memory",
    )
    return Record(observations, np.tile(setpoints, (STEPS, 1, 1)), np.stack(runs, 1))


def _reach(task: Task) -> np.ndarray:
    """How far each state may be from its target, by what little the task says."""
    space, target = task.space, np.array(task.space.vector(task.target or {}, 0.0))
    reach = np.zeros(len(target))
    if task.start is not None:
        reach = np.abs(task.start.mean - target) + 3 * np.array(task.start.sd)
    for name, (low, high) in {**task.limits, **task.setpoints}.items():
        reach[space.index(name)] = (high - low) / 2
    return np.where(reach > 0, reach, 1.0).clip(max=np.where(space.is_angle, 0.5, np.inf))


def _fresh(task: Task) -> Callable[..., Any]:
    """A copy, so that the user's own object is left as it was."""
    assert task.controller
    try:
        own = task.controller
        controller: Any = own() if inspect.isclass(own) else copy.deepcopy(own)
        getattr(getattr(controller, "__self__", controller), "reset", lambda: None)()
    except Exception as error:
        raise _failed("made, copied and reset", error) from error
    require(callable(controller), "task.controller is a class whose objects cannot be called")
    return controller


def _parameters(controller: Callable[..., Any]) -> list[str]:
    return list(inspect.signature(controller).parameters)


def caller(controller: Any, task: Task) -> Callable[[np.ndarray, dict[str, float]], Any]:
    """From an observation and the set-points to the answer of the user's controller."""
    require(
        callable(controller), f"task.controller gives {controller!r:.60}, which cannot be called"
    )
    named = "setpoint" in _parameters(controller)

    def call(observation: np.ndarray, command: dict[str, float]) -> Any:
        try:
            if command and named:
                return controller(observation.copy(), setpoint=command)
            return controller(observation.copy(), *[command] * bool(command))
        except Exception as error:
            form = f"(observation, setpoint={command})" if command else "(observation)"
            names = list(task.space.observations)
            raise _failed(f"called as {form}, for an array of {names}", error) from error

    return call


def checked_actions(space: Space, answers: list[Any]) -> np.ndarray:
    """(answers, F), within the limits."""
    wanted = f"task.controller must return a number for each of {list(space.actions)}"
    try:
        actions = np.array(answers, dtype=float).reshape(len(answers), len(space.actions))
    except (TypeError, ValueError):
        raise InputError(wanted) from None
    require(not np.isnan(actions).any(), wanted)
    return actions.clip(space.low, space.high)


def _run(task: Task, observations: np.ndarray, setpoint: np.ndarray) -> np.ndarray:
    call, command = (
        caller(_fresh(task), task),
        dict(zip(task.setpoints, setpoint.tolist(), strict=True)),
    )
    return checked_actions(task.space, [call(seen, command) for seen in observations])


def _failed(what: str, error: Exception) -> InputError:
    return InputError(f"task.controller is {what}, but it raised {type(error).__name__}: {error}")
