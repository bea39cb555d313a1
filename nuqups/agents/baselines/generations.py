"""What ARS and CMA-ES share: score a whole population, then update."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np


class Generational(ABC):
    """Each population is a function of the state, the seed and the generation's number."""

    def __init__(self, seed: int) -> None:
        self.seed, self.generation = seed, 0
        self.scores: list[float] = []
        self._population: np.ndarray | None = None

    @abstractmethod
    def sample(self, rng: np.random.Generator) -> np.ndarray: ...

    @abstractmethod
    def update(self, population: np.ndarray, scores: np.ndarray) -> None: ...

    @property
    def population(self) -> np.ndarray:
        if self._population is None:
            self._population = self.sample(np.random.default_rng([self.seed, self.generation]))
        return self._population

    def ask(self) -> np.ndarray:
        return self.population[len(self.scores)].copy()

    def tell(self, x: np.ndarray, y: float) -> None:
        self.scores.append(float(y))
        if len(self.scores) < len(self.population):
            return
        scores = np.array(self.scores)
        if (known := np.isfinite(scores)).any():
            # A failure ranks just below the worst success.
            worst = scores[known].min() - 1e-6 * (1 + np.abs(scores[known]).max())
            self.update(self.population, np.where(known, scores, worst))
        self.generation, self.scores, self._population = self.generation + 1, [], None

    def remap(self, function: Callable[[np.ndarray], np.ndarray]) -> None:  # noqa: B027
        """No past results are kept, so there is nothing to re-express."""

    def state_dict(self) -> dict[str, Any]:
        return {"generation": self.generation, "scores": list(self.scores)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.generation, self.scores = state["generation"], list(state["scores"])
        self._population = None
