"""Gradient information: the acquisition function, its gradient, and a fast maximiser."""

from collections.abc import Callable
from typing import Any

import torch
from botorch.acquisition import AcquisitionFunction
from botorch.models.model import Model
from botorch.utils.transforms import concatenate_pending_points, t_batch_mode_transform
from linear_operator.utils.cholesky import psd_safe_cholesky
from torch import Tensor

from gibo.models.local_gp import LocalGP
from gibo.models.posterior import snapshot
from gibo.models.unit_gp import TINY

Objective = Callable[[Tensor], tuple[Tensor, Tensor]]  # (m, d) -> values (m, 1), gradients (m, d)
Projection = Callable[[Tensor], Tensor]

CANDIDATES, STARTS, STEPS = 32, 4, 6


class GradientInformation(AcquisitionFunction):
    """The drop in the trace of Cov(∇f(center)) from observing X: (..., q, d) -> (...).

    Args:
        model: `GIBO.model`, or an exact BoTorch GP with an RBF or Matérn-5/2 kernel.
        center: The point whose gradient matters, of shape (d,).
        X_pending: Points under way. As everywhere in BoTorch, they join each q-batch.
        weights: A factor for each of the d variances in the trace.
        noise_factor: A new observation's noise variance, over the mean of the model's.

    Example:
        >>> acquisition = GradientInformation(model, center=X[0])
        >>> queries, drop = optimize_acqf(acquisition, box, q=2, num_restarts=4, raw_samples=64)
    """

    center: Tensor

    def __init__(
        self,
        model: Model | LocalGP,
        center: Tensor,
        X_pending: Tensor | None = None,
        *,
        weights: Tensor | float = 1.0,
        noise_factor: float = 1.0,
    ) -> None:
        super().__init__(model)  # type: ignore[arg-type]
        center = torch.as_tensor(center, dtype=torch.float64).detach()
        if center.shape[:-1].numel() != 1:
            raise ValueError(f"center must be one point, but has shape {tuple(center.shape)}")
        self.register_buffer("center", center.flatten().clone())
        self._settings = weights, noise_factor
        self._freeze()
        self.set_X_pending(X_pending)

    def _freeze(self) -> None:
        self._formula = _TraceDrop(snapshot(self.model), self.center, *self._settings)
        self._frozen_from = self._numbers()

    def _numbers(self) -> Tensor:
        """All that the factorisation depends on: it is reused until one of these changes."""
        if isinstance(self.model, LocalGP):
            return self.center.clone()
        model: Any = self.model.eval() if self.model.training else self.model
        parts = [*model.parameters(), *model.buffers(), *model.train_inputs, model.likelihood.noise]
        flat = [part.detach().flatten().to(model.train_targets) for part in (*parts, self.center)]
        return torch.cat(flat)

    @concatenate_pending_points
    @t_batch_mode_transform()  # type: ignore[arg-type]
    def forward(self, X: Tensor) -> Tensor:
        numbers, old = self._numbers(), self._frozen_from
        if numbers.device != old.device or not numbers.equal(old):
            self._freeze()
        frozen = self._formula.model
        points = frozen.to_unit(frozen.checked(X, "X"))
        value, gradient = self._formula(points.detach(), apart=False)
        # Zero, but it hands the closed-form gradient to autograd.
        linear = (gradient * (points - points.detach())).sum((-2, -1))
        return (frozen.amplitude**2 * (value.sum((-2, -1)) + linear)).to(X.dtype)

    def logarithm(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """An `Objective` for `ascend`: the log, up to a constant, for single unwarped points."""
        frozen = self._formula.model
        value, gradient = self._formula(frozen.to_unit(x), apart=True)
        value = value + TINY
        return value.log(), gradient * (frozen.slope / value)


class _TraceDrop:
    """tr(M Cᵀ J⁻¹ C) and its gradient, in the GP's own units.

    C is the covariance of the new observations with ∇f(center), J their own, and M the metric.
    """

    def __init__(
        self, model: LocalGP, center: Tensor, weights: Tensor | float, noise_factor: float
    ) -> None:
        center = model.checked(center, "center")
        self.model, self.noise = model, noise_factor * model.noise
        self.center = model.to_unit(center)
        self.gradient_rows = model.gp.gradient_rows(self.center)
        if model.warp is None:  # the metric is diagonal
            self.metric = weights * model.slope**2 * torch.ones_like(center)
        else:
            jacobian = model.jacobian(center)
            self.metric = (jacobian * weights) @ jacobian.T

    def __call__(self, x: Tensor, *, apart: bool) -> tuple[Tensor, Tensor]:
        """Each point's share (..., q, 1) and the gradient. `apart` keeps only J's diagonal."""
        gp, offsets = self.model.gp, x - self.center
        _, slope, curvature = gp.profile(offsets.square().sum(-1, keepdim=True))
        k, slopes = gp.kernel(x)
        rows = gp.whiten(k)
        cross = -2 * slope * offsets - rows @ self.gradient_rows.T
        if apart:
            variance = 1 + self.noise - rows.square().sum(-1, keepdim=True)
            variance = variance.clamp_min(0.5 * self.noise)
            solved = cross / variance
        else:
            gaps = x[..., None, :] - x[..., None, :, :]
            prior, gap_slopes, _ = gp.profile(gaps.square().sum(-1))
            joint = prior - rows @ rows.mT
            joint.diagonal(dim1=-2, dim2=-1).add_(self.noise)
            solved = torch.cholesky_solve(cross, psd_safe_cholesky(joint))
        weighted = solved * self.metric if self.metric.ndim == 1 else solved @ self.metric
        shares = (cross * weighted).sum(-1, keepdim=True)
        along = (offsets * weighted).sum(-1, keepdim=True)
        direct = slope * weighted + 2 * curvature * along * offsets
        if apart:
            mixed = shares / variance * rows
        else:
            coupling = weighted @ solved.mT
            mixed = coupling @ rows
            direct = direct + ((coupling * gap_slopes)[..., None] * gaps).sum(-2)
        through_data = gp.pull(x, slopes * gp.unwhiten(mixed - weighted @ self.gradient_rows))
        return shares, 2 * through_data - 4 * direct


def ascend(objective: Objective, candidates: Tensor, project: Projection) -> Tensor:
    """Projected gradient ascent from the best few candidates at once; returns the best point.

    Candidates are offsets from the centre, and their lengths set the first steps.
    """
    x = project(candidates)
    value, gradient = objective(x)
    best = value[:, 0].topk(STARTS).indices
    x, value, gradient = x[best], value[best], gradient[best]
    length = 0.5 * x.norm(dim=-1, keepdim=True)
    for _ in range(STEPS):
        tried = project(x + length / (gradient.norm(dim=-1, keepdim=True) + TINY) * gradient)
        new_value, new_gradient = objective(tried)
        better = new_value > value
        x, value = tried.where(better, x), new_value.where(better, value)
        gradient, length = new_gradient.where(better, gradient), length.where(better, 0.4 * length)
    return x[value.argmax()]
