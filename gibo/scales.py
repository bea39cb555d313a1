"""The self-tuning search's hyperparameters, and priors that drift after them.

Each prior is tight, so that one rough patch cannot collapse the search. It follows the fits a
little at a time, so that lasting evidence wins however far off the first guess was.
"""

import math

import torch
from torch import Tensor

from gibo.local import Evidence
from gibo.model import LENGTHS, MEAN, NOISE, SIGNAL, Freedom, fit
from gibo.state import Stateful

FIRST_LENGTH = 0.15  # times sqrt(d), where each parameter's range is 1
# Of logarithms: the lengthscales' common factor, each one's own, and noise over signal.
COMMON_SD, OWN_SD, NOISE_SD = 0.25, 0.12, 1.2
COMMON_DRIFT, OWN_DRIFT = 0.1, 0.2
NOISE_GUESS = 0.5
SPAN = 20.0  # the lengthscales' logarithms stay this close to the first guess
FIT_EVALUATIONS = 8  # each fit starts from the last


def _unfitted(lengths: Tensor) -> Tensor:
    return torch.cat([lengths.new_tensor([0, 0, math.log(NOISE_GUESS)]), lengths])


class Scales(Stateful):
    saved = ("first", "prior", "fitted")

    def __init__(self, d: int) -> None:
        self.first = math.log(FIRST_LENGTH * math.sqrt(d))
        self.prior = torch.full((d,), self.first, dtype=torch.float64)
        self.fitted = _unfitted(self.prior)

    @property
    def growth(self) -> float:
        """The logarithm of the prior's lengthscale over the first guess."""
        return float(self.prior.mean()) - self.first

    def restart(self, change: Tensor) -> None:
        """Zoom, and take the result as a new first guess, with nothing known of the noise."""
        self.prior = self.fitted[LENGTHS] + change
        self.first = float(self.prior.mean())
        self.fitted = _unfitted(self.prior)

    def zoom(self, change: float) -> None:
        """Add to the logarithm of every lengthscale."""
        limits = self.first - SPAN, self.first + SPAN
        self.prior = (self.prior + change).clamp(*limits)
        lengths = (self.fitted[LENGTHS] + change).clamp(*limits)
        self.fitted = torch.cat([self.fitted[: LENGTHS.start], lengths])

    def refit(self, evidence: Evidence) -> None:
        if len(evidence.values) < 4 or not evidence.scores.any():
            return
        d, prior = len(self.prior), self.prior

        def penalty(hyper: Tensor) -> Tensor:
            gaps = hyper[LENGTHS] - prior
            common, noise = gaps.mean(), hyper[NOISE] - hyper[SIGNAL] - math.log(NOISE_GUESS)
            lengths = ((gaps - common) / OWN_SD).square().sum() + (common / COMMON_SD) ** 2
            return 0.5 * (lengths + (noise / NOISE_SD) ** 2 + hyper[SIGNAL] ** 2)

        directions = prior.new_zeros(d + 4, d + 3)
        directions[0, MEAN] = 0.5 * self.fitted[SIGNAL].exp()
        directions[1, [SIGNAL, NOISE]], directions[2, NOISE], directions[3, LENGTHS] = 0.3, 0.4, 0.2
        directions[4:, LENGTHS] = prior.new_full((d,), OWN_SD).diag()
        start, room = self.fitted.clone(), prior.new_full((d + 4,), 8.0)
        start[MEAN] = evidence.posterior[1]
        freedom = Freedom(directions, -room, room, penalty, FIT_EVALUATIONS)
        points = evidence.points * evidence.fitted[LENGTHS].exp()
        self.fitted = fit(points, evidence.scores, start, freedom, evidence.extra_noise)
        gaps = self.fitted[LENGTHS] - prior
        self.prior = prior + COMMON_DRIFT * gaps.mean() + OWN_DRIFT * (gaps - gaps.mean())
        self.zoom(0.0)
