"""A system of differential equations with one bounded input and noisy sensors."""

import math
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box


class System(gymnasium.Env[np.ndarray, np.ndarray]):
    """The action is clipped, then held for a step. Rewards come from the noise-free state."""

    def __init__(
        self, size: int, max_force: float, dt: float, noise: float, substep: float
    ) -> None:
        if not (dt > 0 and substep > 0 and noise >= 0):
            raise ValueError("dt and substep must be positive, and noise at least 0")
        self.observation_space = Box(-np.inf, np.inf, (size,), np.float64)
        self.action_space = Box(-max_force, max_force, (1,), np.float64)
        self.max_force, self.dt, self.noise = max_force, dt, noise
        self.substeps = math.ceil(dt / substep - 1e-9)
        self.state = np.zeros(size)

    def derivative(self, state: Sequence[float], force: float) -> Sequence[float]:
        raise NotImplementedError

    def draw_start(self) -> np.ndarray:
        raise NotImplementedError

    def reward(self) -> float:
        raise NotImplementedError

    def succeeded(self) -> bool:
        """Whether the episode would be a success if it ended now. Called once for each state."""
        raise NotImplementedError

    def fallen(self) -> bool:
        return False

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        given = (options or {}).get("state")
        state = self.draw_start() if given is None else np.array(given, dtype=np.float64)
        if state.shape != self.state.shape or not np.isfinite(state).all():
            raise ValueError(f"the state must be {len(self.state)} finite numbers, not {given}")
        self.state = state
        return self._observe(), {"state": self.state.copy()}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        force = float(np.asarray(action).item())
        if math.isnan(force):
            raise ValueError("the action is NaN")
        self.state = np.array(self._integrate(min(max(force, -self.max_force), self.max_force)))
        info = {"state": self.state.copy(), "is_success": self.succeeded()}
        return self._observe(), self.reward(), self.fallen(), False, info

    def _observe(self) -> np.ndarray:
        return self.state + self.noise * self.np_random.standard_normal(len(self.state))

    def _integrate(self, force: float) -> list[float]:
        """Classical Runge-Kutta, on Python floats: NumPy is slower for so few numbers."""
        state, h, axes = self.state.tolist(), self.dt / self.substeps, range(len(self.state))
        for _ in range(self.substeps):
            a = self.derivative(state, force)
            b = self.derivative([state[i] + h / 2 * a[i] for i in axes], force)
            c = self.derivative([state[i] + h / 2 * b[i] for i in axes], force)
            d = self.derivative([state[i] + h * c[i] for i in axes], force)
            state = [state[i] + h / 6 * (a[i] + 2 * (b[i] + c[i]) + d[i]) for i in axes]
        return state
