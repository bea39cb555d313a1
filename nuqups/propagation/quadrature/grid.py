"""The lattice in one and two dimensions: every node of a box, with weights of degree 4."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from nuqups.closed_loop import ClosedLoop
from nuqups.problem.arrays import sobol
from nuqups.propagation.checked import CrossChecked
from nuqups.propagation.particles import ParticleObjective
from nuqups.propagation.quadrature.fixed import FixedNodes
from nuqups.propagation.quadrature.stencil import moment_weights
from nuqups.propagation.scenarios import Paths

POINTS = 5  # in a stencil, along each axis
SCOUTS, START_POINTS = 256, 8192
SPARE = 2  # times the volume that matters for the return
MISMATCH, MAX_GROSS_MASS = 0.02, 10.0  # of the scouts' return; the sum of absolute masses
MARGIN = 0.1  # of the scouted range, on each side


@dataclass(frozen=True)
class Axis:
    low: float
    spacing: float
    count: int
    periodic: bool

    def stencil(self, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        """Sorted, distinct node numbers and their weights, each (POINTS, N)."""
        place, variance = (mean - self.low) / self.spacing, variance / self.spacing**2
        with torch.no_grad():
            # A wide Gaussian takes longer strides: its variance is never cut to fit.
            stride = variance.sqrt().ceil().clamp_min(1)
            too_wide = stride > self.count // POINTS
            stride = stride.clamp_max(self.count // POINTS)
            middle = place.round()
            ranks = torch.arange(POINTS, dtype=torch.int32, device=mean.device) - POINTS // 2
            near = (
                middle % self.count if self.periodic else middle.clamp(-self.count, 2 * self.count)
            )
            numbers = near.int() + stride.int() * ranks.unsqueeze(-1)
            edge = (too_wide | (numbers[0] < 0) | (numbers[-1] >= self.count)).nonzero().squeeze(-1)
            # Stencils that cross an end wrap around, to stay distinct, and need sorting again.
            crossing = numbers[:, edge]
            numbers[:, edge], order = (crossing % self.count).sort(0)
        weights = moment_weights((place - middle) / stride, variance / stride**2, POINTS)
        if self.periodic:
            cut = torch.where(too_wide[edge], 1 / POINTS, weights[:, edge])
        else:
            cut = weights[:, edge] * ((crossing >= 0) & (crossing < self.count) & ~too_wide[edge])
            cut = cut / cut.sum(0).clamp_min(1)  # cutting off a negative weight must not make mass
        weights[:, edge] = cut.gather(0, order)
        return numbers, weights


class Grid(CrossChecked, FixedNodes):
    name, tolerated_errors = "the lattice", 2.0

    def __init__(self, loop: ClosedLoop, around: Tensor, budget: int, seed: int) -> None:
        with torch.no_grad():
            paths = ParticleObjective(loop, SCOUTS, seed).paths(around)
        self.seed, self.scouted = seed, paths.rewards.sum(0)
        if not self.scouted.isfinite().all():
            raise FloatingPointError("the reward is not finite on some predicted path")
        self.axes = _choose_axes(loop, paths, budget)
        ticks = [
            axis.low + axis.spacing * torch.arange(axis.count, device=loop.device).double()
            for axis in self.axes
        ]
        nodes = torch.cartesian_prod(*ticks).view(-1, loop.size)
        starts = loop.start.quantile(sobol(START_POINTS, loop.size, seed, loop.device))
        share = torch.full_like(starts[:, 0], 1 / START_POINTS)
        targets, values = self.columns(starts, torch.zeros_like(starts), share)
        start = torch.zeros_like(nodes[:, 0]).index_add(0, targets.flatten(), values.flatten())
        super().__init__(loop, nodes, start, POINTS**loop.size, around)

    def holds(self, around: Tensor) -> bool:
        """Whether these nodes can be trusted: on coarse ones, signed weights run wild."""
        value = self.solve(around).value
        sampled, error = self.scouted.mean(), self.scouted.std() / math.sqrt(SCOUTS)
        agrees = (value - sampled).abs() <= 3 * error + MISMATCH * sampled.abs()
        return bool(agrees and self.phi.masses.norm(1, dim=-1).max() < MAX_GROSS_MASS)

    def columns(self, mean: Tensor, variance: Tensor, mass: Tensor) -> tuple[Tensor, Tensor]:
        """The outer product of the axes' stencils."""
        values = mass.unsqueeze(0)
        targets = torch.zeros_like(values, dtype=torch.int32)
        for index, axis in enumerate(self.axes):
            numbers, weights = axis.stencil(mean[:, index], variance[:, index])
            targets = (targets.unsqueeze(1) * axis.count + numbers).flatten(0, 1)
            values = (values.unsqueeze(1) * weights).flatten(0, 1)
        return targets.T, values.T


@torch.no_grad()
def _choose_axes(loop: ClosedLoop, paths: Paths, budget: int) -> list[Axis]:
    """Cover all that sampled paths visit or, if some run far off, all with reward still to earn."""
    gains = paths.rewards - paths.rewards.min().clamp_max(0) * paths.alive[:-1]
    prospects = gains.flip(0).cumsum(0).flip(0)
    matters = prospects >= 1e-2 * prospects[0].mean()
    visited = torch.cat([paths.states[0], paths.states[1:][matters]])
    _, variances = loop.dynamics(paths.states[:-1][matters], paths.actions[matters])
    noise = variances.quantile(0.5, dim=0)  # torch 2.13's median misreads expanded tensors
    low, high = visited.aminmax(dim=0)
    lowest, highest = paths.states.flatten(0, 1).aminmax(dim=0)
    if (highest - lowest).prod() <= SPARE * (high - low).prod():
        low, high = lowest, highest
    margin = MARGIN * (high - low) + 3 * noise.sqrt() + 1e-9 * (1 + high.abs())
    lows, widths = (low - margin).tolist(), (high - low + 2 * margin).tolist()
    periodic = [e and w > math.tau for e, w in zip(loop.policy.embedded, widths, strict=True)]
    widths = [math.tau if p else w for p, w in zip(periodic, widths, strict=True)]
    count = int(budget ** (1 / loop.size) + 1e-9)
    return [
        Axis(-math.pi, math.tau / count, count, True)
        if p
        else Axis(a, w / (count - 1), count, False)
        for a, w, p in zip(lows, widths, periodic, strict=True)
    ]
