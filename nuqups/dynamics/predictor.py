"""A fitted GP's posterior as a few frozen matrices, batched over outputs."""

from dataclasses import dataclass, fields
from functools import cached_property

import torch
from torch import Tensor

from nuqups.dynamics.gp import GaussianProcess

CPU_CHUNK, GPU_CHUNK = 2**17, 2**26  # kernel values at a time: a CPU's cache, a GPU's width


def _squared_exponential(left: Tensor, right: Tensor) -> Tensor:
    """Of points that are already divided by the lengthscales: (E, A, I), (E, B, I) -> (E, A, B)."""
    own = left.square().sum(-1, keepdim=True) + right.square().sum(-1).unsqueeze(-2)
    return torch.baddbmm(own, left, right.mT, beta=-0.5).exp_()


@dataclass(frozen=True)
class Predictor:
    """With k the unit-variance kernel to the centres: mean k·weights, variance signal - |k·root|²."""

    lengthscales: Tensor  # (E, 1, I)
    signal: Tensor  # (E,), variances
    noise: Tensor  # (E,), variances
    centres: Tensor  # (E, M, I)
    weights: Tensor  # (E, M, 1)
    root: Tensor  # (E, M, M)

    def __call__(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The latent mean and variance at (B, I) inputs, each (B, E)."""
        means, explained = [], []
        for chunk in self._chunks(inputs):
            kernel = self.kernel(chunk)
            means.append((kernel @ self.weights).squeeze(-1))
            explained.append(torch.linalg.vector_norm(kernel @ self.root, dim=-1))
        variance = self.signal - torch.cat(explained, -1).T.square()
        return torch.cat(means, -1).T, variance.clamp_min(0)

    def mean(self, inputs: Tensor) -> Tensor:
        means = [self.kernel(chunk) @ self.weights for chunk in self._chunks(inputs)]
        return torch.cat(means, -2).squeeze(-1).T

    def select(self, outputs: list[int]) -> "Predictor":
        return Predictor(*(getattr(self, entry.name)[outputs] for entry in fields(self)))

    def kernel(self, inputs: Tensor) -> Tensor:
        # The exponent is linear in (x, x², 1), so one product makes it.
        terms = torch.cat([inputs, inputs.square(), torch.ones_like(inputs[:, :1])], -1)
        return (terms @ self._exponent).exp_()

    def _chunks(self, inputs: Tensor) -> tuple[Tensor, ...]:
        values = GPU_CHUNK if inputs.is_cuda else CPU_CHUNK
        return inputs.split(max(1, values // self.weights.numel()))

    @cached_property
    def _exponent(self) -> Tensor:
        precision = self.lengthscales**-2
        own = (self.centres.square() * precision).sum(-1, keepdim=True)
        rows = [self.centres * precision, -0.5 * precision.expand_as(self.centres), -0.5 * own]
        return torch.cat(rows, -1).mT.contiguous()


@torch.no_grad()
def freeze(model: GaussianProcess, inputs: Tensor, targets: Tensor) -> Predictor:
    """Condition the model's hyperparameters on (N, I) inputs and (N, E) targets.

    If these are more than the model was fitted on, its own inputs serve as inducing points.
    """
    lengthscales = model.kernel.base_kernel.lengthscale
    signal, noise = model.kernel.outputscale, model.likelihood.noise.squeeze(-1)
    ratio = (noise / signal)[:, None, None]
    (centres,), values = model.train_inputs, targets.T.unsqueeze(-1)
    if len(centres) == len(inputs):
        weights, root = _exact(inputs / lengthscales, values, ratio)
    else:
        weights, root = _inducing(centres / lengthscales, inputs / lengthscales, values, ratio)
    root = (root * signal.sqrt()[:, None, None]).contiguous()
    return Predictor(lengthscales, signal, noise, centres.repeat(len(signal), 1, 1), weights, root)


def _identity(points: Tensor) -> Tensor:
    return torch.eye(points.shape[-2], dtype=points.dtype, device=points.device)


def _inverse_root(matrix: Tensor) -> Tensor:
    """R with R Rᵀ = matrix⁻¹."""
    factor = torch.linalg.cholesky(matrix)
    return torch.linalg.solve_triangular(factor, _identity(matrix), upper=False).mT


def _exact(points: Tensor, targets: Tensor, ratio: Tensor) -> tuple[Tensor, Tensor]:
    root = _inverse_root(_squared_exponential(points, points) + ratio * _identity(points))
    return root @ (root.mT @ targets), root


def _inducing(
    centres: Tensor, points: Tensor, targets: Tensor, ratio: Tensor
) -> tuple[Tensor, Tensor]:
    """The projected-process posterior: every row counts, in time linear in their number."""
    jitter = (1e-3 * ratio).clamp_min(1e-12) * _identity(centres)
    whiten = _inverse_root(_squared_exponential(centres, centres) + jitter)
    gram, moment = torch.zeros_like(whiten), torch.zeros_like(whiten[..., :1])
    for chunk, values in zip(points.split(2048, -2), targets.split(2048, -2), strict=True):
        features = _squared_exponential(chunk, centres) @ whiten
        gram += features.mT @ features
        moment += features.mT @ values
    energy, axes = torch.linalg.eigh(gram)
    energy, basis = energy.clamp_min(0).unsqueeze(-2), whiten @ axes
    weights = (basis / (energy + ratio)) @ (axes.mT @ moment)
    return weights, basis * (energy / (energy + ratio)).sqrt()
