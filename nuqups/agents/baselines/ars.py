"""Augmented random search (Mania, Guy and Recht, 2018)."""

from typing import Any

import numpy as np

from gibo.checks import require, require_count, require_positive
from nuqups.agents.baselines.generations import Generational

MAX_ENTRIES = 10**8  # directions times weights


class ARS(Generational):
    def __init__(
        self,
        x0: np.ndarray,
        seed: int,
        step: float = 0.02,
        perturbation: float = 0.025,
        directions: int | None = None,
        kept: int | None = None,
    ) -> None:
        super().__init__(seed)
        self.center, self.step, self.perturbation = np.array(x0, dtype=float), step, perturbation
        self.directions = 1 + len(x0) // 8 if directions is None else directions
        self.kept = self.directions if kept is None else kept
        require_positive("step", step)
        require_positive("perturbation", perturbation)
        require_count("directions", self.directions)
        require(self.directions * len(x0) <= MAX_ENTRIES, "directions are too many for memory")
        require_count("kept", self.kept)
        require(self.kept <= self.directions, "kept cannot exceed directions")

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        offsets = self.perturbation * rng.standard_normal((self.directions, len(self.center)))
        return self.center + np.concatenate([offsets, -offsets])

    def update(self, population: np.ndarray, scores: np.ndarray) -> None:
        pairs = scores.reshape(2, -1)
        best = np.argsort(-pairs.max(0), kind="stable")[: self.kept]
        directions = (population[best] - self.center) / self.perturbation
        if (spread := pairs[:, best].std()) > 0:
            ascent = (pairs[0, best] - pairs[1, best]) @ directions
            self.center = self.center + self.step / (self.kept * spread) * ascent

    def recommend(self) -> np.ndarray:
        return self.center.copy()

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "center": self.center.tolist()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.center = np.array(state["center"])
