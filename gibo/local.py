"""The self-tuning search's model of its neighbourhood, built to survive ugly data."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from gibo.gp import UnitGP
from gibo.model import MEAN, NOISE, SIGNAL, noise_ratio
from gibo.risk import Risk

# Scores are measured from the median, in units of the better half's spread.
BULK = 2.0  # scores below -BULK are modelled only roughly:
ROUGHNESS = 0.7  # their noise is this share of the excess
SURPRISE = 4.5  # leave-one-out deviations beyond which a good result is doubted
MAX_DOUBTS = 3
TWIN_DISTANCE = 0.01


@dataclass(frozen=True)
class Evidence:
    """Successful results, standardised, and the GP through them."""

    points: Tensor
    values: Tensor
    fitted: Tensor  # hyperparameters for the scores

    @cached_property
    def units(self) -> tuple[float, float]:
        """The median and the spread above it, which no disaster can inflate."""
        if not len(self.values):
            return 0.0, 1.0
        median = float(self.values.quantile(0.5))
        offsets = self.values - median
        for part in (offsets[offsets >= 0], offsets):
            if (largest := float(part.abs().max())) > 1e-13 * abs(median):
                return median, largest * float((part / largest).square().mean().sqrt())
        return median, abs(median) or 1.0

    @cached_property
    def scores(self) -> Tensor:
        return ((self.values - self.units[0]) / self.units[1]).clamp_min(-1e6)

    @cached_property
    def extra_noise(self) -> Tensor:
        return (ROUGHNESS * (self.scores + BULK).clamp_max(0)).square()

    @cached_property
    def posterior(self) -> tuple[UnitGP, float, float]:
        """The GP, with the mean and amplitude that are likeliest now, so that fits can be rare."""
        scores = self.scores
        noise = noise_ratio(self.fitted) + self.extra_noise / (2 * self.fitted[SIGNAL]).exp()
        gp = UnitGP(self.points, scores, noise)
        mean, amplitude = gp.likeliest_units()
        return gp.with_values((scores - mean) / amplitude), mean, amplitude

    def twins(self, i: int) -> Tensor:
        """The other results at the same point."""
        same = (self.points - self.points[i]).norm(dim=-1) < TWIN_DISTANCE
        same[i] = False
        return self.values[same]

    def lucky(self) -> int | None:
        """The best result, if it is far too good for the others and no repeat bore it out."""
        if len(self.values) < 8:
            return None
        gp, _, amplitude = self.posterior
        precision = gp.whiten(torch.eye(len(self.values), dtype=torch.float64)).square().sum(-1)
        deviations = gp.weights / precision.sqrt()
        i = int(self.values.argmax())
        if deviations[i] <= SURPRISE * max(1.48 * float(deviations.abs().median()), 0.5):
            return None
        excess = gp.weights[i] / precision[i] * amplitude * self.units[1]
        return None if (self.twins(i) > self.values[i] - excess / 2).any() else i

    def without(self, i: int) -> "Evidence":
        kept = torch.arange(len(self.values)) != i
        return Evidence(self.points[kept], self.values[kept], self.fitted)


class LocalModel:
    """The value and the risk of failure. Points are offsets from the centre, in lengthscales."""

    def __init__(self, points: Tensor, values: Tensor, fitted: Tensor) -> None:
        succeeded = values.isfinite()
        evidence = Evidence(points[succeeded], values[succeeded], fitted)
        self.doubted: Tensor | None = None  # a record result that deserves a second trial
        for _ in range(MAX_DOUBTS):
            if (i := evidence.lucky()) is None:
                break
            if self.doubted is None and not len(evidence.twins(i)):
                self.doubted = evidence.points[i]
            evidence = evidence.without(i)
        self.evidence, self.noise = evidence, noise_ratio(fitted)
        self.gp, mean, amplitude = evidence.posterior
        median, spread = evidence.units
        self.hyper = fitted.clone()  # in the values' own units
        self.hyper[MEAN] = median + spread * mean
        self.hyper[SIGNAL] = math.log(spread * amplitude)
        self.hyper[NOISE] = self.hyper[SIGNAL] + 0.5 * math.log(self.noise)
        self.risk = Risk(points, values, evidence.values)

    def standardised(self, values: Tensor) -> Tensor:
        """Values in the units of `gp`."""
        return (values - self.hyper[MEAN]) / self.hyper[SIGNAL].exp()
