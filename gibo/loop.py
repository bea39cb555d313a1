"""The ask/tell loop for a Python function."""

import copy
import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import torch

from gibo.checks import as_float64, require, require_count
from gibo.optimizer import GIBO, Observation
from gibo.outcomes import read_constraints

MAX_RETRIES = 5
# So many errors in a row are a fault of `f` and not of the points: before it has worked, and after.
FIRST_ERRORS, LATER_ERRORS = 8, 20
log = logging.getLogger(__name__)

Callback = Callable[[Observation], Any]


class Retry(Exception):
    """Raise it from the objective when the rig was at fault: the same point is tried again.

    Example:
        >>> if not rig.connected:
        ...     raise gibo.Retry
    """


@dataclass(frozen=True)
class Result:
    """What `maximize` and `minimize` return.

    Attributes:
        x: The recommendation.
        history: Every evaluation in order, failures included.
        best_observation: The best single result within the limits, luck included.
        optimizer: The `GIBO`, to go on with.

    Example:
        >>> values = [trial.y for trial in maximize(f, x0).history]
    """

    x: Any
    history: list[Observation]
    best_observation: Observation | None
    optimizer: GIBO


class Stopped(RuntimeError):
    """The search could not go on.

    Args:
        message: Why.
        result: All that was evaluated; it is kept as `.result`.

    Example:
        >>> try:
        ...     result = maximize(f, x0)
        ... except Stopped as stop:
        ...     result = stop.result
    """

    def __init__(self, message: str, result: Result) -> None:
        super().__init__(message)
        self.result = result


def maximize(
    f: Callable[[Any], Any],
    x0: Any,
    budget: int = 100,
    bounds: Any = None,
    seed: int = 0,
    *,
    callback: Callback | None = None,
    **options: Any,
) -> Result:
    """Evaluate `f` exactly `budget` times. A `KeyboardInterrupt` out of it carries `.result`.

    Args:
        f: Returns a value, or (value, {name: constraint}) where at most 0 is allowed. A NaN,
            None or an exception is a failed trial.
        x0: The start: a list, array, tensor or dict. `f` gets points in that form.
        budget: The number of evaluations.
        bounds: As for `GIBO`.
        seed: The same seed and results give the same points.
        callback: Gets each `Observation`. If it raises `StopIteration`, the search ends early.
        options: The keywords of `GIBO`, such as `log`, `integer`, `restarts` and `prior`.

    Example:
        >>> maximize(lambda x: -((x - 0.3) ** 2).sum(), [0.5, 0.5], budget=20, bounds=(0, 1)).x
    """
    return _run(f, GIBO(x0, bounds, seed, minimize=False, **options), budget, callback)


def minimize(
    f: Callable[[Any], Any],
    x0: Any,
    budget: int = 100,
    bounds: Any = None,
    seed: int = 0,
    *,
    callback: Callback | None = None,
    **options: Any,
) -> Result:
    """As `maximize`, for a cost.

    Args:
        f: Returns a cost, or (cost, {name: constraint}) where at most 0 is allowed.
        x0, budget, bounds, seed, callback, options: As for `maximize`.

    Example:
        >>> minimize(cost, {"kp": 1.0, "ki": 0.1}, budget=40, log=["kp", "ki"]).x
    """
    return _run(f, GIBO(x0, bounds, seed, minimize=True, **options), budget, callback)


def _run(
    f: Callable[[Any], Any], optimizer: GIBO, budget: int, callback: Callback | None
) -> Result:
    require(callable(f), f"f must be a function, not {type(f).__name__}")
    require(callback is None or callable(callback), "callback must be a function of a trial")
    require_count("budget", budget)
    loop = _Loop(f, optimizer, callback)
    try:
        while len(loop.history) < budget and not loop.ended:
            loop.step()
    except KeyboardInterrupt as interrupt:
        loop.recover()
        interrupt.result = loop.result()  # type: ignore[attr-defined]
        interrupt.add_note(f"Its `result` holds the {len(loop.history)} evaluations so far.")
        raise
    if optimizer.failures == len(loop.history):
        loop.stop(f"every evaluation failed. {loop.history[-1].failure}")
    if optimizer.best_observation is None:
        loop.stop(f"no evaluation kept all of the constraints {optimizer.constraint_names}")
    return loop.result()


class _Loop:
    def __init__(self, f: Callable[[Any], Any], optimizer: GIBO, callback: Callback | None) -> None:
        self.f, self.optimizer, self.callback = f, optimizer, callback
        self.ended = False  # by the callback
        self.history: list[Observation] = []
        self.retries = self.errors = 0  # in a row
        self.last_error: Exception | None = None
        self.checkpoint = optimizer.state_dict()

    def step(self) -> None:
        self.checkpoint = self.optimizer.state_dict()
        x = self.optimizer.ask()
        try:
            y, failure = self.f(copy.deepcopy(x)), None
        except Retry as error:
            self.optimizer.retry(x)
            self.retries, self.last_error = self.retries + 1, error
            if self.retries > MAX_RETRIES:
                self.stop(f"f asked to retry {self.retries} times in a row")
            return
        except Exception as error:
            y, failure, self.last_error = None, f"{type(error).__name__}: {error}", error
            log.warning("Evaluation %d failed. %s", len(self.history) + 1, failure)
        self.history.append(self._observation(x, y, failure))
        try:
            self._tell(self.history[-1])
            if self.callback is not None:
                self.callback(copy.deepcopy(self.history[-1]))
        except StopIteration:
            self.ended = True
        except Exception as error:
            self.last_error = error
            self.stop(f"{type(error).__name__}: {error}")
        self.retries, self.errors = 0, self.errors + 1 if y is None else 0
        has_worked = self.optimizer.failures < self.optimizer.evaluations
        if self.errors >= (LATER_ERRORS if has_worked else FIRST_ERRORS):
            self.stop(f"f failed {self.errors} times in a row. {self.history[-1].failure}")

    def _observation(self, x: Any, returned: Any, failure: str | None) -> Observation:
        paired = isinstance(returned, tuple | list) and len(returned) == 2
        y, given = returned if paired else (returned, None)
        try:
            value = as_float64(y, "y").item()
            failed = torch.tensor([not math.isfinite(value)])
            names, table = read_constraints(given, self.optimizer.constraint_names, failed)
        except (ValueError, RuntimeError) as error:
            self.last_error = error
            self.stop(
                f"f must return one number or (number, constraints), not {returned!r}: {error}"
            )
        constraints = dict(zip(names, table[0].tolist(), strict=True))
        if failed:
            return Observation(x, math.nan, failure or f"f returned {y}", constraints)
        return Observation(x, value, None, constraints)

    def _tell(self, observation: Observation) -> None:
        self.optimizer.tell(observation.x, observation.y, observation.constraints)

    def recover(self) -> None:
        """Undo a step that was cut short, but keep its result if `f` gave one."""
        self.optimizer.load_state_dict(self.checkpoint)
        if self.optimizer.evaluations < len(self.history):
            self.optimizer.ask()
            self._tell(self.history[-1])

    def result(self) -> Result:
        optimizer = self.optimizer
        return Result(optimizer.recommend(), self.history, optimizer.best_observation, optimizer)

    def stop(self, message: str) -> NoReturn:
        raise Stopped(message, self.result()) from self.last_error
