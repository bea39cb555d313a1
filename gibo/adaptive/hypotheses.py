"""Rival explanations of a few results, at lengthscales eight orders of magnitude apart.

Each hypothesis is a GP with a shape, a lengthscale and a ratio of noise to signal. Its mean and
amplitude are integrated out, so the results' units do not matter. All run as one batch.
"""

import numpy as np
import torch
from torch import Tensor

from gibo.models.kernels import matern52

OCTAVES = torch.arange(-12, 15, dtype=torch.float64)  # the lengthscales, as powers of two
NOISES = {0.001: 0.15, 0.03: 0.2, 0.1: 0.3, 0.3: 0.2, 1.0: 0.15}  # and their prior probabilities
SHAPES = 3
ISLAND = 3.0  # lengthscales
MISFIT = 0.003  # more noise, as a share of the change's variance: no shape fits exactly


def covariances(a: Tensor, b: Tensor) -> Tensor:
    """(hypotheses, m, n), for points that broadcast to (m, n, d).

    The shapes are endless hills, hills on an island with a flat sea around it, and a bowl.
    """
    squares, d = 4 ** OCTAVES[:, None, None], a.shape[-1]
    inner, left, right = ((x * y).sum(-1) / squares for x, y in ((a, b), (a, a), (b, b)))
    hills = matern52((a - b).square().sum(-1) / squares)[0]
    island = hills * (-0.5 * (left + right) / ISLAND**2).exp()
    bowl = inner + d / 8 * (inner.square() + left * right)
    return torch.cat([hills, island, bowl]).repeat_interleave(len(NOISES), 0)


class Hypotheses:
    """The posterior, given values (n,) that are not all equal, at offsets (n, d) from the start."""

    def __init__(self, points: Tensor, values: Tensor, trust: float) -> None:
        """`trust` is the prior probability of a lengthscale near 1."""
        ratios, chances = points.new_tensor(list(NOISES.items())).T
        lengths, noises = torch.cartesian_prod(2**OCTAVES, ratios).repeat(SHAPES, 1).T
        self.points, self.lengths, self.noises = points, lengths, noises
        near = (-0.5 * OCTAVES**2).softmax(0)
        prior = torch.outer(trust * near + (1 - trust) / len(OCTAVES), chances).flatten()

        gram = covariances(points[:, None], points)
        gram.diagonal(dim1=1, dim2=2).copy_(self._variances(points))
        self.factor = torch.linalg.cholesky(gram)
        values = values - values[0]
        columns = torch.stack([torch.ones_like(values), values / values.abs().max()], -1)
        self.ones, whitened = self._whiten(columns).split(1, -1)
        self.mass = self.ones.square().sum(1)
        self.level = (self.ones * whitened).sum(1) / self.mass
        self.residuals = whitened - self.level[:, None] * self.ones
        self.freedom = len(values) - 1
        volume = self.factor.diagonal(dim1=1, dim2=2).log().sum(-1) + 0.5 * self.mass[:, 0].log()
        misfit = self.freedom * self.residuals.norm(dim=(1, 2)).log()
        self.probabilities = (prior.repeat(SHAPES).log() - volume - misfit).softmax(0)

    def _variances(self, x: Tensor) -> Tensor:
        there, here = x[None], 0 * x[None]
        own = covariances(there, there)
        change = own + covariances(here, here) - 2 * covariances(here, there)
        return (own + MISFIT * change)[:, 0] + self.noises[:, None] ** 2

    def _whiten(self, columns: Tensor) -> Tensor:
        return torch.linalg.solve_triangular(self.factor, columns, upper=False)

    def predict(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The location and scale of each one's Student-t at x (m, d): (hypotheses, m)."""
        columns = self._whiten(covariances(self.points[:, None], x))
        variance = self._variances(x) - columns.square().sum(1)
        variance = variance + (1 - (self.ones * columns).sum(1)).square() / self.mass
        variance = variance * self.residuals.square().sum(1) / self.freedom
        return self.level + (self.residuals * columns).sum(1), variance.sqrt()

    def after(self, x: Tensor, truths: Tensor, rng: np.random.Generator) -> Tensor:
        """The probabilities (truths, hypotheses, m) after a result at x drawn from each truth."""
        mean, sd = self.predict(x)
        noise = torch.from_numpy(rng.standard_t(self.freedom, (len(truths), 1)))
        z = ((mean[truths] + sd[truths] * noise)[:, None] - mean) / sd
        likelihood = -sd.log() - (self.freedom + 1) / 2 * (z.square() / self.freedom).log1p()
        return (self.probabilities.log()[:, None] + likelihood).softmax(1)
