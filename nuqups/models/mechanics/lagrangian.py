"""The equations of motion for given weights, in few tensor operations. The batch comes last."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from nuqups.problem.arrays import eye

# Far from the data a fitted M may not stay positive, and a motion may run off. These bound both.
MIN_PIVOT, MAX_SPEED = 1e-3, 300.0
RK4 = (0.0, 1 / 6), (0.5, 1 / 3), (0.5, 1 / 3), (1.0, 1 / 6)  # each stage's time and weight


class Stage(NamedTuple):
    """One evaluation of the equations."""

    acceleration: Tensor  # (n, B)
    mass: Tensor  # (n, n, B)
    basis: Tensor  # (K, B)
    factors: Tensor  # (G - n, B): all but the accelerations

    def products(self) -> Tensor:
        """(G K, B): each factor times each basis function."""
        return (torch.cat([self.acceleration, self.factors]).unsqueeze(1) * self.basis).flatten(
            0, 1
        )


def solve(mass: Tensor, right: Tensor) -> Tensor:
    """M⁻¹ times (n, R, B) columns, by Gauss-Jordan: LAPACK is slow for so many tiny matrices."""
    size = len(mass)
    rows = torch.cat([mass, right], 1)
    for pivot, unit in enumerate(torch.eye(size, dtype=mass.dtype, device=mass.device)[..., None]):
        column, rest = rows[:, 0], rows[:, 1:]
        row = rest[pivot] / column[pivot].clamp_min(MIN_PIVOT)
        rows = torch.addcmul(rest, (unit - column).unsqueeze(1), row)
    return rows


@dataclass(frozen=True)
class Lagrangian:
    """Motions are (2n, B): the coordinates, then their velocities, in a `Dictionary`'s units."""

    forms: Tensor  # (rows, 2n + 1), from `Dictionary.affine_forms`
    forces: Tensor  # (n, G, K): the coefficient of each factor times each basis function
    friction_width: Tensor  # (n, 1)
    substeps: int

    @cached_property
    def _layout(self) -> tuple[Tensor, Tensor, list[int], Tensor]:
        size, _, functions = self.forces.shape
        products = (len(self.forms) - functions) // 2
        signs = eye(2 * size + 1, self.forms)[size:-1] / self.friction_width
        forms = torch.cat([self.forms, signs])
        # With the other forces moved to the right side, a solve gives the acceleration.
        sides = torch.cat([self.forces[:, :size], -self.forces[:, size:]], 1).flatten(0, 1)
        return (
            forms[:, :-1].contiguous(),
            forms[:, -1:],
            [functions, products, products, size],
            sides,
        )

    def stage(self, motion: Tensor, pushes: Tensor) -> Stage:
        slopes, offsets, sizes, sides = self._layout
        size, count, functions = len(self.forces), motion.shape[1], sizes[0]
        phases, left, right, speeds = torch.addmm(offsets, slopes, motion).split(sizes)
        products = left * right
        basis = phases.cos() * products[:functions]
        factors = torch.cat([products[functions:], speeds.tanh(), pushes])
        coefficients = sides.mm(basis).view(size, -1, count)
        mass, force = coefficients[:, :size], (coefficients[:, size:] * factors).sum(1, True)
        return Stage(
            solve(mass, force).squeeze(1).clamp(-MAX_SPEED, MAX_SPEED), mass, basis, factors
        )

    def advance(self, motion: Tensor, pushes: Tensor) -> tuple[Tensor, list[Stage]]:
        """The motion one step later by Runge-Kutta, and its stages."""
        size, step, stages = len(self.forces), 1 / self.substeps, []
        for _ in range(self.substeps):
            start = slope = motion
            for time, weight in RK4:
                point = start.add(slope, alpha=time * step) if time else start
                stages.append(self.stage(point, pushes))
                slope = torch.cat([point[size:], stages[-1].acceleration])
                motion = motion.add(slope, alpha=weight * step)
        return torch.cat([motion[:size], motion[size:].clamp(-MAX_SPEED, MAX_SPEED)]), stages
