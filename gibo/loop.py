"""The ask/tell loop for a Python function."""

import copy
import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gibo.checks import require, require_count
from gibo.optimizer import GIBO, Observation
from gibo.paper import Paper
from gibo.parameters import as_float64

MAX_RETRIES = 5
log = logging.getLogger(__name__)


class Retry(Exception):
    """Raise it from the objective when the rig was at fault: the same point is tried again."""


@dataclass(frozen=True)
class Result:
    x: Any  # the model's recommendation
    history: list[Observation]  # every evaluation in order, failures included
    best_observation: Observation | None  # the best single result, luck included
    optimizer: GIBO  # to go on with


class Stopped(RuntimeError):
    """The search could not go on. `result` holds all that was evaluated."""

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
    scale: Any = None,
    preset: Paper | None = None,
) -> Result:
    """Evaluate `f` exactly `budget` times. A NaN or an exception is a failed trial."""
    return _run(f, GIBO(x0, bounds, seed, scale=scale, preset=preset), budget)


def minimize(
    f: Callable[[Any], Any],
    x0: Any,
    budget: int = 100,
    bounds: Any = None,
    seed: int = 0,
    *,
    scale: Any = None,
    preset: Paper | None = None,
) -> Result:
    """As `maximize`, for a cost."""
    return _run(f, GIBO(x0, bounds, seed, minimize=True, scale=scale, preset=preset), budget)


def _run(f: Callable[[Any], Any], optimizer: GIBO, budget: int) -> Result:
    require(callable(f), f"f must be a function, not {type(f).__name__}")
    require_count("budget", budget)
    history: list[Observation] = []
    retries, last_error = 0, None

    def result() -> Result:
        return Result(optimizer.recommend(), history, optimizer.best_observation, optimizer)

    while len(history) < budget:
        x, failure = optimizer.ask(), None
        try:
            y = f(copy.deepcopy(x))
        except Retry as error:
            optimizer.retry(x)
            if (retries := retries + 1) > MAX_RETRIES:
                raise Stopped(f"f asked to retry {retries} times in a row", result()) from error
            continue
        except Exception as error:
            y, failure, last_error = math.nan, f"{type(error).__name__}: {error}", error
            log.warning("Evaluation %d failed. %s", len(history) + 1, failure)
        try:
            optimizer.tell(x, y)
        except ValueError as error:
            raise Stopped(f"f must return one number, not {y!r}", result()) from error
        value, retries = as_float64(y, "y").item(), 0
        if not math.isfinite(value):
            value, failure = math.nan, failure or f"f returned {y}"
        history.append(Observation(x, value, failure))
    if optimizer.best_observation is None:
        raise Stopped(f"every evaluation failed. {history[-1].failure}", result()) from last_error
    return result()
