"""A uniform rod on a cart, with PILCO's constants (Deisenroth et al. 2015)."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nuqups_envs.system import System

CART, ROD, LENGTH, FRICTION, GRAVITY = 0.5, 0.5, 0.5, 0.1, 9.82


class CartPole(System):
    """State: x, x_dot, theta, theta_dot. Theta is 0 upright and positive anticlockwise."""

    def __init__(
        self,
        dt: float = 0.05,
        noise: float = 0.01,
        start_sd: float = 0.01,
        reward: str = "angle",
        substep: float = 0.005,
    ) -> None:
        super().__init__(size=4, max_force=10.0, dt=dt, noise=noise, substep=substep)
        if reward not in ("angle", "tip"):
            raise ValueError(f"reward must be 'angle' or 'tip', not {reward!r}")
        self.start_sd, self.reward_kind = start_sd, reward
        self.steps_held = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        self.steps_held = 0
        return super().reset(seed=seed, options=options)

    def derivative(self, state: Sequence[float], force: float) -> Sequence[float]:
        _, speed, angle, spin = state
        sin, cos = math.sin(angle), math.cos(angle)
        push = force - FRICTION * speed - ROD * LENGTH / 2 * spin * spin * sin
        acceleration = (push + 0.75 * ROD * GRAVITY * sin * cos) / (
            CART + ROD - 0.75 * ROD * cos * cos
        )
        return speed, acceleration, spin, 1.5 * (GRAVITY * sin + acceleration * cos) / LENGTH

    def draw_start(self) -> np.ndarray:
        return self.np_random.normal([0.0, 0.0, math.pi, 0.0], self.start_sd)

    def reward(self) -> float:
        x, angle = self.state[0], math.remainder(self.state[2], math.tau)
        if self.reward_kind == "angle":
            return math.exp(-((angle / 3) ** 2) - x * x)
        distance = math.hypot(x - LENGTH * math.sin(angle), LENGTH * (1 - math.cos(angle)))
        return math.exp(-0.5 * (distance / 0.25) ** 2)

    def succeeded(self) -> bool:
        angle = math.remainder(self.state[2], math.tau)
        held = abs(self.state[0]) < 0.1 and abs(angle) < math.radians(10)
        self.steps_held = self.steps_held + 1 if held else 0
        return self.steps_held >= round(1 / self.dt)
