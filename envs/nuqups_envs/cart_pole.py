"""A uniform rod on a cart, with PILCO's constants (Deisenroth et al. 2015)."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nuqups_envs.swing_up import SwingUp
from nuqups_envs.system import System


class CartPole(System):
    """State: x, x_dot, theta, theta_dot. Theta is 0 upright and positive anticlockwise."""

    def __init__(
        self,
        dt: float = 0.05,
        noise: float = 0.01,
        start_sd: float = 0.01,
        reward: str = "angle",
        substep: float = 0.005,
        *,
        delay: int = 0,
        max_force: float = 10.0,
        cart_mass: float = 0.5,
        rod_mass: float = 0.5,
        length: float = 0.5,
        friction: float = 0.1,
        gravity: float = 9.82,
    ) -> None:
        super().__init__(4, max_force, dt, noise, substep, delay=delay)
        if reward not in ("angle", "tip"):
            raise ValueError(f"reward must be 'angle' or 'tip', not {reward!r}")
        self.start_sd, self.reward_kind = start_sd, reward
        self.cart_mass, self.rod_mass, self.length = cart_mass, rod_mass, length
        self.friction, self.gravity = friction, gravity
        self.steps_held = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        self.steps_held = 0
        return super().reset(seed=seed, options=options)

    def derivative(self, state: Sequence[float], force: float) -> Sequence[float]:
        _, speed, angle, spin = state
        sin, cos = math.sin(angle), math.cos(angle)
        rod, length, gravity = self.rod_mass, self.length, self.gravity
        push = force - self.friction * speed - rod * length / 2 * spin * spin * sin
        acceleration = (push + 0.75 * rod * gravity * sin * cos) / (
            self.cart_mass + rod - 0.75 * rod * cos * cos
        )
        return speed, acceleration, spin, 1.5 * (gravity * sin + acceleration * cos) / length

    def draw_start(self) -> np.ndarray:
        return self.np_random.normal([0.0, 0.0, math.pi, 0.0], self.start_sd)

    def reward(self) -> float:
        x, angle = self.state[0], math.remainder(self.state[2], math.tau)
        if self.reward_kind == "angle":
            return math.exp(-((angle / 3) ** 2) - x * x)
        distance = math.hypot(
            x - self.length * math.sin(angle), self.length * (1 - math.cos(angle))
        )
        return math.exp(-0.5 * (distance / 0.25) ** 2)

    def succeeded(self) -> bool:
        angle = math.remainder(self.state[2], math.tau)
        held = abs(self.state[0]) < 0.1 and abs(angle) < math.radians(10)
        self.steps_held = self.steps_held + 1 if held else 0
        return self.steps_held >= round(1 / self.dt)


class CartPoleAnywhere(SwingUp, CartPole):
    """The cart-pole from any angle, and moving. It takes `CartPole`'s arguments too."""

    upright = (2,)

    def __init__(self, deadline: float = 5.0, **constants: Any) -> None:
        super().__init__(**constants)
        self.deadline = deadline

    def draw_start(self) -> np.ndarray:
        reach = np.array([0.5, 1.5, math.pi, 4.0])
        return self.np_random.uniform(-reach, reach)
