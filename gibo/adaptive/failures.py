"""Where trials end in disaster: a failure, or a fall off a cliff."""

import math

import torch
from torch import Tensor

from gibo.adaptive.tunables import Tunables
from gibo.models.unit_gp import UnitGP

LABEL_NOISE = 0.05
ROUGH_EDGE = 0.2  # the labels' noise when judging whether place matters


def falls(values: Tensor, trusted: Tensor, cliff: float) -> Tensor:
    """The results that lie far below the record of their time."""
    if len(trusted) <= 5 or not (span := trusted.max() - trusted.quantile(2 / 3)):
        return torch.zeros_like(values, dtype=torch.bool)
    # From the best so far, or the foot of the hill would count once the top is reached.
    records = values.nan_to_num(-math.inf).cummax(0).values.clamp_max(trusted.max())
    return records - values > cliff * span


class Risk:
    """A GP through 1 for each disaster and 0 elsewhere. Points are in lengthscales.

    Failures that strike anywhere alike, as from a loose cable, are no reason to avoid a place.
    """

    def __init__(self, points: Tensor, failed: Tensor, fell: Tensor, tunables: Tunables) -> None:
        labels = (failed | fell).double()
        evidence = math.inf  # that place matters
        if failed.any() and not fell.any():
            evidence = UnitGP(points, labels, 0 * labels + ROUGH_EDGE).evidence_of_structure()
        placed = evidence > tunables.chance
        labels = labels * placed
        self.disasters, self.failures = points[labels > 0], points[failed & placed]
        self.suspected = bool(failed.any()) and evidence > tunables.plain_chance
        self.gp = UnitGP(points, labels, 0 * labels + LABEL_NOISE) if labels.any() else None

    def excess(self, x: Tensor, tolerated: float) -> tuple[Tensor | float, Tensor | float]:
        """How far the chance of a disaster at x (m, d) exceeds `tolerated`, and its gradient."""
        if self.gp is None:
            return 0.0, 0.0
        k, slopes = self.gp.kernel(x)
        excess = (k @ self.gp.weights - tolerated).clamp_min(0)[:, None]
        return excess, (excess > 0) * self.gp.pull(x, slopes * self.gp.weights)
