"""Start distributions, as maps from the unit cube so that any point set can sample them."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from nuqups.errors import require
from nuqups.problem.arrays import constant


@dataclass(frozen=True)
class GaussianStart:
    mean: tuple[float, ...]
    sd: tuple[float, ...]

    def __post_init__(self) -> None:
        require(all(0 <= sd < math.inf for sd in self.sd), f"start.sd must be >= 0: {self.sd}")

    def quantile(self, levels: Tensor) -> Tensor:
        return constant(self.mean, levels) + constant(self.sd, levels) * torch.special.ndtri(levels)


@dataclass(frozen=True)
class UniformStart:
    low: tuple[float, ...]
    high: tuple[float, ...]

    def __post_init__(self) -> None:
        require(
            all(-math.inf < a <= b < math.inf for a, b in zip(self.low, self.high, strict=True)),
            f"start.low {self.low} must be finite and at most start.high {self.high}",
        )

    @property
    def mean(self) -> tuple[float, ...]:
        return tuple((a + b) / 2 for a, b in zip(self.low, self.high, strict=True))

    @property
    def sd(self) -> tuple[float, ...]:
        return tuple((b - a) / math.sqrt(12) for a, b in zip(self.low, self.high, strict=True))

    def quantile(self, levels: Tensor) -> Tensor:
        return torch.lerp(constant(self.low, levels), constant(self.high, levels), levels)


Start = GaussianStart | UniformStart
