"""What a system shows and what it accepts."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from nuqups.errors import require, require_choice
from nuqups.problem.arrays import Array, constant, library, spread, wrap
from nuqups.problem.formula import evaluated, names_in

NO_LIMIT = 3.4e38  # environments write float32's largest number where they mean none


@dataclass(frozen=True)
class Space:
    """Names of observations and actions, the action limits, and which values are angles.

    The *state* is the observation without its ignored entries, and with each sine and cosine
    pair replaced by its angle, which comes last. A calibrated observation enters as
    (value - zero) / unit. Each derived value is a formula of the observations and those angles,
    and stands before the angles.
    """

    observations: Sequence[str]
    actions: Sequence[str]
    low: Sequence[float]
    high: Sequence[float]
    angles: Sequence[str] = ()  # observations in radians
    sine_cosine: Mapping[str, Sequence[str]] = field(default_factory=dict)  # angle: [sin, cos]
    ignore: Sequence[str] = ()
    discrete: bool = False  # one action, a whole number from low to high
    calibration: Mapping[str, Sequence[float]] = field(default_factory=dict)  # name: [zero, unit]
    derived: Mapping[str, str] = field(default_factory=dict)  # name: formula

    def __post_init__(self) -> None:
        for side in ("low", "high"):
            limits = [x if abs(x) < NO_LIMIT else x * math.inf for x in getattr(self, side)]
            object.__setattr__(self, side, limits)
        names = [*self.observations, *self.actions, *self.sine_cosine, *self.derived]
        require(self.observations and self.actions, "a task needs observations and actions")
        require(len(set(names)) == len(names), f"names must be distinct: {names}")
        require(
            len(self.low) == len(self.high) == len(self.actions),
            f"low and high need one value for each action: {list(self.actions)}",
        )
        for name, low, high in zip(self.actions, self.low, self.high, strict=True):
            require(low < high, f"action {name!r}: low ({low}) must be below high ({high})")
        for name, pair in self.sine_cosine.items():
            require(len(pair) == 2, f"sine_cosine.{name} must name a sine and a cosine")
        for name, (_, unit) in self.calibration.items():
            require(unit != 0, f"calibration.{name} is [zero, unit], and a unit cannot be 0")
        for name in (*self.angles, *self.ignore, *self._paired, *self.calibration):
            require_choice("observation", name, self.observations)
        if self.derived:
            self.state(torch.zeros(len(self.observations)))  # a formula says what is wrong with it

    @cached_property
    def _paired(self) -> list[str]:
        return [name for pair in self.sine_cosine.values() for name in pair]

    @cached_property
    def _kept(self) -> list[int]:
        dropped = {*self.ignore, *self._paired}
        return [i for i, name in enumerate(self.observations) if name not in dropped]

    @cached_property
    def observes_state(self) -> bool:
        return len(self._kept) == len(self.observations) and not (self.calibration or self.derived)

    @cached_property
    def zeros_and_units(self) -> tuple[tuple[float, ...], ...]:
        pairs = (self.calibration.get(name, (0.0, 1.0)) for name in self.observations)
        return tuple(zip(*pairs, strict=True))

    @cached_property
    def states(self) -> list[str]:
        return [*(self.observations[i] for i in self._kept), *self.derived, *self.sine_cosine]

    @cached_property
    def is_angle(self) -> tuple[bool, ...]:
        return tuple(name in self.angles or name in self.sine_cosine for name in self.states)

    @cached_property
    def bounded(self) -> bool:
        return all(map(math.isfinite, (*self.low, *self.high)))

    @cached_property
    def action_centre(self) -> tuple[float, ...]:
        limits = zip(self.low, self.high, strict=True)
        return tuple((low + high) / 2 if self.bounded else 0.0 for low, high in limits)

    @cached_property
    def action_radius(self) -> tuple[float, ...]:
        limits = zip(self.low, self.high, strict=True)
        return tuple((high - low) / 2 if self.bounded else 1.0 for low, high in limits)

    def index(self, state: str) -> int:
        require_choice("state", state, self.states)
        return self.states.index(state)

    def vector(self, values: Mapping[str, float], default: float) -> tuple[float, ...]:
        """One value for each state, from values for some of them by name."""
        given = {self.index(name): float(value) for name, value in values.items()}
        return tuple(given.get(i, default) for i in range(len(self.states)))

    def rows(self, states: Sequence[str], like: Array) -> Array:
        """(len(states), D): the identity's rows for these states."""
        rows = tuple(self.vector({name: 1.0}, 0.0) for name in states)
        return constant(rows, like).reshape(len(states), len(self.states))

    def state(self, observation: Array) -> Array:
        if self.observes_state:
            return observation
        xp = library(observation)
        if self.calibration:
            zeros, units = (constant(values, observation) for values in self.zeros_and_units)
            observation = (observation - zeros) / units
        pairs = observation[..., [self.observations.index(name) for name in self._paired]]
        angles = xp.atan2(pairs[..., 0::2], pairs[..., 1::2])
        derived = self._derived(observation, angles) if self.derived else []
        return xp.concatenate([observation[..., self._kept], *derived, angles], -1)

    def _derived(self, calibrated: Array, angles: Array) -> list[Array]:
        values = {name: calibrated[..., [i]] for i, name in enumerate(self.observations)}
        values |= {name: angles[..., [i]] for i, name in enumerate(self.sine_cosine)}
        return [evaluated(formula, values) for formula in self.derived.values()]

    def observed(self, states: Tensor) -> Tensor:
        """The inverse of `state`, with NaN for what that loses."""
        columns = dict(zip(self.states, states.unbind(-1), strict=True))
        for angle, (sine, cosine) in self.sine_cosine.items():
            columns[sine], columns[cosine] = columns[angle].sin(), columns[angle].cos()
        if self.derived:
            columns |= self._replaced(columns)
        unknown = torch.full_like(states[..., 0], torch.nan)
        values = torch.stack([columns.get(name, unknown) for name in self.observations], -1)
        zeros, units = values.new_tensor(self.zeros_and_units)
        return zeros + units * values

    def _replaced(self, columns: dict[str, Tensor]) -> dict[str, Tensor]:
        """The ignored observations that derived values read, if those are linear in them."""
        read = set().union(*map(names_in, self.derived.values()))
        names, like = [name for name in self.ignore if name in read], columns[self.states[0]]
        wanted = torch.stack([columns[name] for name in self.derived], -1)

        def gaps(values: Sequence[float]) -> Tensor:
            own = columns | dict(zip(names, like.new_tensor(values), strict=True))
            return wanted - torch.stack([evaluated(f, own) for f in self.derived.values()], -1)

        if not names:
            return {}
        left = gaps([0.0] * len(names))
        slopes = torch.stack([left - gaps(unit) for unit in np.eye(len(names)).tolist()], -1)
        solved = torch.linalg.pinv(slopes.nan_to_num(0.0, 0.0, 0.0)) @ left.unsqueeze(-1)
        return dict(zip(names, solved.squeeze(-1).unbind(-1), strict=True))

    def named(self, state: Tensor, action: Tensor) -> dict[str, Tensor]:
        columns = (*state.unbind(-1), *action.unbind(-1))
        return dict(zip((*self.states, *self.actions), columns, strict=True))

    def difference(self, state: Array, other: Array) -> Array:
        """`state - other`, the short way round for angles."""
        gap = state - other
        if not any(self.is_angle):
            return gap
        return library(gap).where(constant(self.is_angle, gap) > 0, wrap(gap), gap)

    def action(self, unit: Array) -> Array:
        """The action for a value in [-1, 1]."""
        return constant(self.action_centre, unit) + constant(self.action_radius, unit) * unit

    def unit_action(self, action: Array) -> Array:
        centred = action - constant(self.action_centre, action)
        return centred / constant(self.action_radius, action)


def embed(state: Array, is_angle: tuple[bool, ...]) -> Array:
    """The state with each angle replaced by its sine, and the cosines appended."""
    if not any(is_angle):
        return state
    xp = library(state)
    columns = state.unbind(-1) if hasattr(state, "unbind") else xp.moveaxis(state, -1, 0)
    pairs = list(zip(columns, is_angle, strict=True))
    sines = [xp.sin(column) if angle else column for column, angle in pairs]
    return xp.stack(sines + [xp.cos(column) for column, angle in pairs if angle], -1)


def embedded_spread(values: Array, is_angle: tuple[bool, ...]) -> Array:
    """The spread of columns that begin with `embed`'s.

    A sine and its cosine share theirs: for small swings one of them hardly changes.
    """
    sines = [i for i, angle in enumerate(is_angle) if angle]
    cosines = list(range(len(is_angle), len(is_angle) + len(sines)))
    scale = spread(values)
    scale[sines] = scale[cosines] = scale[sines].maximum(scale[cosines])
    return scale
