"""Building the local models from the results near the centre."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gibo.adaptive.constraints import Constraints, fit_constraint, fit_failures
from gibo.adaptive.repeats import Repeats
from gibo.adaptive.scores import Scale, falls, floored, lucky, twins
from gibo.adaptive.steps import MOST_CURVED
from gibo.adaptive.surrogate import Surrogate
from gibo.adaptive.trust_region import TrustRegion
from gibo.models.kernels import rbf
from gibo.models.local_gp import LocalGP
from gibo.models.own import OwnModel
from gibo.models.prior import PriorMean
from gibo.models.selection import JITTER, Candidates, drawn
from gibo.search import History, Results
from gibo.state import Stateful

KNEES = (1e9, 8.0, 2.0, 0.5)  # of a `Scale`, from linear to nearly logarithmic
KNEE_DOUBT = 3.0  # the log evidence that compression must gain, since noise alone can favour it
LENGTH_FACTORS, NOISE_FACTORS = (0.75, 1.0, 4 / 3), (0.2, 0.55, 1.0, 1.8, 5.0)  # tried in a fit
SHORTEST, LONGEST = 0.3, 16.0  # lengthscales in radii; beyond, the region changes at once
GUESS_FACTORS = tuple(2.0**i for i in range(-14, -1))  # tried too while a range is only a guess
NOISE_SD = 1.5  # the prior sd of the noise's logarithm
MOST_MARGIN = 8.0  # standard deviations inside each limit
MOST_SUSPECTS = 3
MOST_FITTED, MOST_GUESSING = 400, 50  # results in a fit, and in one that tries `GUESS_FACTORS`


class Modeller(Stateful):
    """Keeps the objective's hyperparameters, and the surrogate until anything changes.

    `length` is the lengthscale in radii, and `noise` is as `Tunables.noise_guess`.
    """

    saved = ("length", "noise", "knee", "last_fit", "debt")

    def __init__(
        self,
        history: History,
        region: TrustRegion,
        repeats: Repeats,
        own: OwnModel | None,
        prior: PriorMean | None,
    ) -> None:
        self.history, self.region, self.repeats = history, region, repeats
        self.own, self.prior, self.tunables = own, prior, region.tunables
        self.window = min(max(5 * region.d, 100), max(2 * region.d, 400))
        self.length, self.noise, self.knee = 1.0, self.tunables.noise_guess, KNEES[0]
        self.last_fit = 0  # the count of results then
        self.debt = 0.0  # trials beyond a limit, less those that `Tunables.tolerated_share` allows
        self._built_from: tuple[Any, ...] = ()

    @property
    def few_gains(self) -> bool:
        """Whether these are a few gains, on log scales of known range or under limits."""
        region = self.region
        gains = region.coordinates.logarithmic.any() and not region.unknown.any()
        few = region.d <= self.tunables.improvement_parameters
        return few and bool(gains or self.history.constraints.shape[1])

    @property
    def margin(self) -> float:
        """The standard deviations that a step keeps inside each limit."""
        return min(self.tunables.margin_growth * self.debt**2, MOST_MARGIN)

    def charge(self, new: Results) -> None:
        """For results that are already in the history. A start beyond a limit is no fault."""
        if self.history.results[: -len(new)].allowed_values.isfinite().any():
            beyond = (new.constraints > 0).any(-1)
            debt = self.debt + float(beyond.double().mean()) - self.tunables.tolerated_share
            self.debt = max(debt, 0.0)

    def nearest(self, count: int, radius: float) -> Tensor:
        """Indices, in order, of the newest and then the nearest results within `radius`."""
        distances = self.region.distances(self.history.points)
        relevant = distances <= radius
        relevant[distances.argsort(stable=True)[:4]] = True
        if not self.repeats.noise_free:
            distances[-count // 2 :] = 0
        order = distances.where(relevant, math.inf).argsort(stable=True)
        return order[: min(count, int(relevant.sum()))].sort().values

    def _near(self) -> Results:
        count, radius = self.window, self.tunables.relevant * max(self.length, 1)
        if self.few_gains:
            count, radius = 60, 100.0
        return self.history.results[self.nearest(count, radius)]

    @property
    def surrogate(self) -> Surrogate:
        key = self.history.points, self.region.frame, self.length, self.noise, self.knee
        if not self._built_from or any(
            a is not b for a, b in zip(key, self._built_from, strict=True)
        ):
            self._surrogate, self._built_from = self._build(), key
        return self._surrogate

    def _build(self) -> Surrogate:
        frame, near = self.region.frame, self._near()
        offsets = frame.offsets(near.points)
        failed = near.values.isnan()
        if not self.few_gains:  # there an unstable trial's cost is on a log scale, and informative
            failed = failed | falls(offsets, near.values, self.tunables.cliff)
        trusted, model, suspect = self._sifted(near[~failed])
        points, scale = frame.offsets(trusted.points), Scale.of_spread(trusted.values, self.knee)
        allowed = ~(trusted.constraints > 0).any(-1)
        if self.few_gains:
            scale = Scale.of_cost(trusted.values, allowed)
            scores = floored(scale.scores(trusted.values), allowed)
            model = self._objective(trusted, scale, scores, self._drawn(self.repeats.noise_free))
        if self.own is not None and (own := self.own.over(frame, trusted, self.repeats.noise_free)):
            model, scale = own, replace(scale, knee=KNEES[0])
        limits = self._limits(offsets, near, failed)
        return Surrogate(
            model,
            limits,
            self.region,
            scale,
            trusted,
            points,
            offsets[failed],
            suspect,
            self.repeats.noise_free,
        )

    def _drawn(self, exact: bool) -> Candidates:
        return drawn(self.region.d, 48 if self.few_gains else 16, exact=exact)

    def _limits(self, offsets: Tensor, near: Results, failed: Tensor) -> Constraints:
        candidates = self._drawn(self.repeats.noise_free)
        models = [
            fit_constraint(offsets[known], column[known], candidates)
            for column in near.constraints.T
            if (known := ~column.isnan()).any()
        ]
        return Constraints(models + fit_failures(offsets, failed))

    def _sifted(self, results: Results) -> tuple[Results, LocalGP, Tensor | None]:
        """Without lucky records; their GP; and the offset of one that deserves a second trial."""
        suspect, present = None, self._candidates([self.length], [self.noise])
        for removed in range(MOST_SUSPECTS + 1):
            scale = Scale.of_spread(results.values, self.knee)
            model = self._objective(results, scale, scale.scores(results.values), present)
            final = self.repeats.noise_free or removed == MOST_SUSPECTS
            if final or (i := lucky(model, self.tunables.surprise)) is None:
                break
            offsets = self.region.frame.offsets(results.points)
            if suspect is None and not twins(offsets, i).any():
                suspect = offsets[i]
            results = results[torch.arange(len(results)) != i]
        return results, model, suspect

    def _objective(
        self, results: Results, scale: Scale, scores: Tensor, candidates: Candidates
    ) -> LocalGP:
        """In the values' units, as far as `scale` is linear."""
        frame = self.region.frame
        points = frame.offsets(results.points)
        if self.prior is None or not len(results):
            model = candidates.likeliest(points, scores)
        else:
            stencil = torch.eye(self.region.d, dtype=points.dtype) * self.tunables.longest_step
            stencil = self.region.point(torch.cat([0 * stencil[:1], stencil, -stencil]))
            support = torch.cat([results.points, stencil])
            trend = self._trend(support, scale, scores)
            model = candidates.likeliest(points, scores - trend[: len(scores)])
            model = model.with_trend(frame.offsets(support), trend)
        level = scale.top + scale.unit * model.level
        return model.replace(level=level, amplitude=scale.unit * model.amplitude)

    def _trend(self, support: Tensor, scale: Scale, scores: Tensor) -> Tensor:
        """The prior mean's scores, times the factor that the results bear out. These come first."""
        if self.prior is None:
            return support.new_zeros(len(support))
        values = self.prior(support)
        trend = scale.scores(values - values[: len(scores)].max() + scale.top)
        trend = trend - trend[: len(scores)].mean()
        seen = trend[: len(scores)]
        return trend * ((1 + seen @ scores) / (1 + seen @ seen)).clamp_min(0)

    def _candidates(self, lengths: list[float], noises: list[float]) -> Candidates:
        """Of a longer lengthscale's amplitude, only a share shows within the region."""
        slopes = 1 / torch.tensor(lengths, dtype=torch.float64)[:, None]
        variances = (slopes.clamp_max(1) * slopes.new_tensor(noises)).square()
        return Candidates(slopes, variances + JITTER, rbf)

    def refit_if_due(self) -> None:
        count, region = self.history.count, self.region
        if count < max(4, self.last_fit + max(2, min(self.last_fit, 100) // 8)):
            return
        results, self.last_fit = self.surrogate.results[-MOST_FITTED:], count
        if len(results) < 3 or (results.values == results.values[0]).all():
            return
        self.length, self.noise, self.knee = self._most_probable(results)
        if self.length < SHORTEST:
            region.resize(math.log(self.length) * region.unknown.double())
            self.length = 1.0
        elif self.repeats.noise_free and region.d <= MOST_CURVED and self.own is None:
            region.reshape(self.tunables.reshaping * self.surrogate.model.gp.evidence_slope())

    def _most_probable(self, results: Results) -> tuple[float, float, float]:
        """The lengthscale, the noise and the knee, from among a few near the present ones."""
        tunables, guessing = self.tunables, self.region.unknown.any()
        factors, guess = list(LENGTH_FACTORS), tunables.noise_guess
        noises = [guess, *(max(self.noise * factor, 1e-6) for factor in NOISE_FACTORS)]
        if self.repeats.noise_free:
            factors, noises, guess = [1 / 3, *factors, 3.0], [1e-9], 1e-9
        lengths = [min(max(self.length * factor, SHORTEST), LONGEST) for factor in factors]
        lengths += GUESS_FACTORS if guessing and self.history.count <= MOST_GUESSING else ()
        candidates, rows, jacobians = self._candidates(lengths, noises), [], []
        for knee in KNEES:
            scores = (scale := Scale.of_spread(results.values, knee)).scores(results.values)
            rows.append(scores - self._trend(results.points, scale, scores))
            jacobians.append((len(scores) - 1) * scores.mean() / knee)
        merits = candidates.log_evidence(
            self.region.frame.offsets(results.points), torch.stack(rows)
        )
        doubts = 0.5 * (candidates.slopes.log() / tunables.length_sd).square()
        if guessing:  # a guess may be off by any factor
            doubts = doubts.minimum(3 + 0.25 * candidates.slopes.log().abs())
        doubts = doubts + 0.5 * ((doubts.new_tensor(noises) / guess).log() / NOISE_SD).square()
        merits = merits + torch.stack(jacobians) - doubts[..., None]
        merits[..., 1:] -= KNEE_DOUBT
        i, j, k = np.unravel_index(int(merits.argmax()), merits.shape)
        return lengths[i], noises[j], KNEES[k]

    def resize(self, change: Tensor) -> None:
        """Add to the radii's logarithms. A large change calls for a new fit."""
        self.region.resize(change)
        if change.abs().max() > 0.15:
            self.last_fit = 0

    def plain_model(self) -> LocalGP:
        """Of the values themselves, with no compression and no prior mean."""
        surrogate = self.surrogate
        if self.own is not None and self.own.fitted is not None:
            return surrogate.model
        scale = replace(surrogate.scale, knee=KNEES[0])
        scores = scale.scores(surrogate.results.values).clamp_min(-50)
        noises = [1e-4 if self.repeats.noise_free else f * self.noise for f in NOISE_FACTORS]
        candidates = self._candidates([f * self.length for f in LENGTH_FACTORS], noises)
        candidates = self._drawn(self.repeats.noise_free) if self.few_gains else candidates
        model = candidates.likeliest(surrogate.points, scores)
        level = scale.top + scale.unit * model.level
        return model.replace(level=level, amplitude=scale.unit * model.amplitude)
