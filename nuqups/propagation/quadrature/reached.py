"""The lattice above two dimensions: stratified particles that land on its nodes. It builds no Φ.

Each step whitens its axes by the covariance of the state. Each Gaussian lands on the sub-lattice
whose spacing suits its own width, with three non-negative weights along each axis.
The mass travels in a fixed number of equal particles, and a node holds as many as land on it. So
no column ever has 3^D entries, no array changes its size, and a GPU never waits for the host.

The gradient moves the nodes and keeps the weights: a node follows the mean of the Gaussians that
feed it. Weights that were thinned at random would give a far noisier one.
"""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from nuqups.closed_loop import ClosedLoop
from nuqups.problem.arrays import constant, sobol
from nuqups.propagation.base import Distribution, Objective
from nuqups.propagation.quadrature.thinning import allot, land

FINEST = 2.0**-10  # spacing, in standard deviations of the whole distribution
REPLICATES, PRECISE = 3, 0.003  # independent thinnings behind a report, unless one is this good


class Reached(Objective):
    def __init__(self, loop: ClosedLoop, budget: int, seed: int) -> None:
        self.loop, self.budget, self.seed = loop, budget, seed
        levels = sobol(budget, 3 * loop.size, seed, loop.device)
        self.starts = loop.start.quantile(levels[:, : loop.size])
        # Random shifts make every step's use of the same points independent and unbiased.
        draws = np.random.default_rng(seed).random((loop.task.steps, 1, 2 * loop.size + 1))
        shifts, self.offsets = levels.new_tensor(draws).split(2 * loop.size, -1)
        sensor, landing = ((levels[:, loop.size :] + shifts) % 1).chunk(2, -1)
        self.sensor = loop.dynamics.sensor_sd * torch.special.ndtri(sensor.clamp_min(1e-12))
        self.levels = landing.mT.contiguous()

    def _steps(self, parameters: Tensor) -> Iterator[tuple[Tensor, Distribution, Tensor]]:
        """Each step's reward for each particle, its next particles, and the node number of each."""
        loop, law = self.loop, self.loop.policy.bind(parameters)
        states = self.starts
        mass = loop.task.survival(states) / len(states)
        for sensor, offset, levels in zip(self.sensor, self.offsets, self.levels, strict=True):
            action, mean, variance = loop.step(law, states, sensor)
            earned = mass * loop.reward.expected(mean, variance, action)
            if loop.task.limits:  # only then do the particles become unequal
                sources, mass = allot(mass, offset[0])
                mean, variance = mean[sources], variance[sources]
            states, mass, numbers = self._push(mass, mean, (variance + 1e-300).sqrt(), levels)
            if loop.task.limits:
                mass = mass * loop.task.survival(states) + 1e-100  # so that no mass is exactly 0
            yield earned, Distribution(states, mass), numbers

    def _push(
        self, mass: Tensor, mean: Tensor, sd: Tensor, levels: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The next states, masses and node numbers of equal particles, sorted by node."""
        with torch.no_grad():
            centre, axes, wrapped = self._frame(mean, sd)
            whiten = torch.linalg.inv_ex(axes).inverse.tril()
            places, deviates = land(whiten @ (wrapped - centre).T, sd.T, whiten, levels)
            numbers, order = _number(places)
            states = torch.addmm(centre, places.T, axes.T).index_select(0, order)
        if not mean.requires_grad:
            return states, mass, numbers
        landing = mean.addcmul(sd, deviates.T)
        # Every particle on a node takes the mean of their moves, and of their masses.
        own = torch.column_stack([landing - landing.detach(), mass, torch.ones_like(mass)])
        sums = torch.zeros_like(own).index_add(0, numbers, own.index_select(0, order))
        shared = sums.index_select(0, numbers)
        shared = shared / shared[:, -1:].detach()
        return states + shared[:, :-2], shared[:, -2], numbers

    def _frame(self, mean: Tensor, sd: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The lattice's origin, its lower-triangular axes, and the means on one turn."""
        periodic = self.loop.policy.embedded
        if any(periodic):
            heading = torch.atan2(mean.sin().sum(0), mean.cos().sum(0))
            turns = ((mean - heading) / math.tau).round() * constant(periodic, mean)
            mean = mean - math.tau * turns
        centre = mean.mean(0)
        gaps = mean - centre
        covariance = gaps.T @ gaps / len(mean)
        floor = 1e-9 * covariance.diagonal() + (1e-9 * centre).square() + 1e-60
        factor = torch.linalg.cholesky_ex(covariance + (sd.square().mean(0) + floor).diag()).L
        return centre, FINEST * factor, mean

    def __call__(self, parameters: Tensor) -> Tensor:
        return torch.stack([earned for earned, *_ in self._steps(parameters)]).sum()

    @torch.no_grad()
    def distributions(self, parameters: Tensor) -> list[Distribution]:
        start = Distribution(self.starts, self.loop.task.survival(self.starts) / self.budget)
        return [start, *(particles for _, particles, _ in self._steps(parameters))]

    @torch.no_grad()
    def report(self, parameters: Tensor) -> dict[str, float]:
        """The mean of independent thinnings, whose spread gives its error."""
        earned, _, numbers = zip(*self._steps(parameters), strict=True)
        rewards = torch.stack(earned)
        returns = [rewards.sum().item()]
        # At worst the particles are independent, and their steps' errors all add up.
        error = rewards.std(1).sum().item() * math.sqrt(self.budget)
        if not error <= PRECISE * abs(returns[0]):
            for replicate in range(1, REPLICATES):
                objective = Reached(self.loop, self.budget, self.seed + replicate)
                earned, _, numbers = zip(*objective._steps(parameters), strict=True)
                returns.append(torch.stack(earned).sum().item())
            error = float(np.std(returns, ddof=1)) / math.sqrt(REPLICATES)
        return {
            "predicted_return": float(np.mean(returns)),
            "predicted_return_error": error,
            "nodes": int(sum(ranks[-1] + 1 for ranks in numbers)),
            "lost_mass": 0.0,  # this lattice has no edge, and thinning keeps the total
        }


def _number(places: Tensor) -> tuple[Tensor, Tensor]:
    """Sorted (D, B) places' ranks among the distinct ones, and the order that sorts them."""
    keys = places.new_zeros(places.shape[1], dtype=torch.int64)
    ranks = order = keys
    # Two axes at a time: 2 x 20 bits for their places leave 23 for the rank so far.
    for pair in (places + 2**19).clamp(0, 2**20 - 1).long().split(2):
        keys = keys.scatter(0, order, ranks)
        ordered, order = ((keys << 40) + (pair[0] << 20) + pair[-1]).sort(stable=True)
        ranks = (ordered.diff(prepend=ordered[:1]) > 0).cumsum(0)
    return ranks, order
