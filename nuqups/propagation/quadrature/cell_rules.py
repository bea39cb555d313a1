"""Quadrature rules for one cell. A rule is a function from the dimension to a `CellRule`."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from nuqups.errors import require, require_count

MAX_CELL_NODES = 20_000


@dataclass(frozen=True)
class CellRule:
    """Averages every polynomial of total degree up to `degree` over [-1, 1]^n exactly."""

    nodes: np.ndarray  # (K, n)
    weights: np.ndarray  # (K,), positive, with sum 1
    degree: int

    def __post_init__(self) -> None:
        for name in ("nodes", "weights"):
            object.__setattr__(self, name, np.asarray(getattr(self, name), dtype=np.float64))
        require(
            self.nodes.ndim == 2 and self.weights.shape == self.nodes.shape[:1],
            f"a cell rule needs (K, n) nodes and (K,) weights, not {self.nodes.shape} "
            f"and {self.weights.shape}",
        )
        require((abs(self.nodes) <= 1).all(), "a cell rule's nodes must lie in [-1, 1]^n")
        require((self.weights > 0).all(), "a cell rule's weights must be positive")
        require_count("a cell rule's degree", self.degree, least=0)
        total = self.weights.sum()
        require(abs(total - 1) < 1e-9, f"a cell rule's weights must sum to 1, not {total:.10g}")
        for degree in range(1, self.degree + 1):
            require(
                self._is_exact(degree),
                f"the cell rule declares degree {self.degree}, but has only {degree - 1}",
            )

    def _is_exact(self, degree: int) -> bool:
        """A power of a linear form in general position holds every monomial of that degree."""
        slopes = np.random.default_rng(0).uniform(0.5, 1, self.nodes.shape[1])
        slopes /= np.linalg.norm(slopes)
        moments = [1.0] + [0.0] * degree  # of the form's first few terms, summed
        for slope in slopes:
            moments = [
                sum(
                    math.comb(n, k) * moments[n - k] * slope**k / (k + 1)
                    for k in range(0, n + 1, 2)
                )
                for n in range(degree + 1)
            ]
        powers = (self.nodes @ slopes) ** degree
        return abs(self.weights @ powers - moments[-1]) <= 1e-9 * (self.weights @ abs(powers))


def gauss_legendre(size: int, order: int | None = None) -> CellRule:
    """The product of Gauss-Legendre rules with `order` nodes along each axis."""
    if order is None:
        order = 5 if size <= 2 else 2  # the paper's, where a cell can afford it
    require_count("rule.order", order)
    require(
        order**size <= MAX_CELL_NODES and order <= 100,
        f"rule.order={order} in {size} dimensions is past the limit of 100 nodes along an axis "
        f"and {MAX_CELL_NODES} in a cell",
    )
    nodes, weights = np.polynomial.legendre.leggauss(order)
    ranks = np.array(list(itertools.product(range(order), repeat=size)))
    return CellRule(nodes[ranks], (weights / 2)[ranks].prod(1), 2 * order - 1)


def stroud_cn_3_1(size: int) -> CellRule:
    """Stroud's CN:3-1: 2n nodes of equal weight."""
    k = np.arange(1, 2 * size + 1)
    nodes = np.empty((2 * size, size))
    for r in range(size // 2):
        angle = (2 * r + 1) * k * math.pi / size
        nodes[:, 2 * r : 2 * r + 2] = math.sqrt(2 / 3) * np.stack([np.cos(angle), np.sin(angle)], 1)
    if size % 2:
        nodes[:, -1] = (-1.0) ** k / math.sqrt(3)
    return CellRule(nodes, np.full(2 * size, 1 / (2 * size)), 3)
