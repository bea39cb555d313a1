"""Choosing a GP's lengthscales and noise by their evidence, among a few candidates at once."""

import math
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor
from torch.quasirandom import SobolEngine

from gibo.models.kernels import Profile, matern52, squared_distances
from gibo.models.local_gp import LocalGP
from gibo.models.unit_gp import UnitGP

COMMON_SD, OWN_SD = 0.5, 0.4  # of the logarithms of drawn lengthscales' factors
LEAST_NOISE, MOST_NOISE = 0.003, 0.5  # drawn standard deviations, over the signal's
JITTER = 1e-12  # the least noise variance, over the signal's


def _level_and_variance(ones: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
    """From whitened rows (..., n). A guess of 1 for the variance counts as one result."""
    levels = (ones * scores).sum(-1) / ones.square().sum(-1)
    squares = (scores - levels[..., None] * ones).square().sum(-1)
    return levels, (squares + 1) / scores.shape[-1]


@dataclass(frozen=True)
class Candidates:
    """Inverse lengthscales (a, d) or (a, 1), each with b noise variances (a, b)."""

    slopes: Tensor
    noises: Tensor
    profile: Profile

    def log_evidence(self, points: Tensor, scores: Tensor) -> Tensor:
        """Of each row of `scores` (w, n), at its likeliest amplitude, for any level: (a, b, w)."""
        scaled = points * self.slopes[:, None]
        grams = self.profile(squared_distances(scaled, scaled))[0][:, None]
        grams = grams.repeat(1, self.noises.shape[1], 1, 1)
        grams.diagonal(dim1=-2, dim2=-1).add_(self.noises[..., None])
        factors, faults = torch.linalg.cholesky_ex(grams)
        columns = torch.cat([torch.ones_like(scores[:1]), scores]).T
        rows = torch.linalg.solve_triangular(factors, columns, upper=False).mT
        ones = rows[..., :1, :]
        variances = _level_and_variance(ones, rows[..., 1:, :])[1]
        volumes = factors.diagonal(dim1=-2, dim2=-1).log().sum(-1, keepdim=True)
        evidence = -0.5 * len(points) * variances.log() - volumes - ones.norm(dim=-1).log()
        return evidence.where(faults[..., None] == 0, -math.inf)

    def likeliest(self, points: Tensor, scores: Tensor) -> LocalGP:
        """The posterior for scores (n,) whose amplitude is guessed to be about 1."""
        best = 0
        if self.noises.numel() > 1 and len(scores):
            best = int(self.log_evidence(points, scores[None]).argmax())
        slope, noise = self.slopes[best // self.noises.shape[1]], float(self.noises.flatten()[best])
        gp = UnitGP(points * slope, scores, torch.full_like(scores, noise), self.profile)
        if not len(scores):
            return LocalGP(gp, noise, slope=slope)
        found = _level_and_variance(*gp.whiten(torch.stack([torch.ones_like(scores), scores])))
        level, amplitude = float(found[0]), math.sqrt(found[1])
        gp = gp.with_values((scores - level) / amplitude)
        return LocalGP(gp, noise, level, amplitude, slope=slope)


@cache
@torch.inference_mode(False)
def drawn(d: int, count: int, *, exact: bool) -> Candidates:
    """Matérn-5/2 GPs: fixed draws from a prior in which each lengthscale is about 1."""
    shares = SobolEngine(d + 2, scramble=True, seed=0).draw(count, dtype=torch.float64)
    normal = torch.special.ndtri(shares[:, 1:])
    slopes = (COMMON_SD * normal[:, :1] + OWN_SD * normal[:, 1:] * (count > 4 * d)).exp()
    noises = (LEAST_NOISE * (MOST_NOISE / LEAST_NOISE) ** shares[:, :1]).square()
    return Candidates(slopes, torch.full_like(noises, 1e-8) if exact else noises, matern52)
