"""The user's parameters: names, bounds and units, and the form in which points come and go."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gibo.checks import require

MAX_PARAMETERS = 1000
UNIT_AT_ZERO = 0.5
CHANCE_SPREAD = 1.5  # of log |x0| among numbers of one kind; normal draws have 1.1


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


class Parameters:
    """Points leave in the form of `x0`: a dict, a tensor, or else a NumPy array."""

    def __init__(self, x0: Any, bounds: Any) -> None:
        self.names = list(x0) if isinstance(x0, Mapping) else None
        self.like = x0.detach().new_empty(0) if isinstance(x0, Tensor) else None
        if self.like is not None and not self.like.is_floating_point():
            self.like = self.like.double()
        self.start = torch.atleast_1d(as_float64(list(x0.values()) if self.names else x0, "x0"))
        shape = tuple(self.start.shape)
        require(len(shape) == 1, f"x0 must be a vector, but has shape {shape}")
        require(0 < shape[0] <= MAX_PARAMETERS, f"x0 must have 1 to {MAX_PARAMETERS} values")
        self.lower, self.upper = self._read_bounds(bounds)
        for i, (x, low, high) in enumerate(zip(self.start, self.lower, self.upper, strict=True)):
            name, span = self.label(i), f"[{low:g}, {high:g}]"
            require(x.isfinite(), f"{name} starts at {x:g}")
            require(
                low < high, f"{name} has bounds {span}: give bounds=(lower, upper), lower first"
            )
            require(low <= x <= high, f"{name} starts at {x:g}, outside its bounds {span}")

    def label(self, i: int) -> str:
        return f"parameter {self.names[i]!r}" if self.names else f"parameter x[{i}]"

    def _read_bounds(self, bounds: Any) -> tuple[Tensor, Tensor]:
        d = len(self.start)
        if isinstance(bounds, Mapping):
            unknown = [name for name in bounds if name not in (self.names or ())]
            require(not unknown, f"bounds name parameters that x0 lacks: {unknown}")
            pairs = [bounds.get(name, (None, None)) for name in self.names or range(d)]
            for i, pair in enumerate(pairs):
                require(np.shape(pair) == (2,), f"{self.label(i)} needs bounds (lower, upper)")
            bounds = list(zip(*pairs, strict=True))
        bounds = (None, None) if bounds is None else bounds
        form = f"bounds must be (lower, upper), each one number or {d}"
        require(hasattr(bounds, "__len__") and len(bounds) == 2, f"{form}; are they transposed?")
        lower, upper = bounds
        return (
            self._vector(lower, -math.inf, "bounds", form),
            self._vector(upper, math.inf, "bounds", form),
        )

    def _vector(self, values: Any, missing: float, label: str, form: str) -> Tensor:
        d = len(self.start)
        if isinstance(values, Mapping | list | tuple):
            listed = self._in_order(values) if isinstance(values, Mapping) else values
            values = [missing if value is None else value for value in listed]
        vector = as_float64(missing if values is None else values, label)
        require(vector.shape in ((), (d,)), f"{form}, not of shape {tuple(vector.shape)}")
        return vector.expand(d).clone()

    def _in_order(self, named: Mapping[Any, Any]) -> list[Any]:
        require(
            self.names and set(named) == set(self.names),
            f"expected the names {self.names}, got {list(named)}",
        )
        return [named[name] for name in self.names or ()]

    def units(self, scale: Any) -> Tensor:
        """Each parameter's range: the lesser of `scale` and its bounds, or else twice its start.

        Starts whose sizes differ no more than chance would have it share one guess.
        """
        if isinstance(scale, Mapping) and self.names:
            scale = dict.fromkeys(self.names) | dict(scale)
        form = f"scale must be one number or {len(self.start)}"
        given = self._vector(scale, math.inf, "scale", form)
        for i, width in enumerate(given.tolist()):
            require(width > 0, f"{self.label(i)} has scale {width:g}")
        widths = given.minimum(self.upper - self.lower)
        informative = widths.isinf() & (self.start != 0)
        guess = torch.full_like(widths, UNIT_AT_ZERO)
        if informative.any():
            logs = (2 * self.start[informative].abs()).log()
            trust = (2 * (logs.std(correction=0) / CHANCE_SPREAD - 1)).clamp(0, 1)
            guess[:] = logs.mean().exp()
            guess[informative] = logs.mean().lerp(logs, trust).exp()
        return widths.where(widths.isfinite(), guess)

    def read(self, x: Any) -> Tensor:
        """One point or several, as (n, d)."""
        if isinstance(x, Mapping):
            x = self._in_order(x)
        elif isinstance(x, list | tuple):
            x = [self._in_order(row) if isinstance(row, Mapping) else row for row in x]
        points, d = torch.atleast_2d(as_float64(x, "x")), len(self.start)
        fits = points.ndim == 2 and points.shape[1] == d and len(points) > 0
        require(fits, f"x must have shape ({d},) or (n, {d}), not {tuple(points.shape)}")
        if not (finite := points.isfinite().all(0)).all():
            raise ValueError(f"{self.label(int(finite.int().argmin()))} is NaN or infinite")
        return points

    def show(self, points: Tensor) -> Any:
        if self.names:
            if points.ndim == 2:
                return [self.show(point) for point in points]
            return dict(zip(self.names, points.tolist(), strict=True))
        if self.like is None:
            return points.numpy().copy()
        # Rounding to a shorter float must not cross a bound.
        rounded = points.to(self.like.dtype, copy=True)
        inwards = (points - rounded).sign().mul(math.inf).to(rounded)
        crossed = ((rounded < self.lower) | (rounded > self.upper)) & (rounded != points)
        return rounded.nextafter(inwards).where(crossed, rounded).to(self.like.device)
