"""A slightly unstable linear system with a quadratic cost (Dean et al., 2020)."""

import math
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box

A = np.array([[1.01, 0.01, 0.0], [0.01, 1.01, 0.01], [0.0, 0.01, 1.01]])
STATE_COST = 0.001
OPTIMAL_COST = 0.1373  # per step, in the long run


def average_cost(gain: np.ndarray) -> float:
    """The long-run cost per step of u = gain @ x: infinite if that is unstable."""
    closed = A + gain
    if np.abs(np.linalg.eigvals(closed)).max() >= 1:
        return math.inf
    covariance = np.linalg.solve(np.eye(9) - np.kron(closed, closed), np.eye(3).ravel())
    return float((STATE_COST * np.eye(3) + gain.T @ gain).ravel() @ covariance)


class LQR(gymnasium.Env[np.ndarray, np.ndarray]):
    """x' = A x + u + N(0, I). The reward is -cost, or -log(1 + cost) with `log_cost`."""

    def __init__(self, log_cost: bool = False) -> None:
        self.log_cost = log_cost
        self.observation_space = Box(-np.inf, np.inf, (3,), np.float64)
        self.action_space = Box(-np.inf, np.inf, (3,), np.float64)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        drawn = self.np_random.standard_normal(3)
        self.state = _three_numbers("state", (options or {}).get("state", drawn))
        return self.state.copy(), {"state": self.state.copy()}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        action = _three_numbers("action", action)
        self.state = A @ self.state + action + self.np_random.standard_normal(3)
        cost = float(STATE_COST * self.state.dot(self.state) + action.dot(action))
        reward = -math.log1p(cost) if self.log_cost else -cost
        return self.state.copy(), reward, False, False, {"state": self.state.copy()}


def _three_numbers(name: str, values: Any) -> np.ndarray:
    vector = np.array(values, dtype=np.float64)
    if vector.shape != (3,) or not math.isfinite(vector.sum()):
        raise ValueError(f"the {name} must be 3 finite numbers, not {values}")
    return vector
