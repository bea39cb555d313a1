"""CMA-ES, from the `cmaes` package."""

import copy
from typing import Any

import numpy as np
import torch
from cmaes import CMA

from gibo.checks import require, require_positive
from nuqups.agents.baselines.generations import Generational

MAX_WEIGHTS = 10_000  # its covariance has their square, in several copies


class CMAES(Generational):
    def __init__(self, x0: np.ndarray, seed: int, sigma: float = 0.1) -> None:
        super().__init__(seed)
        require_positive("sigma", sigma)
        require(len(x0) <= MAX_WEIGHTS, f"CMA-ES takes at most {MAX_WEIGHTS} weights")
        self.strategy = CMA(np.array(x0, dtype=float), sigma)

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        # Sampling and pickling each round the covariance. Working on copies, which go through
        # the pickled state, makes a resumed run equal an unbroken one to the last digit.
        strategy = copy.deepcopy(self.strategy)
        strategy.reseed_rng(int(rng.integers(2**31)))
        return np.array([strategy.ask() for _ in range(strategy.population_size)])

    def update(self, population: np.ndarray, scores: np.ndarray) -> None:
        self.strategy = copy.deepcopy(self.strategy)
        self.strategy.tell(list(zip(population, -scores, strict=True)))

    def recommend(self) -> np.ndarray:
        return self.strategy.mean.copy()

    def state_dict(self) -> dict[str, Any]:
        # The package's own pickled state, as tensors; copies, since it updates in place.
        inner = {
            name: torch.tensor(value) if isinstance(value, np.ndarray | np.generic) else value
            for name, value in self.strategy.__getstate__().items()
        }
        return {**super().state_dict(), "strategy": inner}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        inner = {
            name: value.numpy().copy()[()] if isinstance(value, torch.Tensor) else value
            for name, value in state["strategy"].items()
        }
        self.strategy.__setstate__(inner)
