"""Limits, each with a GP of its own: the user's constraints, and where trials fail."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from gibo.models.kernels import rbf
from gibo.models.local_gp import LocalGP
from gibo.models.selection import Candidates
from gibo.models.unit_gp import Prediction, UnitGP

BY_CHANCE = 1.0  # failures have no place if that is likelier by this log ratio
ROUGH_EDGE, LABEL_NOISE = 0.2, 0.05  # the labels' noise variance in judging that, and afterwards
TOLERATED_RISK, RISK_SD = 0.2, 0.1  # the chance of a failure that bars a step, and its prior sd
WILDEST = 3.0  # the limit of a constraint's score, which grows like the logarithm of its value


def fit_constraint(points: Tensor, values: Tensor, candidates: Candidates) -> LocalGP:
    """A GP of scores that keep each value's sign, but that one unstable trial cannot swamp."""
    size = max(-float(values.min()), 2 * float(values.abs().quantile(0.25))) or 1.0
    return candidates.likeliest(points, (values / size).asinh().clamp_max(WILDEST))


def fit_failures(points: Tensor, failed: Tensor) -> list[LocalGP]:
    """The chance of a failure less the tolerated one, if it depends on the place at all.

    Failures that strike anywhere alike, as from a loose cable, are no reason to avoid a place.
    """
    if not failed.any():
        return []
    labels = failed.double()
    smooth = Candidates(labels.new_ones(1, 1), labels.new_tensor([[ROUGH_EDGE]]), rbf)
    apart = 100 * torch.arange(len(labels), dtype=labels.dtype)[:, None]  # where place says nothing
    here, anywhere = (smooth.log_evidence(x, 10 * labels[None]) for x in (points, apart))
    if here < anywhere - BY_CHANCE:
        return []
    gp = UnitGP(points, labels / RISK_SD, torch.full_like(labels, LABEL_NOISE))
    return [LocalGP(gp, LABEL_NOISE, -TOLERATED_RISK, RISK_SD)]


class Constraints:
    """At most 0 is allowed for each model."""

    def __init__(self, models: Sequence[LocalGP] = ()) -> None:
        self.models = models

    def __bool__(self) -> bool:
        return bool(self.models)

    def _predictions(self, x: Tensor) -> list[Prediction]:
        predictions = []
        for model in self.models:
            mean, *others = (model.amplitude * part for part in model.predict(x))
            predictions.append(Prediction(model.level + mean, *others))
        return predictions

    def bounds(self, x: Tensor, margin: float) -> tuple[Tensor, Tensor]:
        """Upper bounds at x (m, d), as (m, constraints), and gradients (m, constraints, d)."""
        values, slopes = x[:, :0], x[:, None][:, :0]
        for found in self._predictions(x):
            value, slope = found.bound(margin)
            values, slopes = torch.cat([values, value], -1), torch.cat([slopes, slope[:, None]], 1)
        return values, slopes

    def excess(self, x: Tensor, margin: float) -> Tensor:
        """How far the worst upper bound lies above 0: (m,)."""
        return pad(self.bounds(x, margin)[0], (0, 1)).amax(-1)

    def log_chance(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """That x is allowed, or no worse than a centre that is not; and the gradient."""
        total, gradient = x.new_zeros(len(x), 1), torch.zeros_like(x)
        for both in self._predictions(torch.cat([0 * x[:1], x])):
            found = Prediction(*(part[1:] for part in both))
            z = (both.mean[0].clamp_min(0) - found.mean) / found.sd
            hazard = math.sqrt(2 / math.pi) / torch.special.erfcx(-z / math.sqrt(2))
            total = total + torch.special.log_ndtr(z)
            gradient = gradient - hazard * (found.mean_slope + z * found.sd_slope) / found.sd
        return total, gradient
