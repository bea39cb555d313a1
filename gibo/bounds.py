"""The forms that bounds come in, and which of them the user meant."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from scipy.optimize import Bounds
from torch import Tensor

from gibo.checks import as_float64, require

Box = tuple[Tensor, Tensor]  # the lower bounds and the upper ones


def read_vector(values: Any, d: int, missing: float, label: str) -> Tensor:
    """One number or d of them, as (d,). None stands for `missing`."""
    if isinstance(values, list | tuple):
        values = [missing if value is None else value for value in values]
    vector = as_float64(missing if values is None else values, label)
    shape = tuple(vector.shape)
    require(shape in ((), (1,), (d,)), f"{label} must be one number or {d}, not of shape {shape}")
    return vector.expand(d).clone()


def in_order(named: Mapping[Any, Any], names: Sequence[Any] | None) -> list[Any]:
    valid = names and set(named) == set(names)
    require(valid, f"expected the names {names}, got {list(named)}")
    return [named[name] for name in names or ()]


def label(names: Sequence[Any] | None, i: int) -> str:
    return f"parameter {names[i]!r}" if names else f"parameter x[{i}]"


def read_bounds(bounds: Any, start: Tensor, names: Sequence[Any] | None) -> Box:
    """The one reading of `bounds` that holds the start."""
    readings = _readings(bounds, len(start), names)
    faults = {form: _fault(box, start, names) for form, box in readings.items()}
    valid = [box for form, box in readings.items() if faults[form] is None]
    if not valid:
        told = [f"{fault} (bounds read as {form})" for form, fault in faults.items()]
        raise ValueError("; ".join(told))
    first, last = (torch.stack(box) for box in (valid[0], valid[-1]))
    if not first.equal(last):
        raise ValueError(
            f"these bounds have two readings: {label(names, 0)} lies in {first[:, 0].tolist()} "
            f"or in {last[:, 0].tolist()}. Say which, with "
            f"scipy.optimize.Bounds(lb={first[0].tolist()}, ub={first[1].tolist()}) or "
            f"scipy.optimize.Bounds(lb={last[0].tolist()}, ub={last[1].tolist()})"
        )
    return valid[0]


def _is_pair(value: Any) -> bool:
    sized = isinstance(value, Sequence) or getattr(value, "ndim", 0) > 0
    return sized and len(value) == 2


def _readings(bounds: Any, d: int, names: Sequence[Any] | None) -> dict[str, Box]:
    def box(*sides: Any) -> Box:
        lower, upper = (in_order(s, names) if isinstance(s, Mapping) else s for s in sides)
        return (
            read_vector(lower, d, -math.inf, "the lower bounds"),
            read_vector(upper, d, math.inf, "the upper bounds"),
        )

    if bounds is None:
        return {"none": box(None, None)}
    if isinstance(bounds, Bounds):
        return {"Bounds(lb, ub)": box(bounds.lb, bounds.ub)}
    if isinstance(bounds, Mapping):
        unknown = [name for name in bounds if name not in (names or ())]
        require(not unknown, f"bounds name parameters that x0 lacks: {unknown}")
        pairs = [bounds.get(name, (None, None)) for name in names or range(d)]
        for i, pair in enumerate(pairs):
            require(_is_pair(pair), f"{label(names, i)} needs bounds (lower, upper)")
        return {"{name: (lower, upper)}": box(*zip(*pairs, strict=True))}
    readings = {}
    if _is_pair(bounds):
        readings["(lower, upper)"] = box(*bounds)
    if hasattr(bounds, "__len__") and len(bounds) == d and all(map(_is_pair, bounds)):
        readings["a pair for each parameter"] = box(*zip(*bounds, strict=True))
    require(readings, f"bounds must be (lower, upper), {d} such pairs, or SciPy's Bounds")
    return readings


def _fault(box: Box, start: Tensor, names: Sequence[Any] | None) -> str | None:
    for i, (x, low, high) in enumerate(zip(start, *box, strict=True)):
        span = f"[{low:g}, {high:g}]"
        if not low <= high:
            return f"{label(names, i)} has bounds {span}, and the lower must come first"
        if not low <= x <= high:
            return f"{label(names, i)} starts at {x:g}, outside its bounds {span}"
    if box[0].equal(box[1]):
        return "equal bounds pin every parameter, which leaves nothing to tune"
    return None
