"""`policy=rbf`."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from nuqups.policies.base import Parts, Policy
from nuqups.problem.arrays import Array, farthest_points, library

WIDTH = 0.7  # of the bumps, relative to the gaps between their centres


@dataclass(frozen=True)
class RBF(Policy):
    """A squashed sum of Gaussian bumps."""

    units: int = 40
    kind = "rbf"

    @property
    def basis_size(self) -> int:
        return self.units

    def basis_shapes(self) -> dict[str, tuple[int, int]]:
        return {"centres": (self.units, self.inputs), "log_widths": (1, self.inputs)}

    def closeness(self, parts: Parts, features: Array) -> Array:
        """Minus half the squared distance to each centre, in widths."""
        precision = library(features).exp(-2 * parts["log_widths"])
        centres = parts["centres"]
        own = (centres * centres * precision).sum(-1)
        own = own if centres.ndim == 2 else own[..., None, :]
        weighted = features * precision
        return weighted @ centres.mT - 0.5 * (own + (weighted * features).sum(-1)[..., None])

    def basis(self, parts: Parts, features: Array) -> Array:
        return library(features).exp(self.closeness(parts, features))

    def start(self, states: Tensor, rng: np.random.Generator) -> Parts:
        parts = super().start(states, rng)
        features = self.features(parts, states)
        rows, gap = farthest_points(features, self.units)
        parts["centres"] = features[rows]
        parts["log_widths"] += (WIDTH * gap).clamp_min(0.1).log()
        return parts
