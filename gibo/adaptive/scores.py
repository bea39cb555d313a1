"""From results to what a GP can model: bad ones are compressed, and freaks are left out."""

from dataclasses import dataclass

import torch
from torch import Tensor

from gibo.models.local_gp import LocalGP
from gibo.models.unit_gp import TINY

TWIN_DISTANCE = 0.01  # radii within which two trials are at the same point
DEEPEST = 2.0  # a cost beyond a limit counts as at most this far above the best, as a logarithm


@dataclass(frozen=True)
class Scale:
    """A score is (value - top) / unit near the top, and logarithmic beyond `knee` units below."""

    top: float
    unit: float
    knee: float

    def scores(self, values: Tensor) -> Tensor:
        drops = ((self.top - values) / self.unit).clamp(-1e100, 1e100)
        return -self.knee * (drops.clamp_min(0) / self.knee).log1p() - drops.clamp_max(0)

    @classmethod
    def of_spread(cls, values: Tensor, knee: float) -> "Scale":
        """The unit is the spread above the median, which no disaster can inflate."""
        if not len(values):
            return cls(0.0, 1.0, knee)
        top, median = float(values.max()), float(values.quantile(0.5))
        offsets = values - median
        for part in (offsets[offsets >= 0], offsets):
            if (largest := float(part.abs().max())) > 1e-13 * abs(median):
                return cls(top, largest * float((part / largest).square().mean().sqrt()), knee)
        return cls(top, abs(median) or 1.0, knee)

    @classmethod
    def of_cost(cls, values: Tensor, allowed: Tensor) -> "Scale":
        """Scores are minus the logarithm of a cost; or else the unit comes from the spread."""
        if not len(values):
            return cls(0.0, 1.0, 1.0)
        usual, top = values[allowed] if allowed.sum() > 1 else values, float(values.max())
        spread = top - float(usual.min()) or abs(top) or 1.0
        least = max(0.02 * spread, top - float(usual.quantile(0.75)))
        return cls(top, min(max(abs(top), least), spread), 1.0)


def floored(scores: Tensor, allowed: Tensor) -> Tensor:
    """A trial beyond a limit may be unstable, and its cost would swamp all others."""
    if allowed.sum() < 2:
        return scores
    return scores.where(allowed, scores.clamp_min(scores[allowed].max() - DEEPEST))


def falls(offsets: Tensor, values: Tensor, cliff: float) -> Tensor:
    """The results that lie `cliff` times further below the best than most, for their distance."""
    if values.isfinite().sum() < 4:
        return torch.zeros_like(values, dtype=torch.bool)
    drops = values.nan_to_num(-torch.inf).max() - values
    depths = drops / (1 + offsets.square().sum(-1))
    return depths > cliff * (float(depths.nanquantile(0.6)) or torch.inf)


def twins(offsets: Tensor, i: int) -> Tensor:
    """Marks the other results at the same point."""
    same = (offsets - offsets[i]).norm(dim=-1) < TWIN_DISTANCE
    same[i] = False
    return same


def lucky(model: LocalGP, surprise: float) -> int | None:
    """The best result, if it is far too good for the others and no repeat bore it out."""
    gp = model.gp
    if len(gp.values) < 8:
        return None
    precision = gp.whiten(torch.eye(len(gp.values), dtype=torch.float64)).square().sum(-1)
    deviations, i = gp.weights / (precision.sqrt() + TINY), int(gp.values.argmax())
    if deviations[i] <= surprise * max(1.48 * float(deviations.abs().median()), 0.5):
        return None
    excess, again = gp.weights[i] / precision[i], gp.values[twins(gp.points / model.slope, i)]
    return None if (again > gp.values[i] - excess / 2).any() else i
