"""Checks on the user's input, with errors that name the cause."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch
from torch import Tensor


def require(condition: Any, message: str) -> None:
    if not condition:
        raise ValueError(message)


def require_count(name: str, value: Any, least: int = 1) -> None:
    valid = isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least
    require(valid, f"{name} must be a whole number >= {least}, not {value!r}")


def require_positive(name: str, value: Any) -> None:
    valid = isinstance(value, Real) and 0 < float(value) < math.inf
    require(valid, f"{name} must be a positive number, not {value!r}")


def as_float64(values: Any, label: str) -> Tensor:
    """A copy, so that the caller may go on changing their own."""
    try:
        if isinstance(values, Tensor):
            return values.detach().to("cpu", torch.float64, copy=True)
        if isinstance(values, list | tuple) and any(isinstance(v, Tensor) for v in values):
            return torch.stack([as_float64(value, label) for value in values])
        return torch.from_numpy(np.array(values, dtype=np.float64))
    except (TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"{label} must be numbers: {error}") from error
