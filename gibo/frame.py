"""Coordinates around the search's centre, in lengthscales."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

# A rig may round the point that it was given: by so many lengthscales, or this share of a range.
ROUNDING_LENGTHS, ROUNDING_RANGES = 0.25, 0.005


@dataclass(frozen=True)
class Frame:
    """A point is center + lengths * (shear @ offset)."""

    center: Tensor
    lengths: Tensor
    shear: Tensor | None = None

    @cached_property
    def _unshear(self) -> Tensor:
        return torch.linalg.inv(self.shear)

    def offsets(self, points: Tensor) -> Tensor:
        return self.from_moves(points - self.center)

    def points(self, offsets: Tensor) -> Tensor:
        return self.center + self.moves(offsets)

    def moves(self, offsets: Tensor) -> Tensor:
        return (offsets if self.shear is None else offsets @ self.shear.T) * self.lengths

    def from_moves(self, moves: Tensor) -> Tensor:
        moves = moves / self.lengths
        return moves if self.shear is None else moves @ self._unshear.T

    def gradients(self, slopes: Tensor) -> Tensor:
        """Gradients (..., d) with respect to offsets, as with respect to points."""
        return (slopes if self.shear is None else slopes @ self._unshear) / self.lengths

    @property
    def axis_lengths(self) -> Tensor:
        """The lengthscale along each parameter's own axis."""
        if self.shear is None:
            return self.lengths
        return self.lengths / self._unshear.norm(dim=0)

    def gaps(self, points: Tensor, point: Tensor) -> Tensor:
        """Below 1 for the `points` that may be `point` itself, as rounded by a rig."""
        slack = (ROUNDING_LENGTHS * self.axis_lengths).clamp_min(ROUNDING_RANGES)
        return ((points - point) / slack).norm(dim=-1)
