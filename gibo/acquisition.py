"""Gradient information as a BoTorch acquisition function."""

from typing import Any

import torch
from botorch.acquisition import AcquisitionFunction
from botorch.models.model import Model
from botorch.utils.transforms import concatenate_pending_points, t_batch_mode_transform
from torch import Tensor

from gibo.posterior import Snapshot, snapshot


class GradientInformation(AcquisitionFunction):
    """The drop in the trace of Cov(∇f(center)) from observing X: (..., q, d) -> (...).

    As everywhere in BoTorch, pending points join each q-batch. A new observation is as noisy as
    the model's are on average.
    """

    center: Tensor

    def __init__(self, model: Model, center: Tensor, X_pending: Tensor | None = None) -> None:
        super().__init__(model)
        self._frozen, self._frozen_from = snapshot(model), self._numbers()
        center = torch.as_tensor(center, dtype=torch.float64).detach()
        if center.shape[:-1].numel() != 1:
            raise ValueError(f"center must be one point, but has shape {tuple(center.shape)}")
        self._frozen.to_unit(center, "center")
        self.register_buffer("center", center.flatten().clone())
        self.set_X_pending(X_pending)

    def _numbers(self) -> Tensor:
        model: Any = self.model.eval() if self.model.training else self.model
        parts = [*model.parameters(), *model.buffers(), *model.train_inputs, model.likelihood.noise]
        return torch.cat([part.detach().flatten().to(model.train_targets) for part in parts])

    def _current(self) -> Snapshot:
        """The factorisation is reused until the model is refitted or given other data."""
        numbers, old = self._numbers(), self._frozen_from
        if numbers.device != old.device or not numbers.equal(old):
            self._frozen, self._frozen_from = snapshot(self.model), numbers
        return self._frozen

    @concatenate_pending_points
    @t_batch_mode_transform()  # type: ignore[arg-type]
    def forward(self, X: Tensor) -> Tensor:
        frozen = self._current()
        center, points = frozen.to_unit(self.center, "center"), frozen.to_unit(X, "X")
        metric = (frozen.amplitude * frozen.slope).square()
        return frozen.gp.trace_drop(center, points, frozen.noise, metric).to(X.dtype)
