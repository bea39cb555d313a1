"""The default search's hyperparameters, and priors that drift after them.

Each prior is tight, so that one rough patch cannot collapse the search. It follows the fits a
little at a time, so that lasting evidence wins however far off the first guess was.
"""

import math

import torch
from torch import Tensor

from gibo.adaptive.evidence import Evidence
from gibo.adaptive.tunables import Tunables
from gibo.models.fitting import LENGTHS, MEAN, NOISE, SIGNAL, Freedom, fit
from gibo.state import Stateful

SPAN = 20.0  # the lengthscales' logarithms stay this close to the first guess


class Hyperparameters(Stateful):
    saved = ("first", "prior", "fitted")

    def __init__(self, d: int, tunables: Tunables) -> None:
        self.tunables = tunables
        self.first = math.log(tunables.first_length * math.sqrt(d))
        self.forget(torch.full((d,), self.first, dtype=torch.float64))

    @property
    def growth(self) -> float:
        """The logarithm of the prior's lengthscale over the first guess."""
        return float(self.prior.mean()) - self.first

    def forget(self, lengths: Tensor) -> None:
        """Start from these logarithms of lengthscales, with nothing known of the noise."""
        self.prior = lengths
        others = lengths.new_tensor([0, 0, math.log(self.tunables.noise_guess)])
        self.fitted = torch.cat([others, lengths])

    def restart(self, change: Tensor) -> None:
        """Resize, and take the result as a new first guess."""
        self.forget(self.fitted[LENGTHS] + change)
        self.first = float(self.prior.mean())

    def resize(self, change: Tensor | float) -> None:
        """Add to the logarithms of the lengthscales."""
        limits = self.first - SPAN, self.first + SPAN
        self.prior = (self.prior + change).clamp(*limits)
        lengths = (self.fitted[LENGTHS] + change).clamp(*limits)
        self.fitted = torch.cat([self.fitted[: LENGTHS.start], lengths])

    def _penalty(self, hyper: Tensor) -> Tensor:
        tunables, gaps = self.tunables, hyper[LENGTHS] - self.prior
        common = gaps.mean()
        own = ((gaps - common) / tunables.own_sd).square().sum()
        noise = (hyper[NOISE] - hyper[SIGNAL] - math.log(tunables.noise_guess)) / tunables.noise_sd
        return 0.5 * (own + (common / tunables.common_sd) ** 2 + noise**2 + hyper[SIGNAL] ** 2)

    def _freedom(self) -> Freedom:
        d = len(self.prior)
        directions = self.prior.new_zeros(d + 4, d + 3)
        directions[0, MEAN] = 0.5 * self.fitted[SIGNAL].exp()
        directions[1, [SIGNAL, NOISE]] = 0.3
        directions[2, NOISE] = 0.4
        directions[3, LENGTHS] = 0.2
        directions[4:, LENGTHS] = self.prior.new_full((d,), self.tunables.own_sd).diag()
        reach = self.prior.new_full((d + 4,), 8.0)
        return Freedom(directions, -reach, reach, self._penalty, self.tunables.fit_evaluations)

    def refit(self, evidence: Evidence) -> None:
        if len(evidence.values) < 4 or not evidence.scores.any():
            return
        start = self.fitted.clone()
        start[MEAN] = evidence.posterior[1]
        points = evidence.points * evidence.fitted[LENGTHS].exp()
        self.fitted = fit(points, evidence.scores, start, self._freedom(), evidence.extra_noise)
        gaps = self.fitted[LENGTHS] - self.prior
        common, own = gaps.mean(), gaps - gaps.mean()
        self.prior = (
            self.prior + self.tunables.common_drift * common + self.tunables.own_drift * own
        )
        self.resize(0.0)
