"""All that a search believes about its neighbourhood. Points are offsets, in radii."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gibo.acquisition import CANDIDATES, GradientInformation, ascend
from gibo.adaptive.constraints import Constraints
from gibo.adaptive.scores import Scale
from gibo.adaptive.trust_region import TrustRegion
from gibo.models.local_gp import LocalGP
from gibo.search import Results


def ball(count: int, d: int, radius: float, rng: np.random.Generator) -> Tensor:
    """Points in random directions, from a tenth of `radius` to all of it."""
    normal = rng.standard_normal((count, d))
    radii = radius * rng.uniform(0.1, 1, (count, 1))
    return torch.from_numpy(normal * radii / np.linalg.norm(normal, axis=-1)[:, None])


@dataclass(frozen=True)
class Surrogate:
    """Holds only until the region changes or a result comes in."""

    model: LocalGP  # of the values, as compressed by `scale`
    limits: Constraints
    region: TrustRegion
    scale: Scale
    results: Results  # those that the model believes
    points: Tensor  # their offsets
    failures: Tensor
    suspect: Tensor | None  # where a result was too good to believe
    exact: bool  # whether results are known to repeat

    @property
    def origin(self) -> Tensor:
        return torch.zeros_like(self.region.center)

    def value(self, x: Tensor) -> float:
        """The posterior mean at one offset."""
        return self.model.level + self.model.amplitude * float(self.model.predict(x[None]).mean)

    def query(
        self, pending: Tensor, reach: float, least_noise: float, rng: np.random.Generator
    ) -> Tensor:
        """The most gradient information within reach, weighted by the chance of being allowed.

        `least_noise`, over the prior variance of a slope, keeps exact queries from huddling.
        """
        tunables = self.region.tunables
        model = self.model.expecting(torch.cat([pending, self.failures]))
        slope = model.gp.prior_gradient_variance * torch.as_tensor(model.slope).square().mean()
        factor = max(tunables.query_noise, least_noise * float(slope) / model.noise)
        information = GradientInformation(model, self.origin, noise_factor=factor)

        def objective(x: Tensor) -> tuple[Tensor, Tensor]:
            value, gradient = information.logarithm(x)
            if not self.limits:
                return value, gradient
            log_chance, slope = self.limits.log_chance(x)
            return value + tunables.query_care * log_chance, gradient + tunables.query_care * slope

        candidates = ball(CANDIDATES, self.region.d, reach, rng)
        return ascend(objective, candidates, self.region.projection(reach))

    def best_tried(self, margin: float) -> Tensor:
        """The evaluated point with the best mean among those `margin` sd inside the limits."""
        points, inside = self.results.points, self.region.holds(self.results.points)
        if not inside.any():
            return self.region.center
        merits = self.model.predict(self.points).mean[:, 0]
        excess = self.limits.excess(self.points, margin)
        if (kept := inside & ~self.region.barred(points, self.results)).any():
            inside = kept
            if self.exact or not self.results.constraints.numel():
                excess = torch.zeros_like(excess)
        excess = excess.where(inside, math.inf)
        return points[merits.where(excess == excess.min(), -math.inf).argmax()]
