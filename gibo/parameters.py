"""The user's parameters: names and bounds, and the form in which points come and go."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from gibo.bounds import in_order, label, read_bounds
from gibo.checks import as_float64, require

MAX_PARAMETERS = 1000
ROUNDING = 1e-5  # of a pinned value that comes back through float32 or text


class Parameters:
    """Points leave in the form of `x0`: a dict, a tensor, or else a NumPy array."""

    def __init__(self, x0: Any, bounds: Any, integer: Any = None) -> None:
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
        self.integer = self.flags(integer, "integer")[0]
        for i in (self.integer & (self.start != self.start.round())).nonzero()[:, 0].tolist():
            raise ValueError(f"{self.label(i)} is an integer, but starts at {self.start[i]:g}")
        self.lower = self.lower.ceil().where(self.integer, self.lower)
        self.upper = self.upper.floor().where(self.integer, self.upper)
        self.tuned = self.lower < self.upper  # equal bounds pin a parameter
        require(self.tuned.any(), "the bounds hold one whole number each: there is nothing to tune")

    def flags(self, given: Any, option: str) -> tuple[Tensor, Tensor]:
        """The parameters that an option picks, and those for which it says so or not."""
        keys = list(self.names or range(len(self.start)))
        stated = [given is not None] * len(keys)
        if isinstance(given, Mapping):
            stated = [given.get(key) is not None for key in keys]
            given = [key for key, flag in given.items() if flag or key not in keys]
        if given is None or isinstance(given, bool):
            given = keys if given else []
        given = given.tolist() if hasattr(given, "tolist") else given
        chosen = list(given) if isinstance(given, list | tuple | set | range) else [given]
        if len(chosen) == len(keys) and all(isinstance(flag, bool) for flag in chosen):
            chosen = [key for key, flag in zip(keys, chosen, strict=True) if flag]
        unknown = [key for key in chosen if isinstance(key, bool) or key not in keys]
        require(not unknown, f"{option} takes True, False or some of {keys}, not {unknown}")
        return torch.tensor([key in chosen for key in keys]), torch.tensor(stated)

    def label(self, i: int) -> str:
        return label(self.names, i)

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
        points = points.round().where(self.integer, points) + 0.0  # and no -0
        if self.names:
            if points.ndim == 2:
                return [self.show(point) for point in points]
            each = zip(self.names, points.tolist(), self.integer.tolist(), strict=True)
            return {name: int(value) if whole else value for name, value, whole in each}
        if self.like is None:
            return points.numpy().copy()
        # Rounding to a shorter float must not cross a bound.
        rounded = points.to(self.like.dtype, copy=True)
        inwards = (points - rounded).sign().mul(math.inf).to(rounded)
        crossed = ((rounded < self.lower) | (rounded > self.upper)) & (rounded != points)
        return rounded.nextafter(inwards).where(crossed, rounded).to(self.like.device)
