"""Where trials end in disaster: a failure, or a fall off a cliff."""

import math

import torch
from torch import Tensor

from gibo.gp import UnitGP

CLIFF = 10.0  # a fall, in spans of the best third of the results
LABEL_NOISE = 0.05
ROUGH_EDGE = 0.2  # the labels' noise when judging whether place matters
# Log likelihood ratios below which it does not: for the search, and for the recommendation.
CHANCE, PLAIN_CHANCE = -1.0, -5.0


class Risk:
    """A GP through 1 for each disaster and 0 elsewhere. Points are in lengthscales.

    Failures that strike anywhere alike, as from a loose cable, are no reason to avoid a place.
    """

    def __init__(self, points: Tensor, values: Tensor, trusted: Tensor) -> None:
        failed = values.isnan()
        fell = torch.zeros_like(failed)
        if len(trusted) > 5 and (span := trusted.max() - trusted.quantile(2 / 3)):
            # From the best so far, or the foot of the hill would count once the top is reached.
            records = values.nan_to_num(-math.inf).cummax(0).values.clamp_max(trusted.max())
            fell = records - values > CLIFF * span
        labels = (failed | fell).double()
        evidence = math.inf  # that place matters
        if failed.any() and not fell.any():
            evidence = UnitGP(points, labels, 0 * labels + ROUGH_EDGE).evidence_of_structure()
        labels = labels * (evidence > CHANCE)
        self.disasters, self.failures = points[labels > 0], points[failed & (evidence > CHANCE)]
        self.suspected = bool(failed.any()) and evidence > PLAIN_CHANCE
        self.gp = UnitGP(points, labels, 0 * labels + LABEL_NOISE) if labels.any() else None

    def excess(self, x: Tensor, tolerated: float) -> tuple[Tensor | float, Tensor | float]:
        """How far the chance of a disaster at x (m, d) exceeds `tolerated`, and its gradient."""
        if self.gp is None:
            return 0.0, 0.0
        k, slopes = self.gp.kernel(x)
        excess = (k @ self.gp.weights - tolerated).clamp_min(0)[:, None]
        return excess, (excess > 0) * self.gp.pull(x, slopes * self.gp.weights)
