"""What the optimiser needs from a search strategy, and what every strategy keeps."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gibo.frame import Frame
from gibo.models.local_gp import LocalGP
from gibo.state import Stateful


@dataclass(frozen=True)
class Results:
    """A value of NaN is a failed trial. A constraint allows at most 0, and NaN is unmeasured."""

    points: Tensor  # (n, d)
    values: Tensor  # (n,)
    constraints: Tensor  # (n, m)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, index: Tensor | slice) -> "Results":
        return Results(self.points[index], self.values[index], self.constraints[index])

    @property
    def allowed_values(self) -> Tensor:
        """-inf for a trial that failed, or that is not known to have kept every limit."""
        return self.values.nan_to_num(-math.inf).where((self.constraints <= 0).all(-1), -math.inf)


class History(Stateful):
    """The results that are still kept, oldest first, and how many there have been."""

    saved = ("points", "values", "constraints", "count")

    def __init__(self, d: int) -> None:
        self.points = torch.empty(0, d, dtype=torch.float64)
        self.values, self.constraints = self.points.new_empty(0), self.points.new_empty(0, 0)
        self.count = 0

    @property
    def results(self) -> Results:
        return Results(self.points, self.values, self.constraints)

    def add(self, new: Results) -> None:
        if new.constraints.shape[1] > self.constraints.shape[1]:
            shape = len(self.values), new.constraints.shape[1]
            self.constraints = self.values.new_full(shape, math.nan)
        self.points = torch.cat([self.points, new.points])
        self.values = torch.cat([self.values, new.values])
        self.constraints = torch.cat([self.constraints, new.constraints])
        self.count += len(new)

    def keep(self, index: Tensor | slice) -> None:
        kept = self.results[index]
        self.points, self.values, self.constraints = kept.points, kept.values, kept.constraints


class Search(Stateful, ABC):
    """Maximises from the origin of its own coordinates."""

    history: History

    @abstractmethod
    def propose(self, pending: Tensor, rng: np.random.Generator) -> Tensor:
        """The next point to evaluate, given those under way."""

    @abstractmethod
    def observe(self, new: Results, asked: bool) -> None:
        """Take in results. `asked` is false if any lies far from every waiting point."""

    @abstractmethod
    def recommend(self) -> Tensor: ...

    @property
    @abstractmethod
    def frame(self) -> Frame: ...

    @property
    @abstractmethod
    def model(self) -> LocalGP:
        """The posterior over the offsets of `frame`."""

    def plain_model(self) -> LocalGP:
        """As `model`, but of the values as they were told."""
        return self.model

    @property
    def noise_free(self) -> bool:
        """Whether trials are known to repeat exactly, so that the best result is the answer."""
        return False

    def gradient(self) -> tuple[Tensor, Tensor]:
        """The posterior mean and standard deviation at the centre."""
        model, frame = self.model, self.frame
        gp, origin = model.gp, torch.zeros_like(frame.center)
        mean = frame.gradients(model.slope * gp.gradient_mean(origin))
        explained = frame.gradients(model.slope * gp.gradient_rows(origin).T).square().sum(0)
        axes = torch.eye(len(origin), dtype=origin.dtype) * model.slope
        prior = gp.prior_gradient_variance * frame.gradients(axes).square().sum(0)
        return model.amplitude * mean, model.amplitude * (prior - explained).clamp_min(0).sqrt()
