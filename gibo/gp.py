"""The closed forms that everything else is built on."""

import copy
import math
from functools import cached_property

import torch
from linear_operator.utils.cholesky import psd_safe_cholesky
from torch import Tensor

from gibo.kernels import Profile, rbf, squared_distances


class UnitGP:
    """A frozen GP posterior with zero prior mean, unit variance and unit lengthscales.

    `points` is (n, d); `values` and the noise variances are (n,). Callers convert units.
    """

    def __init__(
        self, points: Tensor, values: Tensor, noise: Tensor, profile: Profile = rbf
    ) -> None:
        self.points, self.values, self.noise, self.profile = points, values, noise, profile
        self._origin = points.mean(0).nan_to_num()
        self._centred = points - self._origin
        self._half_norms = 0.5 * self._centred.square().sum(-1)
        gram = profile(squared_distances(self._centred, self._centred))[0]
        gram.diagonal().add_(noise)
        self.factor = psd_safe_cholesky(gram)

    def with_values(self, values: Tensor) -> "UnitGP":
        """Other values at the same points, with no new factorisation."""
        other = copy.copy(self)
        other.values = values
        other.__dict__.pop("weights", None)
        return other

    def whiten(self, rows: Tensor) -> Tensor:
        """Rows (..., n) of covariances with the data, times L⁻ᵀ."""
        flat = rows.reshape(rows.shape[:-1].numel(), len(self.points))
        return torch.linalg.solve_triangular(self.factor, flat.T, upper=False).T.reshape(rows.shape)

    def unwhiten(self, rows: Tensor) -> Tensor:
        """Rows (m, n) times L⁻¹, so that `unwhiten(whiten(rows))` is rows times K⁻¹."""
        return torch.linalg.solve_triangular(self.factor.T, rows.T, upper=True).T

    @cached_property
    def weights(self) -> Tensor:
        return self.unwhiten(self.whiten(self.values[None]))[0]

    def likeliest_units(self) -> tuple[float, float]:
        """The prior mean and amplitude that would best explain the values."""
        n = len(self.values)
        ones, whitened = self.whiten(torch.stack([torch.ones_like(self.values), self.values]))
        mean = float(ones @ whitened / (ones @ ones)) if n else 0.0
        return mean, float((whitened - mean * ones).norm()) / math.sqrt(max(n - 1, 1)) or 1.0

    def evidence_of_structure(self) -> float:
        """The log likelihood ratio against pure noise, each with its mean and amplitude unknown."""
        if (n := len(self.values)) < 2 or self.values.std() == 0:
            return 0.0
        fit = (n - 1) * math.log(self.values.std() / self.likeliest_units()[1])
        mass = self.whiten(torch.ones_like(self.values)).square().mean()
        return fit - float(self.factor.diagonal().log().sum() + 0.5 * mass.log())

    def kernel(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """k and dk/ds between x (..., d) and the data, both (..., n)."""
        x = x - self._origin
        half = 0.5 * x.square().sum(-1, keepdim=True) + self._half_norms - x @ self._centred.T
        return self.profile(2 * half)[:2]

    def pull(self, x: Tensor, slopes: Tensor) -> Tensor:
        """The gradient in x of Σⱼ cⱼ k(x, pointⱼ), given slopes = cⱼ dk/ds."""
        return 2 * (slopes.sum(-1, keepdim=True) * (x - self._origin) - slopes @ self._centred)

    def gradient_rows(self, x: Tensor) -> Tensor:
        """The whitened prior covariance of ∇f(x) with the data: (..., d) -> (..., d, n)."""
        slopes = self.kernel(x)[1]
        return self.whiten(2 * slopes.unsqueeze(-2) * (x.unsqueeze(-1) - self.points.T))

    def gradient_mean(self, x: Tensor) -> Tensor:
        return self.pull(x, self.kernel(x)[1] * self.weights)

    @cached_property
    def prior_gradient_variance(self) -> Tensor:
        return -2 * self.profile(self.points.new_zeros(()))[1]

    def gradient_covariance(self, x: Tensor) -> Tensor:
        rows = self.gradient_rows(x)
        identity = torch.eye(x.shape[-1], dtype=x.dtype, device=x.device)
        return self.prior_gradient_variance * identity - rows @ rows.mT

    def trace_drop(self, center: Tensor, x: Tensor, noise: Tensor, metric: Tensor) -> Tensor:
        """How far observing x (..., q, d) lowers Σᵢ metricᵢ Var(∂ᵢf(center))."""
        offsets = x - center
        rows = self.whiten(self.kernel(x)[0])
        slopes = self.profile(offsets.square().sum(-1, keepdim=True))[1]
        cross = -2 * slopes * offsets - rows @ self.gradient_rows(center).T
        joint = self.profile(squared_distances(offsets, offsets))[0] - rows @ rows.mT
        joint = joint + torch.diag_embed(noise.expand(x.shape[:-1]))
        whitened = torch.linalg.solve_triangular(psd_safe_cholesky(joint), cross, upper=False)
        return (whitened.square() * metric).sum((-2, -1))
