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
from gibo.local import LocalModel
from gibo.model import LENGTHS, MEAN, NOISE, SIGNAL, Freedom, fit
from gibo.queries import CANDIDATES, TINY, ascend, log_information, with_pending
from gibo.search import Search
from gibo.steps import best_known, climb, confidence, within

FIRST_LENGTH = 0.15  # times sqrt(d)
REACH = 1.0  # of a query
FOREIGN = 1.5  # a result from further away was not one of our queries
RELEVANT = 2.5  # results from further away leave the window
CONFIDENT = 0.45  # move once `confidence` passes this, or after d queries
LONGEST_STEP, SHORTEST_STEP = 0.45, 0.25
STEP_CAUTION, FINAL_CAUTION = 1.0, 0.5
QUERY_RISK_COST = 6.0
# Priors on logarithms: the lengthscales' common factor, each one's own, and noise over signal.
COMMON_SD, OWN_SD, NOISE_SD, NOISE_GUESS = 0.25, 0.12, 1.2, 0.5
COMMON_DRIFT, OWN_DRIFT = 0.2, 0.3  # how far each fit drags the prior along
SHRINK, GROW, ROOM = 0.6, 1.4, 0.7
PAR, WIDE = 1.0, 1.0
SPAN = 25.0  # the lengthscales' logarithms stay this close to where they began


