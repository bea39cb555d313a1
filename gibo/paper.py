"""GIBO as published: Müller, von Rohr and Trimpe, NeurIPS 2021."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gibo.acquisition import CANDIDATES, GradientInformation, ascend
from gibo.checks import require, require_count, require_positive
from gibo.frame import Frame
from gibo.models.fitting import LENGTHS, MEAN, SIGNAL, Freedom, fit, noise_ratio
from gibo.models.local_gp import LocalGP
from gibo.models.unit_gp import TINY, UnitGP
from gibo.search import History, Results, Search
from gibo.synthetic import typical_lengthscale


@dataclass(frozen=True)
class Paper:
    """The paper's settings, in the problem's own units. Defaults: its synthetic experiment.

    Example:
        >>> gibo.maximize(f, x0, preset=gibo.Paper(queries=8, reach=0.1))
    """

    queries: int | None = None
    """M, the queries for each step; d by default."""
    window: int | None = None
    """N_max, the newest results that the GP sees; 5d by default."""
    reach: float = 0.2
    """δ, how far from the iterate a query may lie along each axis."""
    step: float | Mapping[int, float] = 0.25
    """η, the length of a step, or a schedule `{first step: η}`."""
    lengthscale_range: Sequence[float] | None = None
    """By default 0.7 to 1.3 times the typical one for d."""
    variance_prior: Sequence[float] | None = None
    """The mean and sd of the signal variance; else it is uniform from 0.1 to 5."""
    noise_variance: float = 0.01
    """It is never fitted."""
    lengthscales: Sequence[float] | None = None
    """If they are known: nothing is fitted, the variance is 1 and the mean 0."""
    least_gain: float | None = None
    """ε: a step's queries end once one lowers the trace by less."""

    def __post_init__(self) -> None:
        for name in ("queries", "window"):
            if getattr(self, name) is not None:
                require_count(name, getattr(self, name))
        for name in ("reach", "noise_variance"):
            require_positive(name, getattr(self, name))
        if self.least_gain is not None:
            require_positive("least_gain", self.least_gain)
        require(0 in self.schedule, "a schedule of steps must begin at step 0")
        for size in self.schedule.values():
            require_positive("step", size)
        for name in ("lengthscale_range", "variance_prior", "lengthscales"):
            if (values := getattr(self, name)) is not None:
                require(name == "lengthscales" or len(values) == 2, f"{name} takes two numbers")
                for value in values:
                    require_positive(name, float(value))
        if (pair := self.variance_prior) is not None:
            require(pair[0] > pair[1], f"variance_prior needs a mean above its sd, not {pair}")
        if (pair := self.lengthscale_range) is not None:
            require(pair[0] < pair[1], f"lengthscale_range must be (low, high), not {pair}")

    @property
    def schedule(self) -> dict[int, float]:
        if isinstance(self.step, Mapping):
            return {int(first): size for first, size in self.step.items()}
        return {0: self.step}


