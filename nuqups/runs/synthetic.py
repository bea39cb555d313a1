"""A generated test function as an episode of one step, so that any black-box agent can try it."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from gibo.synthetic import NOISE_SD, SyntheticFunction


class Synthetic(gymnasium.Env[np.ndarray, np.ndarray]):
    """Observes a constant 1, so a linear policy's weights are the offset from the cube's centre."""

    def __init__(self, dimensions: int = 16, function: int = 0) -> None:
        self.function = SyntheticFunction.draw(dimensions, function)
        self.observation_space = Box(0.0, 1.0, (1,), np.float64)
        self.action_space = Box(-np.inf, np.inf, (dimensions,), np.float64)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        return np.ones(1), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        value = self.function(0.5 + action)
        success = value >= 0.9 * self.function.local_maximum
        reward = value + NOISE_SD * self.np_random.standard_normal()
        return np.ones(1), reward, True, False, {"is_success": success}
