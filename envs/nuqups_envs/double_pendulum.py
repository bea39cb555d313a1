"""Two uniform rods on a cart, with PILCO's constants (Deisenroth et al. 2015)."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nuqups_envs.swing_up import SwingUp, closeness
from nuqups_envs.system import System

FALL = 0.8


class CartDoublePendulum(System):
    """State: x, x_dot, theta1, theta1_dot, theta2, theta2_dot; absolute angles, 0 upright."""

    def __init__(
        self,
        noise: float = 0.001,
        start_sd: float = 0.01,
        substep: float = 0.005,
        *,
        dt: float = 0.1,
        delay: int = 0,
        max_force: float = 10.0,
        cart_mass: float = 0.5,
        rod_mass: float = 0.5,
        length: float = 0.6,
        friction: float = 0.1,
        gravity: float = 9.82,
    ) -> None:
        super().__init__(6, max_force, dt, noise, substep, delay=delay)
        self.start_sd = start_sd
        self.cart_mass, self.rod_mass, self.length = cart_mass, rod_mass, length
        self.friction, self.gravity = friction, gravity

    def derivative(self, state: Sequence[float], force: float) -> Sequence[float]:
        _, speed, inner, inner_spin, outer, outer_spin = state
        rod, length, gravity = self.rod_mass, self.length, self.gravity
        inner_lever, outer_lever = 1.5 * rod * length, 0.5 * rod * length
        inner_sin, outer_sin = math.sin(inner), math.sin(outer)
        coupling, bend = outer_lever * length, inner - outer
        # Lagrange's equations, with the symmetric mass matrix [[a, b, c], [b, d, e], [c, e, f]].
        a = self.cart_mass + 2 * rod
        b, c = -inner_lever * math.cos(inner), -outer_lever * math.cos(outer)
        d, e, f = 4 / 3 * rod * length**2, coupling * math.cos(bend), rod * length**2 / 3
        whirl = inner_lever * inner_spin**2 * inner_sin + outer_lever * outer_spin**2 * outer_sin
        p = force - self.friction * speed - whirl
        q = inner_lever * gravity * inner_sin - coupling * outer_spin**2 * math.sin(bend)
        r = outer_lever * gravity * outer_sin + coupling * inner_spin**2 * math.sin(bend)
        # Eliminate the cart, then solve for the two rods.
        d, e, f, q, r = d - b * b / a, e - b * c / a, f - c * c / a, q - b * p / a, r - c * p / a
        first, second = (q * f - r * e) / (d * f - e * e), (r * d - q * e) / (d * f - e * e)
        return speed, (p - b * first - c * second) / a, inner_spin, first, outer_spin, second

    def draw_start(self) -> np.ndarray:
        return self.np_random.normal(0.0, self.start_sd, 6)

    def reward(self) -> float:
        x, _, inner, _, outer, _ = self.state
        across = x - self.length * (math.sin(inner) + math.sin(outer))
        below = self.length * (2 - math.cos(inner) - math.cos(outer))
        return math.exp(-0.5 * (across**2 + below**2) / 0.25**2)

    def fallen(self) -> bool:
        return bool(max(abs(self.state[2]), abs(self.state[4])) > FALL)

    def succeeded(self) -> bool:
        return not self.fallen()


class DoubleSwingUp(SwingUp, CartDoublePendulum):
    """Both rods start hanging, and nothing ends it. It takes its parent's arguments too."""

    upright = (2, 4)

    def __init__(self, deadline: float = 3.5, **constants: Any) -> None:
        defaults: dict[str, Any] = {"dt": 0.05, "noise": 0.005, "max_force": 20.0}
        super().__init__(**defaults | constants)
        self.deadline = deadline

    def draw_start(self) -> np.ndarray:
        return self.np_random.normal([0.0, 0.0, math.pi, 0.0, math.pi, 0.0], self.start_sd)

    def reward(self) -> float:
        return closeness(self.state[0], *self.tilts())

    def fallen(self) -> bool:
        return False
