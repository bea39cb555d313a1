"""A polynomial's terms and weights from its one-step errors: stepwise Bayesian regression."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from nuqups.models.noise import Spectrum, tamed
from nuqups.models.polynomial.atoms import FAR, Atoms, Term, factor_table, products
from nuqups.models.polynomial.mean import Polynomial
from nuqups.models.transitions import Transitions
from nuqups.problem.arrays import eye, jacobian_of
from nuqups.problem.task import Task
from nuqups.problem.window import Window

DEGREE = 4  # the most factors of a term
PRICE = 4.0  # nats that a term must gain, for each of its factors
ON_TRIAL = 3  # terms that need to earn their full price only once they are in
REWEIGHTINGS, SETTLED = 20, 0.01  # of the noise: the most, and the nats a value at which they stop
LEVELLING = 30.0  # times its largest value in the data, where a product levels off
UNSEEN = 0.05  # the variance of a mix of standardised terms that is no more than noise
LEFT_OUT = 0.1  # the prior sd of a term that was not chosen, as a share of a chosen one's


def fit_polynomial(
    task: Task, data: Transitions, window: Window, delay: int, most: int = 0, midway: bool = False
) -> Polynomial:
    """The terms, and the posterior of their weights.

    Args:
        most: The products that each output may have. With 0 it has all linear terms.
        midway: Whether the terms are taken at the middle of each step.
    """
    points = torch.cat([data.states, data.actions], -1)
    if midway:
        points[:, : data.changes.shape[1]] += data.changes / 2
    fit = _Regression(Atoms.of(task, data, window, delay), points, data)
    fit.select(most)
    mean = replace(fit.result(), products=most)
    return _implicit(mean, points) if midway else mean


@torch.inference_mode()
def linear_evidence(task: Task, data: Transitions, window: Window, delay: int) -> float:
    """Minus the log of the data's evidence under a linear model, for each value."""
    points = torch.cat([data.states, data.actions], -1)
    return _Regression(Atoms.of(task, data, window, delay), points, data).evidence()