class PaperSearch(Search):
    """Evaluate the centre, refit, make M queries, take one normalised gradient step."""

    saved = ("lower", "upper", "center", "history", "hyper", "steps", "seen")

    def __init__(self, lower: Tensor, upper: Tensor, settings: Paper) -> None:
        self.lower, self.upper = lower, upper
        self.center, self.history = torch.zeros_like(lower), History(len(lower))
        d, typical = len(lower), typical_lengthscale(len(lower))
        self.settings = settings
        self.queries, self.window = settings.queries or d, settings.window or 5 * d
        self.length_range = settings.lengthscale_range or (0.7 * typical, 1.3 * typical)
        # A normal prior alone lets the variance collapse below the fixed noise, and the search
        # with it. The authors' fit stalls near the prior's mean; ours stays within one sd of it.
        mean, sd = settings.variance_prior or (2.55, 2.45)
        self.variance_range = (mean - sd, mean + sd)
        lengths, variance = [sum(self.length_range) / 2] * d, mean
        if settings.lengthscales is not None:
            lengths, variance = list(settings.lengthscales), 1.0
            require(len(lengths) == d, f"lengthscales needs {d} values, not {len(lengths)}")
        scales = [1.0, variance**0.5, settings.noise_variance**0.5, *lengths]
        self.hyper = lower.new_tensor(scales).log()
        self.steps = self.seen = 0  # steps taken, and evaluations in this one

    def _filled(self) -> Tensor:
        """The paper has no failed trials. Here they count as the worst value in the window."""
        values = self.history.values
        known = values[values.isfinite()]
        return values.nan_to_num(float(known.min()) if len(known) else 0.0)

    @property
    def frame(self) -> Frame:
        return Frame(self.center, self.hyper[LENGTHS].exp())

    @property
    def model(self) -> LocalGP:
        level, amplitude = float(self.hyper[MEAN]), float(self.hyper[SIGNAL].exp())
        scores, noise = (self._filled() - level) / amplitude, noise_ratio(self.hyper)
        gp = UnitGP(self.frame.offsets(self.history.points), scores, torch.full_like(scores, noise))
        return LocalGP(gp, noise, level, amplitude)

    def _acquisition(self, model: LocalGP) -> GradientInformation:
        """The paper sums the gradient's variances in the problem's own units."""
        return GradientInformation(model, 0 * self.center, weights=self.frame.lengths**-2)

    def propose(self, pending: Tensor, rng: np.random.Generator) -> Tensor:
        if self.seen == 0 and not (pending == self.center).all(-1).any():
            return self.center
        frame = self.frame
        low = (self.lower - self.center).clamp_min(-self.settings.reach) / frame.lengths
        high = (self.upper - self.center).clamp_max(self.settings.reach) / frame.lengths
        acquisition = self._acquisition(self.model.expecting(frame.offsets(pending)))
        candidates = low + (high - low) * torch.from_numpy(rng.random((2 * CANDIDATES, len(low))))
        query = ascend(acquisition.logarithm, candidates, lambda x: x.clamp(low, high))
        return frame.points(query)

    def observe(self, new: Results, asked: bool) -> None:
        enough = self.seen > 0 and self._gains_little(new.points)
        self.history.add(new)
        self.history.keep(slice(-self.window, None))
        if self.seen == 0 and len(self.history.values) == self.window:
            self._refit()
        self.seen += len(new)
        if enough or self.seen > self.queries:
            self._step()

    def _gains_little(self, points: Tensor) -> bool:
        if self.settings.least_gain is None:
            return False
        gain = self._acquisition(self.model)(self.frame.offsets(points))
        return bool(gain < self.settings.least_gain)

    def _step(self) -> None:
        lengths, schedule = self.frame.lengths, self.settings.schedule
        gradient = self.model.gp.gradient_mean(torch.zeros_like(lengths)) / lengths
        size = schedule[max(first for first in schedule if first <= self.steps)]
        moved = self.center + size * lengths * gradient / (gradient.norm() + TINY)
        self.center = moved.clamp(self.lower, self.upper)
        self.steps, self.seen = self.steps + 1, 0

    def _refit(self) -> None:
        if self.settings.lengthscales is not None:
            return
        low, high = self.hyper.clone(), self.hyper.clone()  # the noise stays fixed
        low[MEAN], high[MEAN] = -math.inf, math.inf
        low[SIGNAL], high[SIGNAL] = (0.5 * math.log(v) for v in self.variance_range)
        low[LENGTHS], high[LENGTHS] = (math.log(v) for v in self.length_range)
        widths = torch.full_like(low, 0.3)
        widths[MEAN] *= self.hyper[SIGNAL].exp()
        mean, sd = self.settings.variance_prior or (0.0, math.inf)

        def penalty(hyper: Tensor) -> Tensor:
            return 0.5 * (((2 * hyper[SIGNAL]).exp() - mean) / sd) ** 2

        limits = (low - self.hyper) / widths, (high - self.hyper) / widths
        freedom = Freedom(widths.diag(), *limits, penalty, evaluations=20)
        moves = self.history.points - self.center
        self.hyper = fit(moves, self._filled(), self.hyper, freedom)

    def recommend(self) -> Tensor:
        return self.center
