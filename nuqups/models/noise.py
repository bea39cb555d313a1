"""What part of a model's one-step errors is the sensor's, told apart by frequency.

A sensor's error enters successive changes with opposite signs, so it lies at high frequencies.
Weighing each frequency by its own noise keeps a fit unbiased even where a controller fed that
error back into the actions: it is the prediction-error method, with Whittle's likelihood.
"""

import math
from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor

from nuqups.models.transitions import runs_of

SMOOTH = 0.1  # the squared frequency below which a model's own errors have a flat spectrum


@lru_cache(maxsize=64)
def _sine_transform(length: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """The eigenvectors and eigenvalues of the covariance of white noise's differences."""
    ranks = torch.arange(1, length + 1, dtype=torch.float64, device=device)
    angles = ranks * math.pi / (length + 1)
    return (angles[:, None] * ranks).sin() * math.sqrt(2 / (length + 1)), 2 - 2 * angles.cos()


class Spectrum:
    """For rows in runs of `lengths`, whose sensor errors are differenced `order` times."""

    def __init__(self, lengths: Sequence[int], order: int, device: torch.device) -> None:
        self.lengths = runs_of(lengths)
        self.bases, squares = zip(*(_sine_transform(n, device) for n in self.lengths), strict=True)
        square = torch.cat(squares)
        # (N, 3): the sensor, white process noise, and what the model gets wrong.
        self.shapes = torch.stack([square**order, square**0, SMOOTH / (square + SMOOTH)], -1)

    def transform(self, rows: Tensor) -> Tensor:
        """(N, ...) from time to frequency, or back."""
        runs = zip(self.bases, rows.flatten(1).split(self.lengths), strict=True)
        return torch.cat([basis @ run for basis, run in runs]).view(rows.shape)

    def levels(self, power: Tensor, start: Tensor | None = None, rounds: int = 30) -> Tensor:
        """The likeliest (3, D) levels of the shapes, for (N, D) power at each frequency."""
        mean = power.mean(0) + 1e-100
        levels = mean / self.shapes.mean(0).unsqueeze(-1) / 3 if start is None else start
        for _ in range(rounds):
            precision = 1 / (self.shapes @ levels)
            ratio = self.shapes.T @ (power * precision * precision) / (self.shapes.T @ precision)
            levels = (levels * ratio).maximum(1e-6 * mean)
        return levels

    def without_sensor(self, errors: Tensor) -> tuple[Tensor, Tensor]:
        """(N, D) errors less the sensor's expected part, and the sensor's (D,) variance."""
        waves = self.transform(errors)
        levels = self.levels(waves.square())
        share = self.shapes[:, :1] * levels[0] / (self.shapes @ levels)
        return self.transform(waves * (1 - share)), levels[0]
