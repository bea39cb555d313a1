"""Finding the scale of a problem without bounds, by Bayesian bisection.

Each hypothesis implies a scale to search at, and probes go where they best tell those apart.
Points are offsets from the centre, in units of the present guess.
"""

import math

import numpy as np
import torch
from torch import Tensor

from gibo.hypotheses import OCTAVES, Hypotheses

MOST_PROBES = 20
FINE = 0.4  # the guess is too coarse for a lengthscale below this
FAINT = 0.5  # and too fine if noise hides the slope for this distance
CLEAR = 8.0  # the signal over the noise that a longer scale aims for
ALIKE, SETTLED = 0.75, 1.7  # differences between logarithms of scales
FIRST_RADIUS, LEAP, FURTHEST = 0.7, 4.0, 1000.0
DOUBT = 0.06  # the probability left out on either side of the plausible scales
BATCH_RUNGS = 6  # radii that a batch spreads over while nothing is known
DRAWS = 48


class Scout:
    def __init__(self, points: Tensor, values: Tensor, refuted: bool) -> None:
        """`refuted` says that the search has already failed at the present guess."""
        succeeded = values.isfinite()
        radii = points.norm(dim=-1)
        usable = succeeded & (radii < FURTHEST**2)  # a logged trial may lie beyond all hypotheses
        self.tried, self.points, self.values = points, points[usable], values[usable]
        self.failures = failures = radii[~succeeded & (radii > 0)].sort().values
        # One failure may be chance. Nothing is learned by going beyond two.
        self.ceiling = max(float(failures[1]) / 2, 1 / FURTHEST) if len(failures) > 1 else FURTHEST
        self.varied = len(self.values.unique()) > 1
        if self.varied:
            self.rivals = rivals = Hypotheses(self.points, self.values, 0.0 if refuted else 0.5)
            lengths, noises = rivals.lengths, rivals.noises
            longer = lengths * (CLEAR * noises).clamp_max(1)
            kept_or_shorter = lengths.where(lengths < FINE, 1.0)
            self.scales = longer.where(lengths * noises > FAINT, kept_or_shorter).log()

    def _quantiles(self, *levels: float) -> list[float]:
        scales, order = self.scales.sort()
        shares = self.rivals.probabilities[order].cumsum(0)
        return scales[torch.searchsorted(shares, shares.new_tensor(levels))].tolist()

    def verdict(self) -> float | None:
        """The factor for the guess, or None while more probes are needed."""
        spent = len(self.tried) >= MOST_PROBES
        if not self.varied:
            return 1.0 if spent or (len(self.tried) > 1 and not len(self.values)) else None
        least, median, most = self._quantiles(DOUBT, 0.5, 1 - DOUBT)
        if most - least > SETTLED and not spent:
            return None
        # A guess stands until it is refuted, since rough functions mislead every hypothesis.
        return min(1.0 if least <= 0 <= most else math.exp(median), self.ceiling)

    def propose(self, pending: Tensor, rng: np.random.Generator) -> Tensor:
        if not len(self.values) and not len(pending):  # the centre, and once more if it failed
            return pending.new_zeros(pending.shape[-1])
        fresh = torch.from_numpy(rng.standard_normal(pending.shape[-1]))
        # Only results may lead further out: a batch does not leap beyond its own probes.
        known = float(self.tried.norm(dim=-1).max()) if len(self.tried) else 0.0
        reach = min(max(LEAP * known, FIRST_RADIUS), self.ceiling)
        if not self.varied:
            reach = float(self.failures[0]) / LEAP if len(self.failures) else reach
            inwards = LEAP ** (max(len(pending) - 1, 0) % BATCH_RUNGS)
            return reach / inwards * fresh / fresh.norm()
        reach = min(reach, max(LEAP * math.exp(self._quantiles(1 - DOUBT)[0]), FIRST_RADIUS))
        # Smoothness shows soonest along one line, and most plainly along the steepest.
        starkest = self.points[(self.values - self.values[0]).abs().argmax()]
        lines = torch.stack([fresh, starkest, -starkest] if starkest.any() else [fresh])
        radii = FIRST_RADIUS * 2 ** (OCTAVES - 2)
        radii = radii[radii <= 1.001 * reach, None, None]
        candidates = (radii * lines / lines.norm(dim=-1, keepdim=True)).flatten(0, 1)
        gaps = (candidates[:, None] - torch.cat([self.tried, pending])).norm(dim=-1).amin(-1)
        new = gaps > 0.01 * candidates.norm(dim=-1)
        candidates = candidates[new] if new.any() else candidates
        return candidates[self._information(candidates, rng).argmax()]

    def _information(self, x: Tensor, rng: np.random.Generator) -> Tensor:
        """The expected log probability of about the true scale, after a result at each x."""
        shares = self.rivals.probabilities.cumsum(0)
        truths = torch.searchsorted(shares, (torch.arange(DRAWS) + 0.5) / DRAWS)
        alike = (self.scales[truths, None] - self.scales).abs() < ALIKE
        return (alike[..., None] * self.rivals.after(x, truths, rng)).sum(1).log().mean(0)
