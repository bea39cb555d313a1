"""The self-tuning search's model of its neighbourhood, built to survive ugly data."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from gibo.gp import UnitGP
from gibo.model import MEAN, NOISE, SIGNAL, noise_ratio

# Scores are measured from the median, in units of the better half's spread.
BULK = 2.0  # scores below -BULK are modelled only roughly:
ROUGHNESS = 0.7  # their noise is this share of the excess
CLIFF = 30.0  # scores below -CLIFF count as failures for the risk
SURPRISE = 4.5  # leave-one-out deviations beyond which a good result is doubted
MAX_DOUBTS = 3
LABEL_NOISE = 0.05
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

    def score(self, values: Tensor) -> Tensor:
        return ((values - self.units[0]) / self.units[1]).clamp_min(-1e6)

    @cached_property
    def scores(self) -> Tensor:
        return self.score(self.values)

    @cached_property
    def extra_noise(self) -> Tensor:
        return (ROUGHNESS * (self.scores + BULK).clamp_max(0)).square()

    @cached_property
    def posterior(self) -> tuple[UnitGP, float, float]:
        """The GP, with the mean and amplitude that are likeliest now, so that fits can be rare."""
        n, scores = len(self.values), self.scores
        noise = noise_ratio(self.fitted) + self.extra_noise / (2 * self.fitted[SIGNAL]).exp()
        gp = UnitGP(self.points, scores, noise)
        ones, whitened = gp.whiten(torch.stack([torch.ones_like(scores), scores]))
        mean = float(ones @ whitened / (ones @ ones)) if n else 0.0
        amplitude = float((whitened - mean * ones).norm()) / math.sqrt(max(n - 1, 1)) or 1.0
        return gp.with_values((scores - mean) / amplitude), mean, amplitude

    def twins(self, i: int) -> Tensor:
        """The other results at the same point."""
        same = (self.points - self.points[i]).norm(dim=-1) < TWIN_DISTANCE
        same[i] = False
        return self.values[same]

    def lucky(self) -> int | None:
        """The result that is far too good for all the others, unless a repeat bore it out."""
        if len(self.values) < 8:
            return None
        gp, _, amplitude = self.posterior
        precision = gp.whiten(torch.eye(len(self.values), dtype=torch.float64)).square().sum(-1)
        deviations = gp.weights / precision.sqrt()
        i = int(deviations.argmax())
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
        self.failed = points[~succeeded]
        self.doubted: Tensor | None = None  # a record result that deserves a second trial
        for _ in range(MAX_DOUBTS):
            if (i := evidence.lucky()) is None:
                break
            newest = evidence.points[i].equal(points[-1])
            if (
                newest
                and evidence.values[i] == evidence.values.max()
                and not len(evidence.twins(i))
            ):
                self.doubted = evidence.points[i]
            evidence = evidence.without(i)
        self.evidence, self.noise = evidence, noise_ratio(fitted)
        self.gp, mean, amplitude = evidence.posterior
        median, spread = evidence.units
        self.hyper = fitted.clone()  # in the values' own units
        self.hyper[MEAN] = median + spread * mean
        self.hyper[SIGNAL] = math.log(spread * amplitude)
        self.hyper[NOISE] = self.hyper[SIGNAL] + 0.5 * math.log(self.noise)
        labels = self.disastrous(values).double()
        self.risk_gp = UnitGP(points, labels, 0 * labels + LABEL_NOISE) if labels.any() else None

    def disastrous(self, values: Tensor) -> Tensor:
        return ~(self.evidence.score(values) > -CLIFF)

    def standardised(self, values: Tensor) -> Tensor:
        """Values in the units of `gp`."""
        return (values - self.hyper[MEAN]) / self.hyper[SIGNAL].exp()

    def danger(self, x: Tensor, tolerated: float) -> tuple[Tensor | float, Tensor | float]:
        """How far the chance of a disaster at x (m, d) exceeds `tolerated`, and its gradient."""
        if self.risk_gp is None:
            return 0.0, 0.0
        k, slopes = self.risk_gp.kernel(x)
        excess = (k @ self.risk_gp.weights - tolerated).clamp_min(0)[:, None]
        return excess, (excess > 0) * self.risk_gp.pull(x, slopes * self.risk_gp.weights)

    def evidence_of_structure(self) -> float:
        """The log likelihood ratio of the GP against pure noise."""
        scores, amplitude = self.evidence.scores, self.evidence.posterior[2]
        if len(scores) < 2 or scores.std() == 0:
            return 0.0
        spread = float(scores.std()) / amplitude
        return len(scores) * math.log(spread) - float(self.gp.factor.diagonal().log().sum())
