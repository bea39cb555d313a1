"""The method: query for gradient information, and step once the gradient is fairly sure."""

import math

import numpy as np
import torch
from torch import Tensor

from gibo.adaptive.modelling import Modeller
from gibo.adaptive.scores import TWIN_DISTANCE
from gibo.adaptive.steps import MOST_CURVED, best_bound, confidence
from gibo.adaptive.surrogate import Surrogate
from gibo.search import Results
from gibo.state import Stateful

NEAR, FOREIGN = 0.3, 1.5  # radii between which a query can bear out the region's size
PAR = 1.25  # a query within this many noise sd of the centre does as well as it
FIRST_SUCCESS = 0.1  # the running share of trials that did well, before any
LEAST_RECENT = 5  # results that the share, and a lead, look back on
CLEAR = 3.0  # a lead over recent results counts, if it is so many of their sd
SHORT, SHRINK = 0.1, 0.3  # without noise, a shorter step takes this off the radii's logarithms
ROUGH = 0.4  # the noise's sd over the signal's, beyond which bumps hide the curvature
QUERY_NOISE = 1e-4  # the least that queries allow for, as in `Surrogate.query`
RUNGS = 6  # a first batch spreads over so many powers of 4, where a range is only a guess
ROUNDING = 1e-9  # radii within which a step lands on an earlier trial
CONVERGED = 1e-8  # of the first radius: the search looks around afresh


