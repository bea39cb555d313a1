"""Tuning gains: optimistic steps within the limits, in a region that stretches along idle axes.

A gain that is far too small has hardly any effect, and an overshoot gives no warning until it
comes. So a gradient alone misleads, and each step goes to the best upper confidence bound among
the points that the constraints' own upper bounds allow.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gibo.adaptive.constraints import Constraints, fit_constraint
from gibo.adaptive.evidence import TWIN_DISTANCE, Evidence
from gibo.adaptive.failures import Risk
from gibo.adaptive.repeats import Repeats
from gibo.adaptive.surrogate import Surrogate, ball
from gibo.adaptive.tested import TestedSteps
from gibo.adaptive.trust_region import TrustRegion
from gibo.adaptive.tunables import Tunables
from gibo.models.local_gp import LocalGP
from gibo.models.own import OwnModel
from gibo.models.selection import likeliest
from gibo.models.unit_gp import TINY
from gibo.search import History, Results

CANDIDATES = 128
NEIGHBOURS = 10  # the results that set the values' unit
MOST_MARGIN = 8.0


class OptimisticSteps(TestedSteps):
    saved = (*TestedSteps.saved, "debt")
    debt = 0.0  # trials beyond a limit, less those that `Tunables.tolerated_share` allows

    def __init__(
        self,
        history: History,
        region: TrustRegion,
        tunables: Tunables,
        repeats: Repeats,
        own: OwnModel | None,
    ) -> None:
        super().__init__(history, region, tunables, repeats)
        self.own, self.owed = own, region.d + 1

    def _build(self) -> Surrogate:
        tunables, frame = self.tunables, self.region.frame
        near = self._nearest(max(40, 5 * self.region.d))
        offsets, failed = frame.offsets(near.points), near.values.isnan()
        points, values, self._suspect = offsets[~failed], near.values[~failed], None
        if not self.repeats.noise_free:
            evidence = Evidence(points, values, self.region.hyper.fitted, tunables)
            evidence, self._suspect = evidence.sifted()
            points, values = evidence.points, evidence.values
        self._trusted = points
        own = None if self.own is None else self.own.over(frame, near)
        constraints = [
            fit_constraint(offsets[known], column[known], tunables, self.repeats.noise_free)
            for column in near.constraints.T
            if (known := ~column.isnan()).any()
        ]
        return Surrogate(
            self._objective(points, values) if own is None else own,
            Risk(offsets, failed, torch.zeros_like(failed), tunables),
            self.region,
            tunables,
            Constraints(constraints),
        )

    def _objective(self, points: Tensor, values: Tensor) -> LocalGP:
        """Results far below their neighbours are raised, or one unstable trial would swamp all."""
        here = float(values[:1].sum())
        changes = (values - here)[:NEIGHBOURS].abs()
        unit = float(changes[changes > 0].median().nan_to_num(1.0))
        scores = ((values - here) / unit).clamp(-self.tunables.deepest, 1e6)
        model = likeliest(points, scores, noise_free=self.repeats.noise_free)
        return model.replace(level=here + unit * model.level, amplitude=unit * model.amplitude)

    def propose(self, pending: Tensor, rng: np.random.Generator) -> Tensor:
        if not (self.history.count or len(pending)):
            return self.region.center
        self._refresh()
        suspect, waiting = self._suspect, self.region.frame.offsets(pending)
        if suspect is not None and ((waiting - suspect).norm(dim=-1) > TWIN_DISTANCE).all():
            return self.region.point(suspect)
        return super().propose(pending, rng)

    def _query(self, waiting: Tensor, rng: np.random.Generator) -> Tensor:
        return self.surrogate.query(
            waiting, self.tunables.longest_step, rng, self.tunables.optimistic_noise
        )

    def _step(self, rng: np.random.Generator) -> Tensor:
        surrogate, tunables = self.surrogate, self.tunables
        if not len(self._trusted):
            return surrogate.origin
        optimism = tunables.optimism * min(1, 3 / self.region.d) ** 0.5
        gain = surrogate.gain(-optimism, tunables.step_risk_cost)
        uphill = surrogate.model.predict(surrogate.origin[None]).mean_slope
        uphill = tunables.longest_step * uphill / (uphill.norm() + TINY)
        candidates = torch.cat(
            [uphill, ball(CANDIDATES, self.region.d, tunables.longest_step, rng)]
        )
        margin = tunables.margin * tunables.margin_growth ** min(max(self.debt, 0.0), 20)
        return surrogate.best_step(gain, candidates, min(margin, MOST_MARGIN))

    def _best(self, margin: float) -> Tensor:
        """The evaluated point with the best mean among those `margin` sd inside the limits."""
        surrogate, region, results = self.surrogate, self.region, self.history.results
        if self.repeats.noise_free and (i := region.best(results)) is not None:
            return results.points[i]
        points = self._trusted
        outside = region.frame.offsets(region.point(points)) - points
        points = points[outside.norm(dim=-1) < TWIN_DISTANCE]
        if not len(points):
            return region.center
        means = surrogate.model.predict(points).mean[:, 0]
        excess = surrogate.constraints.excess(points, margin)
        return region.point(points[means.where(excess == excess.min(), -math.inf).argmax()])

    def recommend(self) -> Tensor:
        return self._best(self.tunables.final_margin)

    def learn(self, new: Results) -> None:
        region, tunables, results = self.region, self.tunables, self.history.results
        settled = self._settle(new)
        if results[: -len(new)].allowed_values.isfinite().any():  # a start beyond is no fault
            beyond = float((new.constraints > 0).any(-1).double().mean())
            self.debt = max(self.debt + beyond - tunables.tolerated_share, -2.0)
        best = region.best(results)
        logged = best is not None and best >= len(results) - len(new) and settled is None
        if logged and region.distances(results.points[best]) > tunables.foreign:
            region.place(results.points[best])
        if self.history.count <= region.d:  # the first queries surround the start
            return
        factor = 1.0 if settled is None else self._judge(*settled)
        surrogate, center = self.surrogate, self._best(0.0)
        if tunables.stretching and len(self._trusted) > region.d + 1:
            region.stretch(self._sensitivities(surrogate, region.frame.offsets(center)))
        region.place(center)
        if not region.unknown.any():
            factor = min(factor, tunables.most_growth / math.exp(region.growth))
        region.resize(math.log(factor))

    def _judge(self, trial: dict[str, Any], result: Results) -> float:
        """The factor for the region's size."""
        tunables, results = self.tunables, self.history.results
        if not results.values.isfinite().any():
            return tunables.grow
        if not results.allowed_values.isfinite().any():  # the aim is still to reach the limits
            nearer = results.points[self.region.best(results) or 0].equal(result.points[0])
        elif (result.constraints > 0).any():
            return tunables.limit_shrink
        else:
            nearer = float(result.values) >= trial["from"] - 2 * trial["noise"]
        if nearer:
            return max(1.0, tunables.leap * trial["length"])
        self.owed = self.region.d // 4
        return tunables.optimistic_shrink

    def _sensitivities(self, surrogate: Surrogate, center: Tensor) -> Tensor:
        """Each axis's share of the squared gradients around `center`, summed over the models."""
        axes = 0.25 * torch.eye(self.region.d, dtype=center.dtype)[:: 1 + self.region.d // 32]
        points, total = center + torch.cat([axes, -axes]), torch.zeros_like(center)
        for model in (surrogate.model, *surrogate.constraints.models):
            squares = model.predict(points).mean_slope.square().sum(0)
            total = total + squares / (squares.sum() + 1e-18)
        return total
