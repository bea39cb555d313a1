"""The search's coordinates: the start is the origin, and each parameter's range is about 1."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from gibo.bounds import in_order, read_vector
from gibo.checks import require
from gibo.parameters import Parameters
from gibo.state import Stateful

WIDE = 1e3  # positive bounds at least this many times apart are searched on a log scale
LOG_RANGE = math.log(1e4)  # of a log parameter that lacks a bound
RANGE_AT_ZERO = 0.5
CHANCE_SPREAD = 1.5  # of log |x0| among numbers of one kind; normal draws have 1.1


class Coordinates(Stateful):
    """Pinned parameters are left out. With `plain`, the user's own units are kept."""

    saved = ("units", "logarithmic")

    def __init__(
        self, parameters: Parameters, scale: Any, log: Any, *, guess_logs: bool, plain: bool
    ) -> None:
        self.parameters, self.tuned = parameters, parameters.tuned
        lower, upper = parameters.lower[self.tuned], parameters.upper[self.tuned]
        self.start, self.integer = parameters.start[self.tuned], parameters.integer[self.tuned]
        self.has_integers = bool(self.integer.any())
        scales = _read_scale(parameters, scale)[self.tuned]
        wide = (lower > 0) & (upper >= 0.999 * WIDE * lower) & upper.isfinite()
        guessed = wide & (scales >= upper - lower) & guess_logs
        chosen, stated = (flags[self.tuned] for flags in _read_log(parameters, log))
        self.logarithmic = chosen.where(stated, guessed)
        nearest, furthest = self._sizes
        decades = (furthest / nearest).log().minimum((scales / self.start.abs()).log1p())
        decades = decades.nan_to_num(posinf=LOG_RANGE)
        stated = decades.where(self.logarithmic, scales.minimum(upper - lower))
        self.unknown = stated.isinf()
        self.units = torch.ones_like(stated) if plain else _guess_ranges(stated, self.start)

    @property
    def _sizes(self) -> tuple[Tensor, Tensor]:
        """The least and the largest magnitude that the bounds allow on the start's side of 0."""
        bounds = torch.stack([self.parameters.lower, self.parameters.upper])[:, self.tuned]
        ends = bounds.where(self.start >= 0, -bounds.flip(0)).clamp_min(0).abs()
        return ends[0].maximum(self.integer.double()), ends[1]

    def _warp(self, values: Tensor) -> Tensor:
        """Of the tuned parameters: differences from the start, or logarithms of ratios to it."""
        if not self.logarithmic.any():
            return values - self.start
        ratios = values.where(self.logarithmic, 1.0) / self.start.where(self.logarithmic, 1.0)
        return ratios.log().where(self.logarithmic, values - self.start)

    @property
    def box(self) -> tuple[Tensor, Tensor]:
        lower, upper = (
            (size * self.start.sign()).where(self.logarithmic, bound[self.tuned])
            for size, bound in zip(
                self._sizes, (self.parameters.lower, self.parameters.upper), strict=True
            )
        )
        return self._warp(lower) / self.units, self._warp(upper) / self.units

    def inward(self, x: Tensor) -> Tensor:
        return self._warp(x[..., self.tuned]) / self.units

    def read(self, x: Tensor) -> Tensor:
        """`inward` for told points (n, d). A gain of 0 counts as one that is very small."""
        logarithmic = self.widen(self.logarithmic.double(), 0.0) > 0
        nearest, start = self._sizes[0], self.parameters.start
        small = (self.start.sign() * nearest / 10).where(nearest > 0, self.start / 100)
        x = self.widen(small, 0.0).where(logarithmic & (x == 0), x)
        for i in (logarithmic & (x.sign() != start.sign()).any(0)).nonzero()[:, 0].tolist():
            sign = "positive" if start[i] > 0 else "negative"
            raise ValueError(f"{self.parameters.label(i)} has a log scale, so it must be {sign}")
        return self.inward(x)

    def outward(self, points: Tensor) -> Tensor:
        moves = points * self.units
        ratios = moves.clamp(-500, 500).exp()  # never 0 or infinite
        values = (self.start * ratios).where(self.logarithmic, self.start + moves)
        return self.widen(values, 0.0).where(self.tuned, self.parameters.start)

    def show(self, points: Tensor) -> Any:
        """In the user's form."""
        parameters = self.parameters
        return parameters.show(self.outward(points).clamp(parameters.lower, parameters.upper))

    def rounded(self, points: Tensor) -> Tensor:
        """The nearest points at which each integer parameter is a whole number."""
        if not self.has_integers:
            return points
        return self.inward(self.outward(points).round()).where(self.integer, points)

    def whole_step(self, point: Tensor) -> Tensor:
        """About how far each coordinate moves to the next whole number; 0 for the others."""
        return self.integer / self.stretch(point).abs()

    def stretch(self, point: Tensor) -> Tensor:
        """How far each tuned parameter moves for a unit of its coordinate, at `point`."""
        return self.units * self.outward(point)[self.tuned].where(self.logarithmic, 1.0)

    def widen(self, values: Tensor, pinned: float) -> Tensor:
        """Values (..., tuned parameters) with a column for each pinned one too."""
        wide = values.new_full((*values.shape[:-1], len(self.tuned)), pinned)
        wide[..., self.tuned] = values
        return wide


def _read_scale(parameters: Parameters, scale: Any) -> Tensor:
    if isinstance(scale, Mapping):
        scale = in_order(dict.fromkeys(parameters.names or ()) | dict(scale), parameters.names)
    widths = read_vector(scale, len(parameters.start), math.inf, "scale")
    for i, width in enumerate(widths.tolist()):
        require(width > 0, f"{parameters.label(i)} has scale {width:g}")
    return widths


def _read_log(parameters: Parameters, log: Any) -> tuple[Tensor, Tensor]:
    """Which parameters have a log scale, and for which the user has said so or not."""
    chosen, stated = parameters.flags(log, "log")
    for i in chosen.nonzero()[:, 0].tolist():
        start = parameters.start[i]
        inner = parameters.lower[i] if start > 0 else -parameters.upper[i]
        one_sign = start != 0 and not -math.inf < inner < 0
        message = "needs a positive start and no negative bound for a log scale, or the reverse"
        require(one_sign or not parameters.tuned[i], f"{parameters.label(i)} {message}")
    return chosen, stated


def _guess_ranges(stated: Tensor, start: Tensor) -> Tensor:
    """Twice the start, where none is stated. Starts as alike as chance allows share one guess."""
    informative = stated.isinf() & (start != 0)
    guess = torch.full_like(stated, RANGE_AT_ZERO)
    if informative.any():
        logs = (2 * start[informative].abs()).log()
        trust = (2 * (logs.std(correction=0) / CHANCE_SPREAD - 1)).clamp(0, 1)
        guess[:] = logs.mean().exp()
        guess[informative] = logs.mean().lerp(logs, trust).exp()
    return stated.where(stated.isfinite(), guess)
