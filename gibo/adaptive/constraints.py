"""Outcome constraints, each with a GP of its own. Points are offsets, in lengthscales."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from gibo.adaptive.tunables import Tunables
from gibo.models.local_gp import LocalGP
from gibo.models.selection import likeliest
from gibo.models.unit_gp import Prediction

RESOLUTION = 0.01  # of a score. Beside exact results a GP is too sure of itself, so sds gain this.
BARRIER = 1000.0  # for each unit of a score beyond the margin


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

    def excess(self, x: Tensor, margin: float) -> Tensor:
        """How far the worst upper bound lies above 0: (m,)."""
        bounds = [found.bound(margin)[0] for found in self._predictions(x)]
        return torch.cat([x.new_zeros(len(x), 1), *bounds], -1).amax(-1)

    def care(self, x: Tensor, power: float, margin: float | None = None) -> tuple[Tensor, Tensor]:
        """A term for the logarithm of an acquisition, and its gradient.

        It weights x by a `power` of the chance that it is allowed, and bars it from less than
        `margin` standard deviations inside a limit.
        """
        total, gradient = x.new_zeros(len(x), 1), torch.zeros_like(x)
        for found in self._predictions(x):
            z = -found.mean / found.sd
            hazard = math.sqrt(2 / math.pi) / torch.special.erfcx(-z / math.sqrt(2))
            total = total + power * torch.special.log_ndtr(z)
            gradient = (
                gradient - power * hazard * (found.mean_slope + z * found.sd_slope) / found.sd
            )
            if margin is not None:
                bound, slope = found.bound(margin)
                excess = (bound + RESOLUTION * margin).clamp_min(0)
                total, gradient = (
                    total - BARRIER * excess,
                    gradient - BARRIER * (excess > 0) * slope,
                )
        return total, gradient
