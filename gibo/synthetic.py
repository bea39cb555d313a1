"""Test functions in the manner of Müller, von Rohr and Trimpe (2021), in any dimension."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.optimize import minimize

from gibo.checks import require_count
from gibo.models.kernels import rbf, squared_distances

SUPPORT_POINTS = 1000
NOISE_SD = 0.1


def typical_lengthscale(dimensions: int) -> float:
    """0.2 in two dimensions, growing like the mean distance between points of the unit cube."""

    def distance(d: int) -> float:
        return math.sqrt(d / 6 * (1 + 2 * math.sqrt(1 - 3 / (5 * d))) / 3)

    return 0.2 * distance(dimensions) / distance(2)


@dataclass(frozen=True)
class SyntheticFunction:
    """f(x) = Σⱼ weightsⱼ exp(-½ ‖(x - pointsⱼ) / lengthscales‖²), without noise."""

    points: np.ndarray
    lengthscales: np.ndarray
    weights: np.ndarray

    @classmethod
    def draw(cls, dimensions: int, seed: int) -> "SyntheticFunction":
        """The posterior mean through noisy GP-prior values at Sobol points of the unit cube."""
        require_count("dimensions", dimensions)
        require_count("seed", seed, least=0)
        rng = np.random.default_rng([seed, dimensions])
        lengthscales = typical_lengthscale(dimensions) * rng.uniform(0.7, 1.3, dimensions)
        engine = torch.quasirandom.SobolEngine(dimensions, scramble=True, seed=seed)
        points = engine.draw(SUPPORT_POINTS, dtype=torch.float64)
        scaled = points / torch.from_numpy(lengthscales)
        gram = rbf(squared_distances(scaled, scaled))[0]
        gram.diagonal().add_(NOISE_SD**2)
        # Values L z have the weights K⁻¹ L z = L⁻ᵀ z.
        normal = torch.from_numpy(rng.standard_normal((SUPPORT_POINTS, 1)))
        weights = torch.linalg.solve_triangular(torch.linalg.cholesky(gram).T, normal, upper=True)
        return cls(points.numpy(), lengthscales, weights[:, 0].numpy())

    def _terms(self, x: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        offsets = (self.points - np.asarray(x)) / self.lengthscales
        return self.weights * np.exp(-0.5 * np.einsum("ij,ij->i", offsets, offsets)), offsets

    def __call__(self, x: ArrayLike) -> float:
        return float(self._terms(x)[0].sum())

    @cached_property
    def local_maximum(self) -> float:
        """The top of the hill that the cube's centre lies on."""

        def loss(x: np.ndarray) -> tuple[float, np.ndarray]:
            terms, offsets = self._terms(x)
            return -terms.sum(), -terms @ offsets / self.lengthscales

        x = np.full(len(self.lengthscales), 0.5)
        for _ in range(100):  # short steps, since a line search may leap to another hill
            slope = -loss(x)[1] * self.lengthscales
            x = x + 0.05 * self.lengthscales * slope / max(1.0, float(np.linalg.norm(slope)))
        return -float(minimize(loss, x, jac=True, method="L-BFGS-B").fun)
