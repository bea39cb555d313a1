"""When to test the guessed ranges of parameters without bounds, and what to do about it."""

import math

import numpy as np
import torch
from torch import Tensor

from gibo.adaptive.bisection import Bisection
from gibo.adaptive.trust_region import TrustRegion
from gibo.adaptive.tunables import Tunables
from gibo.search import History
from gibo.state import Stateful


class ScaleFinder(Stateful):
    """Varies and rescales only the parameters whose range is unknown."""

    saved = ("probes", "base", "logged", "patience")

    def __init__(
        self, history: History, region: TrustRegion, tunables: Tunables, at_once: bool
    ) -> None:
        self.history, self.region, self.tunables = history, region, tunables
        self.unknown = region.unknown
        self.probes = 0 if at_once else None  # results since it set out
        self.logged = False  # whether any of those was not asked for
        self.base = region.center  # where it starts: the last centre that was no accident
        self.patience = self._fresh_patience()

    @property
    def active(self) -> bool:
        return self.probes is not None

    def _fresh_patience(self) -> float:
        """The count at which to set out, if all results look like noise until then."""
        return 2 * self.history.count + 4 * self.region.d + 10 if self.unknown.any() else math.inf

    def reassure(self, evidence: float) -> None:
        """`evidence` is the log likelihood ratio of the results being more than noise."""
        if evidence > self.tunables.proof:
            self.patience = math.inf
        elif evidence > self.tunables.hint:
            self.patience = max(self.patience, 2 * self.history.count)

    def consider(self, overshooting: bool) -> None:
        """Set out if queries keep doing worse than the centre, or if patience is spent."""
        if overshooting and self.unknown.all():
            self.base, self.probes = self.region.center, 0
        elif self.history.count >= self.patience:
            self.probes = 0
        if self.active:
            self.region.shear = None

    def _offsets(self, points: Tensor) -> Tensor:
        return ((points - self.base) / self.region.frame.lengths)[:, self.unknown]

    def _bisection(self) -> Bisection:
        probes = self.probes or 0
        first = len(self.history.values) - min(probes, self.tunables.most_probes)
        recent, refuted = self.history.results[first:], self.history.count > probes
        return Bisection(self._offsets(recent.points), recent.values, refuted, self.tunables)

    def propose(self, pending: Tensor, rng: np.random.Generator) -> Tensor:
        region, probe = self.region, torch.zeros_like(self.base)
        probe[self.unknown] = self._bisection().propose(self._offsets(pending), rng)
        return (self.base + region.frame.lengths * probe).clamp(region.lower, region.upper)

    def learn(self, count: int, asked: bool) -> int:
        """Rescale the region once the probes agree. Returns the logged results to learn from."""
        probes = self.probes = (self.probes or 0) + count
        logged = self.logged = self.logged or not asked
        if not (factor := self._bisection().verdict()):
            return 0
        region = self.region
        region.hyper.restart(math.log(factor) * self.unknown.double())
        region.place(region.center if factor == 1 else self.base)
        self.probes, self.logged, self.patience = None, False, self._fresh_patience()
        if logged:
            return probes
        kept = region.distances(self.history.points) <= self.tunables.foreign
        kept[:-probes] = True  # a distant probe is on another hill, however high
        self.history.keep(kept)
        return 0

    def dismiss(self) -> None:
        self.probes, self.logged, self.patience = None, False, math.inf
