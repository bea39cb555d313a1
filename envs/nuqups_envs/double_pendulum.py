"""Two uniform rods on a cart, with PILCO's constants (Deisenroth et al. 2015)."""

import math
from collections.abc import Sequence

import numpy as np

from nuqups_envs.system import System

CART, ROD, LENGTH, FRICTION, GRAVITY = 0.5, 0.5, 0.6, 0.1, 9.82
FALL = 0.8


class CartDoublePendulum(System):
    """State: x, x_dot, theta1, theta1_dot, theta2, theta2_dot; absolute angles, 0 upright."""

    def __init__(
        self, noise: float = 0.001, start_sd: float = 0.01, substep: float = 0.005
    ) -> None:
        super().__init__(size=6, max_force=10.0, dt=0.1, noise=noise, substep=substep)
        self.start_sd = start_sd

    def derivative(self, state: Sequence[float], force: float) -> Sequence[float]:
        _, speed, inner, inner_spin, outer, outer_spin = state
        inner_lever, outer_lever = 1.5 * ROD * LENGTH, 0.5 * ROD * LENGTH
        inner_sin, outer_sin = math.sin(inner), math.sin(outer)
        coupling, bend = outer_lever * LENGTH, inner - outer
        # Lagrange's equations, with the symmetric mass matrix [[a, b, c], [b, d, e], [c, e, f]].
        a, b, c = CART + 2 * ROD, -inner_lever * math.cos(inner), -outer_lever * math.cos(outer)
        d, e, f = 4 / 3 * ROD * LENGTH**2, coupling * math.cos(bend), ROD * LENGTH**2 / 3
        whirl = inner_lever * inner_spin**2 * inner_sin + outer_lever * outer_spin**2 * outer_sin
        p = force - FRICTION * speed - whirl
        q = inner_lever * GRAVITY * inner_sin - coupling * outer_spin**2 * math.sin(bend)
        r = outer_lever * GRAVITY * outer_sin + coupling * inner_spin**2 * math.sin(bend)
        # Eliminate the cart, then solve for the two rods.
        d, e, f, q, r = d - b * b / a, e - b * c / a, f - c * c / a, q - b * p / a, r - c * p / a
        first, second = (q * f - r * e) / (d * f - e * e), (r * d - q * e) / (d * f - e * e)
        return speed, (p - b * first - c * second) / a, inner_spin, first, outer_spin, second

    def draw_start(self) -> np.ndarray:
        return self.np_random.normal(0.0, self.start_sd, 6)

    def reward(self) -> float:
        x, _, inner, _, outer, _ = self.state
        across = x - LENGTH * (math.sin(inner) + math.sin(outer))
        below = LENGTH * (2 - math.cos(inner) - math.cos(outer))
        return math.exp(-0.5 * (across**2 + below**2) / 0.25**2)

    def fallen(self) -> bool:
        return bool(max(abs(self.state[2]), abs(self.state[4])) > FALL)

    def succeeded(self) -> bool:
        return not self.fallen()
