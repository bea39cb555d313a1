"""What the optimiser needs from a search strategy."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from gibo.gp import UnitGP
from gibo.model import LENGTHS, SIGNAL
from gibo.state import Stateful


class Search(Stateful, ABC):
    """Maximises from the origin of its own coordinates. A value of NaN is a failed trial."""

    saved: ClassVar[tuple[str, ...]] = ("lower", "upper", "center", "points", "values", "hyper")
    hyper: Tensor

    def __init__(self, lower: Tensor, upper: Tensor) -> None:
        self.lower, self.upper = lower, upper
        self.center = torch.zeros_like(lower)
        self.points, self.values = lower.new_empty(0, len(lower)), lower.new_empty(0)

    @abstractmethod
    def propose(self, pending: Tensor, rng: np.random.Generator) -> Tensor:
        """The next point to evaluate, given those under way."""

    @abstractmethod
    def observe(self, points: Tensor, values: Tensor, asked: bool) -> None:
        """Take in results. `asked` is false if any lies far from every waiting point."""

    @abstractmethod
    def recommend(self) -> Tensor: ...

    @abstractmethod
    def gp(self) -> UnitGP:
        """The posterior in the units of `hyper`, with the centre at the origin."""

    @property
    def lengths(self) -> Tensor:
        return self.hyper[LENGTHS].exp()

    def gradient(self) -> tuple[Tensor, Tensor]:
        gp, origin = self.gp(), torch.zeros_like(self.center)
        variance = gp.prior_gradient_variance - gp.gradient_rows(origin).square().sum(-1)
        units = self.hyper[SIGNAL].exp() / self.lengths
        return units * gp.gradient_mean(origin), units * variance.clamp_min(0).sqrt()

    def remap(self, function: Callable[[Tensor], Tensor]) -> None:
        self.points = function(self.points)
