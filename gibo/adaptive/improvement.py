"""Tuning gains: each step maximises constrained expected improvement in a trust region.

A gain that is far too small has hardly any effect, and an overshoot gives no warning until it
comes, so a gradient alone misleads. The region is longest where all log parameters scale alike,
and a bonus for higher gains lifts an idle one until it matters.
"""

import math

import numpy as np
import torch
from torch import Tensor

from gibo.acquisition import Objective
from gibo.adaptive.constraints import Constraints, fit_constraint
from gibo.adaptive.evidence import TWIN_DISTANCE, Evidence
from gibo.adaptive.failures import Risk
from gibo.adaptive.repeats import Repeats
from gibo.adaptive.solver import StepProblem
from gibo.adaptive.surrogate import Surrogate, ball
from gibo.adaptive.tested import TestedSteps
from gibo.adaptive.trust_region import TrustRegion
from gibo.adaptive.tunables import Tunables
from gibo.models.local_gp import LocalGP
from gibo.models.own import OwnModel
from gibo.models.selection import likeliest
from gibo.models.unit_gp import TINY, Prediction
from gibo.search import History, Results

CANDIDATES = 192
CENTER_MARGIN, MOST_MARGIN = 0.5, 8.0  # standard deviations inside each limit
RESOLUTION = 0.01  # of a constraint's score: beside exact results its GP is too sure of itself
NEGLIGIBLE = 1e-7  # of the amplitude: too little a gain to break a limit for


def warped(values: Tensor, allowed: Tensor, deepest: float) -> tuple[Tensor, float]:
    """Scores that are minus the logarithm of a cost, and the values' unit at the best.

    Costs span decades, and an unstable trial's would swamp all others. Where the values are no
    plain cost, the offset in the logarithm comes from their spread.
    """
    if not len(values):
        return values, 1.0
    usual = values[allowed] if allowed.sum() > 1 else values
    top, best = values.max(), usual.max()
    spread = float(top - usual.min()) or abs(float(top)) or 1.0
    least = max(0.02 * spread, float(top - usual.quantile(0.75)))
    unit = min(max(abs(float(top)), least), spread)
    scores = -((top - values) / unit).log1p()
    floor = -math.log1p((top - best) / unit) - deepest
    return scores.where(allowed, scores.clamp_min(floor)), unit


