"""The lattice above two dimensions: only the nodes that mass reaches, step by step.

Each step whitens its axes by the covariance of the state. Each Gaussian lands on the sub-lattice
whose spacing suits its own width, with three non-negative weights along each axis.
Light nodes and entries are thinned without bias, so no column ever holds 3^D entries.

The gradient moves the nodes and keeps the weights: a node follows the Gaussians that feed it, in
proportion to Φ. Weights that were thinned at random would give a far noisier one.
"""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from nuqups.problem.arrays import constant, sobol
from nuqups.propagation.base import ClosedLoop, Distribution, Objective
from nuqups.propagation.quadrature.thinning import thinned_columns
from nuqups.propagation.quadrature.transition import sparse_rows

FINEST = 2.0**-10  # spacing, in standard deviations of the whole distribution
MIN_REPLICATES, MAX_REPLICATES = 3, 32  # independent thinnings behind a reported return
TOLERANCE = 0.003  # for that return's relative standard error


class Reached(Objective):
    def __init__(self, loop: ClosedLoop, budget: int, seed: int) -> None:
        self.loop, self.budget, self.seed = loop, budget, seed
        levels = sobol(budget + 1, 3 * loop.size, seed, loop.device)
        starts, self.sensor_levels, self.thinning_levels = levels.chunk(3, -1)
        self.starts = loop.start.quantile(starts[:budget])
        # Random shifts make every step's use of the same points independent and unbiased.
        shifts = np.random.default_rng(seed).random((loop.task.steps, 2, loop.size))
        self.shifts = levels.new_tensor(shifts)

    def _steps(self, parameters: Tensor) -> Iterator[tuple[Tensor, Distribution]]:
        """Each step's expected reward and next distribution."""
        loop, law = self.loop, self.loop.policy.bind(parameters)
        nodes = self.starts
        mass = loop.task.survival(nodes) / len(nodes)
        for sensor_shift, thinning_shift in self.shifts:
            # Where nodes have merged, the spare budget goes to more sensor errors for each.
            copies = self.budget // len(nodes)
            nodes, mass = (
                nodes.repeat_interleave(copies, 0),
                mass.repeat_interleave(copies) / copies,
            )
            levels = ((self.sensor_levels[: len(nodes)] + sensor_shift) % 1).clamp_min(1e-12)
            action = law(nodes + loop.dynamics.sensor_sd * torch.special.ndtri(levels))
            mean, variance = loop.dynamics(nodes, action)
            earned = mass @ loop.reward.expected(mean, variance, action)
            levels = (self.thinning_levels + thinning_shift) % 1
            nodes, mass = self._push(mass, mean, (variance + 1e-300).sqrt(), levels)
            mass = mass * loop.task.survival(nodes) + 1e-100  # so that no mass is exactly 0
            yield earned, Distribution(nodes, mass)

    def _push(
        self, mass: Tensor, mean: Tensor, sd: Tensor, levels: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The next nodes and their masses."""
        with torch.no_grad():
            centre, axes, wrapped = self._frame(mass, mean, sd)
            whiten = torch.linalg.inv_ex(axes).inverse.tril()
            entries = thinned_columns(mass, (wrapped - centre) @ whiten.T, sd, whiten, levels)
            targets, order = _number(entries.places)
            # Φ: sorted by target, and by source within a target, as CSR asks.
            sources, targets = entries.sources[order], targets[order]
            count = int(targets[-1]) + 1
            offsets = torch.searchsorted(targets, torch.arange(count + 1, device=mass.device))
            values = entries.masses[order] / mass[sources]
            nodes = centre + entries.places[order[offsets[:-1]]] @ axes.T
        phi = sparse_rows(offsets, sources, values, len(mass))
        arrived = (phi @ mass.unsqueeze(-1)).squeeze(-1)
        if not mean.requires_grad:
            return nodes, arrived
        landing = mean[sources] + sd[sources] * entries.deviates[order]
        flow = (values * mass[sources]).unsqueeze(-1) * (landing - landing.detach())
        moved = torch.zeros_like(nodes).index_add(0, targets, flow) / arrived.detach().unsqueeze(-1)
        return nodes + moved, arrived

    def _frame(self, mass: Tensor, mean: Tensor, sd: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The lattice's origin, its lower-triangular axes, and the means on one turn."""
        share, periodic = mass / mass.sum(), self.loop.policy.embedded
        if any(periodic):
            heading = torch.atan2(share @ mean.sin(), share @ mean.cos())
            turns = ((mean - heading) / math.tau).round() * constant(periodic, mean)
            mean = mean - math.tau * turns
        centre = share @ mean
        covariance = ((mean - centre).T * share) @ (mean - centre)
        floor = 1e-9 * covariance.diagonal() + (1e-9 * centre).square() + 1e-60
        factor = torch.linalg.cholesky_ex(covariance + (share @ sd.square() + floor).diag()).L
        return centre, FINEST * factor, mean

    def __call__(self, parameters: Tensor) -> Tensor:
        return torch.stack([earned for earned, _ in self._steps(parameters)]).sum()

    @torch.no_grad()
    def distributions(self, parameters: Tensor) -> list[Distribution]:
        start = Distribution(self.starts, self.loop.task.survival(self.starts) / self.budget)
        return [start, *(distribution for _, distribution in self._steps(parameters))]

    @torch.no_grad()
    def report(self, parameters: Tensor) -> dict[str, float]:
        """Average independent thinnings until their spread says that the mean can be trusted."""
        returns: list[float] = []
        error = math.inf
        while len(returns) < MAX_REPLICATES:
            objective = Reached(self.loop, self.budget, self.seed + len(returns))
            steps = [(earned, len(d.weights)) for earned, d in objective._steps(parameters)]
            returns.append(float(sum(earned for earned, _ in steps)))
            if len(returns) >= MIN_REPLICATES:
                error = float(np.std(returns, ddof=1)) / math.sqrt(len(returns))
                # The fewer the replicates, the less their own spread can be believed.
                if error < TOLERANCE * abs(np.mean(returns)) * min(1, len(returns) / 12):
                    break
        return {
            "predicted_return": float(np.mean(returns)),
            "predicted_return_error": error,
            "nodes": sum(count for _, count in steps),
            "lost_mass": 0.0,  # this lattice has no edge, and thinning keeps the total
        }


def _number(places: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's rank among the distinct rows, and the stable order that sorts by it."""
    keys = places.new_zeros(len(places), dtype=torch.int64)
    # Two axes at a time: 2 x 20 bits for their places leave 23 for the rank so far.
    for pair in (places + 2**19).clamp(0, 2**20 - 1).long().split(2, -1):
        keys = (keys << 40) + (pair[:, 0] << 20) + pair[:, -1]
        keys = keys.unique(return_inverse=True)[1]
    return keys, keys.argsort(stable=True)
