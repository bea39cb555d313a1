"""Maps from a policy's drive, which is any number, to a unit action in [-1, 1]."""

from abc import ABC, abstractmethod

import numpy as np
from torch import Tensor

from nuqups.problem.arrays import Array, library


class Squash(ABC):
    slope = 1.0  # at a drive of 0
    responsive = 0.9  # the unit action beyond which the drive has little effect

    @abstractmethod
    def __call__(self, drive: Array) -> Array: ...

    @abstractmethod
    def inverse(self, unit: np.ndarray) -> np.ndarray: ...

    def from_tanh(self, drive: Tensor) -> tuple[Tensor, Tensor]:
        """The drive that acts about as `drive` does under tanh, and its derivative."""
        return drive.tanh().asin() / self.slope, 1 / (self.slope * drive.cosh())


class Tanh(Squash):
    def __call__(self, drive: Array) -> Array:
        return library(drive).tanh(drive)

    def inverse(self, unit: np.ndarray) -> np.ndarray:
        return np.arctanh(unit.clip(-1 + 1e-12, 1 - 1e-12))

    def from_tanh(self, drive: Tensor) -> tuple[Tensor, Tensor]:
        return drive, drive.new_ones(())


class Clip(Squash):
    """The action's limits do the squashing."""

    responsive = np.inf

    def __call__(self, drive: Array) -> Array:
        return drive

    def inverse(self, unit: np.ndarray) -> np.ndarray:
        return unit


class Sine(Squash):
    """The paper's. Past a drive of π/2 it turns feedback round."""

    def __call__(self, drive: Array) -> Array:
        return library(drive).sin(drive)

    def inverse(self, unit: np.ndarray) -> np.ndarray:
        return np.arcsin(unit.clip(-1, 1))


class Sine98(Squash):
    """PILCO's: a sine with a flatter top."""

    slope = 1.5

    def __call__(self, drive: Array) -> Array:
        xp = library(drive)
        return (9 * xp.sin(drive) + xp.sin(3 * drive)) / 8

    def inverse(self, unit: np.ndarray) -> np.ndarray:
        return np.arcsin(2 * np.sin(np.arcsin(unit.clip(-1, 1)) / 3))


SQUASHES: dict[str, Squash] = {"sine": Sine(), "sine98": Sine98(), "tanh": Tanh(), "clip": Clip()}
