"""For a few gains, each trial is a step that maximises constrained expected improvement.

A gain that is far too small has hardly any effect, and an overshoot gives no warning until it
comes, so a gradient alone misleads. Steps are longest where all log parameters scale alike, and a
bonus for higher gains lifts an idle one until it matters.
"""

import math

import numpy as np
import torch
from torch import Tensor

from gibo.acquisition import Objective
from gibo.adaptive.modelling import Modeller
from gibo.adaptive.scores import TWIN_DISTANCE
from gibo.adaptive.solver import StepProblem
from gibo.adaptive.surrogate import ball
from gibo.models.local_gp import LocalGP
from gibo.models.unit_gp import TINY, Prediction
from gibo.search import Results
from gibo.state import Stateful

CANDIDATES = 192
CENTER_MARGIN = 0.5  # standard deviations inside each limit
NEGLIGIBLE = 1e-7  # of the amplitude: too little a gain to break a limit for
GROW, SHRINK, LEAST_RADIUS = 1.4, 0.8, 0.2  # after a step that wins, or that breaks a limit
QUERY_NOISE = 0.03  # the least that queries allow for, as in `Surrogate.query`
LENGTH_DRIFT = 0.3  # how far the radius of a linear parameter follows each fit


class ImprovementSteps(Stateful):
    """One step is under way at a time. The first trials, and the rest of a batch, are queries."""

    saved = ("trial", "radius")

    def __init__(self, modeller: Modeller) -> None:
        self.modeller, self.tunables = modeller, modeller.tunables
        self.history, self.region = modeller.history, modeller.region
        self.trial: Tensor | None = None  # the step under way
        self.radius = self.tunables.first_radius

    def propose(self, pending: Tensor, rng: np.random.Generator) -> Tensor:
        region, surrogate = self.region, self.modeller.surrogate
        if not (begun := self.history.count + len(pending)):
            return region.center
        under_way = self.trial is not None and (pending == self.trial).all(-1).any()
        if not under_way and begun >= max(region.d - 2, 1) and len(surrogate.results):
            step = self._step(rng)
            if step.norm() > 1e-6:
                self.trial = region.point(step)
                return self.trial
        reach = min(self.radius, self.tunables.first_radius) / (1 + self.modeller.margin)
        return region.point(surrogate.query(region.frame.offsets(pending), reach, QUERY_NOISE, rng))

    @property
    def _bonus(self) -> Tensor:
        """Its slope. Later every other step goes without, so that it does not shift the answer."""
        coordinates, count = self.region.coordinates, self.history.count
        folds = coordinates.units * self.region.lengths * coordinates.logarithmic
        return self.tunables.gain_bonus * folds * (count < 10 * self.region.d or count % 2)

    @property
    def _longest(self) -> float:
        if not self.region.coordinates.logarithmic.any():
            return self.tunables.first_radius  # such regions grow by themselves on smooth ground
        return self.tunables.longest_radius / (2 if self.history.constraints.shape[1] else 1)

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
        surrogate, spacing = self.modeller.surrogate, self.tunables.spacing
        model, tried = surrogate.model, torch.cat([surrogate.points, surrogate.failures])
        here = model.predict(surrogate.origin[None]).mean
        tilt = self._bonus * surrogate.scale.unit / model.amplitude

        def merit(x: Tensor) -> tuple[Tensor, Tensor]:
            mean, sd, slope, sd_slope = model.predict(x)
            gain = Prediction(mean - here + x @ tilt[:, None], sd, slope + tilt, sd_slope)
            improvement, slope = gain.improvement()
            improvement = improvement + NEGLIGIBLE
            log_chance, chance_slope = surrogate.limits.log_chance(x)
            # Without the distance from the nearest trial, steps huddle to gain the last percent.
            gaps = x - tried[torch.cdist(x, tried).argmin(-1)]
            squares = gaps.square().sum(-1, keepdim=True) + TWIN_DISTANCE**2
            return (
                improvement.log() + log_chance + spacing * 0.5 * squares.log(),
                slope / improvement + chance_slope + spacing * (gaps / squares),
            )

        return merit

    def _step(self, rng: np.random.Generator) -> Tensor:
        surrogate, metric, radius = self.modeller.surrogate, self._metric, self.radius
        uphill = surrogate.model.predict(surrogate.origin[None]).mean_slope
        uphill = radius * uphill / (uphill.norm() + TINY)
        wide = torch.cat([uphill, ball(CANDIDATES, self.region.d, radius, rng) @ metric.inverse()])
        merit, limits = self._merit(), surrogate.limits
        problem = StepProblem(merit, self.region, metric, radius, limits, self.modeller.margin)
        return problem.solve(torch.cat([wide, 0.2 * wide[: CANDIDATES // 4]]))

    def recommend(self) -> Tensor:
        return self.modeller.surrogate.best_tried(self.tunables.final_margin)

    def learn(self, new: Results) -> None:
        """From results that are already in the history."""
        surrogate = self.modeller.surrogate
        center = surrogate.best_tried(CENTER_MARGIN)
        if self.trial is not None and self.region.frame.gaps(new.points[-1], self.trial) < 1:
            self.trial = None
            self._resize(new[-1:], center)
        self.region.place(center)
        if len(surrogate.points) > 2:
            objective = [surrogate.model] if self.modeller.own is None else []
            self._follow(
                [*objective, *surrogate.limits.models[: self.history.constraints.shape[1]]]
            )

    def _follow(self, models: list[LocalGP]) -> None:
        """Move the radii towards the lengthscales. A log parameter's is known well enough."""
        if models:
            fitted = (
                -torch.stack(
                    [model.slope * torch.ones_like(self.region.center) for model in models]
                )
                .log()
                .mean(0)
            )
            fitted = fitted.mean() + (fitted - fitted.mean()) / self.region.d
            self.region.resize(LENGTH_DRIFT * fitted * ~self.region.coordinates.logarithmic)

    def _resize(self, result: Results, center: Tensor) -> None:
        radius, won = self.radius, self.region.frame.gaps(result.points, center).item() < 0.01
        if won:
            radius *= GROW
        elif not result.allowed_values.isfinite().all():
            radius *= SHRINK
        # After a run of successes with no limit in the way, parameters may also move apart quickly.
        longest = self._longest * (self.tunables.together if won and not self.modeller.debt else 1)
        self.radius = min(max(radius, LEAST_RADIUS), longest)
