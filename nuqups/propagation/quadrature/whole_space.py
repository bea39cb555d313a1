"""A lattice over a box of the whole state space, and its Φ as one sparse tensor.

A point is spread over the D + 1 corners of its simplex in Kuhn's triangulation. Those weights are
never negative and keep the point's mean, and their number grows only linearly with D.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from nuqups.propagation.quadrature.transition import sparse_rows


@dataclass(frozen=True)
class WholeSpace:
    """Nodes at `low + spacing * whole numbers`, numbered with the last axis running fastest."""

    low: Tensor  # (D,)
    spacing: Tensor  # (D,)
    counts: tuple[int, ...]
    periodic: tuple[bool, ...]  # the axis is a whole turn

    @classmethod
    def over(
        cls, low: Tensor, high: Tensor, counts: tuple[int, ...], periodic: tuple[bool, ...]
    ) -> "WholeSpace":
        """The box from `low` to `high`, moved by under half a spacing to make 0 a node."""
        turning, sizes = low.new_tensor(periodic) > 0, low.new_tensor(counts)
        spacing = torch.where(turning, math.tau / sizes, (high - low) / (sizes - 1))
        below = torch.where(turning, (sizes / 2).floor(), (-low / spacing).round())
        return cls(-below * spacing, spacing, counts, periodic)

    def __len__(self) -> int:
        return math.prod(self.counts)

    @cached_property
    def nodes(self) -> Tensor:
        ticks = [torch.arange(count, device=self.low.device) for count in self.counts]
        places = torch.stack(torch.meshgrid(*ticks, indexing="ij"), -1).view(len(self), -1)
        return self.low + self.spacing * places

    def contains(self, points: Tensor) -> Tensor:
        place, counts = (points - self.low) / self.spacing, points.new_tensor(self.counts)
        turning = points.new_tensor(self.periodic) > 0
        return (turning | ((place >= 0) & (place <= counts - 1))).all(-1)

    def corners(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """(B, D + 1) node numbers and weights. A point outside the box counts as on its edge."""
        counts, turning = points.new_tensor(self.counts), points.new_tensor(self.periodic) > 0
        strides = counts.flip(0).cumprod(0).flip(0) / counts
        place = ((points - self.low) / self.spacing).nan_to_num(0.0, 0.0, 0.0)
        place = torch.where(turning, place % counts, place.clamp_min(0).minimum(counts - 1))
        cell = place.floor().minimum(counts - 2 + turning.to(counts))
        onward = torch.where(cell == counts - 1, strides * (1 - counts), strides)
        shares, order = (place - cell).sort(-1, descending=True)
        moves = torch.cat([(cell @ strides).unsqueeze(-1), onward.gather(-1, order)], -1)
        ones = torch.ones_like(shares[:, :1])
        return moves.cumsum(-1).int(), -shares.diff(prepend=ones, append=0 * ones)

    def interpolate(self, values: Tensor, points: Tensor) -> Tensor:
        """(N,) values on the nodes, at (B, D) points."""
        numbers, weights = self.corners(points)
        return (values[numbers] * weights).sum(-1)

    def rows(self, points: Tensor, mass: Tensor) -> tuple[Tensor, Tensor]:
        """What `matrix` needs for (B, D) points, whose weights sum to (B,) `mass`."""
        numbers, weights = self.corners(points)
        numbers, order = numbers.sort(-1)
        return numbers, (weights.gather(-1, order) * mass.unsqueeze(-1)).float()

    def matrix(self, numbers: Tensor, weights: Tensor) -> Tensor:
        """Φᵀ in float32: it takes values on the nodes to their expectations at the points."""
        return sparse_rows(numbers, weights, len(self))
