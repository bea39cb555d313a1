"""The results that a noisy search believes, built to survive ugly data."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from gibo.adaptive.tunables import Tunables
from gibo.models.fitting import SIGNAL, noise_ratio
from gibo.models.local_gp import LocalGP
from gibo.models.unit_gp import UnitGP

MOST_SUSPECTS = 3
TWIN_DISTANCE = 0.01  # lengthscales


@dataclass(frozen=True)
class Evidence:
    """Successful results, standardised, and the GP through them."""

    points: Tensor
    values: Tensor
    fitted: Tensor  # hyperparameters for the scores
    tunables: Tunables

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
        return (self.tunables.roughness * (self.scores + self.tunables.bulk).clamp_max(0)).square()

    @cached_property
    def posterior(self) -> tuple[UnitGP, float, float]:
        """The GP, with the mean and amplitude that are likeliest now, so that fits can be rare."""
        scores = self.scores
        noise = noise_ratio(self.fitted) + self.extra_noise / (2 * self.fitted[SIGNAL]).exp()
        return UnitGP(self.points, scores, noise).standardised()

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
        typical = max(1.48 * float(deviations.abs().median()), 0.5)
        if deviations[i] <= self.tunables.surprise * typical:
            return None
        excess = gp.weights[i] / precision[i] * amplitude * self.units[1]
        return None if (self.twins(i) > self.values[i] - excess / 2).any() else i

    def sifted(self) -> tuple["Evidence", Tensor | None]:
        """Without lucky records, and the point of one that deserves a second trial."""
        evidence, suspect = self, None
        for _ in range(MOST_SUSPECTS):
            if (i := evidence.lucky()) is None:
                break
            if suspect is None and not len(evidence.twins(i)):
                suspect = evidence.points[i]
            kept = torch.arange(len(evidence.values)) != i
            evidence = replace(evidence, points=evidence.points[kept], values=evidence.values[kept])
        return evidence, suspect

    def model(self) -> LocalGP:
        gp, level, amplitude = self.posterior
        median, spread = self.units
        return LocalGP(gp, noise_ratio(self.fitted), median + spread * level, spread * amplitude)
