"""A short sum of products of atoms, with the uncertainty of its weights."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from nuqups.models.bayesian_prior import BayesianPrior, flat, tensors_to
from nuqups.models.polynomial.atoms import FAR, Atoms, Term, factor_table, products
from nuqups.models.prior import Prior
from nuqups.problem.arrays import eye
from nuqups.problem.window import Window


class _Terms(NamedTuple):
    factors: Tensor  # (degree, K)
    low: Tensor  # (K, 1)
    high: Tensor

    def __call__(self, atoms: Tensor) -> Tensor:
        values = products(atoms, self.factors)
        return values.clamp(self.low, self.high) if len(self.factors) > 1 else values


@dataclass(frozen=True)
class Polynomial(BayesianPrior):
    """The change of state is the terms times the weights, at the step's start or at its middle.

    The middle is found by one linearly implicit step and one correction, which is exact for a
    linear system, however stiff. Terms whose weights are all 0 only carry uncertainty.
    """

    atoms: Atoms
    terms: list[Term]
    bounds: Tensor  # (K,): far beyond the data a product levels off, so that nothing explodes
    weights: Tensor  # (K, D)
    roots: Tensor  # (D, K, R): of each output's posterior covariance
    implicit: Tensor | None = None  # (D, D): the inverse of I - J / 2 for a usual Jacobian J
    products: int = 0  # the most that each output was allowed
    multistep: bool = False  # whether it was fitted by its forecasts

    kind = "polynomial"

    @property
    def window(self) -> Window:
        return self.atoms.window

    @property
    def delay(self) -> int:
        return self.atoms.delay

    @property
    def rank(self) -> int:
        return len(self.roots) * self.roots.shape[-1]

    @property
    def noise_order(self) -> int:
        return 2 if self.window.changes else 1

    @property
    def midway(self) -> bool:
        return self.implicit is not None

    @property
    def most_products(self) -> int:
        """That any one output has."""
        return int(self.weights[len(self.atoms.linear) :].count_nonzero(0).max())

    @cached_property
    @torch.inference_mode(False)  # a gradient may need these later
    def all_terms(self) -> _Terms:
        bounds = self.bounds[:, None]
        return _Terms(factor_table(self.terms, bounds.device), -bounds, bounds)

    @cached_property
    @torch.inference_mode(False)
    def _live(self) -> tuple[_Terms, Tensor, Tensor]:
        """The terms that the mean needs, their (D, K) weights, and where a change leads."""
        rows = [0, *(self.weights[1:].any(1).nonzero().flatten() + 1).tolist()]
        bounds, size = self.bounds[rows, None], self.weights.shape[1]
        factors = factor_table([self.terms[row] for row in rows], bounds.device)
        weights = self.weights[rows].T.contiguous()
        count = len(self.window.space.states) + len(self.space.actions)
        return _Terms(factors, -bounds, bounds), weights, eye(count, weights, size) / 2

    def located(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor | None]:
        """The atoms where the terms are taken, and the (D, B) change that led there."""
        points = torch.cat([state, action], -1).T
        if self.implicit is None:
            return self.atoms(points), None
        terms, weights, halfway = self._live
        guess = self.implicit @ (weights @ terms(self.atoms(points)))
        return self.atoms(points.addmm(halfway, guess)), guess

    def corrected(self, change: Tensor, guess: Tensor | None) -> Tensor:
        """(B, D) from the (D, B) sum of the terms."""
        if guess is None or self.implicit is None:
            return change.T
        return guess.addmm(self.implicit, change - guess).T

    def flat_change(self, state: Tensor, action: Tensor) -> Tensor:
        (atoms, guess), (terms, weights, _) = self.located(state, action), self._live
        return self.corrected(weights @ terms(atoms), guess)

    def flat_moments(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        atoms, guess = self.located(state, action)
        values = self.all_terms(atoms)
        variance = (self.roots.mT @ values).square().sum(1)
        if self.implicit is not None:
            variance = self.implicit.square() @ variance
        return self.corrected(self.weights.T @ values, guess), variance.T

    def drawn(self, normal: Callable[[int], Tensor]) -> Prior:
        sds = normal(self.rank).unflatten(1, (-1, len(self.roots))).permute(2, 1, 0)
        return _Drawn(self, (self.weights + (self.roots @ sds).permute(2, 1, 0)).contiguous())

    def with_drift(self, variance: Tensor) -> "Polynomial":
        """With an unknown lasting offset of each step, of this (D,) variance."""
        column = torch.zeros_like(self.roots[..., :1])
        column[:, 0, 0] = variance.sqrt()
        return replace(self, roots=torch.cat([self.roots, column], -1))

    def state_dict(self) -> dict[str, Any]:
        atoms = {n: getattr(self.atoms, n) for n in ("delay", "shift", "scale", "speeds", "widths")}
        names = "terms", "bounds", "weights", "roots", "implicit", "products", "multistep"
        return {"atoms": atoms} | {name: getattr(self, name) for name in names}

    @classmethod
    def load(cls, window: Window, state: dict[str, Any], device: torch.device) -> "Polynomial":
        if "parts" in state:  # the linear mean of run folders up to format 2
            shift, scale, weights, roots = (part.to(device) for part in state["parts"])
            atoms = Atoms(window, state["delay"], shift, scale, [], shift[:0])
            return cls(atoms, atoms.linear, torch.full_like(shift, FAR), weights, roots)
        parts = tensors_to(state, device)
        return cls(Atoms(window, **tensors_to(parts.pop("atoms"), device)), **parts)


@dataclass(frozen=True)
class _Drawn(Prior):
    mean: Polynomial
    weights: Tensor  # (particles, K, D)

    def change(self, state: Tensor, action: Tensor) -> Tensor:
        atoms, guess = self.mean.located(*flat(state, action))
        values = self.mean.all_terms(atoms).T.unflatten(0, (-1, len(self.weights)))
        change = values.transpose(0, 1).contiguous().bmm(self.weights).transpose(0, 1).flatten(0, 1)
        return self.mean.corrected(change.T, guess).reshape(*state.shape[:-1], -1)
