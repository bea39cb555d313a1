"""When a climb has ended, where the next begins, and which of them did best."""

import math

import numpy as np
import torch
from torch import Tensor

from gibo.adaptive.surrogate import Surrogate
from gibo.adaptive.trust_region import TrustRegion
from gibo.state import Stateful

PROGRESS = 0.01  # the least gain that counts, as a share of the climb's so far
CANDIDATES = 8  # random starts, of which the one furthest from all earlier climbs is taken


class Restarts(Stateful):
    saved = ("visited", "summit", "height", "foot", "record", "stalled", "stale")

    def __init__(self, region: TrustRegion) -> None:
        self.region = region
        self.visited = region.center[None]  # where climbs began and ended
        self.summit, self.height = region.center, -math.inf  # of the best climb that has ended
        self.foot = self.record = -math.inf  # this climb's first value, and its last clear gain
        self.stalled = 0.0  # results since then, as a share of the patience
        self.stale = self.visited[:0]  # trials of the last climb that were still under way

    def note(self, surrogate: Surrogate, *, exact: bool) -> None:
        """After each result."""
        value, model, d = (
            self.height_of(surrogate, self.region.center),
            surrogate.model,
            self.region.d,
        )
        self.stalled += 1 / ((2 * d + 4) * (1 if exact else 2))
        if self.foot == -math.inf:
            self.foot = self.record = value
        noise = model.amplitude * math.sqrt(model.noise)
        if value - self.record > max(noise, PROGRESS * (value - self.foot)):
            self.record, self.stalled = value, 0.0

    def height_of(self, surrogate: Surrogate, point: Tensor) -> float:
        """The model's value there; -inf if no trial of this climb was allowed."""
        if not surrogate.results.allowed_values.isfinite().any():
            return -math.inf
        return surrogate.value(self.region.frame.offsets(point))

    def next_start(
        self, surrogate: Surrogate, answer: Tensor, pending: Tensor, rng: np.random.Generator
    ) -> Tensor:
        """End this climb at `answer`. A side without a bound reaches half a range from x0."""
        if (height := self.height_of(surrogate, answer)) > self.height:
            self.summit, self.height = answer, height
        region, visited = self.region, torch.cat([self.visited, answer[None]])
        low, high = region.lower.nan_to_num(neginf=-0.5), region.upper.nan_to_num(posinf=0.5)
        starts = low + (high - low) * torch.from_numpy(rng.random((CANDIDATES, region.d)))
        start = starts[torch.cdist(starts, visited).amin(-1).argmax()]
        self.visited, self.stale = torch.cat([visited, start[None]])[-100:], pending
        self.foot, self.stalled = -math.inf, 0.0
        return start
