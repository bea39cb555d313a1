"""Every term that a mechanism's equations of motion may have. Nothing here is of one system.

    M(q) a + Coriolis(M; q, v) + ∇V(q) + D v + C tanh(v / v₀) - B u - c = 0

Each entry of M, and V, is a weighted sum of one basis. So the left side is linear in the weights,
and each weight multiplies products of a basis function and a factor, such as v₁v₂ or u.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

ORDER = 2  # the highest of a basis function
# Families of terms. Rigid links in a plane need few, and which depends on how their angles count.
PLANAR = "absolute", "relative"


class Function(NamedTuple):
    """cos(k·q), or with `sine` sin(k·q), times the coordinates in `powers`."""

    k: tuple[int, ...]
    sine: bool
    powers: tuple[int, ...]

    @property
    def order(self) -> int:
        return min(sum(map(abs, self.k)) + len(self.powers), ORDER)


class Term(NamedTuple):
    kind: str  # mass, potential, damping, friction, push or offset
    row: int
    column: int
    function: int


@dataclass(frozen=True)
class Dictionary:
    """Coordinates count in their typical move in a step, and time in steps.

    The factors are, in order: accelerations, products of velocities, velocities, 1, the
    velocities' smoothed signs, and the pushes.
    """

    is_angle: tuple[bool, ...]
    units: tuple[float, ...]  # radians for an angle; for any other, shares of its range
    pushes: int
    family: str = "general"  # or one of PLANAR

    @property
    def size(self) -> int:
        return len(self.is_angle)

    @cached_property
    def basis(self) -> list[Function]:
        """Whole-number vectors k cover absolute and relative angles alike."""
        lengths = [i for i, angle in enumerate(self.is_angle) if not angle]
        found = []
        for k in self._wave_vectors():
            for degree in range(max(ORDER - sum(map(abs, k)), 0) + 1):
                for powers in itertools.combinations_with_replacement(lengths, degree):
                    found += [Function(k, sine, powers) for sine in (False, True)[: 1 + any(k)]]
        return sorted(found, key=lambda function: function.order)

    def _wave_vectors(self) -> Iterator[tuple[int, ...]]:
        choices = [range(-ORDER, ORDER + 1) if angle else (0,) for angle in self.is_angle]
        for k in itertools.product(*choices):
            chain = set(k) <= {0, 1}  # a link's heading is the sum of the joints before it
            if (sum(map(abs, k)) <= ORDER or chain) and k >= tuple(-each for each in k):
                yield k

    @cached_property
    def pairs(self) -> list[tuple[int, int]]:
        return list(itertools.combinations_with_replacement(range(self.size), 2))

    @property
    def factors(self) -> int:
        return 3 * self.size + len(self.pairs) + 1 + self.pushes

    @cached_property
    def terms(self) -> list[Term]:
        """The first is M's first constant, which fixes the overall scale."""
        rows, functions = range(self.size), range(len(self.basis))
        terms = [
            *(Term("mass", i, j, f) for i, j in self.pairs for f in functions),
            *(Term("potential", 0, 0, f) for f in functions[1:]),
            *(Term("damping", i, j, 0) for i, j in self.pairs),
            *(Term("friction", i, i, 0) for i in rows),
            *(Term("push", i, j, 0) for i in rows for j in range(self.pushes)),
            # For a length, a constant force is a term of the potential already.
            *(Term("offset", i, 0, 0) for i in rows if self.is_angle[i]),
        ]
        return list(filter(self._is_planar, terms)) if self.family in PLANAR else terms

    def _is_planar(self, term: Term) -> bool:
        """Whether rigid links in a plane, on a fixed or a sliding base, can have this term."""
        if term.kind not in ("mass", "potential"):
            return True
        k, _, powers = self.basis[term.function]
        angles = [i for i, angle in enumerate(self.is_angle) if angle]
        own = [i for i in (term.row, term.column) if i in angles]
        used = [i for i in angles if k[i]]
        relative = self.family == "relative"
        if powers or not used:
            return not powers and (term.row == term.column or (relative and len(own) == 2))
        if not relative:  # a link's height, or the angle between two links
            if term.kind == "potential":
                return sum(map(abs, k)) == 1
            return used == own and [k[i] for i in used] in ([1], [1, -1])
        first = angles.index(used[0])
        if set(k) - {0, 1} or used != angles[first : first + len(used)]:
            return False  # links differ in heading by the sum of the joints between them
        if term.kind == "potential":
            return first == 0
        if not own or own[-1] > used[-1]:
            return False
        return own[0] < used[0] if len(own) == 2 else first == 0

    def slopes(self, index: int) -> Iterator[tuple[int, int, float]]:
        """A basis function's derivatives, as (coordinate, basis function, coefficient)."""
        function = self.basis[index]
        for axis, unit in enumerate(self.units):
            if wave := function.k[axis]:
                other = function._replace(sine=not function.sine)
                yield axis, self.basis.index(other), unit * (wave if function.sine else -wave)
            if power := function.powers.count(axis):
                rest = list(function.powers)
                rest.remove(axis)
                yield axis, self.basis.index(function._replace(powers=tuple(rest))), unit * power

    def forces(self, term: Term) -> dict[tuple[int, int, int], float]:
        """What one unit of a term's weight adds, by (row, factor, basis function)."""
        size, (kind, i, j, function) = self.size, term
        velocity = size + len(self.pairs)
        one = velocity + size
        both = {(i, j), (j, i)}

        def product(a: int, b: int) -> int:
            return size + self.pairs.index((min(a, b), max(a, b)))

        added: dict[tuple[int, int, int], float] = defaultdict(float)
        match kind:
            case "mass":  # Lagrange's equations for this entry's kinetic energy
                for row, other in both:
                    added[row, other, function] += 1
                for axis, slope, coefficient in self.slopes(function):
                    added[axis, product(i, j), slope] -= coefficient * len(both) / 2
                    for row, other in both:
                        added[row, product(axis, other), slope] += coefficient
            case "potential":
                for axis, slope, coefficient in self.slopes(function):
                    added[axis, one, slope] += coefficient
            case "damping":
                for row, other in both:
                    added[row, velocity + other, 0] += 1
            case "friction":
                added[i, one + 1 + i, 0] += 1
            case "push":
                added[i, one + 1 + size + j, 0] -= 1
            case "offset":
                added[i, one, 0] -= 1
        return added

    def affine_forms(self, functions: Sequence[int]) -> list[list[float]]:
        """Rows on (q, v, 1): the phases, then the left and the right halves of all products.

        The products are each function's powers, and then the factors from v₁v₁ to 1.
        """
        size = self.size

        def picking(index: int, unit: float = 1.0) -> list[float]:
            return [unit * (column == index) for column in range(2 * size + 1)]

        one = picking(2 * size)
        phases, products = [], []
        for k, sine, powers in (self.basis[index] for index in functions):
            waves = [wave * unit for wave, unit in zip(k, self.units, strict=True)]
            phases.append([*waves, *[0.0] * size, -sine * math.pi / 2])
            products.append([*(picking(axis, self.units[axis]) for axis in powers), one, one][:2])
        products += [[picking(size + i), picking(size + j)] for i, j in self.pairs]
        products += [[picking(size + i), one] for i in range(size)] + [[one, one]]
        return [*phases, *(left for left, _ in products), *(right for _, right in products)]
