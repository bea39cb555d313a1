"""The user's parameters: names, bounds and units, and the form in which points come and go."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from gibo.bounds import in_order, label, read_bounds, read_vector
from gibo.checks import as_float64, require

MAX_PARAMETERS = 1000
ROUNDING = 1e-5  # of a pinned value that comes back through float32 or text
UNIT_AT_ZERO = 0.5
CHANCE_SPREAD = 1.5  # of log |x0| among numbers of one kind; normal draws have 1.1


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
        for i, x in enumerate(self.start):
            require(x.isfinite(), f"{self.label(i)} starts at {x:g}")
        self.lower, self.upper = read_bounds(bounds, self.start, self.names)
        self.tuned = self.lower < self.upper  # equal bounds pin a parameter

    def label(self, i: int) -> str:
        return label(self.names, i)

    def stated(self, scale: Any) -> Tensor:
        """Each parameter's range as the user gave it: the lesser of `scale` and its bounds."""
        if isinstance(scale, Mapping):
            scale = in_order(dict.fromkeys(self.names or ()) | dict(scale), self.names)
        given = read_vector(scale, len(self.start), math.inf, "scale")
        for i, width in enumerate(given.tolist()):
            require(width > 0, f"{self.label(i)} has scale {width:g}")
        return given.minimum(self.upper - self.lower)

    def units(self, scale: Any) -> Tensor:
        """Each parameter's range: the stated one, or else twice its start.

        Starts whose sizes differ no more than chance would have it share one guess.
        """
        widths = self.stated(scale)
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
            x = in_order(x, self.names)
        elif isinstance(x, list | tuple):
            x = [in_order(row, self.names) if isinstance(row, Mapping) else row for row in x]
        points, d = torch.atleast_2d(as_float64(x, "x")), len(self.start)
        fits = points.ndim == 2 and points.shape[1] == d and len(points) > 0
        require(fits, f"x must have shape ({d},) or (n, {d}), not {tuple(points.shape)}")
        if not (finite := points.isfinite().all(0)).all():
            raise ValueError(f"{self.label(int(finite.int().argmin()))} is NaN or infinite")
        moved = ~self.tuned & ~points.isclose(self.start, rtol=ROUNDING, atol=0).all(0)
        for i in moved.nonzero()[:, 0].tolist():
            raise ValueError(
                f"{self.label(i)} is pinned at {self.start[i]:g} by its bounds, "
                "so a trial with another value says nothing here"
            )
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