class AdaptiveSearch(Search):
    saved = (
        *Search.saved,
        *("fitted", "prior", "count", "last_fit", "last_step", "last_zoom", "last_check"),
        *("checked", "streak", "stride"),
    )

    def __init__(self, lower: Tensor, upper: Tensor) -> None:
        super().__init__(lower, upper)
        self.d = d = len(lower)
        self.window = min(max(5 * d, 100), max(2 * d, 400))
        self.first = math.log(FIRST_LENGTH * math.sqrt(d))
        self.prior = torch.full_like(lower, self.first)
        self.hyper = torch.cat([lower.new_tensor([0, 0, math.log(NOISE_GUESS)]), self.prior])
        self.fitted = self.hyper.clone()
        self.count = self.last_fit = self.last_step = self.last_zoom = 0
        self.last_check, self.checked = -d, False  # of the centre's own value
        self.streak = 0  # zooms in a row: negative inwards
        self.stride = torch.zeros_like(lower)  # the sum of the latest steps in one direction
        self._model: LocalModel | None = None

    @property
    def lengths(self) -> Tensor:
        return self.fitted[LENGTHS].exp()

    @property
    def _check_due(self) -> bool:
        return not self.checked and self.count - self.last_check >= self.d

    def _offsets(self, points: Tensor) -> Tensor:
        return (points - self.center) / self.lengths

    def _nearest(self, count: int, radius: float) -> Tensor:
        """Indices, in order, of the newest results and then the nearest."""
        distances = self._offsets(self.points).norm(dim=-1)
        least = min(2 * self.d + 4, len(distances))
        relevant = (
            distances <= max(radius, float(distances.kthvalue(least).values))
            if least
            else distances > 0
        )
        distances[-count // 2 :] = 0
        order = distances.where(relevant, math.inf).argsort(stable=True)
        return order[: min(count, int(relevant.sum()))].sort().values

    @property
    def model(self) -> LocalModel:
        if self._model is None:
            kept = self._nearest(self.window, RELEVANT)
            self._model = LocalModel(
                self._offsets(self.points[kept]), self.values[kept], self.fitted
            )
        return self._model

    def gp(self) -> UnitGP:
        return self.model.gp

    def _inside(self) -> Callable[[Tensor], Tensor]:
        low, high = self._offsets(self.lower), self._offsets(self.upper)
        return lambda x: x.clamp(low, high)

    def propose(self, pending: Tensor, rng: np.random.Generator) -> Tensor:
        model, waiting, origin = self.model, self._offsets(pending), torch.zeros_like(self.center)
        inside = self._inside()
        for repeat in (origin if self._check_due else None, model.doubted):
            if repeat is not None and not ((waiting - repeat).norm(dim=-1) < 0.01).any():
                return self.center + self.lengths * inside(repeat)
        gp = with_pending(model.gp, torch.cat([waiting, model.failed]), model.noise)
        information = log_information(gp, origin, WIDE * model.noise, 1.0)

        def objective(x: Tensor) -> tuple[Tensor, Tensor]:
            (value, gradient), (risk, slope) = information(x), model.danger(x, 0.0)
            return value - QUERY_RISK_COST * risk, gradient - QUERY_RISK_COST * slope

        normal = rng.standard_normal((CANDIDATES, self.d))
        radii = REACH * rng.uniform(0.1, 1, (CANDIDATES, 1))
        candidates = torch.from_numpy(normal * radii / np.linalg.norm(normal, axis=-1)[:, None])
        query = ascend(objective, candidates, origin, lambda x: inside(within(x, REACH)))
        return self.center + self.lengths * query

    def observe(self, points: Tensor, values: Tensor) -> None:
        distances = self._offsets(points).norm(dim=-1)
        self.points, self.values = (
            torch.cat([self.points, points]),
            torch.cat([self.values, values]),
        )
        if self._check_due:
            self.last_check, self.checked = self.count, True
        self.count, self._model = self.count + len(values), None
        if (foreign := distances > FOREIGN).any():
            self._consider(points[foreign], values[foreign])
        if self.count >= max(5, self.last_fit + max(2, min(self.last_fit, self.window) // 5)):
            self._refit()
        due = self.count - self.last_step >= max(self.d, 3)
        if self.count >= 3 and (due or confidence(self.model) > CONFIDENT):
            self._step()
        if len(self.values) > 2 * self.window:
            kept = self._nearest(2 * self.window, math.inf)
            self.points, self.values, self._model = self.points[kept], self.values[kept], None
        self.hyper = self.model.hyper

    def _consider(self, points: Tensor, values: Tensor) -> None:
        """Results from elsewhere: go to the best, if the model that is centred there agrees."""
        self.last_zoom = self.count
        top, i = values.nan_to_num(-math.inf).max(0)
        near = self.values[self._offsets(self.points).norm(dim=-1) <= FOREIGN]
        if top > (near.nanquantile(0.75).nan_to_num(-math.inf) if len(near) else -math.inf):
            self._move(self._offsets(points[i]))
            self._move(best_known(self.model, 0 * self.center, margin=-1.0))

    def _move(self, offset: Tensor) -> None:
        self.checked = self.checked and float(offset.norm()) < 0.02
        self.center = (self.center + self.lengths * offset).clamp(self.lower, self.upper)
        self._model = None

    def _step(self) -> None:
        model, inside, zoom = self.model, self._inside(), self._zoom()
        start = 0 * self.center
        end = climb(model, start, STEP_CAUTION, LONGEST_STEP, inside)
        # A step that is never too short carries the search over small bumps.
        if (end - start).norm() < SHORTEST_STEP and model.risk_gp is None:
            slope = model.gp.gradient_mean(start)
            end = inside(start + SHORTEST_STEP * slope / (slope.norm() + TINY))
        end = best_known(model, end, JUMP)
        onward = end @ self.stride > 0.8 * end.norm() * self.stride.norm()
        self.stride = end + self.stride if onward else end
        self._move(end)
        self.last_step = self.count
        if self.stride.norm() > 4 * LONGEST_STEP:
            zoom, self.stride = (
                math.log(2),
                self.stride / 2,
            )  # a long straight march: the scale was too small
        if zoom:
            self._rescale(zoom)
            self._refit()

    def _zoom(self) -> float:
        """The log of a factor for all lengthscales, from how the last queries did."""
        model, recent = self.model, max(6, self.d // 2)
        if self.count - self.last_zoom < recent:
            return 0.0
        self.last_zoom, values = self.count, self.values[-recent:]
        if not len(model.gp.values):
            return math.log(GROW)  # nothing has worked yet
        here = model.gp.kernel(torch.zeros_like(self.center))[0] @ model.gp.weights
        gains = (model.standardised(values) - here) / math.sqrt(model.noise)
        disasters = float(model.disastrous(values).double().mean())
        if disasters > DISASTERS or not (gains > -PAR_IN).any():
            self.streak = min(self.streak, 0) - 1
            return math.log(SHRINK) * min(max(-self.streak - 1, 1), 3)
        self.streak = 0
        if disasters or (gains > -PAR).double().mean() <= 0.3:
            return 0.0
        ceiling = self.first + (ROOM if self.count > 2 * self.d else 0.0)
        return min(math.log(GROW), max(0.0, ceiling - float(self.prior.mean())))

    def _rescale(self, change: float) -> None:
        self.prior = (self.prior + change).clamp(self.first - SPAN, self.first + SPAN)
        lengths = (self.fitted[LENGTHS] + change).clamp(self.first - SPAN, self.first + SPAN)
        self.fitted, self._model = torch.cat([self.fitted[: LENGTHS.start], lengths]), None

    def _refit(self) -> None:
        evidence, d = self.model.evidence, self.d
        self.last_fit = self.count
        if len(evidence.values) < 4 or not evidence.scores.any():
            return

        def penalty(hyper: Tensor) -> Tensor:
            gaps = hyper[LENGTHS] - self.prior
            common, noise = gaps.mean(), hyper[NOISE] - hyper[SIGNAL] - math.log(NOISE_GUESS)
            lengths = ((gaps - common) / OWN_SD).square().sum() + (common / COMMON_SD) ** 2
            return 0.5 * (lengths + (noise / NOISE_SD) ** 2 + hyper[SIGNAL] ** 2)

        directions = torch.zeros(d + 4, d + 3, dtype=torch.float64)
        directions[0, MEAN] = 0.5 * self.fitted[SIGNAL].exp()
        directions[1, [SIGNAL, NOISE]], directions[2, NOISE], directions[3, LENGTHS] = 0.3, 0.4, 0.2
        directions[4:, LENGTHS] = OWN_SD * torch.eye(d)
        start, room = self.fitted.clone(), torch.full((d + 4,), 8.0, dtype=torch.float64)
        start[MEAN] = evidence.posterior[1]
        freedom = Freedom(directions, -room, room, penalty, evaluations=8)
        points = evidence.points * self.lengths
        self.fitted = fit(points, evidence.scores, start, freedom, evidence.extra_noise)
        gaps = self.fitted[LENGTHS] - self.prior
        self.prior = self.prior + COMMON_DRIFT * gaps.mean() + OWN_DRIFT * (gaps - gaps.mean())
        self._rescale(0.0)

    def recommend(self) -> Tensor:
        best = climb(self.model, 0 * self.center, FINAL_CAUTION, LONGEST_STEP, self._inside())
        return self.center + self.lengths * best_known(self.model, best, FINAL_JUMP)

    def remap(self, function: Callable[[Tensor], Tensor]) -> None:
        super().remap(function)
        self._model = None

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._model = None


JUMP, FINAL_JUMP, DISASTERS, PAR_IN = 2.0, 1.0, 0.25, 0.5