class _Regression:
    """All outputs at once, by frequency. `chosen` (D, K) says which terms each one has."""

    @torch.inference_mode()
    def __init__(self, atoms: Atoms, points: Tensor, data: Transitions) -> None:
        self.atoms, self.values = atoms, atoms(points.T)
        self.spectrum = Spectrum(data.runs, 2 if atoms.window.changes else 1, points.device)
        self.size = data.changes.square().mean(0).sqrt() + 1e-100
        self.changes = data.changes / self.size
        self.targets = self.spectrum.transform(self.changes)
        self.noise = torch.full_like(self.targets, 0.01)
        self.levels: Tensor | None = None
        self.prior = torch.ones_like(self.size)[:, None]  # the variance of a weight
        self.waves: dict[Term, Tensor] = {}
        self.terms = atoms.linear
        self.chosen = self.prior.expand(-1, len(self.terms)) > 0
        self._solve()
        self.settle()

    def _raw(self, terms: list[Term]) -> Tensor:
        return products(self.values, factor_table(terms, self.values.device))

    def _columns(self, terms: list[Term]) -> Tensor:
        """(K, N), in frequency."""
        if new := [term for term in terms if term not in self.waves]:
            waves = self.spectrum.transform(self._raw(new).T).T.contiguous()
            self.waves.update(zip(new, waves, strict=True))
        return torch.stack([self.waves[term] for term in terms])

    def _solve(self, prior: Tensor | None = None) -> None:
        self.columns = self._columns(self.terms)
        self.weighted = self.columns * self.chosen[..., None] / self.noise.T.unsqueeze(1)
        precision = self.weighted @ self.columns.T * self.chosen.unsqueeze(1)
        diagonal = precision.diagonal(dim1=-2, dim2=-1)
        diagonal.mul_(1 + 1e-12).add_(1 / (self.prior if prior is None else prior))
        self.factor = torch.linalg.cholesky(precision)
        identity = eye(len(self.terms), precision)
        inverse = torch.linalg.solve_triangular(self.factor, identity, upper=False)
        self.roots = inverse.mT * self.chosen[..., None]
        pull = self.weighted @ self.targets.T.unsqueeze(-1)
        self.weights = (self.roots @ (self.roots.mT @ pull)).squeeze(-1)

    def settle(self) -> None:
        """Fit the noise and the weights in turn, from fresh levels: a faded one never returns."""
        self.levels, evidence = None, math.inf
        for _ in range(REWEIGHTINGS):
            self.reweigh()
            before, evidence = evidence, self.evidence()
            if abs(before - evidence) < SETTLED:
                break

    def reweigh(self) -> None:
        """Each frequency gets its own noise, and a wild error counts as a merely large one."""
        fitted = (self.weights @ self._raw(self.terms)).T
        self.targets = self.spectrum.transform(fitted + tamed(self.changes - fitted))
        # What the weights leave open counts as noise too, or few data would seem exact.
        power = self._errors().square() + (self.roots.mT @ self.columns).square().sum(1).T
        self.levels = self.spectrum.levels(power, self.levels, 10)
        self.noise = (self.spectrum.shapes @ self.levels).clamp_min(1e-10)
        self.prior = (self.weights.square().sum(1, True) / self.chosen.sum(1, True)).clamp_min(1)
        self._solve()

    def _errors(self) -> Tensor:
        return self.targets - (self.weights @ self.columns).T

    def _degrees(self, terms: list[Term]) -> Tensor:
        return self.size.new_tensor(list(map(len, terms)))

    def _include(self, terms: list[Term], chosen: Tensor) -> None:
        """Give each output those of these terms that a (D, C) mask says."""
        picks = [(output, terms[index]) for output, index in chosen.nonzero().tolist()]
        new = list(dict.fromkeys(term for _, term in picks if term not in self.terms))
        self.terms, self.chosen = (
            self.terms + new,
            torch.nn.functional.pad(self.chosen, (0, len(new))),
        )
        for output, term in picks:
            self.chosen[output, self.terms.index(term)] = True

    @torch.inference_mode()
    def select(self, most: int) -> None:
        """Add and drop terms in turn, with at most so many products for each output."""
        # What is missing passes for noise, which hides its worth. So the first terms come cheaply.
        for _ in range(min(most, ON_TRIAL)):
            if self.grow(most, PRICE / 4):
                self.settle()
        for _ in range(3 * most):
            if not (self.grow(most) or self.prune()):
                break
            self.settle()

    def grow(self, most: int, price: float = PRICE) -> bool:
        """Give each output the best term that is worth its price: a known one, times an atom."""
        recent, linear = self.atoms.recent, self.atoms.linear
        stems = [term for term in self.terms if len(term) < DEGREE and set(term) <= set(recent)]
        stems += [(atom, atom) for atom in recent]  # or a symmetric plant's cubes are out of reach
        grown = (tuple(sorted((*stem, atom))) for stem in stems for atom in recent)
        terms = list(dict.fromkeys([*self.terms, *grown]))
        columns = self._columns(terms)
        explained = (self.roots.mT @ self.weighted @ columns.T).square().sum(1)
        novel = (1 / self.noise.T @ columns.square().T - explained).clamp_min(0) + 1 / self.prior
        gains = 0.5 * ((self._errors() / self.noise).T @ columns.T).square() / novel
        gains = gains - price * self._degrees(terms)
        gains[:, : len(self.terms)][self.chosen] = -math.inf
        gains[self.chosen[:, len(linear) :].sum(1) >= most, len(linear) :] = -math.inf
        best = gains.argmax(1, keepdim=True)
        added = torch.zeros_like(gains).scatter(1, best, gains.gather(1, best)) > 0
        if added.any():
            self._include(terms, added)
            self._solve()
        return bool(added.any())

    def prune(self) -> bool:
        """Drop the terms that are not worth their price, the idlest first."""
        prices, before = PRICE * self._degrees(self.terms), self.chosen.sum()
        weights, covariance = self.weights, self.roots @ self.roots.mT
        outputs = torch.arange(len(weights), device=weights.device)
        while True:
            variances = covariance.diagonal(dim1=-2, dim2=-1).clamp_min(1e-300)
            worth = (0.5 * weights.square() / variances - prices).where(self.chosen, math.inf)
            least, idlest = worth.min(1)
            if not (idle := least < 0).any():
                self._solve()
                return bool(self.chosen.sum() < before)
            column = covariance[outputs, idlest] * idle[:, None]
            share = column / variances[outputs, idlest, None]
            weights = weights - share * weights[outputs, idlest, None]
            covariance = covariance - share[..., None] * column[:, None]
            self.chosen[outputs, idlest] = ~idle & self.chosen[outputs, idlest]

    def evidence(self) -> float:
        misfit = (self._errors().square() / self.noise + (self.noise * self.size**2).log()).sum()
        misfit = misfit + (self.weights.square() / self.prior + self.prior.log()).sum()
        total = 0.5 * misfit + self.factor.diagonal(dim1=-2, dim2=-1).log().sum()
        return total.nan_to_num(math.inf).item() / self.targets.numel()

    def result(self) -> Polynomial:
        """Its posterior also spans what the data cannot rule out, and so widens beyond them.

        Those terms are the linear ones, and each chosen term times one of its own factors.
        """
        weights, chosen, recent = self.weights, self.chosen, set(self.atoms.recent)
        self.chosen = chosen.clone()
        sources = [(k, atom) for k, term in enumerate(self.terms) for atom in set(term) & recent]
        higher = [tuple(sorted((*self.terms[k], atom))) for k, atom in sources]
        self._include(higher, chosen[:, [k for k, _ in sources]])
        self.chosen[:, : len(self.atoms.linear)] = True
        padding = 0, len(self.terms) - weights.shape[1]
        weights, chosen = (torch.nn.functional.pad(x, padding) for x in (weights, chosen))
        self._solve(self.prior.expand_as(weights).where(chosen, LEFT_OUT**2))
        axes = self.chosen.byte().argsort(dim=1, descending=True, stable=True)
        roots = self.roots.take_along_dim(axes[:, None, : self.chosen.sum(1).max()], -1)
        # An actuator's curve levels off where the data end. A parabola would turn its effect round.
        curves = chosen.any(0) & chosen.new_tensor(
            list(map(self.atoms.bends_an_action, self.terms))
        )
        bounds = self._raw(self.terms).abs().amax(1) * torch.where(curves, 1, LEVELLING)
        bounds = bounds.where(self._degrees(self.terms) > 1, FAR)
        size = self.size[:, None]
        return Polynomial(
            self.atoms, self.terms, bounds, (weights * size).T, roots * size[..., None]
        )


def with_unseen_directions(mean: Polynomial, data: Transitions) -> Polynomial:
    """As uncertain as its weights are large, in each mix of terms that only noise has moved."""
    count, size = len(mean.atoms.linear), mean.weights.norm(dim=0)
    values = mean.located(data.states, data.actions)[0][:count]
    variances, axes = torch.linalg.eigh(values @ values.T / len(data))
    unseen = torch.nn.functional.pad(
        axes[:, variances < UNSEEN], (0, 0, 0, len(mean.terms) - count)
    )
    return replace(mean, roots=torch.cat([mean.roots, unseen * size[:, None, None]], -1))


@torch.enable_grad()
def _implicit(mean: Polynomial, points: Tensor) -> Polynomial:
    size, count = mean.weights.shape[1], len(mean.space.actions)
    state, action = points[:, :-count].clone().requires_grad_(), points[:, -count:]
    slopes = jacobian_of(mean.flat_change(state, action), state).mean(0)[:, :size]
    return replace(mean, implicit=torch.linalg.inv(eye(size, slopes) - slopes / 2))
