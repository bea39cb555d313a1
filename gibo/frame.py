"""Coordinates around the search's centre, in lengthscales."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

ROUNDING_LENGTHS, ROUNDING_RANGES = 0.25, 0.005


@dataclass(frozen=True)
class Frame:
    """A point is center + unbend(shear @ (lengths * offset)).

    A `bend` b maps a move m to (exp(b m) - 1) / b. For a log parameter that is a Box-Cox power of
    its ratio to the centre, which lets the GP expect less and less from a gain that nears 0.
    """

    center: Tensor
    lengths: Tensor
    shear: Tensor | None = None
    bend: Tensor | None = None  # 0 for a straight axis

    @cached_property
    def _unshear(self) -> Tensor:
        return torch.linalg.inv(self.shear)

    def bent(self, moves: Tensor) -> Tensor:
        if self.bend is None:
            return moves
        curved = (self.bend * moves.where(self.bend > 0, 0.0)).clamp_max(100).expm1()
        return (curved / self.bend.where(self.bend > 0, 1.0)).where(self.bend > 0, moves)

    def offsets(self, points: Tensor) -> Tensor:
        return self.from_moves(self.bent(points - self.center))

    def points(self, offsets: Tensor) -> Tensor:
        moves = self.moves(offsets)
        if self.bend is not None:
            moves = ((self.bend * moves).clamp_min(1e-15 - 1).log1p() / self.bend).where(
                self.bend > 0, moves
            )
        return self.center + moves

    def moves(self, offsets: Tensor) -> Tensor:
        """Along the bent axes."""
        moves = offsets * self.lengths
        return moves if self.shear is None else moves @ self.shear.T

    def from_moves(self, moves: Tensor) -> Tensor:
        return (moves if self.shear is None else moves @ self._unshear.T) / self.lengths

    def gradients(self, slopes: Tensor) -> Tensor:
        """Gradients (..., d) at the centre with respect to offsets, as with respect to points."""
        slopes = slopes / self.lengths
        return slopes if self.shear is None else slopes @ self._unshear

    @property
    def axis_lengths(self) -> Tensor:
        """The lengthscale along each parameter's own axis."""
        if self.shear is None:
            return self.lengths
        return 1 / (self._unshear / self.lengths[:, None]).norm(dim=0)

    def gaps(self, points: Tensor, point: Tensor) -> Tensor:
        """Below 1 for the `points` that may be `point` itself, as rounded by a rig."""
        slack = (ROUNDING_LENGTHS * self.axis_lengths).clamp_min(ROUNDING_RANGES)
        return ((points - point) / slack).norm(dim=-1)
