"""Finding the scale of a problem without bounds, by Bayesian bisection.

Each hypothesis implies a scale to search at, and probes go where they best tell those apart.
Points are offsets from the centre, in units of the present guess.
"""

import math

import numpy as np
import torch
from torch import Tensor

from gibo.adaptive.hypotheses import OCTAVES, Hypotheses
from gibo.adaptive.tunables import Tunables

BATCH_RUNGS = 6  # radii that a batch spreads over while nothing is known
DRAWS = 48


class Bisection:
    def __init__(self, points: Tensor, values: Tensor, refuted: bool, tunables: Tunables) -> None:
        """`refuted` says that the search has already failed at the present guess."""
        self.tunables, furthest = tunables, tunables.furthest_probe
        succeeded = values.isfinite()
        radii = points.norm(dim=-1)
        usable = succeeded & (radii < furthest**2)  # a logged trial may lie beyond all hypotheses
        self.tried, self.points, self.values = points, points[usable], values[usable]
        self.failures = failures = radii[~succeeded & (radii > 0)].sort().values
        # One failure may be chance. Nothing is learned by going beyond two.
        self.ceiling = max(float(failures[1]) / 2, 1 / furthest) if len(failures) > 1 else furthest
        self.varied = len(self.values.unique()) > 1
        if self.varied:
            self.rivals = rivals = Hypotheses(self.points, self.values, 0.0 if refuted else 0.5)
            lengths, noises = rivals.lengths, rivals.noises
            longer = lengths * (tunables.clear * noises).clamp_max(1)
            kept_or_shorter = lengths.where(lengths < tunables.fine, 1.0)
            self.scales = longer.where(lengths * noises > tunables.faint, kept_or_shorter).log()

    def _quantiles(self, *levels: float) -> list[float]:
        scales, order = self.scales.sort()
        shares = self.rivals.probabilities[order].cumsum(0)
        return scales[torch.searchsorted(shares, shares.new_tensor(levels))].tolist()

    def verdict(self) -> float | None:
        """The factor for the guess, or None while more probes are needed."""
        spent = len(self.tried) >= self.tunables.most_probes
        if not self.varied:
            return 1.0 if spent or (len(self.tried) > 1 and not len(self.values)) else None
        tail = self.tunables.implausible
        least, median, most = self._quantiles(tail, 0.5, 1 - tail)
        if most - least > self.tunables.settled and not spent:
            return None
        # A guess stands until it is refuted, since rough functions mislead every hypothesis.
        return min(1.0 if least <= 0 <= most else math.exp(median), self.ceiling)

    def propose(self, pending: Tensor, rng: np.random.Generator) -> Tensor:
        if not len(self.values) and not len(pending):  # the centre, and once more if it failed
            return pending.new_zeros(pending.shape[-1])
        first, leap = self.tunables.first_probe, self.tunables.probe_leap
        fresh = torch.from_numpy(rng.standard_normal(pending.shape[-1]))
        # Only results may lead further out: a batch does not leap beyond its own probes.
        known = float(self.tried.norm(dim=-1).max()) if len(self.tried) else 0.0
        reach = min(max(leap * known, first), self.ceiling)
        if not self.varied:
            reach = float(self.failures[0]) / leap if len(self.failures) else reach
            inwards = leap ** (max(len(pending) - 1, 0) % BATCH_RUNGS)
            return reach / inwards * fresh / fresh.norm()
        [longest] = self._quantiles(1 - self.tunables.implausible)
        reach = min(reach, max(leap * math.exp(longest), first))
        # Smoothness shows soonest along one line, and most plainly along the steepest.
        starkest = self.points[(self.values - self.values[0]).abs().argmax()]
        lines = torch.stack([fresh, starkest, -starkest] if starkest.any() else [fresh])
        radii = first * 2 ** (OCTAVES - 2)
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
        alike = (self.scales[truths, None] - self.scales).abs() < self.tunables.alike
        return (alike[..., None] * self.rivals.after(x, truths, rng)).sum(1).log().mean(0)
