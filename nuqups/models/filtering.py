"""A Kalman filter over a window, so that a forecast need not start from noisy readings."""

from dataclasses import dataclass

import torch
from torch import Tensor

from nuqups.problem.arrays import eye
from nuqups.problem.window import Window

LEAD = 30  # readings before a forecast that its start is filtered from


def window_maps(window: Window, like: Tensor) -> tuple[Tensor, Tensor]:
    """The next window's slopes in the present one (Z, Z), and in the next state (Z, D)."""
    sizes = [len(window.space.states), len(window.system.actions), len(window.system.states)]
    unit = eye(sum(sizes), like)  # of 1, which no angle wraps
    copied, _, entered = window.advance(*unit.split(sizes, 1)).T.split(sizes, 1)
    return copied, entered


@dataclass(frozen=True)
class Filter:
    """Its gains are those of the model's mean slopes. The variances may have a batch shape."""

    window: Window
    slopes: Tensor  # (D, Z): of the next state
    process: Tensor  # (..., D)
    sensor: Tensor  # (..., D)

    def maps(self) -> tuple[Tensor, Tensor]:
        """The next window's slopes in the present one, and in the process noise."""
        copied, entered = window_maps(self.window, self.slopes)
        return copied + entered @ self.slopes, entered

    def unfiltered(self, sensor: Tensor) -> Tensor:
        """The covariance of a window of readings, for these (..., D) variances of theirs."""
        copied, entered = window_maps(self.window, self.slopes)
        covariance = newest = entered @ sensor.diag_embed() @ entered.T
        for _ in range(self.window.changes):
            covariance = copied @ covariance @ copied.T + newest
        return covariance

    def gains(self, steps: int) -> Tensor:
        """(steps, ..., Z, D), from a window of readings on."""
        (transition, entered), size = self.maps(), len(self.slopes)
        process, sensor = entered @ self.process.diag_embed() @ entered.T, self.sensor.diag_embed()
        covariance, gains = self.unfiltered(self.sensor), []
        for _ in range(steps):
            covariance = transition @ covariance @ transition.T + process
            seen = covariance[..., :size, :]
            gains.append(torch.linalg.solve_ex(seen[..., :size] + sensor, seen)[0].mT)
            covariance = covariance - gains[-1] @ seen
            covariance = (covariance + covariance.mT) / 2
        return torch.stack(gains).nan_to_num(0.0, 0.0, 0.0)
