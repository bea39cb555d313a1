"""The closed forms that everything else is built on."""

import copy
import math
from functools import cached_property
from typing import NamedTuple

import torch
from linear_operator.utils.cholesky import psd_safe_cholesky
from torch import Tensor

from gibo.models.kernels import Profile, rbf, squared_distances

TINY = 1e-300


class Prediction(NamedTuple):
    """At m points: means and standard deviations (m, 1), and their gradients (m, d)."""

    mean: Tensor
    sd: Tensor
    mean_slope: Tensor
    sd_slope: Tensor

    def bound(self, deviations: float) -> tuple[Tensor, Tensor]:
        """The mean plus so many standard deviations, and its gradient."""
        return self.mean + deviations * self.sd, self.mean_slope + deviations * self.sd_slope

    def improvement(self) -> tuple[Tensor, Tensor]:
        """The expected excess over 0, and its gradient."""
        z = self.mean / self.sd
        chance = torch.special.log_ndtr(z).exp()
        density = (-0.5 * z.square()).exp() / math.sqrt(2 * math.pi)
        value = chance * self.mean + density * self.sd
        return value, chance * self.mean_slope + density * self.sd_slope


class UnitGP:
    """A frozen GP posterior with unit variance and unit lengthscales.

    `points` is (n, d); `values` and the noise variances are (n,). Callers convert units.
    """

    trend: "UnitGP | None" = None  # its mean is added to this one's, and `values` are without it

    def __init__(
        self,
        points: Tensor,
        values: Tensor,
        noise: Tensor,
        profile: Profile = rbf,
    ) -> None:
        self.points, self.values, self.noise = points, values, noise
        self.profile = profile
        # Distances are most accurate near the origin, so take the innermost point as that.
        self._origin = points[points.norm(dim=-1).argmin()] if len(points) else points.sum(0)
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
        """Rows (..., n) times L⁻¹, so that `unwhiten(whiten(rows))` is rows times K⁻¹."""
        flat = rows.reshape(rows.shape[:-1].numel(), len(self.points))
        solved = torch.linalg.solve_triangular(self.factor.T, flat.T, upper=True)
        return solved.T.reshape(rows.shape)

    @cached_property
    def weights(self) -> Tensor:
        return self.unwhiten(self.whiten(self.values[None]))[0]

    def evidence_slope(self) -> Tensor:
        """The log evidence's gradient in the symmetric S, where points become x @ exp(-S)."""
        x, roots = self._centred, self.whiten(torch.eye(len(self.points)).to(self.points))
        slopes = self.profile(squared_distances(x, x))[1]
        pairs = -2 * slopes * (torch.outer(self.weights, self.weights) - roots @ roots.T)
        return (x.T * pairs.sum(1)) @ x - x.T @ pairs @ x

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
        own = self.pull(x, self.kernel(x)[1] * self.weights)
        return own + self.trend.gradient_mean(x) if self.trend else own

    def hessian_mean(self) -> Tensor:
        """At the origin."""
        _, slopes, curvatures = self.profile(self.points.square().sum(-1))
        hessian = 4 * (self.points.T * curvatures * self.weights) @ self.points
        hessian.diagonal().add_(2 * slopes @ self.weights)
        return hessian + self.trend.hessian_mean() if self.trend else hessian

    @cached_property
    def _at_origin(self) -> Tensor:
        return self.profile(self.points.square().sum(-1))[0]

    def predict(self, x: Tensor, *, change: bool = False) -> Prediction:
        """Of f(x) for x (m, d), or with `change` of f(x) - f(0)."""
        k, slopes = self.kernel(x)
        squares = x.square().sum(-1, keepdim=True)
        prior, prior_slope = torch.ones_like(squares), 0 * x
        if change:
            own, own_slope, _ = self.profile(squares)
            k, prior, prior_slope = k - self._at_origin, 2 - 2 * own, -4 * own_slope * x
        rows = self.whiten(k)
        sd = (prior - rows.square().sum(-1, keepdim=True)).clamp_min(1e-15).sqrt()
        mean, mean_slope = k @ self.weights[:, None], self.pull(x, slopes * self.weights)
        if self.trend:
            trend = self.trend.predict(x, change=change)
            mean, mean_slope = mean + trend.mean, mean_slope + trend.mean_slope
        sd_slope = (0.5 * prior_slope - self.pull(x, slopes * self.unwhiten(rows))) / sd
        return Prediction(mean, sd, mean_slope, sd_slope)

    @cached_property
    def prior_gradient_variance(self) -> Tensor:
        return -2 * self.profile(self.points.new_zeros(()))[1]

    def gradient_covariance(self, x: Tensor) -> Tensor:
        rows = self.gradient_rows(x)
        identity = torch.eye(x.shape[-1], dtype=x.dtype, device=x.device)
        return self.prior_gradient_variance * identity - rows @ rows.mT
