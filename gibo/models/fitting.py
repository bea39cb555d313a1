"""Fitting hyperparameters with GPyTorch.

They travel as one vector: the mean, then the logarithms of the signal's standard deviation, of
the noise's standard deviation, and of each lengthscale.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import gpytorch
import numpy as np
import torch
from gpytorch.constraints import Positive
from gpytorch.distributions import MultivariateNormal
from gpytorch.kernels import RBFKernel, ScaleKernel
from linear_operator.utils.errors import NanError, NotPSDError
from scipy.optimize import Bounds, minimize
from torch import Tensor

MEAN, SIGNAL, NOISE, LENGTHS = 0, 1, 2, slice(3, None)
JITTER = 1e-6  # the least noise variance, as a share of the signal's


def noise_ratio(hyper: Tensor) -> float:
    return float((2 * (hyper[NOISE] - hyper[SIGNAL])).exp()) + JITTER


class _Model(gpytorch.models.ExactGP):
    def __init__(self, points: Tensor, values: Tensor) -> None:
        # Without a transform, each raw parameter is the value itself.
        def plain() -> Positive:
            return Positive(transform=None)

        likelihood = gpytorch.likelihoods.GaussianLikelihood(noise_constraint=plain())
        super().__init__(points, values, likelihood)
        base = RBFKernel(ard_num_dims=points.shape[-1], lengthscale_constraint=plain())
        self.mean = gpytorch.means.ConstantMean()
        self.kernel = ScaleKernel(base, outputscale_constraint=plain())
        self.to(points)
        self.raw = [
            self.mean.raw_constant,
            self.kernel.raw_outputscale,
            likelihood.noise_covar.raw_noise,
            base.raw_lengthscale,
        ]

    def forward(self, x: Tensor) -> MultivariateNormal:
        return MultivariateNormal(self.mean(x), self.kernel(x))


@dataclass(frozen=True)
class Freedom:
    """A fit searches hyper = start + z @ directions, for z from `low` to `high`.

    Directions about as long as the posterior is wide let L-BFGS finish in a few steps.
    """

    directions: Tensor
    low: Tensor
    high: Tensor
    penalty: Callable[[Tensor], Tensor]  # minus the log prior
    evaluations: int


@torch.inference_mode(False)
@torch.enable_grad()
def fit(points: Tensor, values: Tensor, start: Tensor, freedom: Freedom) -> Tensor:
    """The most probable hyperparameters found; `start` itself if nothing beats it."""
    points, values = points.clone(), values.clone()  # autograd refuses inference tensors
    model = _Model(points, values)
    likelihood = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
    best_loss, best = np.inf, start

    def loss(z: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal best_loss, best
        hyper = (start + torch.from_numpy(z) @ freedom.directions).requires_grad_()
        signal, noise = (2 * hyper[SIGNAL]).exp(), (2 * hyper[NOISE]).exp()
        natural = [hyper[MEAN], signal, noise + JITTER * signal, hyper[LENGTHS].exp()]
        natural = [value.view_as(raw) for raw, value in zip(model.raw, natural, strict=True)]
        for raw, value in zip(model.raw, natural, strict=True):
            raw.data = value.detach()
        misfit = -len(values) * likelihood(model(points), values)
        penalty = freedom.penalty(hyper)
        slopes = [*torch.autograd.grad(misfit, model.raw), None]
        [gradient] = torch.autograd.grad([*natural, penalty], hyper, slopes)
        total = (misfit + penalty).item()
        if total < best_loss:
            best_loss, best = total, hyper.detach()
        return total, (freedom.directions @ gradient).numpy()

    exact = gpytorch.settings.fast_computations(False, False, False)
    eager = gpytorch.settings.lazily_evaluate_kernels(False)
    with exact, eager, suppress(NanError, NotPSDError):
        minimize(
            loss,
            np.zeros(len(freedom.directions)),
            jac=True,
            method="L-BFGS-B",
            bounds=Bounds(freedom.low.numpy(), freedom.high.numpy()),
            options={"maxfun": freedom.evaluations, "ftol": 1e-4},
        )
    return best
