"""A car too weak to climb the hill directly, after Rasmussen and Kuss (2004)."""

import math
from collections.abc import Sequence

import numpy as np

from nuqups_envs.system import System

GRAVITY, TARGET = 9.81, 0.6


def slope(x: float) -> float:
    """Of the height x² + x for x < 0, else x / sqrt(1 + 5x²)."""
    return 2 * x + 1 if x < 0 else (1 + 5 * x * x) ** -1.5


class MountainCar(System):
    """State: position, velocity."""

    def __init__(self, noise: float = 0.01, substep: float = 0.01) -> None:
        super().__init__(size=2, max_force=4.0, dt=0.1, noise=noise, substep=substep)

    def derivative(self, state: Sequence[float], force: float) -> Sequence[float]:
        rise = slope(state[0])
        return state[1], force - GRAVITY * rise / math.sqrt(1 + rise * rise)

    def draw_start(self) -> np.ndarray:
        return self.np_random.uniform([-1.0, -0.1], [1.0, 0.1])

    def reward(self) -> float:
        position, velocity = self.state
        return math.exp(-0.5 * (((position - TARGET) / 0.25) ** 2 + velocity**2))

    def succeeded(self) -> bool:
        return bool(abs(self.state[0] - TARGET) < 0.1)
