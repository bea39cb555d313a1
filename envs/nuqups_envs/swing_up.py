"""What the swing-up rigs share: their test of success, and their reward."""

import math
from typing import Any

import numpy as np

from nuqups_envs.system import System

TOLERANCE = 0.2  # radians from upright
WIDTH = 1.5


def closeness(*gaps: float) -> float:
    """The Gaussian reward of some coordinates' distances from their targets."""
    return math.exp(-0.5 * (math.hypot(*gaps) / WIDTH) ** 2)


class SwingUp(System):
    """Succeeds if it has kept to its limits, and has been upright ever since the deadline."""

    upright: tuple[int, ...]  # the angles to hold at 0
    deadline: float  # seconds from the start

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        self.steps_left = round(self.deadline / self.dt)
        self.failed = False
        return super().reset(seed=seed, options=options)

    def tilts(self) -> list[float]:
        return [math.remainder(self.state[index], math.tau) for index in self.upright]

    def succeeded(self) -> bool:
        self.steps_left -= 1
        due = self.steps_left <= 0
        if self.fallen() or (due and max(map(abs, self.tilts())) > TOLERANCE):
            self.failed = True
        return due and not self.failed
