"""Stationary kernels as functions of the squared distance s, in lengthscales.

Each returns k, dk/ds and d²k/ds² in closed form. Autograd cannot stand in: through Matérn-5/2's
square root it gives a prior gradient variance of 0 instead of 5/3.
"""

from collections.abc import Callable

from torch import Tensor

Profile = Callable[[Tensor], tuple[Tensor, Tensor, Tensor]]


def rbf(s: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    k = s.mul(-0.5).exp()
    return k, -0.5 * k, 0.25 * k


def matern52(s: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    r = (5 * s).clamp_min(1e-30).sqrt()
    decay = (-r).exp()
    return (1 + r + 5 / 3 * s) * decay, -5 / 6 * (1 + r) * decay, 25 / 12 * decay


def squared_distances(a: Tensor, b: Tensor) -> Tensor:
    """(..., m, d) and (..., n, d) -> (..., m, n). Accurate for points near the origin."""
    norms = a.square().sum(-1, keepdim=True) + b.square().sum(-1).unsqueeze(-2)
    return norms.sub(a @ b.mT, alpha=2).clamp_min(0)
