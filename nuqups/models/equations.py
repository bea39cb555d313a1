"""A learned mean as equations in the user's names and units. Importing SymPy is slow."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import sympy
from sympy import Expr, Symbol

from nuqups.models.base import Dynamics
from nuqups.models.mechanics.mean import Mechanism
from nuqups.models.polynomial.mean import Polynomial
from nuqups.problem.window import Window

FUNCTIONS = {"linear": lambda x: x, "sin": sympy.sin, "cos": sympy.cos, "tanh": sympy.tanh}
FAINT = 1e-9  # of the sizes that add up to a coefficient: what is left where they cancel

# A coefficient, and then how it moves along each axis of the posterior.
Coefficients = dict[Expr, np.ndarray]


class Summand(NamedTuple):
    coefficient: float
    sd: float
    term: Expr


@dataclass(frozen=True)
class Equation:
    left: list[Summand]
    right: list[Summand]

    def to_sympy(self) -> sympy.Eq:
        sides = (self.left, self.right)
        sums = [
            sympy.Add(*(x if abs(c - 1) < FAINT else c * x for c, _, x in side)) for side in sides
        ]
        return sympy.Eq(*sums, evaluate=False)


def equations(dynamics: Dynamics, period: float | None = None) -> list[Equation]:
    """Those of a mechanism or a polynomial, without what GPs add. Other models have none.

    Args:
        period: The seconds of a step. Without it, time may be in steps.

    Example: `equations(nuqups.load_model(run).dynamics)[0].to_sympy()`
    """
    mean = getattr(dynamics, "prior", None)
    if isinstance(mean, Mechanism):
        return _of_mechanism(mean, period or 1.0)
    return _of_polynomial(mean, period or 1.0) if isinstance(mean, Polynomial) else []


def _of_polynomial(mean: Polynomial, period: float) -> list[Equation]:
    atoms, system, found = mean.atoms, mean.space, []
    values, widths = (
        _values(mean.window),
        dict(zip(atoms.speeds, atoms.widths.tolist(), strict=True)),
    )
    factors, kept = [sympy.Integer(1)], {}
    for (function, column), shift, scale in list(
        zip(atoms.sources, atoms.shift.tolist(), atoms.scale.tolist(), strict=True)
    )[1:]:
        atom = FUNCTIONS[function](values[column] / (widths[column] if function == "tanh" else 1))
        factors.append((atom - shift) / scale)
        if abs(shift) > scale:  # multiplied out, its products would be large and nearly cancel
            kept[len(factors) - 1] = sympy.Dummy(), atom - shift, scale

    def product(term: tuple[int, ...]) -> Expr:
        whole = len(term) > 1
        return sympy.Mul(
            *(kept[a][0] / kept[a][2] if whole and a in kept else factors[a] for a in term)
        )

    for index, name in enumerate(system.states):
        columns = np.column_stack([mean.weights[:, index].cpu(), mean.roots[index].cpu()])
        live = [
            (product(term), row) for term, row in zip(mean.terms, columns, strict=True) if row[0]
        ]
        unit, rate = _unit(mean.window, name), mean.midway
        right = _summands(_collected(live), unit / period if rate else unit)
        names = {dummy: centred for dummy, centred, _ in kept.values()}
        right = [summand._replace(term=summand.term.xreplace(names)) for summand in right]
        left = Symbol(f"d{name}/dt" if rate else f"{name} change")
        found += [Equation([Summand(1.0, 0.0, left)], right)] if right else []
    return found


def _of_mechanism(mean: Mechanism, period: float) -> list[Equation]:
    """Lagrange's equations, scaled so that the strongest action is a force."""
    own, window, system = mean.coordinates, mean.window, mean.space
    size, values, units = own.size, _values(window), own.units[:, 0].tolist()
    places = [
        (values[i] - own.origin[k].item()) / units[k] for k, i in enumerate(own.columns[:size])
    ]
    speeds, accelerations = [], []
    for k, (position, rate) in enumerate(zip(own.columns, own.columns[size:], strict=False)):
        name = system.states[rate if own.measured else position]
        unit = _unit(window, name) * units[size + k]
        if own.measured:
            speeds.append(values[rate] / units[size + k])
            accelerations.append(Symbol(f"d{name}/dt") * units[k] / units[size + k] / unit)
        else:
            speeds.append(Symbol(f"d{name}/dt") * period / unit)
            accelerations.append(Symbol(f"d²{name}/dt²") * period**2 / unit)
    actions = [
        Symbol(f"{name}[-{lag}]" if lag else name) for lag in own.lags for name in system.actions
    ]
    each = zip(system.action_centre, system.action_radius, own.push_units.tolist(), strict=True)
    ranges = list(each) * len(own.lags)
    pushes = [
        (u - centre) / radius / unit
        for u, (centre, radius, unit) in zip(actions, ranges, strict=True)
    ]

    forces, forms = mean.system.forces.cpu().numpy(), mean.system.forms.cpu().numpy()
    count = forces.shape[-1]
    left, right = np.split(forms[count:] @ np.array([*places, *speeds, 1]), 2)
    products, basis = left * right, []
    for phase, power in zip(forms[:count], products, strict=False):
        turns = (round(phase[k] / units[k]) * values[own.columns[k]] for k in range(size))
        basis.append((sympy.sin if phase[-1] else sympy.cos)(sum(turns)) * power)
    widths = mean.system.friction_width[:, 0].tolist()
    signs = [sympy.tanh(speed / width) for speed, width in zip(speeds, widths, strict=True)]
    factors = [*accelerations, *products[count:], *signs, *pushes]
    roots = mean.root.mT.cpu().numpy().reshape(*forces.shape, -1)
    rows = [
        _collected(
            (factors[g] * basis[k] / units[row], np.r_[forces[row, g, k], roots[row, g, k]])
            for g, k in np.argwhere(forces[row])
        )
        for row in range(size)
    ]
    pushed = [-row[u] for row in rows for u in actions if u in row]
    scale = max(pushed, key=lambda each: abs(each[0]), default=np.eye(1 + mean.rank)[0])
    found = []
    for row in rows:
        # The scale is itself uncertain, and its error is no error of the ratios.
        ratios = {x: np.r_[c[0], (c - c[0] * scale / scale[0])[1:]] for x, c in row.items()}
        inner = _summands({x: c for x, c in ratios.items() if x not in actions}, 1 / abs(scale[0]))
        outer = _summands({x: c for x, c in ratios.items() if x in actions}, -1 / abs(scale[0]))
        found.append(Equation(inner, outer))
    return found