class ImprovementSteps(TestedSteps):
    saved = (*TestedSteps.saved, "debt", "radius")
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
        self.own, self.owed = own, max(region.d - 2, 1)
        self.radius = tunables.first_radius

    def _build(self) -> Surrogate:
        tunables, frame, noise_free = self.tunables, self.region.frame, self.repeats.noise_free
        near = self._nearest(max(60, 5 * self.region.d))
        offsets, failed = frame.offsets(near.points), near.values.isnan()
        risk = Risk(offsets, failed, torch.zeros_like(failed), tunables)
        points, values, self._suspect = offsets[~failed], near.values[~failed], None
        allowed = ~(near.constraints[~failed] > 0).any(-1)
        if not noise_free:
            evidence = Evidence(points, values, self.region.hyper.fitted, tunables)
            evidence, self._suspect = evidence.sifted()
            kept = torch.isin(values, evidence.values)
            points, values, allowed = points[kept], values[kept], allowed[kept]
        self._trusted, self._values, self._allowed = points, values, allowed
        scores, unit = warped(values, allowed, tunables.deepest)
        model = None if self.own is None else self.own.over(frame, near)
        self._shown = model
        if model is None:
            model = likeliest(points, scores, noise_free=noise_free)
        else:
            model = model.replace(level=model.level / unit, amplitude=model.amplitude / unit)
        constraints = [
            fit_constraint(offsets[known], column[known], risk.failures, tunables, noise_free)
            for column in near.constraints.T
            if (known := ~column.isnan()).any()
        ]
        return Surrogate(model, risk, self.region, tunables, Constraints(constraints))

    @property
    def model(self) -> LocalGP:
        """Of the values themselves, and not of their logarithms."""
        self._refresh()
        if self._shown is None:
            values = self._values
            usual = values[self._allowed] if self._allowed.any() else values
            top = float(usual.max()) if len(usual) else 0.0
            unit = float((top - usual).nanmean().nan_to_num()) or 1.0
            scores = ((values - top) / unit).clamp(-20, 1e6)
            model = likeliest(self._trusted, scores, noise_free=self.repeats.noise_free)
            level, amplitude = top + unit * model.level, unit * model.amplitude
            self._shown = model.replace(level=level, amplitude=amplitude)
        return self._shown

    def propose(self, pending: Tensor, rng: np.random.Generator) -> Tensor:
        if not (self.history.count or len(pending)):
            return self.region.center
        self._refresh()
        suspect, waiting = self._suspect, self.region.frame.offsets(pending)
        if suspect is not None and ((waiting - suspect).norm(dim=-1) > TWIN_DISTANCE).all():
            return self.region.point(suspect)
        return super().propose(pending, rng)

    def _query(self, waiting: Tensor, rng: np.random.Generator) -> Tensor:
        reach = min(self.radius, self.tunables.first_radius) / (1 + self._margin)
        return self.surrogate.query(waiting, reach, rng, self.tunables.improvement_noise)

    @property
    def _margin(self) -> float:
        """The standard deviations that a step keeps inside each limit."""
        return min(self.tunables.margin_growth * self.debt**2, MOST_MARGIN)

    @property
    def _bonus(self) -> Tensor:
        """Its slope. Later every other step goes without, so that it does not shift the answer."""
        coordinates, count = self.region.coordinates, self.history.count
        folds = coordinates.units * self.region.frame.lengths * coordinates.logarithmic
        return self.tunables.gain_bonus * folds * (count < 10 * self.region.d or count % 2)

    @property
    def _longest(self) -> float:
        tunables = self.tunables
        if not self.region.coordinates.logarithmic.any():
            return tunables.first_radius  # such lengthscales grow by themselves on smooth ground
        return (
            tunables.wary_radius if self.history.constraints.shape[1] else tunables.longest_radius
        )

    @property
    def _metric(self) -> Tensor:
        """Longest where all gains scale alike. A radius beyond `_longest` only widens it."""
        gains = self.region.coordinates.logarithmic.double()
        logs = (gains.diag() - torch.outer(gains, gains)) / gains.sum().clamp_min(1)
        capped = max(math.log(self.radius / self._longest), 0.0)
        others = torch.eye(len(gains), dtype=gains.dtype) - logs
        return (logs * math.log(self.tunables.together) + others * capped).matrix_exp()

    def _merit(self) -> Objective:
        """The logarithm of the expected improvement, weighted by safety and by novelty."""
        surrogate, tunables = self.surrogate, self.tunables
        model, tried = surrogate.model, torch.cat([self._trusted, surrogate.risk.failures])
        here, tilt = model.predict(surrogate.origin[None]).mean, self._bonus / model.amplitude

        def merit(x: Tensor) -> tuple[Tensor, Tensor]:
            mean, sd, slope, sd_slope = model.predict(x)
            gain = Prediction(mean - here + x @ tilt[:, None], sd, slope + tilt, sd_slope)
            improvement, slope = gain.improvement()
            improvement = improvement + NEGLIGIBLE
            log_chance, chance_slope = surrogate.constraints.log_chance(x)
            risk, risk_slope = surrogate.risk.excess(x, tunables.tolerated_risk)
            # Without the distance from the nearest trial, steps huddle to gain the last percent.
            gaps = x - tried[torch.cdist(x, tried).argmin(-1)]
            squares = gaps.square().sum(-1, keepdim=True) + TWIN_DISTANCE**2
            care, cost, spacing = tunables.step_care, tunables.step_risk_cost, tunables.spacing
            return (
                improvement.log() + care * log_chance - cost * risk + spacing * 0.5 * squares.log(),
                slope / improvement
                + care * chance_slope
                - cost * risk_slope
                + spacing * (gaps / squares),
            )

        return merit

    def _step(self, rng: np.random.Generator) -> Tensor:
        surrogate, metric, radius, margin = self.surrogate, self._metric, self.radius, self._margin
        if not len(self._trusted):
            return surrogate.origin

        def limits(x: Tensor) -> tuple[Tensor, Tensor]:
            bounds, slopes = surrogate.constraints.bounds(x, margin)
            return bounds + RESOLUTION * margin, slopes

        uphill = surrogate.model.predict(surrogate.origin[None]).mean_slope
        uphill = radius * uphill / (uphill.norm() + TINY)
        wide = torch.cat([uphill, ball(CANDIDATES, self.region.d, radius, rng) @ metric.inverse()])
        problem = StepProblem(self._merit(), self.region, metric, radius, limits)
        return problem.solve(torch.cat([wide, 0.2 * wide[: CANDIDATES // 4]]))

    def _best(self, margin: float) -> Tensor:
        """The evaluated point with the best mean among those `margin` sd inside the limits."""
        surrogate, region, points = self.surrogate, self.region, self._trusted
        outside = region.frame.offsets(region.point(points)) - points
        inside = outside.norm(dim=-1) < TWIN_DISTANCE
        if not inside.any():
            return region.center
        merits = surrogate.model.predict(points).mean[:, 0]
        excess = surrogate.constraints.excess(points, margin)
        if self.repeats.noise_free and (inside & self._allowed).any():
            excess = (~self._allowed).double()
        excess = excess.where(inside, math.inf)
        return region.point(points[merits.where(excess == excess.min(), -math.inf).argmax()])

    def recommend(self) -> Tensor:
        return self._best(self.tunables.final_margin)

    def learn(self, new: Results) -> None:
        region, tunables, results = self.region, self.tunables, self.history.results
        settled = self._settle(new)
        beyond = (new.constraints > 0).any(-1)
        if results[: -len(new)].allowed_values.isfinite().any():  # a start beyond is no fault
            self.debt = max(self.debt + float(beyond.double().mean()) - tunables.tolerated_share, 0)
        best = region.best(results)
        logged = best is not None and best >= len(results) - len(new) and settled is None
        if logged and region.distances(results.points[best]) > tunables.foreign:
            region.place(results.points[best])
        if self.owed and self.history.count <= region.d:  # the first queries surround the start
            return
        surrogate, center = self.surrogate, self._best(CENTER_MARGIN)
        if settled is not None:
            self._resize(settled[1], center)
        region.place(center)
        if len(self._trusted) > 2:
            self._follow(surrogate)

    def _follow(self, surrogate: Surrogate) -> None:
        """Move lengthscales towards the fits. A log parameter's is known well enough."""
        region, objective = self.region, [surrogate.model] if self.own is None else []
        if models := [*objective, *surrogate.constraints.models]:
            fitted = -torch.stack([torch.as_tensor(model.slope) for model in models]).log().mean(0)
            fitted = fitted.mean() + (fitted - fitted.mean()) / region.d
            change = self.tunables.length_drift * fitted * ~region.coordinates.logarithmic
            slack = (-region.frame.lengths.log()).clamp_min(0).where(~region.unknown, math.inf)
            region.hyper.resize(change.minimum(slack))

    def _resize(self, result: Results, center: Tensor) -> None:
        tunables, radius = self.tunables, self.radius
        won = self.region.frame.gaps(result.points, center).item() < 0.01
        if won or not self.history.values.isfinite().any():
            radius *= tunables.grow
        elif not result.allowed_values.isfinite().all():
            radius *= tunables.limit_shrink
        else:
            self.owed = self.region.d // 4
        # After a run of successes with no limit in the way, parameters may also move apart quickly.
        free = won and not self.debt
        longest = self._longest * (tunables.together if free else 1)
        self.radius = min(max(radius, tunables.least_radius), longest)
