"""The factors of a polynomial's terms, and their products. The batch comes last."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import torch
from torch import Tensor

from nuqups.models.transitions import Transitions
from nuqups.problem.arrays import eye, spread
from nuqups.problem.space import embedded_spread
from nuqups.problem.task import Task
from nuqups.problem.window import Window

FAR = 1e6  # spreads of the data: the powers of a prediction that ran off must not overflow
FRICTION_WIDTH = 0.05  # of a speed's spread: where dry friction changes its sign
RECENT = 2  # lags that may be factors of a product

Term = tuple[int, ...]  # its atoms, in order; () is the constant


@dataclass(frozen=True)
class Atoms:
    """1, the states, the cosines, the changes, the actions from `delay` steps ago, and friction.

    An angle enters by its sine. Friction is the smoothed sign of a speed. All are standardised.
    """

    window: Window
    delay: int
    shift: Tensor  # (A,)
    scale: Tensor  # (A,)
    speeds: list[int]  # in the window
    widths: Tensor  # of their friction

    @classmethod
    def of(cls, task: Task, data: Transitions, window: Window, delay: int) -> "Atoms":
        space = task.space
        speeds = [space.index(name) for name in task.velocities.values()]
        if window.changes and not speeds:
            moved = [name for name in space.states if name not in task.disturbances]
            speeds = [len(space.states) + space.index(name) for name in moved]
        widths = FRICTION_WIDTH * spread(data.states)[speeds]
        raw = cls(window, delay, widths.new_zeros(1), widths.new_ones(1), speeds, widths)
        values = raw(torch.cat([data.states, data.actions], -1).T, FAR**2)[1:].T
        shift, scale = values.mean(0), embedded_spread(values, space.is_angle)
        one = shift.new_ones(1)
        return replace(raw, shift=torch.cat([0 * one, shift]), scale=torch.cat([one, scale]))

    @cached_property
    def sources(self) -> list[tuple[str, int]]:
        """For each atom, its function and its column in the window with the action after it."""
        window, system = self.window, self.window.system
        size, count = len(window.space.states), len(system.actions)
        pushes = [
            (window.parts[2].start + count * (lag - 1) if lag else size) + index
            for lag in range(self.delay, window.actions + 1)
            for index in range(count)
        ]
        return [
            ("one", 0),
            *(("sin" if angle else "linear", i) for i, angle in enumerate(system.is_angle)),
            *(("cos", i) for i, angle in enumerate(system.is_angle) if angle),
            *(("linear", i) for i in range(window.parts[1].start, window.parts[1].stop)),
            *(("linear", i) for i in pushes),
            *(("tanh", i) for i in self.speeds),
        ]

    @property
    def linear(self) -> list[Term]:
        """The terms of the first degree, without friction."""
        return [(), *((atom,) for atom in range(1, len(self.sources) - len(self.speeds)))]

    @property
    def recent(self) -> list[int]:
        """The atoms that products are made of."""
        window, system = self.window, self.window.system
        changes = range(len(system.states) * (1 + RECENT), window.parts[1].stop)
        first = window.parts[2].start + len(system.actions) * (self.delay + RECENT)
        old = {*changes, *range(first, window.parts[2].stop)}
        return [atom for atom, (_, column) in enumerate(self.sources) if atom and column not in old]

    def bends_an_action(self, term: Term) -> bool:
        """Whether it has one action as a factor twice, at any lags."""
        first, count = self.window.parts[2].start, len(self.window.system.actions)
        columns = (self.sources[atom][1] for atom in term if atom)
        actions = [(column - first) % count for column in columns if column >= first]
        return len(set(actions)) < len(actions)

    @cached_property
    @torch.inference_mode(False)  # a gradient may need these later
    def _maps(self) -> tuple[Tensor, ...]:
        """Onto the functions' arguments, and from their values onto the atoms."""
        functions, columns = zip(*self.sources, strict=True)
        count = len(self.window.space.states) + len(self.window.system.actions)
        picks = eye(count, self.shift)[list(columns)]
        picks[0] = 0
        picks[len(picks) - len(self.speeds) :] /= self.widths[:, None]
        offsets = picks.new_tensor([{"one": 1, "cos": math.pi / 2}.get(f, 0) for f in functions])
        masks = [[f in kind for f in functions] for kind in (("sin", "cos"), ("tanh",))]
        waves, signs = picks.new_tensor(masks).unsqueeze(-1) > 0
        scale = self.scale[:, None]
        return picks, offsets[:, None], waves, signs, -self.shift[:, None] / scale, 1 / scale

    def __call__(self, points: Tensor, most: float = FAR) -> Tensor:
        """(A, B) from (Z + F, B) windows and actions."""
        picks, offsets, waves, signs, centre, factor = self._maps
        values = offsets.addmm(picks, points)
        if any(self.window.system.is_angle):
            values = values.sin().where(waves, values)
        if self.speeds:
            values = values.tanh().where(signs, values)
        return centre.addcmul(values, factor).clamp(-most, most)


def factor_table(terms: Sequence[Term], device: torch.device) -> Tensor:
    """(degree, K): each term's atoms, padded with the atom 1."""
    degree = max(1, *map(len, terms))
    rows = [[*term, *[0] * (degree - len(term))] for term in terms]
    return torch.tensor(rows, device=device).T.contiguous()


def products(atoms: Tensor, factors: Tensor) -> Tensor:
    """(K, B) from (A, B) atoms and a `factor_table`."""
    picked = atoms.index_select(0, factors.view(-1))
    return reduce(torch.mul, picked.chunk(len(factors))) if len(factors) > 1 else picked
