"""Choosing a GP's lengthscales and noise by their evidence, among fixed draws from their prior."""

import math
from functools import cache

import torch
from torch import Tensor
from torch.quasirandom import SobolEngine

from gibo.models.kernels import matern52, squared_distances
from gibo.models.local_gp import LocalGP
from gibo.models.unit_gp import UnitGP

DRAWS = 48
COMMON_SD, OWN_SD = 0.5, 0.4  # of the logarithms of the lengthscales' factors
LEAST_NOISE, MOST_NOISE = 0.003, 0.5  # standard deviations, over the signal's
JITTER = 1e-8


@cache
@torch.inference_mode(False)
def _draws(d: int) -> tuple[Tensor, Tensor]:
    """Inverse lengthscales (DRAWS, d) and noise variances (DRAWS,)."""
    shares = SobolEngine(d + 2, scramble=True, seed=0).draw(DRAWS, dtype=torch.float64)
    normal = torch.special.ndtri(shares[:, 1:])
    slopes = (COMMON_SD * normal[:, :1] + OWN_SD * normal[:, 1:]).exp()
    return slopes, (LEAST_NOISE * (MOST_NOISE / LEAST_NOISE) ** shares[:, 0]).square()


def likeliest(points: Tensor, scores: Tensor, *, noise_free: bool) -> LocalGP:
    """A Matérn-5/2 GP, for lengthscales and an amplitude that are each guessed to be about 1."""
    slopes, noises = _draws(points.shape[1])
    if not len(scores):
        return LocalGP(UnitGP(points, scores, scores, matern52), LEAST_NOISE**2)
    if noise_free:
        noises = torch.full_like(noises, JITTER)
    scaled = points * slopes[:, None]
    grams = matern52(squared_distances(scaled, scaled))[0]
    grams.diagonal(dim1=-2, dim2=-1).add_(noises[:, None])
    factors = torch.linalg.cholesky(grams)
    columns = torch.stack([torch.ones_like(scores), scores], -1)
    ones, whitened = torch.linalg.solve_triangular(factors, columns, upper=False).unbind(-1)
    masses = ones.square().sum(-1)
    levels = (ones * whitened).sum(-1) / masses
    # The level and the amplitude are integrated out. The amplitude's guess counts as one result.
    variances = ((whitened - levels[:, None] * ones).square().sum(-1) + 1) / len(scores)
    volumes = factors.diagonal(dim1=-2, dim2=-1).log().sum(-1) + 0.5 * masses.log()
    i = (0.5 * len(scores) * variances.log() + volumes).argmin()
    level, amplitude, noise = float(levels[i]), math.sqrt(variances[i]), float(noises[i])
    gp = UnitGP(scaled[i], (scores - level) / amplitude, torch.full_like(scores, noise), matern52)
    return LocalGP(gp, noise, level, amplitude, slope=slopes[i])
