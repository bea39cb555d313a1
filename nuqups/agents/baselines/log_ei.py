"""Global Bayesian optimisation: BoTorch's LogEI with its defaults."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from botorch import fit_gpytorch_mll, manual_seed
from botorch.acquisition import LogExpectedImprovement
from botorch.exceptions import ModelFittingError
from botorch.models import SingleTaskGP
from botorch.models.transforms import Normalize
from botorch.optim import optimize_acqf
from botorch.utils.sampling import draw_sobol_samples
from gpytorch.mlls import ExactMarginalLogLikelihood
from torch import Tensor

from gibo.checks import require_positive

INITIAL_POINTS = 5
WINDOW = 500  # beyond it the worst results are forgotten, which bounds the cubic cost


class LogEI:
    """Searches x0 ± `radius`, and recommends the evaluated point with the best posterior mean."""

    def __init__(self, x0: np.ndarray, seed: int, radius: float = 1.0) -> None:
        require_positive("radius", radius)
        self.seed, self.told = seed, 0
        self.start = torch.tensor(x0, dtype=torch.float64)
        self.bounds = torch.stack([self.start - radius, self.start + radius])
        self.points, self.values = self.bounds[:0], self.start[:0]
        self._fitted: SingleTaskGP | None = None

    @property
    def model(self) -> SingleTaskGP:
        if self._fitted is None:
            worst = float(self.values[self.values.isfinite()].min())
            scaling = Normalize(len(self.start), bounds=self.bounds)
            targets = self.values.nan_to_num(worst)[:, None]
            model = SingleTaskGP(self.points, targets, input_transform=scaling)
            # A fit that fails leaves the prior's hyperparameters.
            with manual_seed(self.seed + self.told), suppress(ModelFittingError):
                fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
            self._fitted = model.eval()
        return self._fitted

    @property
    def _ready(self) -> bool:
        return int(self.values.isfinite().sum()) >= INITIAL_POINTS

    def _means(self) -> Tensor:
        return self.model.posterior(self.points).mean.detach()[:, 0]

    def acquire(self) -> Tensor:
        acquisition = LogExpectedImprovement(self.model, self._means().max())
        return optimize_acqf(acquisition, self.bounds, q=1, num_restarts=5, raw_samples=256)[0][0]

    def ask(self) -> np.ndarray:
        if not self.told:
            return self.start.numpy().copy()
        if not self._ready:
            return draw_sobol_samples(self.bounds, self.told, 1, seed=self.seed)[-1, 0].numpy()
        with manual_seed(self.seed + self.told):
            return self.acquire().numpy()

    def tell(self, x: np.ndarray, y: float) -> None:
        points = torch.cat([self.points, torch.tensor(x)[None]])
        values = torch.cat([self.values, self.values.new_tensor([y])])
        kept = values.nan_to_num(-torch.inf).argsort(descending=True, stable=True)[:WINDOW]
        self.points, self.values = points[kept], values[kept]
        self.told, self._fitted = self.told + 1, None

    def recommend(self) -> np.ndarray:
        if not (known := self.values.isfinite()).any():
            return self.start.numpy().copy()
        scores = self._means() if self._ready else self.values
        return self.points[scores.where(known, -torch.inf).argmax()].numpy().copy()

    def remap(self, function: Callable[[np.ndarray], np.ndarray]) -> None:
        self.points, self._fitted = torch.tensor(function(self.points.numpy())), None

    def state_dict(self) -> dict[str, Any]:
        return {"points": self.points, "values": self.values, "told": self.told}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.points, self.values, self.told = state["points"], state["values"], state["told"]
        self._fitted = None
