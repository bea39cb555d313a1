"""Choosing a GP's smoothness and noise among a few candidates, by their evidence."""

import itertools
import math

import torch
from torch import Tensor

from gibo.models.kernels import Profile, multiscale
from gibo.models.local_gp import LocalGP
from gibo.models.unit_gp import UnitGP

PROFILES = (multiscale(8.0), multiscale(256.0))  # for kinks, and for smooth ground
NOISES = (1e-6, 1e-4, 1e-3, 1e-2, 0.1)  # variances, over that of the change along one lengthscale
PRIOR_RESULTS = 2.0  # the weight of the guess that a score changes by 1 along a lengthscale


def likeliest(points: Tensor, scores: Tensor, *, noise_free: bool) -> LocalGP:
    """The best candidate for `scores` at `points`, which are in lengthscales."""
    candidates = itertools.product(PROFILES, NOISES[:1] if noise_free else NOISES)
    fits = [_fit(points, scores, profile, noise) for profile, noise in candidates]
    return max(fits, key=lambda fit: fit[0])[1]


def _fit(points: Tensor, scores: Tensor, profile: Profile, noise: float) -> tuple[float, LocalGP]:
    """The log evidence, with the level and the amplitude integrated out, and the model."""
    slope_variance = -2 * float(profile(scores.new_zeros(()))[1])
    noise *= slope_variance
    gp = UnitGP(points, scores, torch.full_like(scores, noise), profile)
    ones, whitened = gp.whiten(torch.stack([torch.ones_like(scores), scores]))
    mass = float(ones @ ones) or 1.0
    level = float(ones @ whitened) / mass
    squares = float((whitened - level * ones).square().sum())
    prior, freedom = PRIOR_RESULTS / slope_variance, len(scores) - 1 + PRIOR_RESULTS
    amplitude = math.sqrt((squares + prior) / freedom)
    volume = float(gp.factor.diagonal().log().sum()) + 0.5 * math.log(mass)
    evidence = 0.5 * PRIOR_RESULTS * math.log(prior) - freedom * math.log(amplitude) - volume
    return evidence, LocalGP(gp.with_values((scores - level) / amplitude), noise, level, amplitude)