def _unit(window: Window, name: str) -> float:
    return window.system.calibration.get(name, (0.0, 1.0))[1]


def _values(window: Window) -> list[Expr]:
    """The window's entries and then the actions, from symbols in the user's units."""
    system = window.system
    values = [Symbol(name) for name in (*window.space.states, *system.actions)]
    for index in range(window.parts[1].stop):
        lag, own = divmod(index, len(system.states))
        if (name := system.states[own]) in system.calibration:
            zero, unit = system.calibration[name]
            values[index] = (values[index] - (0 if lag else zero)) / unit
    return values


def _collected(terms: Iterable[tuple[Expr, np.ndarray]]) -> Coefficients:
    """Multiplied out, but not inside functions, and with like terms together."""
    parts = defaultdict(list)
    for term, weights in terms:
        hidden = {inner: sympy.Dummy() for inner in sympy.sympify(term).atoms(sympy.Function)}
        shown = {dummy: inner for inner, dummy in hidden.items()}
        expanded = sympy.expand(sympy.sympify(term).xreplace(hidden))
        for product, multiple in expanded.as_coefficients_dict().items():
            parts[product.xreplace(shown)].append(float(multiple) * weights)
    sums = {term: (np.sum(each, 0), np.abs(each).sum(0)[0]) for term, each in parts.items()}
    return {term: total for term, (total, size) in sums.items() if abs(total[0]) > FAINT * size}


def _summands(coefficients: Coefficients, factor: float) -> list[Summand]:
    scaled = {term: factor * values for term, values in coefficients.items()}
    return [Summand(float(c[0]), float(np.linalg.norm(c[1:])), x) for x, c in scaled.items()]
