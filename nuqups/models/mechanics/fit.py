"""Sparse Bayesian weights for the dictionary, from the error of each step's prediction."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nuqups.models.mechanics.coordinates import Coordinates
from nuqups.models.mechanics.dictionary import PLANAR, Dictionary, Term
from nuqups.models.mechanics.lagrangian import Lagrangian, Stage
from nuqups.models.mechanics.mean import Mechanism
from nuqups.models.noise import Spectrum
from nuqups.models.transitions import Transitions
from nuqups.problem.arrays import eye, spread
from nuqups.problem.task import Task
from nuqups.problem.window import Window


@dataclass(frozen=True)
class Tuning:
    rows: int = 900  # The most that a fit uses.
    unpruned: int = 30  # Gauss-Newton steps at most, before any term is pruned.
    settled: float = 0.3  # The gain in log evidence at which they stop.
    iterations: int = 30  # And while terms are pruned.
    # Each pair is for hardly any data, and for as many values as there are terms.
    decay: tuple[float, float] = 0.15, 0.5  # A prior sd's factor for each order of its function.
    price: tuple[float, float] = 1.0, 5.0  # A term must explain this many times what chance would.
    lopsided: float = 0.1  # The prior sd of a planar link's sine terms, beside its cosine terms.
    widening: float = 2.5  # Of the posterior, which pruning leaves too narrow far from the data.
    rank: int = 20  # The most axes of the posterior that predictions keep.
    dead: float = 1e-3  # A term is dropped once its prior sd is this share of its first one,
    sure: float = 6.0  # unless it is this many sds from 0: gravity may be slight beside a push.
    outlier: float = 3.0  # Errors beyond this many times the usual one count less and less.
    friction_width: float = 0.05  # Dry friction's first width, as a share of the usual speed.
    turn: float = 0.6  # The most radians that an angle moves in one substep of the integration.
    force: float = 0.55  # Where a step usually changes a speed by more than this, two are taken.
    coarsening: float = 0.3  # Of a prediction's sd: what fewer substeps may change in the end,
    faster: float = 1.5  # at this many times the seen speeds.


TUNING = Tuning()
EXACT = 1e-4  # of a usual speed: no prediction is taken to be better


class Fitted(NamedTuple):
    mechanism: Mechanism
    surprise: float  # minus the log of the data's evidence, for each value
    error: float  # the mean log of the errors' sd


def fit_mechanism(
    task: Task, data: Transitions, window: Window, delay: int = 0, family: str = "general"
) -> Fitted:
    data = data.kept(data.sample(window.space, TUNING.rows))
    fit = _Fit(Coordinates.of(task, data, window, delay), data, family)
    for iteration in range(TUNING.unpruned):
        gain = fit.improve()
        if iteration >= 8 and gain < TUNING.settled:
            break
        if iteration % 3 == 2:
            fit.retime()
    fit.pin_masses()
    for iteration in range(TUNING.iterations):
        gain = fit.improve()
        if not fit.prune() and gain < TUNING.settled:
            break
        if iteration == 5:
            fit.retime()
    # Pruning chose the terms that remain, and each choice had its price.
    choices = 0.5 * len(fit.values) * math.log(len(fit.dictionary.terms))
    error = (fit.noise * fit.coordinates.fitted_units.abs().T).log().mean().item()
    return Fitted(fit.result(), (fit.surprise + choices) / fit.noise.numel(), error)


class _Fit:
    """The parameters are the live terms' weights, then the logarithms of the friction widths."""

    def __init__(self, coordinates: Coordinates, data: Transitions, family: str) -> None:
        self.coordinates, self.data, size = coordinates, data, coordinates.size
        self.spectrum = Spectrum(data.runs, 1 if coordinates.measured else 2, data.states.device)
        self.levels: Tensor | None = None
        self.surprise = math.inf  # minus the log of the evidence
        self.posterior_power: Tensor | float = 0.0
        is_angle = tuple(coordinates.window.space.is_angle[i] for i in coordinates.columns[:size])
        angles, moves = data.states.new_tensor(is_angle) > 0, coordinates.units[:size, 0]
        place, velocity = coordinates.motion(data.states).chunk(2)
        turn = (velocity.abs().amax(1) * moves.abs() * angles).max().item()
        self.substeps = min(max(math.ceil(turn / TUNING.turn), 1), 3)
        units = torch.where(angles, moves, 0.5 / spread(place.T))
        pushes = len(coordinates.lags) * data.actions.shape[1]
        self.dictionary = Dictionary(is_angle, tuple(units.tolist()), pushes, family)
        self._tabulate()

        speed_up = data.changes[:, coordinates.fitted_columns].T / coordinates.fitted_units
        speed_up = speed_up if coordinates.measured else speed_up - velocity
        force = speed_up.square().mean().sqrt().clamp(0.02, 2.0).item()
        self.substeps = (
            max(self.substeps, 1 + (force > TUNING.force)) if coordinates.measured else 1
        )
        plenty = min(1.0, size * len(data) / len(self.dictionary.terms)) ** 3
        self.decay, self.price = (a + plenty * (b - a) for a, b in (TUNING.decay, TUNING.price))
        priors = [self._prior(term, force) for term in self.dictionary.terms]
        priors += [(math.log(TUNING.friction_width), 1.0, False)] * size
        self.mean, self.first_sd, prunable = data.states.new_tensor(priors).T
        self.values, self.sd, self.prunable = self.mean.clone(), self.first_sd, prunable > 0

    def _tabulate(self) -> None:
        """`Dictionary.forces` for all terms, as the entries of one sparse table."""
        dictionary, states = self.dictionary, self.data.states
        entries = [
            (number, *place, value)
            for number, term in enumerate(dictionary.terms)
            for place, value in dictionary.forces(term).items()
        ]
        table = states.new_tensor(entries)
        self.term, self.row, self.factor, self.function = table[:, :4].long().T
        self.coefficient = table[:, 4]
        self.functions = list(range(len(dictionary.basis)))
        self.forms = states.new_tensor(dictionary.affine_forms(self.functions))

    def _prior(self, term: Term, force: float) -> tuple[float, float, bool]:
        """A weight's mean and sd, and whether it may be pruned. `force` is a usual one."""
        function, units = self.dictionary.basis[term.function], self.dictionary.units
        mass, potential = self.decay**function.order, self.decay ** (function.order - 1)
        if self.dictionary.family in PLANAR:  # all its terms are to be expected
            mass = potential = TUNING.lopsided if function.sine else 1.0
        if term.kind == "mass":
            if term.row == term.column and not term.function:
                return 1.0, 2.0 if term.row else 1e-6, False
            return 0.0, mass, True
        if term.kind == "potential":
            moved = [abs(unit) for i, unit in enumerate(units) if function.k[i]]
            moved += [units[i] for i in function.powers]
            return 0.0, 2 * force * potential / max(moved), True
        return 0.0, force * (2.0 if term.kind == "push" else self.decay), True

    def _system(self, values: Tensor, substeps: int = 0) -> Lagrangian:
        size, substeps = self.dictionary.size, substeps or self.substeps
        forces = values.new_zeros(size, self.dictionary.factors, len(self.functions))
        place = self.row, self.factor, self.function
        forces.index_put_(place, self.coefficient * values[self.term], accumulate=True)
        # Friction can at most stop a motion within a substep, or the integration would chatter.
        signs = 2 * size + len(self.dictionary.pairs) + 1
        slowing = forces[:, signs:, 0].diagonal() / forces[..., 0].diagonal()
        width = values[-size:].exp().maximum(slowing.abs() / (1.5 * substeps))
        return Lagrangian(self.forms, forces, width.unsqueeze(-1), substeps)

    def _errors(self, system: Lagrangian) -> tuple[Tensor, list[Stage]]:
        own, data = self.coordinates, self.data
        change, stages = own.step(system, data.states, data.actions)
        missed = data.changes[:, own.fitted_columns].T - change[-own.size :]
        return (missed / own.fitted_units).T, stages

    def _jacobian(self, system: Lagrangian, stages: list[Stage]) -> Tensor:
        """(N, n, P) slopes of the predictions: -M⁻¹ times the regressor, each a mean of stages."""
        size, count = self.dictionary.size, len(self.values)
        products = torch.stack([stage.products() for stage in stages]).mean(0)
        picked = products[self.factor * len(self.functions) + self.function]
        regressor = picked.new_zeros(size * count, len(self.data))
        regressor.index_add_(0, self.row * count + self.term, self.coefficient[:, None] * picked)
        regressor, first = regressor.view(size, count, -1), len(self.dictionary.pairs)
        speeds = torch.stack([stage.factors[first : first + size] for stage in stages])
        speeds = speeds / system.friction_width
        friction = system.forces[:, 2 * size + first + 1 :, 0].diagonal().unsqueeze(-1)
        widening = -friction * (speeds * (1 - speeds.tanh().square())).mean(0)
        regressor[:, -size:] = torch.diag_embed(widening.T).permute(1, 2, 0)
        equations = torch.stack([stage.equations for stage in stages]).mean(0)
        return -stages[0]._replace(equations=equations).solve(regressor).permute(2, 0, 1)

    def improve(self) -> float:
        """One Gauss-Newton step, and what it gained in log posterior or log evidence."""
        system, transform = self._system(self.values), self.spectrum.transform
        errors, stages = self._errors(system)
        usual = errors.abs().quantile(0.8, dim=0) + EXACT
        trust = 1 / (errors / (TUNING.outlier * usual)).square().amax(-1, True).clamp_min(1)
        waves = transform(trust * errors)
        self.levels = self.spectrum.levels(waves.square() + self.posterior_power, self.levels, 8)
        self.noise = noise = (self.spectrum.shapes @ self.levels + EXACT**2).sqrt()
        slopes = transform(trust.unsqueeze(-1) * self._jacobian(system, stages)) * self.sd
        design = (slopes / noise.unsqueeze(-1)).flatten(0, 1)
        precision = design.T @ design
        precision.diagonal().mul_(1 + 1e-11).add_(1)
        factor = torch.linalg.cholesky(precision)
        root = torch.linalg.solve_triangular(factor, eye(len(factor), factor), upper=False)
        # What the weights leave open counts as noise too, or few data would seem exact.
        self.posterior_power = (slopes @ root.T).square().sum(-1)
        self.root = self.sd.unsqueeze(-1) * root.T
        pull = design.T @ (waves / noise).flatten() - (self.values - self.mean) / self.sd
        step = self.root @ (root @ pull)

        def misfit(values: Tensor, errors: Tensor) -> float:
            strayed = ((values - self.mean) / self.sd).square().sum()
            return 0.5 * ((transform(trust * errors) / noise).square().sum() + strayed).item()

        before = misfit(self.values, errors)
        spreads = (noise * self.coordinates.fitted_units.abs().T / trust).log().sum()
        surprise = before + (spreads + factor.diagonal().log().sum()).item()
        # The noise takes many more steps to settle than the weights do.
        gain, self.surprise = self.surprise - surprise, surprise
        for share in (1.0, 0.5, 0.2, 0.05, 0.01):
            values = self.values + share * step
            errors, stages = self._errors(self._system(values))
            if (after := misfit(values, errors)) < before and _positive(stages[0].mass):
                self.values = values
                return max(before - after, gain)
        return gain

    def pin_masses(self) -> None:
        """A body that hardly acts on the others has no scale, and pruning would shrink it away."""
        terms = self.dictionary.terms
        own = [i for i, t in enumerate(terms) if t == Term("mass", t.row, t.row, 0) and t.row]
        self.mean, self.sd = self.mean.clone(), self.sd.clone()
        self.mean[own], self.sd[own] = self.values[own], 0.1 * self.values[own].abs() + 1e-3

    def prune(self) -> bool:
        """MacKay's relevance update, with a price on each term. True while terms still fade."""
        variance = self.root.square().sum(-1)
        determined = (1 - variance / self.sd.square()).clamp_min(1e-12)
        sd = self.values.abs() / (self.price * determined).sqrt()
        sd = torch.where(self.prunable, sd.minimum(30 * self.first_sd), self.sd)
        kept = sd > TUNING.dead * self.first_sd
        kept |= ~self.prunable | (self.values.square() > TUNING.sure**2 * variance)
        fading = bool((sd < 0.9 * self.sd).any())
        self.values, self.mean, self.sd = self.values[kept], self.mean[kept], sd[kept]
        self.first_sd, self.prunable = self.first_sd[kept], self.prunable[kept]
        self.root, entries = self.root[kept], kept[self.term]
        self.term = (kept.cumsum(0) - 1)[self.term[entries]]
        self.row, self.factor = self.row[entries], self.factor[entries]
        self.coefficient = self.coefficient[entries]
        used, self.function = self.function[entries].unique(return_inverse=True)
        if len(used) < len(self.functions):
            self.functions = [self.functions[index] for index in used.tolist()]
            self.forms = self.forms.new_tensor(self.dictionary.affine_forms(self.functions))
        return fading

    def retime(self) -> None:
        """Correct the time step, whose first guess took each step's acceleration as constant."""
        own, data = self.coordinates, self.data
        if not own.measured:
            return
        change = replace(own, lead=None).step(self._system(self.values), data.states, data.actions)
        predicted, sped = change[0].chunk(2)
        moved = data.changes[:, own.columns[: own.size]].T
        # What each has beyond the predicted move tells of Euler steps.
        missed, other = (x - _multiple(x, predicted) * predicted for x in (moved, sped))
        lead = _multiple(missed, other)
        lead = lead * ((missed - lead * other).norm(dim=1) < 0.5 * missed.norm(dim=1))[:, None]
        units = own.units.clone()
        units[own.size :] /= _multiple(moved - lead * sped, predicted).clamp(0.9, 1.1)
        self.coordinates = replace(own, units=units, lead=lead if lead.any() else None)

    def result(self) -> Mechanism:
        system = self._system(self.values)
        root = self.values.new_zeros(*system.forces.shape, self.root.shape[1])
        entries = TUNING.widening * self.coefficient.unsqueeze(-1) * self.root[self.term]
        root.index_put_((self.row, self.factor, self.function), entries, accumulate=True)
        whole = Mechanism(self.coordinates, system, root.flatten(1, 2).mT, self.dictionary.family)
        probes = self._probes()
        return self._coarsest(self._leading(whole, probes), probes)

    def _probes(self) -> list[Tensor]:
        """States and actions mixed from the seen ones."""
        rng, data = np.random.default_rng(0), self.data
        both = torch.cat([data.states, data.actions], -1)
        rows = torch.as_tensor(
            rng.integers(len(data), size=(200, both.shape[1])), device=both.device
        )
        return both.gather(0, rows).split([data.states.shape[1], data.actions.shape[1]], -1)

    def _coarsest(self, fine: Mechanism, probes: list[Tensor]) -> Mechanism:
        """With the cheapest integration that changes its predictions far less than their sd."""
        own, (states, actions) = self.coordinates, probes
        if not own.measured:
            return fine
        states[:, own.columns[own.size :]] *= TUNING.faster
        change, uncertain = (x[:, own.fitted_columns] for x in fine(states, actions))
        noisy = uncertain + (self.noise * own.fitted_units.T).square().mean(0)
        # The midpoint rule is for short steps, where noise hides an error that adds up.
        options = [(replace(self._system(self.values, 1), order=2), uncertain)]
        options += [(self._system(self.values, count), noisy) for count in range(1, self.substeps)]
        for system, variance in options:
            coarse = replace(fine, system=system)
            moved = coarse.change(states, actions)[:, own.fitted_columns] - change
            if (moved.square() / variance).mean(0).max() < TUNING.coarsening**2:
                return coarse
        return fine

    def _leading(self, whole: Mechanism, probes: list[Tensor]) -> Mechanism:
        """With only the posterior's axes that matter most."""
        moves = whole.deviations(*probes).mT.flatten(0, 1).nan_to_num(0.0)
        moves = torch.nn.functional.normalize(moves, dim=-1, eps=1e-100)
        axes = torch.linalg.eigh(moves.T @ moves).eigenvectors[:, -TUNING.rank :]
        root = whole.root if whole.rank <= TUNING.rank else axes.T @ whole.root
        return replace(whole, root=root.contiguous())


def _multiple(rows: Tensor, of: Tensor) -> Tensor:
    """(n, 1), by least squares."""
    return (rows * of).sum(1, True) / (of.square().sum(1, True) + 1e-300)


def _positive(mass: Tensor) -> bool:
    return not torch.linalg.cholesky_ex(mass.permute(2, 0, 1)).info.any()
