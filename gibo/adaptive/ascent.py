"""Climbing under noise: GIBO's queries, and a step once the gradient is fairly sure."""

import math

import numpy as np
from torch import Tensor

from gibo.adaptive.evidence import TWIN_DISTANCE, Evidence
from gibo.adaptive.failures import Risk, falls
from gibo.adaptive.resizing import Resizing
from gibo.adaptive.stage import Stage
from gibo.adaptive.steps import best_guess, best_known, confidence, next_center
from gibo.adaptive.surrogate import Surrogate
from gibo.adaptive.trust_region import TrustRegion
from gibo.adaptive.tunables import Tunables
from gibo.frame import ROUNDING_LENGTHS
from gibo.models.own import OwnModel
from gibo.search import History, Results


class Ascent(Stage):
    saved = ("resizing", "checked", "last_fit", "last_step", "last_resize", "last_check")

    def __init__(
        self, history: History, region: TrustRegion, tunables: Tunables, own: OwnModel | None
    ) -> None:
        super().__init__(history, region, tunables)
        self.own, self.d = own, region.d
        self.window = min(max(5 * self.d, 100), max(2 * self.d, 400))
        self.resizing = Resizing(self.d)
        self.last_fit = self.last_step = self.last_resize = 0  # counts of results
        self.last_check, self.checked = -self.d, False  # of the centre's own value

    def relevant(self, count: int, near: float, far: float) -> Tensor:
        """Indices, in order: the newest and then the nearest of the results within `near`."""
        distances = self.region.distances(self.history.points)
        relevant = distances <= near
        relevant[distances.argsort()[: 2 * self.d + 4]] = True
        relevant &= distances <= far
        distances[-count // 2 :] = 0
        order = distances.where(relevant, math.inf).argsort(stable=True)
        return order[: min(count, int(relevant.sum()))].sort().values

    def _build(self) -> Surrogate:
        tunables, frame = self.tunables, self.region.frame
        near = self.history.results[self.relevant(self.window, tunables.relevant, tunables.remote)]
        offsets, worked = frame.offsets(near.points), near.values.isfinite()
        evidence = Evidence(
            offsets[worked], near.values[worked], self.region.hyper.fitted, tunables
        )
        self._evidence, self._suspect = evidence.sifted()
        own = None if self.own is None else self.own.over(frame, near)
        fell = falls(near.values, self._evidence.values, tunables.cliff)
        return Surrogate(
            self._evidence.model() if own is None else own,
            Risk(offsets, ~worked, fell, tunables),
            self.region,
            tunables,
        )

    @property
    def _check_due(self) -> bool:
        waited = self.history.count - self.last_check >= self.d
        return (
            not self.checked and waited and (self.tunables.check_center or not self.history.count)
        )

    def propose(self, pending: Tensor, rng: np.random.Generator) -> Tensor:
        surrogate, waiting = self.surrogate, self.region.frame.offsets(pending)
        for repeat in (surrogate.origin if self._check_due else None, self._suspect):
            if repeat is not None and ((waiting - repeat).norm(dim=-1) > TWIN_DISTANCE).all():
                return self.region.point(repeat)
        return self.region.point(surrogate.query(waiting, self.tunables.reach, rng))

    def recommend(self) -> Tensor:
        return self.region.point(best_guess(self.surrogate))

    def note(self, new: Results) -> None:
        """Of results that are about to join the history."""
        if self._check_due and (self.region.distances(new.points) < ROUNDING_LENGTHS).any():
            self.last_check, self.checked = self.history.count, True

    def restart(self) -> None:
        """The region was changed from outside."""
        self.last_step = self.last_resize = self.history.count
        self.last_fit = self.resizing.streak = 0

    def jump(self, new: Results) -> bool:
        """Go to the best result from elsewhere, if the model that is centred there agrees."""
        region, foreign = self.region, self.tunables.foreign
        if not len(far := new[region.distances(new.points) > foreign]):
            return False
        self.last_resize = self.history.count
        top, i = far.allowed_values.max(0)
        near = self.history.results[region.distances(self.history.points) <= foreign].allowed_values
        near = near[near.isfinite()]
        if top <= (near.quantile(0.75) if len(near) else -math.inf):
            return False
        self._move(region.frame.offsets(far.points[i]))
        self._move(best_known(self.surrogate, self.surrogate.origin, lead=-1.0))
        return True

    def learn(self, new: Results) -> None:
        count = self.history.count
        if count >= max(5, self.last_fit + max(2, min(self.last_fit, self.window) // 5)):
            self._refit()
        due = count - self.last_step >= self.d
        if count >= 3 and (due or confidence(self.surrogate) > self.tunables.confident):
            self._step()

    def _step(self) -> None:
        surrogate, count, recent = self.surrogate, self.history.count, max(6, self.d // 2)
        step = next_center(surrogate)
        change = self.resizing.after_step(surrogate, step)
        if not change and count - self.last_resize >= recent:
            change = self.resizing.after_queries(surrogate, self.history.values[-recent:])
            if count <= 2 * self.d:  # at the start, half the queries do better anyway
                change = min(change, max(-self.region.hyper.growth, 0.0))
            self.last_resize = count
        self._move(step)
        self.last_step = count
        if change:
            self.region.resize(change)
            self._refit()

    def _move(self, offset: Tensor) -> None:
        self.checked = self.checked and float(offset.norm()) < TWIN_DISTANCE
        self.region.place(self.region.point(offset))

    @property
    def evidence(self) -> Evidence:
        self._refresh()
        return self._evidence

    def _refit(self) -> None:
        self.region.hyper.refit(self.evidence)
        self.last_fit = self.history.count
