"""A batch of Gaussians, and the moments of simple functions of them."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from nuqups.problem.cubature import sigma_points


@dataclass(frozen=True)
class Moments:
    """Of y = f(x) for Gaussian x. Cov(z, y) = Cov(z, x) @ slope, if (x, z) is Gaussian."""

    mean: Tensor  # (B, m)
    covariance: Tensor  # (B, m, m)
    slope: Tensor  # (B, n, m)

    def times(self, matrix: Tensor) -> "Moments":
        covariance = matrix.mT @ self.covariance @ matrix
        return Moments(self.mean @ matrix, covariance, self.slope @ matrix)


@dataclass(frozen=True)
class Gaussian:
    mean: Tensor  # (B, n)
    covariance: Tensor  # (B, n, n)

    @property
    def size(self) -> int:
        return self.mean.shape[-1]

    @property
    def variance(self) -> Tensor:
        return self.covariance.diagonal(dim1=-2, dim2=-1)

    def affine(self, matrix: Tensor, offset: Tensor | float = 0.0) -> "Gaussian":
        """Of x @ matrix + offset."""
        return Gaussian(self.mean @ matrix + offset, matrix.mT @ self.covariance @ matrix)

    def plus_noise(self, variance: Tensor) -> "Gaussian":
        return Gaussian(self.mean, self.covariance + variance.diag_embed())

    def joined(self, moments: Moments, matrix: Tensor | None = None) -> "Gaussian":
        """Of (x, y), where y has these moments as a function of x @ matrix."""
        cross = self.covariance @ (moments.slope if matrix is None else matrix @ moments.slope)
        top = torch.cat([self.covariance, cross], -1)
        bottom = torch.cat([cross.mT, moments.covariance], -1)
        return Gaussian(torch.cat([self.mean, moments.mean], -1), torch.cat([top, bottom], -2))

    def root(self) -> Tensor:
        """The Cholesky factor, with just enough added to allow a singular covariance."""
        padded = self.plus_noise(1e-10 * self.variance.detach().abs() + 1e-18)
        return torch.linalg.cholesky_ex(padded.covariance).L


def sines(x: Gaussian) -> Moments:
    """Of the sine of each entry."""
    damping = torch.exp(-0.5 * x.variance)
    sine, cosine = x.mean.sin(), x.mean.cos()
    # Written with e^(±c) - 1, the covariance keeps its precision when it is tiny.
    c, both = x.covariance.clamp(-300, 300), _outer(damping)
    odd, even = c.sinh(), 2 * (c / 2).sinh().square()
    covariance = both * (odd * _outer(cosine) + even * _outer(sine))
    # Past that clamp an entry is as good as uniform on the circle.
    uniform = (x.variance >= 300).to(c.dtype)
    return Moments(
        damping * sine,
        covariance * _outer(1 - uniform) + (uniform / 2).diag_embed(),
        (damping * cosine).diag_embed(),
    )


def squares(x: Gaussian) -> Moments:
    """Of the square of each entry."""
    covariance = 2 * x.covariance * (x.covariance + 2 * _outer(x.mean))
    return Moments(x.mean.square() + x.variance, covariance, (2 * x.mean).diag_embed())


def saturating(gap: Gaussian, weight: Tensor) -> Tensor:
    """The (B,) means of exp(-gapᵀ weight gap / 2). The weight may be singular."""
    widening = torch.eye(gap.size).to(weight) + gap.covariance @ weight
    solved = torch.linalg.solve_ex(widening, gap.mean.unsqueeze(-1)).result.squeeze(-1)
    distance = (gap.mean @ weight * solved).sum(-1)
    return torch.exp(-0.5 * (distance + torch.linalg.slogdet(widening).logabsdet))


def by_cubature(x: Gaussian, function: Callable[[Tensor], Tensor]) -> Moments:
    """For a function (B, K, n) -> (B, K, m) without a closed form: 2n points, degree 3."""
    root = x.root()
    axes = math.sqrt(x.size) * root.mT
    values = function(sigma_points(x.mean, root))
    mean = values.mean(-2)
    centred = values - mean.unsqueeze(-2)
    ahead, behind = values.chunk(2, -2)
    slope = torch.linalg.solve_triangular(axes, (ahead - behind) / 2, upper=True)
    return Moments(mean, centred.mT @ centred / (2 * x.size), slope)


def _outer(values: Tensor) -> Tensor:
    return values.unsqueeze(-1) * values.unsqueeze(-2)


class Embedding:
    """Appends sines and cosines to x, so that `pick` maps the result to embed(x @ matrix)."""

    def __init__(self, matrix: Tensor, is_angle: tuple[bool, ...]) -> None:
        angles = [i for i, angle in enumerate(is_angle) if angle]
        count = len(angles)
        self.phases = matrix[:, angles + angles]
        self.quarters = matrix.new_tensor([0.0] * count + [math.pi / 2] * count)
        whole = torch.block_diag(matrix, torch.eye(2 * count).to(matrix))
        width = len(is_angle)
        order = [width + angles.index(i) if is_angle[i] else i for i in range(width)]
        self.pick = whole[:, order + list(range(width + count, width + 2 * count))]

    def with_sines(self, x: Gaussian) -> Gaussian:
        if not len(self.quarters):
            return x
        return x.joined(sines(x.affine(self.phases, self.quarters)), self.phases)
