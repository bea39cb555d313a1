"""The default search: GIBO's queries, with every other choice left to the posterior.

Its coordinates make each parameter's range about 1. Distances below are in lengthscales.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gibo.gp import UnitGP
from gibo.local import TWIN_DISTANCE, LocalModel
from gibo.model import LENGTHS
from gibo.scales import Scales
from gibo.scout import MOST_PROBES, Scout
from gibo.search import Search
from gibo.steps import REACH, best_guess, best_known, confidence, next_centre, next_query
from gibo.zoom import Zoom

FOREIGN = 1.5 * REACH  # a result from further away was not one of our queries
RELEVANT = 2.5  # results from further away leave the window
REMOTE = 4.0  # times that, they do not even fill it up
CONFIDENT = 0.4  # move once `confidence` passes this, or after d queries
HINT, PROOF = 3.0, 7.0  # log likelihood ratios of results being more than noise


class AdaptiveSearch(Search):
    saved = (
        *Search.saved,
        *("scales", "zoom", "probes", "base", "logged", "patience", "checked"),
        *("count", "last_fit", "last_step", "last_zoom", "last_check"),
    )

    def __init__(self, lower: Tensor, upper: Tensor, unknown: Tensor, doubtful: bool) -> None:
        """If no parameter is bounded, a scout checks `doubtful` units before anything else."""
        super().__init__(lower, upper)
        self.d = d = len(lower)
        self.window = min(max(5 * d, 100), max(2 * d, 400))
        self.scales, self.zoom = Scales(d), Zoom(d)
        self.hyper = self.scales.fitted
        self.free = unknown  # parameters without a stated range: the scout varies only these
        self.probes = 0 if doubtful and self.free.all() else None  # results since the scout left
        self.logged = False  # whether any of those was not asked for
        self.longest = torch.where(unknown | (upper - lower).isfinite(), math.inf, 0.0).double()
        self.base = self.center  # where the scout starts: the last centre that was no accident
        self.count = self.last_fit = self.last_step = self.last_zoom = 0
        self.patience = self._fresh_patience()
        self.last_check, self.checked = -d, False  # of the centre's own value
        self._model: LocalModel | None = None

    @property
    def lengths(self) -> Tensor:
        return self.scales.fitted[LENGTHS].exp()

    @property
    def model(self) -> LocalModel:
        if self._model is None:
            kept = self._relevant(self.window, RELEVANT)
            offsets = self._offsets(self.points[kept])
            self._model = LocalModel(offsets, self.values[kept], self.scales.fitted)
        return self._model

    def gp(self) -> UnitGP:
        return self.model.gp

    def propose(self, pending: Tensor, rng: np.random.Generator) -> Tensor:
        if self.probes is not None:
            waiting = ((pending - self.base) / self.lengths)[:, self.free]
            probe = torch.zeros_like(self.base)
            probe[self.free] = self._scout(self.probes).propose(waiting, rng)
            return (self.base + self.lengths * probe).clamp(self.lower, self.upper)
        waiting, inside = self._offsets(pending), self._inside()
        for repeat in (0 * self.center if self._check_due else None, self.model.doubted):
            if repeat is not None and ((waiting - repeat).norm(dim=-1) > TWIN_DISTANCE).all():
                return self._point(inside(repeat))
        return self._point(next_query(self.model, waiting, inside, rng))

    def observe(self, points: Tensor, values: Tensor, asked: bool) -> None:
        if self._check_due:
            self.last_check, self.checked = self.count, True
        self.points = torch.cat([self.points, points])
        self.values = torch.cat([self.values, values])
        self.count, self._model = self.count + len(values), None
        if self.probes is None:
            self._learn(points, values)
        else:
            self.probes, self.logged = self.probes + len(values), self.logged or not asked
            if not asked:
                self._consider(points, values)
            if factor := self._scout(self.probes).verdict():
                self._rescale(factor, self.probes)
        if len(self.values) > 2 * self.window:
            kept = self._relevant(2 * self.window, math.inf)
            self.points, self.values, self._model = self.points[kept], self.values[kept], None
        self.hyper = self.model.hyper

    def recommend(self) -> Tensor:
        if self.probes is None or self.logged:
            return self._point(best_guess(self.model, self._inside()))
        return self.center

    def _fresh_patience(self) -> float:
        """Without bounds the units are a guess: doubt it if all looks like noise at this count."""
        return 2 * self.count + 4 * self.d + 10 if self.free.any() else math.inf

    def _scout(self, probes: int) -> Scout:
        first = len(self.values) - min(probes, MOST_PROBES)
        offsets = (self.points[first:] - self.base) / self.lengths
        return Scout(offsets[:, self.free], self.values[first:], refuted=self.count > probes)

    def _rescale(self, factor: float, probes: int) -> None:
        self.scales.restart(math.log(factor) * self.free.double())
        self.center = self.center if factor == 1 else self.base
        self.last_step = self.last_zoom = self.count
        self.last_fit, self.patience = 0, self._fresh_patience()
        logged, self.logged, self.probes, self._model = self.logged, False, None, None
        if logged:
            self._learn(self.points[-probes:], self.values[-probes:])
        else:  # a distant probe is on another hill, however high
            kept = self._offsets(self.points).norm(dim=-1) <= FOREIGN
            kept[:-probes] = True
            self.points, self.values = self.points[kept], self.values[kept]

    def _learn(self, points: Tensor, values: Tensor) -> None:
        if self._consider(points, values):
            self.base = self.center
        if self.count >= max(5, self.last_fit + max(2, min(self.last_fit, self.window) // 5)):
            self._refit()
            if (evidence := self.model.gp.evidence_of_structure()) > HINT:
                self.patience = math.inf if evidence > PROOF else max(self.patience, 2 * self.count)
        overshot = self.zoom.streak > 1 and self.free.all()
        if overshot or self.count >= self.patience:
            self.base = self.center if overshot else self.base
            self.probes = self.zoom.streak = 0
            return
        due = self.count - self.last_step >= self.d
        if self.count >= 3 and (due or confidence(self.model) > CONFIDENT):
            self._step()

    def _consider(self, points: Tensor, values: Tensor) -> bool:
        """Go to the best result from elsewhere, if the model that is centred there agrees."""
        if not (foreign := self._offsets(points).norm(dim=-1) > FOREIGN).any():
            return False
        self.last_zoom = self.count
        top, i = values[foreign].nan_to_num(-math.inf).max(0)
        near = self.values[self._offsets(self.points).norm(dim=-1) <= FOREIGN]
        if top <= (near.nanquantile(0.75).nan_to_num(-math.inf) if len(near) else -math.inf):
            return False
        self._move(self._offsets(points[foreign][i]))
        self._move(best_known(self.model, 0 * self.center, margin=-1.0))
        return True

    def _step(self) -> None:
        model, recent = self.model, max(6, self.d // 2)
        step = next_centre(model, self._inside())
        change = self.zoom.after_step(model, step)
        if not change and self.count - self.last_zoom >= recent:
            change = self.zoom.after_queries(model, self.values[-recent:], self.scales.growth)
            if self.count <= 2 * self.d:  # at the start, half the queries do better anyway
                change = min(change, max(-self.scales.growth, 0.0))
            self.last_zoom = self.count
        self._move(step)
        self.last_step = self.count
        change = min(change, float((self.longest - self.lengths.log()).min()))
        if change:
            self.scales.zoom(change)
            self._refit()

    def _move(self, offset: Tensor) -> None:
        self.checked = self.checked and float(offset.norm()) < TWIN_DISTANCE
        self.center, self._model = self._point(offset), None

    def _refit(self) -> None:
        self.scales.refit(self.model.evidence)
        self.last_fit, self._model = self.count, None

    @property
    def _check_due(self) -> bool:
        return not self.checked and self.count - self.last_check >= self.d

    def _relevant(self, count: int, radius: float) -> Tensor:
        """Indices, in order: of the results within `radius`, the newest and then the nearest."""
        distances = self._offsets(self.points).norm(dim=-1)
        relevant = distances <= radius
        relevant[distances.argsort()[: 2 * self.d + 4]] = True
        relevant &= distances <= REMOTE * radius
        distances[-count // 2 :] = 0
        order = distances.where(relevant, math.inf).argsort(stable=True)
        return order[: min(count, int(relevant.sum()))].sort().values

    def _offsets(self, points: Tensor) -> Tensor:
        return (points - self.center) / self.lengths

    def _point(self, offset: Tensor) -> Tensor:
        return (self.center + self.lengths * offset).clamp(self.lower, self.upper)

    def _inside(self) -> Callable[[Tensor], Tensor]:
        reach = self.longest.exp() / self.lengths  # a stated scale restrains every probe
        low = self._offsets(self.lower).maximum(-reach)
        high = self._offsets(self.upper).minimum(reach)
        return lambda x: x.clamp(low, high)

    def remap(self, function: Callable[[Tensor], Tensor]) -> None:
        super().remap(function)
        self._model = None

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        if not self.free.any():
            self.probes, self.patience = None, math.inf
        self._model = None
