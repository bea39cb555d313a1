"""The default search: it hands each trial to the scale finder or to the stage that suits."""

import math

import numpy as np
from torch import Tensor

from gibo.adaptive.ascent import Ascent
from gibo.adaptive.improvement import ImprovementSteps
from gibo.adaptive.newton import NewtonSteps
from gibo.adaptive.repeats import Repeats
from gibo.adaptive.scale_finder import ScaleFinder
from gibo.adaptive.stage import Stage
from gibo.adaptive.trust_region import TrustRegion
from gibo.adaptive.tunables import Tunables
from gibo.coordinates import Coordinates
from gibo.frame import Frame
from gibo.models.local_gp import LocalGP
from gibo.models.own import OwnModel
from gibo.search import History, Results, Search


class AdaptiveSearch(Search):
    saved = ("history", "region", "finder", "ascent", "repeats", "newton", "improvement")

    def __init__(self, coordinates: Coordinates, tunables: Tunables, own: OwnModel | None) -> None:
        self.tunables = tunables
        self._shears = own is None and len(coordinates.units) <= tunables.newton_parameters
        self.region = region = TrustRegion(coordinates, tunables)
        self.history = history = History(region.d)
        # A start's size says nothing if the origin is arbitrary, as with a temperature in kelvin.
        guessed = bool(coordinates.unknown.all() and coordinates.start.any())
        self.finder = ScaleFinder(history, region, tunables, at_once=guessed)
        self.ascent = Ascent(history, region, tunables, own)
        self.repeats = Repeats(history, tunables)
        self.newton = NewtonSteps(history, region, tunables, self.repeats)
        self.improvement = ImprovementSteps(history, region, tunables, self.repeats, own)

    @property
    def _stage(self) -> Stage:
        region, few = self.region, self.region.d <= self.tunables.improvement_parameters
        gains = few and region.coordinates.logarithmic.any() and not region.unknown.any()
        if gains or self.history.constraints.shape[1]:
            return self.improvement
        return self.newton if self.newton.active else self.ascent

    @property
    def frame(self) -> Frame:
        return self.region.frame

    @property
    def model(self) -> LocalGP:
        return self._stage.model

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
        if (repeat := self._repeat()) is not None and not (pending == repeat).all(-1).any():
            return repeat
        if self.finder.active:
            return self.finder.propose(pending, rng)
        return self._stage.propose(pending, rng)

    def recommend(self) -> Tensor:
        if self.finder.active and not self.finder.logged:
            return self.region.center
        return self._stage.recommend()

    def observe(self, new: Results, asked: bool) -> None:
        if new.constraints.shape[1] > self.history.constraints.shape[1]:
            self._meet_constraints()
        repeat = self._repeat()
        near = repeat is not None and self.frame.gaps(new.points, repeat).min() < 1
        self.repeats.note(new, missed=asked and bool(near))
        self.ascent.note(new)
        self.history.add(new)
        if self.finder.active:
            self._find_scale(new, asked)
        elif self._stage is not self.ascent:
            self._stage.learn(new)
            self.ascent.restart()
        elif not (self._shears and self.newton.try_to_start()):
            self._ascend(new)
        most = 2 * self.ascent.window
        if len(self.history.values) > most:
            self.history.keep(self.ascent.relevant(most, math.inf, math.inf))

    def _meet_constraints(self) -> None:
        """The finder's probes and the Newton steps heed no limit."""
        self.finder.dismiss()
        if self.newton.active:
            self.newton.active = False
            self.region.reset()
        self.region.start_small()

    def _find_scale(self, new: Results, asked: bool) -> None:
        if not asked:
            self.ascent.jump(new)
        logged = self.finder.learn(len(new), asked)
        self.ascent.restart()
        if logged:
            self._ascend(self.history.results[-logged:])

    def _ascend(self, new: Results) -> None:
        if self.ascent.jump(new):
            self.finder.base = self.region.center
        self.ascent.learn(new)
        if self.finder.patience < math.inf and self.ascent.last_fit == self.history.count:
            self.finder.reassure(self.ascent.evidence.posterior[0].evidence_of_structure())
        self.finder.consider(overshooting=self.ascent.resizing.streak > 1)