class Ascent(Stateful):
    """The centre moves on the model's word. The anchor is the best centre that was evaluated."""

    saved = (
        *("success", "anchor", "anchor_value", "sent"),
        *("checked", "owed", "last_check", "last_step"),
    )

    def __init__(self, modeller: Modeller) -> None:
        self.modeller, self.tunables = modeller, modeller.tunables
        self.history, self.region = modeller.history, modeller.region
        # Near a summit most queries lag by design, and a gradient takes about d of them.
        self.recent = max(LEAST_RECENT, self.region.d // 2)
        self.success = FIRST_SUCCESS
        self.anchor, self.anchor_value = self.region.center, -math.inf
        self.sent = self.anchor  # the centre that was last asked for
        self.checked = False  # whether the centre has been evaluated
        self.owed = False  # a query, after a step that disappointed
        self.last_check, self.last_step = -self.region.d, 0  # counts of results

    def propose(self, pending: Tensor, rng: np.random.Generator) -> Tensor:
        region, reach = self.region, 1.0
        if self._check_due and not region.same(pending, region.center).any():
            self.sent = region.center
            return region.center
        if region.unknown.any() and not self.history.count:
            reach = 4.0 ** -((len(pending) - 1) % RUNGS)
        waiting = region.frame.offsets(pending)
        return region.point(self.modeller.surrogate.query(waiting, reach, QUERY_NOISE, rng))

    @property
    def _check_due(self) -> bool:
        surrogate = self.modeller.surrogate
        barred = self.history.count > 1 and surrogate.limits.excess(surrogate.origin[None], 0.0) > 0
        if self.checked or self.owed or barred:
            return False
        waited = self.history.count - self.last_check >= self.region.d
        return surrogate.exact or waited or self._lead(self.history.results) > 0

    def recommend(self) -> Tensor:
        """Beside a limit or a failure, only a point that has been seen to work."""
        surrogate = self.modeller.surrogate
        if surrogate.limits:
            return surrogate.best_tried(self.tunables.final_margin)
        # While none of a few queries comes near the anchor, the model's slope is a guess.
        elsewhere = ~self.region.same(surrogate.results.points, self.anchor)
        unbeaten = (surrogate.results.values[elsewhere] < self.anchor_value).all()
        few = len(elsewhere) <= 2 * self.region.d + 10 and self.anchor_value > -math.inf
        unproven = few and unbeaten and self.success < FIRST_SUCCESS
        if unproven or self._lead(self.history.results):
            return self.anchor
        return self.region.point(best_bound(surrogate, self.tunables.final_caution))

    def learn(self, new: Results) -> None:
        """From results that are already in the history."""
        modeller, region, result = self.modeller, self.region, new[-1:]
        modeller.refit_if_due()
        distance = float(region.distances(result.points))
        well, at_center = self._did_well(result, distance), distance < TWIN_DISTANCE
        change = self._growth(well) * torch.where(region.unknown, self.tunables.haste, 1)
        self.owed = at_center and not well and self.anchor_value > -math.inf
        if at_center:
            self._check(result)
        self._anchor(result, region.center if at_center else self.sent)
        surrogate, count = modeller.surrogate, self.history.count
        due = at_center or count - self.last_step >= region.d
        if count >= 3 and (due or confidence(surrogate) > self.tunables.confident):
            length = self._step(surrogate)
            if at_center and surrogate.exact and 0 < length < SHORT:
                change -= SHRINK
        self._reshape(surrogate, change)

    def _step(self, surrogate: Surrogate) -> float:
        """Move the centre, and say how far."""
        plateau = self.success > self.tunables.common and self.modeller.noise > ROUGH
        caution = self.tunables.final_caution if surrogate.exact else self.tunables.step_caution
        margin = self.modeller.margin
        step = best_bound(surrogate, caution, margin, plateau=plateau and not surrogate.exact)
        self.region.place(self.region.point(step))
        tried = surrogate.points if surrogate.exact else surrogate.origin[None][: self.checked]
        self.checked = bool(((tried - step).norm(dim=-1) < ROUNDING).any())
        self.last_step = self.history.count
        return float(step.norm())

    def _reshape(self, surrogate: Surrogate, change: Tensor) -> None:
        """Turn the region to the curvature, and add `change` to the logarithms of its radii."""
        modeller, region = self.modeller, self.region
        # Closing in on the edge of a region that fails would cost more failures at each scale.
        beside = surrogate.limits and (surrogate.failures.norm(dim=-1) < 1).any()
        if beside and len(surrogate.failures) < len(surrogate.points):
            change = change.clamp_min(0)
        known = region.d + 2 < len(surrogate.points) and modeller.noise < ROUGH
        if known and region.d <= MOST_CURVED and modeller.own is None:
            region.rotate(surrogate.model.hessian(), self.tunables.rotation / region.d)
        modeller.resize(change)
        if (region.lengths < CONVERGED * region.first).all() and not region.unknown.any():
            region.reset()
            self.success = FIRST_SUCCESS

    def _check(self, result: Results) -> None:
        """Take the centre's own result. If it failed or lags as the queries do, go back."""
        region, count, value = self.region, self.history.count, float(result.allowed_values)
        if count > 1 or value > -math.inf:  # a first trial may fail by chance
            self.checked, self.last_check = True, count - 1
        moved = not region.same(self.anchor, region.center)
        lead = self._lead(self.history.results[:-1])
        lost = result.values.isnan() or (lead and value < self.anchor_value - lead / 2)
        if moved and lost and self.anchor_value > -math.inf:
            region.place(self.anchor)
            self.checked = self.modeller.repeats.noise_free

    def _anchor(self, result: Results, center: Tensor) -> None:
        """The anchor's worst result counts, so that one lucky reading cannot hold the search."""
        point, value = result.points[0], float(result.allowed_values)
        if self.anchor_value > -math.inf and self.region.same(point, self.anchor):
            # Beside a cliff, a point that is only near says nothing of the anchor.
            if result.values.isfinite() and (point.equal(self.anchor) or center.equal(self.anchor)):
                self.anchor_value = min(self.anchor_value, value)
        elif value > self.anchor_value and self.region.same(point, center):
            self.anchor, self.anchor_value = center, value

    def _lead(self, results: Results) -> float:
        """How far the anchor's result is above the last ones elsewhere; 0 unless that is clear.

        On a cap all queries are alike, and the model takes such a lead for noise.
        """
        recent = results[-self.recent :]
        elsewhere = ~self.region.same(recent.points, self.anchor)
        values = recent.values[elsewhere & recent.values.isfinite()]
        if len(values) < 3:
            return 0.0
        lead = self.anchor_value - float(values.max())
        return lead if lead > CLEAR * values.std() else 0.0

    def _did_well(self, result: Results, distance: float) -> bool | None:
        """Whether a trial bears out the region's size; None if it says nothing of that."""
        if distance < TWIN_DISTANCE:  # the test of a step, which counts if it went far
            far = self.region.distances(self.anchor) > 0.9 * self.tunables.longest_step
            return bool(result.allowed_values > self.anchor_value) if far else None
        surrogate = self.modeller.surrogate
        if distance > FOREIGN:
            return None
        model, scale = surrogate.model, surrogate.scale
        value = scale.top + scale.unit * float(scale.scores(result.values))
        par = surrogate.value(surrogate.origin) - PAR * model.amplitude * math.sqrt(model.noise)
        well = value >= par and not self._lead(self.history.results)
        if well or not len(surrogate.results):  # while nothing has worked, look further
            return True if distance > NEAR else None
        return False

    def _growth(self, well: bool | None) -> float:
        """The success rule of evolution strategies: the change of the radii's logarithms."""
        if well is None:
            return 0.0
        tunables, region = self.tunables, self.region
        clear = not well and self._lead(self.history.results)  # counts twice
        memory = 1 - 1 / (self.recent - 1)
        self.success += (1 - memory ** (2 if clear else 1)) * (well - self.success)
        if self.success < tunables.rare:
            return max(tunables.resize_rate * math.log(self.success / tunables.rare), -SHRINK)
        stated, shrunken = not region.unknown.any(), (region.lengths < region.first).all()
        if well and stated and shrunken and self.modeller.noise > ROUGH:
            return SHRINK / 2  # a closer look has shown only bumps or noise
        # At first half the queries do better anyway. Without noise, steps are tested too.
        early = self.history.count <= 2 * region.d and not self.modeller.repeats.noise_free
        if early and stated and (region.lengths >= region.first).all():
            return 0.0
        return tunables.resize_rate * max(self.success - tunables.common, 0.0)
