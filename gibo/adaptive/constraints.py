"""Outcome constraints, each with a GP of its own. Points are offsets, in lengthscales."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from gibo.adaptive.tunables import Tunables
from gibo.models.local_gp import LocalGP
from gibo.models.selection import likeliest
from gibo.models.unit_gp import Prediction


def fit_constraint(
    points: Tensor, values: Tensor, failures: Tensor, tunables: Tunables, noise_free: bool
) -> LocalGP:
    """A GP of scores that keep each value's sign, but that one unstable trial cannot swamp.

    Where trials fail, the limit counts as broken.
    """
    size = max(-float(values.min()), 2 * float(values.abs().quantile(0.25))) or 1.0
    scores = (values / size).asinh().clamp_max(tunables.wildest)
    scores = torch.cat([scores, scores.new_full((len(failures),), tunables.wildest)])
    return likeliest(torch.cat([points, failures]), scores, noise_free=noise_free)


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
