"""Climbing without noise: Newton steps in a trust region that learns the curvature.

The centre is the best result. After a step that disappoints, the region shrinks and one of GIBO's
queries mends the gradient.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gibo.adaptive.failures import Risk
from gibo.adaptive.solver import StepProblem
from gibo.adaptive.surrogate import Surrogate
from gibo.adaptive.tested import TestedSteps
from gibo.adaptive.trust_region import within
from gibo.models.kernels import multiscale
from gibo.models.local_gp import LocalGP
from gibo.models.unit_gp import TINY, UnitGP
from gibo.search import Results

JITTER = 1e-12
DAMPINGS = (0.0, *np.geomspace(1e-4, 1, 24))  # times the gradient's length over the radius
GOOD, FAIR = 0.5, 0.05  # a step's gain, over its promise


class NewtonSteps(TestedSteps):
    saved = (*TestedSteps.saved, "active", "to_beat")
    active = False
    to_beat = -math.inf  # the best value when these steps last ended

    def _on_plateau(self, i: int) -> bool:
        points, values = self.history.points, self.history.values
        elsewhere = (points - points[i]).abs().amax(-1) > 1e-12
        return int((elsewhere & (values == values[i])).sum()) >= self.region.d

    def try_to_start(self) -> bool:
        i = self.region.best(self.history.results) if self.repeats.confirmed else None
        if i is None or self.history.values[i] <= self.to_beat or self._on_plateau(i):
            return False
        if self._disasters_nearby():
            return False
        self.active, self.owed = True, max(self.region.d + 2 - len(self.history.values), 0)
        self.region.place(self.history.points[i])
        return True

    def _disasters_nearby(self) -> int:
        return int((self.surrogate.risk.disasters.norm(dim=-1) < self.tunables.relevant).sum())

    def _build(self) -> Surrogate:
        tunables, d = self.tunables, self.region.d
        near = self._nearest(tunables.newton_window * (d + 1) * (d + 2) / 2)
        offsets, failed = self.region.frame.offsets(near.points), near.values.isnan()
        top = float(near.values[:1].nansum())
        changes, distances = near.values - top, offsets.norm(dim=-1)
        steepness = changes.abs() / (distances + distances**2 + TINY)
        fell = torch.zeros_like(failed)
        if len(near) > 3 and (usual := steepness.nanquantile(0.6)) > 0:
            fell = (changes < 0) & (steepness > tunables.newton_cliff * usual)
        kept = ~(failed | fell)
        spread = (float(changes[kept].abs().max()) if kept.any() else 0.0) or 1.0
        scores = changes[kept] / spread
        profile = multiscale(tunables.smoothness)
        gp = UnitGP(offsets[kept], scores, torch.full_like(scores, JITTER), profile)
        gp, level, amplitude = gp.standardised(bowl=tunables.bowl and len(scores) > d + 2)
        model = LocalGP(gp, JITTER, top + spread * level, spread * amplitude)
        return Surrogate(model, Risk(offsets, failed, fell, tunables), self.region, tunables)

    def _query(self, waiting: Tensor, rng: np.random.Generator) -> Tensor:
        tunables = self.tunables
        return self.surrogate.query(waiting, tunables.newton_reach, rng, tunables.newton_noise)

    def _step(self, rng: np.random.Generator) -> Tensor:
        """The best damped Newton step; by SLSQP where bounds are in the way."""
        surrogate, tunables = self.surrogate, self.tunables
        gp, radius = surrogate.model.gp, tunables.longest_step
        curvatures, axes = torch.linalg.eigh(-gp.hessian_mean())
        slopes = gp.gradient_mean(surrogate.origin) @ axes
        least = (-curvatures[0]).clamp_min(0) + 1e-12 * curvatures.abs().max() + TINY
        dampings = least + slopes.new_tensor(DAMPINGS) * slopes.norm() / radius
        steps = within((slopes / (curvatures + dampings[:, None])) @ axes.T, radius)
        best = gp.predict(steps, change=True).mean.argmax()
        step, inside = steps[best], self.region.projection(radius)(steps[best])
        if (inside - step).norm() <= 1e-3 * step.norm():
            return inside
        gain = surrogate.gain(0.0, 0.0)
        unit = abs(float(gain(inside[None])[0])) + TINY

        def relative(x: Tensor) -> tuple[Tensor, Tensor]:
            value, gradient = gain(x)
            return value / unit, gradient / unit

        metric = torch.eye(len(step), dtype=step.dtype)
        return StepProblem(relative, self.region, metric, radius).solve(inside[None])

    def learn(self, new: Results) -> None:
        tunables, region = self.tunables, self.region
        settled, best = self._settle(new), region.best(self.history.results)
        if best is None or not self.repeats.noise_free:
            return self._stop(math.inf)
        factor = 1.0 if settled is None else self._judge(settled[0], float(settled[1].values))
        region.place(self.history.points[best])
        gp, disasters = self.surrogate.model.gp, self._disasters_nearby()
        if tunables.rotation and len(gp.values) > region.d + 2:
            region.rotate(gp.hessian_mean(), tunables.rotation / region.d)
        region.resize(math.log(factor))
        if disasters > 1:
            self.active, self.trial = False, None  # gradient steps keep away from an edge
        elif region.frame.lengths.max() < tunables.converged or self._on_plateau(best):
            self._stop(float(self.history.values[best]))

    def _judge(self, trial: dict[str, Any], value: float) -> float:
        """The factor for the region's size."""
        tunables, gain = self.tunables, value - trial["from"]
        if gain > GOOD * abs(trial["promise"]):
            return min(max(tunables.leap * trial["length"], 0.5), tunables.leap)
        if gain > FAIR * abs(trial["promise"]):
            return max(trial["length"], tunables.shrink)
        self.owed = 1
        return tunables.shrink

    def _stop(self, to_beat: float) -> None:
        """This top may be a mere bump, or noise has shown itself: look around again."""
        self.active, self.to_beat, self.trial = False, to_beat, None
        self.region.reset()

    def recommend(self) -> Tensor:
        return self.region.center
