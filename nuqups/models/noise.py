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

SMOOTH = 0.1  # the squared frequency below which a model's own errors have a flat spectrum
WILD = 8.0  # times the size that nine in ten errors keep within


def tamed(errors: Tensor) -> Tensor:
    """(N, D) errors with the wild ones cut short. A knock is no noise of every step."""
    most = WILD * errors[:: 1 + len(errors) // 10_000].abs().quantile(0.9, dim=0)
    return errors.clamp(-most, most)


@lru_cache(maxsize=64)
def _sine_transform(length: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """The eigenvectors and eigenvalues of the covariance of white noise's differences."""
    ranks = torch.arange(1, length + 1, dtype=torch.float64, device=device)
    angles = ranks * math.pi / (length + 1)
    return (angles[:, None] * ranks).sin() * math.sqrt(2 / (length + 1)), 2 - 2 * angles.cos()


def likeliest_levels(
    shapes: Tensor,
    power: Tensor,
    levels: Tensor,
    rounds: int,
    weights: Tensor | float = 1.0,
    least: Tensor | float = 1e-250,
) -> Tensor:
    """(C, D) levels, from these on, for which (N, C) shapes sum to the variance of (N, D) power."""
    weighted = shapes.T * weights
    for _ in range(rounds):
        precision = 1 / (shapes @ levels)
        ratio = weighted @ (power * precision * precision) / (weighted @ precision)
        levels = (levels * ratio).clamp_min(least)
    return levels


class Spectrum:
    """For rows in runs of `lengths`, whose sensor errors are differenced up to `order` times."""

    def __init__(self, lengths: Sequence[int], order: int, device: torch.device) -> None:
        self.order = order
        self.lengths = list(lengths)
        self.bases, squares = zip(*(_sine_transform(n, device) for n in self.lengths), strict=True)
        square = torch.cat(squares)
        # The sensor's shapes, then white process noise, and what the model gets wrong.
        powers = [square**power for power in range(order, -1, -1)]
        self.shapes = torch.stack([*powers, SMOOTH / (square + SMOOTH)], -1)

    def transform(self, rows: Tensor) -> Tensor:
        """(N, ...) from time to frequency, or back."""
        runs = zip(self.bases, rows.flatten(1).split(self.lengths), strict=True)
        return torch.cat([basis @ run for basis, run in runs]).view(rows.shape)

    def levels(self, power: Tensor, start: Tensor | None = None, rounds: int = 30) -> Tensor:
        """The likeliest (shapes, D) levels of the shapes, for (N, D) power at each frequency."""
        mean = power.mean(0) + 1e-100
        levels = mean / self.shapes.mean(0).unsqueeze(-1) / 3 if start is None else start
        return likeliest_levels(self.shapes, power, levels, rounds, least=1e-6 * mean)

    def without_sensor(self, errors: Tensor) -> tuple[Tensor, Tensor]:
        """(N, D) errors less the sensor's expected part, and the sensor's (D,) variance."""
        waves = self.transform(errors)
        levels = self.levels(waves.square())
        share = self.shapes[:, : self.order] @ levels[: self.order] / (self.shapes @ levels)
        # Each differencing multiplies the power at the highest frequency by 4.
        variance = sum(levels[rank] / 4**rank for rank in range(self.order))
        return self.transform(waves * (1 - share)), variance + 0 * levels[0]
