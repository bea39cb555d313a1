"""The default search: one loop around the local models."""

import math

import numpy as np
import torch
from torch import Tensor

from gibo.acquisition import CANDIDATES
from gibo.adaptive.ascent import FOREIGN, QUERY_NOISE, Ascent
from gibo.adaptive.improvement import ImprovementSteps
from gibo.adaptive.modelling import Modeller
from gibo.adaptive.repeats import Repeats
from gibo.adaptive.restarts import Restarts
from gibo.adaptive.surrogate import ball
from gibo.adaptive.trust_region import TrustRegion
from gibo.adaptive.tunables import Tunables
from gibo.coordinates import Coordinates
from gibo.frame import Frame
from gibo.models.local_gp import LocalGP
from gibo.models.own import OwnModel
from gibo.models.prior import PriorMean
from gibo.search import History, Results, Search


class AdaptiveSearch(Search):
    saved = ("history", "region", "repeats", "modeller", "ascent", "improvement", "restarts")

    def __init__(
        self,
        coordinates: Coordinates,
        tunables: Tunables,
        own: OwnModel | None,
        prior: PriorMean | None,
        *,
        restarts: bool,
    ) -> None:
        self.region = TrustRegion(coordinates, tunables)
        self.history = History(self.region.d)
        self.repeats = Repeats(self.history, tunables)
        self.modeller = Modeller(self.history, self.region, self.repeats, own, prior)
        self.ascent, self.improvement = Ascent(self.modeller), ImprovementSteps(self.modeller)
        self.restarts, self._restarting = Restarts(self.region), restarts
        self._fresh = self.state_dict()

    @property
    def _steps(self) -> Ascent | ImprovementSteps:
        return self.improvement if self.modeller.few_gains else self.ascent

    @property
    def frame(self) -> Frame:
        return self.region.frame

    @property
    def model(self) -> LocalGP:
        return self.modeller.surrogate.model

    def plain_model(self) -> LocalGP:
        return self.modeller.plain_model()

    @property
    def noise_free(self) -> bool:
        return self.repeats.noise_free or self.repeats.too_early

    def _repeat(self) -> Tensor | None:
        """The best point so far, if it is time to run it again."""
        if self.history.count < self.repeats.due:
            return None
        i = self.region.best(self.history.results)
        broke_a_limit = i is not None and (self.history.constraints[i] > 0).any()
        return None if i is None or broke_a_limit else self.history.points[i]

    def propose(self, pending: Tensor, rng: np.random.Generator) -> Tensor:
        if self.restarts.stalled >= 1:
            self._restart(pending, rng)
        region, suspect = self.region, self.modeller.surrogate.suspect
        again = None if suspect is None else region.point(suspect)
        for point in (self._untried_start, self._repeat(), again):
            if point is None or region.same(pending, point).any():
                continue
            if not region.barred(point, self.history.results):
                return point
        return self._unbarred(self._steps.propose(pending, rng), pending, rng)

    @property
    def _untried_start(self) -> Tensor | None:
        """While nothing has worked, as after a table of bad trials, it is the best guess."""
        history, start = self.history, self.restarts.visited[-1]
        if not history.count or history.results.allowed_values.isfinite().any():
            return None
        forgotten = history.count > len(history.values)
        return None if forgotten or self.region.same(history.points, start).any() else start

    def _unbarred(self, point: Tensor, pending: Tensor, rng: np.random.Generator) -> Tensor:
        """`point`, unless it has broken a limit. Then a query, or else a random neighbour."""
        region, results = self.region, self.history.results
        if not region.barred(point, results):
            return point
        query = self.modeller.surrogate.query(self.frame.offsets(pending), 1.0, QUERY_NOISE, rng)
        offsets = torch.cat([query[None], ball(CANDIDATES, region.d, FOREIGN, rng)])
        points = region.point(region.projection(FOREIGN)(offsets))
        return points[region.barred(points, results).byte().argmin()]

    def _restart(self, pending: Tensor, rng: np.random.Generator) -> None:
        answer = self._steps.recommend()
        start = self.restarts.next_start(self.modeller.surrogate, answer, pending, rng)
        kept = {name: getattr(self, name).state_dict() for name in ("restarts", "repeats")}
        self.load_state_dict(self._fresh | kept)
        self.region.place(start)

    def recommend(self) -> Tensor:
        answer, restarts = self._steps.recommend(), self.restarts
        if restarts.height == -math.inf:
            if (start := self._untried_start) is not None:
                return start
            return self._unbarred(answer, self.history.points[:0], np.random.default_rng(0))
        # A new climb's first model is too unsure to beat one that has ended.
        settled = self.history.count > 2 * self.region.d
        higher = settled and restarts.height_of(self.modeller.surrogate, answer) > restarts.height
        return answer if higher else restarts.summit

    def observe(self, new: Results, asked: bool) -> None:
        if new.constraints.shape[1] > self.history.constraints.shape[1]:
            self.region.start_small()
        for part in [new[i : i + 1] for i in range(len(new))] if asked else [new]:
            if not (asked and (self.frame.gaps(self.restarts.stale, part.points[0]) < 0.1).any()):
                self._learn(part, asked)

    def _learn(self, new: Results, asked: bool) -> None:
        history, region, repeat = self.history, self.region, self._repeat()
        near = repeat is not None and self.frame.gaps(new.points, repeat).min() < 1
        self.repeats.note(new, missed=asked and bool(near))
        history.add(new)
        if not asked:
            best = region.best(history.results)
            logged = best is not None and best >= len(history.values) - len(new)
            far = logged and region.distances(history.points[best]) > FOREIGN
            if far and self._untried_start is None:
                region.place(history.points[best])
        self.modeller.charge(new)
        self._steps.learn(new)
        if self._restarting:
            self.restarts.note(self.modeller.surrogate, exact=self.repeats.noise_free)
        if len(history.values) > (most := 2 * self.modeller.window):
            history.keep(self.modeller.nearest(most, math.inf))
