"""Two recent local methods, for comparison only. Both reuse LogEI's model and recommendation."""

import math

import numpy as np
import torch
from botorch.generation import MaxPosteriorSampling
from botorch_community.acquisition.local_entropy_search import LocalEntropySearch
from torch import Tensor

from nuqups.agents.baselines.log_ei import LogEI


class TuRBO(LogEI):
    """TuRBO-1 (Eriksson et al., 2019): Thompson sampling in a trust region, without restarts."""

    length, streak = 0.8, 0

    def acquire(self) -> Tensor:
        center, d = torch.tensor(self.recommend()), self.bounds.shape[1]
        shape = self.model.covar_module.lengthscale.detach()[0]
        half = 0.5 * self.length * shape / shape.log().mean().exp() * self.bounds.diff(dim=0)[0]
        low, high = (center - half).maximum(self.bounds[0]), (center + half).minimum(self.bounds[1])
        draws = low + (high - low) * torch.rand(1000, d, dtype=torch.float64)
        candidates = draws.where(torch.rand(1000, d) < 20 / d, center)
        with torch.no_grad():
            return MaxPosteriorSampling(self.model)(candidates)[0]

    def tell(self, x: np.ndarray, y: float) -> None:
        if self._ready:
            best = float(self.values.max())
            won = y > best + 1e-3 * abs(best)
            self.streak = max(self.streak, 0) + 1 if won else min(self.streak, 0) - 1
            if self.streak == 3:
                self.length, self.streak = min(2 * self.length, 1.6), 0
            elif self.streak == -max(4, len(x)):
                self.length, self.streak = max(self.length / 2, math.ldexp(1, -7)), 0
        super().tell(x, y)


class LES(LogEI):
    """BoTorch's local entropy search, with 16 paths of 32 steps where its default is 128 of 128."""

    def acquire(self) -> Tensor:
        acquisition = LocalEntropySearch(
            self.model,
            torch.tensor(self.recommend()),
            num_path_samples=16,
            num_descent_steps=32,
            learning_rate=0.02 * float(self.bounds.diff(dim=0).mean()),
            bounds=self.bounds,
            conditional_model_chunk_size=None,
        )
        candidates = torch.cat(acquisition.sequence_X_per_path)[:, None]
        with torch.no_grad():
            return candidates[acquisition(candidates).argmax(), 0]
