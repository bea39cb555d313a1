"""Nodes of unequal mass that crowd towards failure, with a sparse Φ for each step.

Two things move them there. Their noise comes from a mixture of shifted Gaussians, and their masses
make up for that: importance sampling. And they are split and merged by an importance function,
which finds what the shifts miss. Neither changes any expectation.
"""

import numpy as np
import torch
from torch import Tensor

from nuqups.closed_loop import ClosedLoop
from nuqups.problem.arrays import constant
from nuqups.propagation.failure.paths import Passages, margin, noise_sizes, starts, step_noise
from nuqups.propagation.quadrature.thinning import allot
from nuqups.propagation.quadrature.transition import sparse_rows

UNSHIFTED = 0.3  # the mixture's weight on the model's own noise, against 1 for all the shifts
CROWDING = 0.6  # at 1, each way to fail would have the same weight, however many shifts show it
PAUSE = 2  # steps between resamplings
SHARES = 0.6, 0.25, 0.15  # of the nodes: as the mixture has them, at unusual states, near a limit
BLIND_SHARES = 0.1, 0.8, 0.1  # the same, without any shift
TEMPER = 0.8  # at 1, each tenfold rarer part of a tail would get as many nodes
FAR = 15.0  # a Mahalanobis distance beyond which all states are equally unusual
FREEDOM = 30.0  # of the Student-t fit, which keeps falling paths out of the covariance
TINY = 1e-100  # so that no mass is exactly 0


class Splitting:
    """One pass over the steps. `shifts` are (K, Z) means for a path's noise."""

    def __init__(
        self,
        loop: ClosedLoop,
        parameters: Tensor,
        shifts: Tensor,
        count: int,
        rng: np.random.Generator,
    ) -> None:
        self.loop, self.rng = loop, rng
        self.shares = constant(SHARES if len(shifts) else BLIND_SHARES, shifts)
        crowds = (-0.5 * torch.cdist(shifts, shifts).square()).exp().sum(-1)
        weights = torch.nn.functional.normalize(crowds**-CROWDING, 1, 0)
        weights = torch.cat([weights.new_full((1,), UNSHIFTED), weights])
        first, *later = torch.nn.functional.pad(shifts, (0, 0, 1, 0)).split(noise_sizes(loop), -1)
        # For each node: the mixture's weights times its likelihood ratios for the noise so far.
        self.likelihoods = weights.expand(count, -1)
        self.distances, self.chance = shifts.new_zeros(count), shifts.new_zeros(())
        noise, ratios = self._draw(first)
        self.mass, self.noise, self.states = ratios / count, [noise], [starts(loop, noise)]
        self.phis: list[Tensor] = []  # each takes the nodes' masses to those of the next nodes
        self.failed: list[Tensor] = []  # the masses that pass a limit in each step
        law, recent = loop.law(parameters), noise[:, :0]
        kept = (1 + loop.window.depth) * later[0].shape[-1]  # a copied reading keeps its error
        unmoved = torch.arange(count, device=loop.device), 1.0
        for step, shift in enumerate(later):
            sources, shares = self._resample() if step % PAUSE == PAUSE - 1 else unmoved
            noise, ratios = self._draw(shift)
            phi = sparse_rows(sources.int().unsqueeze(-1), (shares * ratios).unsqueeze(-1), count)
            states, recent = self.states[-1][sources], torch.cat([recent[sources], noise], -1)
            recent = recent[:, -kept:]
            sensor, process = (x[-1] for x in step_noise(loop, recent))
            _, mean, variance = loop.step(law, states, sensor)
            self._arrive(phi, states, mean.addcmul(variance.sqrt(), process))
            self.noise.append(noise)

    def _arrive(self, phi: Tensor, before: Tensor, states: Tensor) -> None:
        """Move the mass, and take out what has passed a limit."""
        self.margins = margin(self.loop, states)
        mass, beyond = phi @ self.mass, self.margins < 0
        self.phis.append(phi)
        self.states.append(states.where(~beyond.unsqueeze(-1), before))
        self.failed.append(mass * beyond)
        self.mass, self.chance = mass.masked_fill(beyond, TINY), self.chance + self.failed[-1].sum()

    def _draw(self, shifts: Tensor) -> tuple[Tensor, Tensor]:
        """The next values of each node's noise given those so far, and their likelihood ratios."""
        ends = self.likelihoods.cumsum(-1)
        marks = ends[:, -1:] * ends.new_tensor(self.rng.random((len(ends), 1)))
        noise = shifts[torch.searchsorted(ends, marks)[:, 0]]
        noise += noise.new_tensor(self.rng.standard_normal(noise.shape))
        exponents = torch.addmm(shifts.square().sum(-1), noise, shifts.T, beta=-0.5)
        self.likelihoods = self.likelihoods * exponents.exp_()
        return noise, ends[:, -1] / self.likelihoods.sum(-1)

    def _resample(self) -> tuple[Tensor, Tensor]:
        """Each new node's source, drawn by mass times importance, and its share of that mass."""
        mass = self.mass
        distances = _mahalanobis(self.states[-1], mass / (1 + self.distances**2 / FREEDOM) ** 2)
        order, far = distances.argsort(descending=True), mass @ (distances > FAR).to(mass)
        # A tail far lighter than the failures so far needs no more nodes.
        unusual = (_tails(mass, order).maximum(far) + 1e-5 + 0.3 * self.chance) ** -TEMPER
        near = (_tails(mass, self.margins.argsort()) + 1e-7 + 0.03 * self.chance) ** -TEMPER
        parts = torch.stack([self.likelihoods.sum(-1), unusual, near])
        weighted = mass * ((self.shares / (parts @ mass)) @ parts)
        sources, each = allot(weighted[order], self.rng.random())
        sources = order[sources]
        self.likelihoods, self.distances = self.likelihoods[sources], distances[sources]
        return sources, each / weighted[sources]

    def passages(self, count: int) -> Passages:
        """Failing paths, drawn by their mass and traced back to their starts."""
        drawn = allot(torch.cat(self.failed), self.rng.random(), count)[0]
        steps, ends = drawn // len(self.mass), drawn % len(self.mass)
        nodes, noise, states = ends, [], []
        for step in reversed(range(len(self.phis))):
            nodes = ends.where(steps == step, nodes)
            noise.append(self.noise[step + 1][nodes])
            nodes = self.phis[step].col_indices()[nodes]
            states.append(self.states[step][nodes])
        noise.append(self.noise[0][nodes])
        return Passages(torch.cat(noise[::-1], -1), torch.stack(states[::-1]), steps)


def _mahalanobis(states: Tensor, weights: Tensor) -> Tensor:
    weights = weights / weights.sum()
    gaps = states - weights @ states
    covariance = (gaps.T * weights) @ gaps
    root = torch.linalg.cholesky_ex(covariance + (1e-6 * covariance.diagonal() + 1e-30).diag()).L
    whitened = torch.linalg.solve_triangular(root.T, gaps, upper=True, left=False)
    return whitened.norm(dim=-1).nan_to_num(0.0, FAR)


def _tails(mass: Tensor, order: Tensor) -> Tensor:
    """The mass of each node and of all before it in this order."""
    return mass.scatter(0, order, mass[order].cumsum(0))
