"""A system of differential equations with bounded inputs and noisy sensors."""

import math
from collections import deque
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box


class System(gymnasium.Env[np.ndarray, np.ndarray]):
    """The action is clipped, then held for a step. Rewards come from the noise-free state.

    Each action is applied `delay` steps late, and 0 until the first arrives. `load` is added to it,
    and `reset` takes the load off. The sensors see the states numbered in `observed`, by default
    all, with Gaussian `noise`, and round them to a multiple of `resolution` unless that is 0.
    With limits for several inputs, `derivative` gets a list of them.
    """

    def __init__(
        self,
        size: int,
        max_force: Any,
        dt: float,
        noise: float | Sequence[float],
        substep: float,
        *,
        min_force: Any = None,
        delay: int = 0,
        observed: Sequence[int] | None = None,
        resolution: float = 0.0,
    ) -> None:
        if not (dt > 0 and substep > 0 and np.min(noise) >= 0 and resolution >= 0):
            raise ValueError("dt and substep must be positive, and noise and resolution at least 0")
        if not isinstance(delay, int) or delay < 0:
            raise ValueError(f"delay must be a whole number of steps, not {delay!r}")
        self.observed = np.arange(size) if observed is None else np.array(observed)
        self.min_force = np.negative(max_force).tolist() if min_force is None else min_force
        self.observation_space = Box(-np.inf, np.inf, self.observed.shape, np.float64)
        low, high = np.array([self.min_force, max_force], np.float64).reshape(2, -1)
        self.action_space = Box(low, high, dtype=np.float64)
        self._ranges = list(zip(low.tolist(), high.tolist(), strict=True))
        self.max_force, self.dt, self.delay = max_force, dt, delay
        self.noise, self.resolution = np.array(noise), resolution
        self.load = 0.0
        self.pending = deque([[0.0] * len(low)] * delay)
        self.substeps = math.ceil(dt / substep - 1e-9)
        self.state = np.zeros(size)

    def derivative(self, state: Sequence[float], force: Any) -> Sequence[float]:
        raise NotImplementedError

    def draw_start(self) -> np.ndarray:
        raise NotImplementedError

    def reward(self) -> float:
        raise NotImplementedError

    def succeeded(self) -> bool | None:
        """Whether the episode would be a success if it ended now. Called once for each state."""
        return None  # the task has no test of success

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
        self.state, self.load = state, 0.0
        self.pending = deque([[0.0] * len(self._ranges)] * self.delay)
        return self._observe(), {"state": self.state.copy()}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        forces = np.asarray(action, np.float64).ravel().tolist()
        if any(map(math.isnan, forces)):
            raise ValueError("the action is NaN")
        pairs = zip(forces, self._ranges, strict=True)
        self.pending.append([min(max(force, low), high) for force, (low, high) in pairs])
        applied = [force + self.load for force in self.pending.popleft()]
        self.state = np.array(self._integrate(applied if len(applied) > 1 else applied[0]))
        info: dict[str, Any] = {"state": self.state.copy()}
        if (success := self.succeeded()) is not None:
            info["is_success"] = success
        return self._observe(), self.reward(), self.fallen(), False, info

    def _observe(self) -> np.ndarray:
        seen = self.state[self.observed]
        seen += self.noise * self.np_random.standard_normal(len(seen))
        return np.rint(seen / self.resolution) * self.resolution if self.resolution else seen

    def _integrate(self, force: Any) -> list[float]:
        """Classical Runge-Kutta, on Python floats: NumPy is slower for so few numbers."""
        state, h, axes = self.state.tolist(), self.dt / self.substeps, range(len(self.state))
        for _ in range(self.substeps):
            a = self.derivative(state, force)
            b = self.derivative([state[i] + h / 2 * a[i] for i in axes], force)
            c = self.derivative([state[i] + h / 2 * b[i] for i in axes], force)
            d = self.derivative([state[i] + h * c[i] for i in axes], force)
            state = [state[i] + h / 6 * (a[i] + 2 * (b[i] + c[i]) + d[i]) for i in axes]
        return state
