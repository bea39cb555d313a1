"""Checks on the user's input, with errors that name the cause."""

import math
from numbers import Integral, Real
from typing import Any


def require(condition: Any, message: str) -> None:
    if not condition:
        raise ValueError(message)


def require_count(name: str, value: Any, least: int = 1) -> None:
    valid = isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least
    require(valid, f"{name} must be a whole number >= {least}, not {value!r}")


def require_positive(name: str, value: Any) -> None:
    valid = isinstance(value, Real) and 0 < float(value) < math.inf
    require(valid, f"{name} must be a positive number, not {value!r}")
