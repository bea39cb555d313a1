"""The equations of motion for given weights, in few tensor operations. The batch comes last."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from nuqups.problem.arrays import eye

# Far from the data a fitted M may not stay positive, and a motion may run off. These bound both.
MIN_PIVOT, MAX_SPEED = 1e-3, 300.0
RUNGE_KUTTA = {  # by order: each stage's time and weight
    2: ((0.0, 0.0), (0.5, 1.0)),
    4: ((0.0, 1 / 6), (0.5, 1 / 3), (0.5, 1 / 3), (1.0, 1 / 6)),
}


class Stage(NamedTuple):
    """One evaluation of the equations."""

    acceleration: Tensor  # (n, B)
    equations: Tensor  # (n, n + 1, B): M, and beside it the other forces
    basis: Tensor  # (K, B)
    factors: Tensor  # (G - n, B): all but the accelerations

    @property
    def mass(self) -> Tensor:
        return self.equations[:, :-1]

    def products(self) -> Tensor:
        """(G K, B): each factor times each basis function."""
        factors = torch.cat([self.acceleration, self.factors])
        return (factors.unsqueeze(1) * self.basis).flatten(0, 1)

    def solve(self, forces: Tensor) -> Tensor:
        """M⁻¹ times (n, R, B) columns."""
        return _solved(torch.cat([self.mass, forces], 1)).unflatten(0, forces.shape[:2])


def _solved(equations: Tensor) -> Tensor:
    """(n R, B) from (n, n + R, B), by Gauss-Jordan: LAPACK is slow for so many tiny matrices."""
    rows = list(equations.unbind())
    size = len(rows)
    for pivot in range(size):
        own = rows[pivot] = rows[pivot] / rows[pivot][pivot].clamp_min(MIN_PIVOT)
        for other, row in enumerate(rows):
            if other != pivot:
                rows[other] = row.addcmul(row[pivot], own, value=-1)
    return torch.cat([row[size:] for row in rows])


class _Layout(NamedTuple):
    slopes: Tensor  # of the affine forms
    offsets: Tensor
    sizes: list[int]  # of their groups
    factor: Tensor  # (L,): of each term that is not 0
    function: Tensor  # (L,)
    weights: Tensor  # (n (n + 1), L): of those terms in the equations


@dataclass(frozen=True)
class Lagrangian:
    """Motions are (2n, B): the coordinates, then their velocities, in a `Dictionary`'s units."""

    forms: Tensor  # (rows, 2n + 1), from `Dictionary.affine_forms`
    forces: Tensor  # (n, G, K): the coefficient of each factor times each basis function
    friction_width: Tensor  # (n, 1)
    substeps: int
    order: int = 4

    @cached_property
    @torch.inference_mode(False)  # a gradient may need these later
    def _layout(self) -> _Layout:
        size, factors, functions = self.forces.shape
        products = (len(self.forms) - functions) // 2
        signs = eye(2 * size + 1, self.forms)[size:-1] / self.friction_width
        forms = torch.cat([self.forms, signs])
        # M is the basis times the factor 1, and the other forces move to the right side.
        weights = self.forces.new_zeros(size, size + 1, factors - size, functions)
        weights[:, :size, products - functions - 1] = self.forces[:, :size]
        weights[:, size] = -self.forces[:, size:]
        weights = weights.flatten(0, 1)
        factor, function = weights.any(0).nonzero().T.contiguous()
        sizes, weights = [functions, products, products, size], weights[:, factor, function]
        return _Layout(forms[:, :-1].contiguous(), forms[:, -1:], sizes, factor, function, weights)

    def stage(self, motion: Tensor, pushes: Tensor) -> Stage:
        slopes, offsets, sizes, factor, function, weights = self._layout
        functions, size = sizes[0], sizes[-1]
        phases, left, right, speeds = torch.addmm(offsets, slopes, motion).split_with_sizes(sizes)
        powers, products = (left * right).split_with_sizes([functions, sizes[1] - functions])
        basis = phases.cos() * powers
        factors = torch.cat([products, speeds.tanh(), pushes])
        terms = factors.index_select(0, factor) * basis.index_select(0, function)
        equations = weights.mm(terms).view(size, size + 1, -1)
        return Stage(_solved(equations).clamp(-MAX_SPEED, MAX_SPEED), equations, basis, factors)

    def single(self) -> "Lagrangian":
        """In single precision, which rounds far less than any sensor does."""
        forms, forces, width = (x.float() for x in (self.forms, self.forces, self.friction_width))
        return Lagrangian(forms, forces, width, self.substeps, self.order)

    def advance(self, motion: Tensor, pushes: Tensor) -> tuple[Tensor, list[Stage]]:
        """The motion one step later by Runge-Kutta, and its stages."""
        size, step, stages = self.forces.shape[0], 1 / self.substeps, []
        for _ in range(self.substeps):
            start = slope = motion
            for time, weight in RUNGE_KUTTA[self.order]:
                point = start.add(slope, alpha=time * step) if time else start
                stages.append(self.stage(point, pushes))
                slope = torch.cat([point[size:], stages[-1].acceleration])
                motion = motion.add(slope, alpha=weight * step) if weight else motion
        return torch.cat([motion[:size], motion[size:].clamp(-MAX_SPEED, MAX_SPEED)]), stages
