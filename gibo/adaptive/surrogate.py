"""All that a search believes about its neighbourhood. Points are offsets, in lengthscales."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from gibo.acquisition import CANDIDATES, GradientInformation, Objective, ascend
from gibo.adaptive.constraints import Constraints
from gibo.adaptive.failures import Risk
from gibo.adaptive.trust_region import TrustRegion
from gibo.adaptive.tunables import Tunables
from gibo.models.local_gp import LocalGP


def ball(count: int, d: int, radius: float, rng: np.random.Generator) -> Tensor:
    """Points in random directions, from a tenth of `radius` to all of it."""
    normal = rng.standard_normal((count, d))
    radii = radius * rng.uniform(0.1, 1, (count, 1))
    return torch.from_numpy(normal * radii / np.linalg.norm(normal, axis=-1)[:, None])


@dataclass(frozen=True)
class Surrogate:
    """Holds only until the region changes or a result comes in."""

    model: LocalGP
    risk: Risk
    region: TrustRegion
    tunables: Tunables
    constraints: Constraints = field(default_factory=Constraints)

    @property
    def origin(self) -> Tensor:
        return torch.zeros_like(self.region.center)

    def query(
        self, pending: Tensor, reach: float, rng: np.random.Generator, least_noise: float = 0.0
    ) -> Tensor:
        """The most gradient information within reach, less the cost of failures and limits.

        `least_noise`, over the prior variance of a slope, keeps exact queries from huddling.
        """
        tunables = self.tunables
        model = self.model.expecting(torch.cat([pending, self.risk.failures]))
        least = least_noise * float(model.gp.prior_gradient_variance) / model.noise
        factor = max(tunables.query_noise, least)
        information = GradientInformation(model, self.origin, noise_factor=factor)

        def objective(x: Tensor) -> tuple[Tensor, Tensor]:
            value, gradient = information.logarithm(x)
            if self.risk.gp is not None:
                risk, slope = self.risk.excess(x, 0.0)
                value = value - tunables.query_risk_cost * risk
                gradient = gradient - tunables.query_risk_cost * slope
            if self.constraints:
                log_chance, slope = self.constraints.log_chance(x)
                value = value + tunables.query_care * log_chance
                gradient = gradient + tunables.query_care * slope
            return value, gradient

        candidates = ball(CANDIDATES, self.region.d, reach, rng)
        return ascend(objective, candidates, self.region.projection(reach))

    def gain(self, caution: float, risk_cost: float) -> Objective:
        """The mean of f(x) - f(centre), less `caution` standard deviations and the added risk."""
        tolerated = self.tunables.tolerated_risk
        risk_here = self.risk.excess(self.origin[None], tolerated)[0]

        def objective(x: Tensor) -> tuple[Tensor, Tensor]:
            value, gradient = self.model.predict(x, change=True).bound(-caution)
            risk, slope = self.risk.excess(x, tolerated)
            return value - risk_cost * (risk - risk_here), gradient - risk_cost * slope

        return objective
