"""What every family of state-feedback laws can do: start, bind and imitate.

A policy is structure only. Its parameter vector holds `size` weights, then the shift and scale
that normalise its features, so normalisation travels wherever the parameters do.
Parameters are (..., P), states (..., B, D) and actions (..., B, F); a single parameter vector
takes states of any shape.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from nuqups.errors import require, require_choice, require_count
from nuqups.policies.squashes import SQUASHES
from nuqups.problem.arrays import Array, constant, library, spread
from nuqups.problem.space import Space, embed, embedded_spread

Parts = dict[str, Array]

RIDGE = 1e-6
SAMPLES, SCATTER = 12, 0.1  # states about each point of a route, and their gaps in its own sds
ROW_PARTS = frozenset({"bias", "shift", "scale", "log_widths", "hidden_bias", "mix"})
LEAD = 0.01  # of the drive for the resting choice of a discrete action


class Route(NamedTuple):
    """A linear law, drives + gains @ (state - states), at each point of a planned path."""

    states: Tensor  # (T, D)
    drives: Tensor  # (T, F), whose tanh is the unit action
    gains: Tensor  # (T, F, D)

    def scattered(self, gaps: Tensor) -> tuple[Tensor, Tensor]:
        """The states at (T, S, D) gaps from the path, and the drives there, both flat."""
        drives = self.drives.unsqueeze(1) + gaps @ self.gains.mT
        return (self.states.unsqueeze(1) + gaps).flatten(0, 1), drives.flatten(0, 1)


@dataclass(frozen=True)
class Policy:
    """action = squash(basis(features) @ readout + bias), scaled to the limits."""

    space: Space
    squash: str = "tanh"
    bias: bool = True

    kind: ClassVar[str]
    embeds_angles: ClassVar[bool] = True
    takes_memory: ClassVar[bool] = True  # it can be made anew for a window of the past
    keeps_plans: ClassVar[bool] = False  # `track` gives the route's own laws, not a fit to them
    follows_plans: ClassVar[bool] = True  # flexible enough to imitate a planned trajectory

    def __post_init__(self) -> None:
        require_choice("policy.squash", self.squash, SQUASHES)
        require_count("policy.units", getattr(self, "units", 1))
        require(self.space.bounded or self.squash == "clip", "unlimited actions need squash=clip")

    @property
    def fits_a_window(self) -> bool:
        """Whether it can run beside a model with memory, if only by ignoring the past."""
        return self.takes_memory

    @cached_property
    def embedded(self) -> tuple[bool, ...]:
        """Which states enter as sine and cosine."""
        if self.embeds_angles:
            return self.space.is_angle
        return tuple(name in self.space.sine_cosine for name in self.space.states)

    @property
    def inputs(self) -> int:
        return len(self.embedded) + sum(self.embedded)

    @property
    def outputs(self) -> int:
        if not self.space.discrete:
            return len(self.space.actions)
        choices = int(self.space.high[0] - self.space.low[0]) + 1
        return 1 if choices == 2 else choices

    @property
    def basis_size(self) -> int:
        raise NotImplementedError

    def basis_shapes(self) -> dict[str, tuple[int, int]]:
        return {}

    def basis(self, parts: Parts, features: Array) -> Array:
        raise NotImplementedError

    @cached_property
    def shapes(self) -> dict[str, tuple[int, int]]:
        """The matrices in the parameter vector, in order, each stored row by row."""
        bias = {"bias": (1, self.outputs)} if self.bias else {}
        normalisation = {"shift": (1, self.inputs), "scale": (1, self.inputs)}
        readout = {"readout": (self.basis_size, self.outputs)}
        return self.basis_shapes() | readout | bias | normalisation

    @property
    def size(self) -> int:
        """The number of weights to learn."""
        return self.length - 2 * self.inputs

    @property
    def length(self) -> int:
        """Of the whole parameter vector."""
        return sum(map(math.prod, self.shapes.values()))

    def pack(self, weights: Array, shift: Array = 0.0, scale: Array = 1.0) -> Array:
        """The parameter vector for weights that see (features - shift) / scale."""
        zeros = 0 * weights[..., :1] * constant((0.0,) * self.inputs, weights)
        return library(weights).concatenate([weights, zeros + shift, zeros + scale], -1)

    def unpack(self, parameters: Array) -> Parts:
        parts, start = {}, 0
        for name, shape in self.shapes.items():
            end = start + math.prod(shape)
            # Single rows of a single policy stay vectors, to suit states of any shape.
            rows = shape[1:] if parameters.ndim == 1 and name in ROW_PARTS else shape
            parts[name] = parameters[..., start:end].reshape(*parameters.shape[:-1], *rows)
            start = end
        return parts

    def join(self, parts: Parts) -> Array:
        """The inverse of `unpack`, for one policy."""
        pieces = [parts[name].reshape(-1) for name in self.shapes]
        return library(pieces[0]).concatenate(pieces)

    def features(self, parts: Parts, state: Array) -> Array:
        return (embed(state, self.embedded) - parts["shift"]) / parts["scale"]

    def squashed(self, parts: Parts, drive: Array) -> Array:
        return SQUASHES[self.squash](drive)

    def readout(self, parts: Parts) -> Callable[[Array], Array]:
        """The map from features to the drive, before the bias."""
        return lambda features: self.basis(parts, features) @ parts["readout"]

    def bind(self, parameters: Array) -> Callable[[Array], Array]:
        """The law `state -> action`, with everything that does not need the state done once."""
        xp, parts, space = library(parameters), self.unpack(parameters), self.space
        low, high, centre, radius = (
            constant(tuple(values), parameters)
            for values in (space.low, space.high, space.action_centre, space.action_radius)
        )

        readout = self.readout(parts)

        def law(state: Array) -> Array:
            drive = readout(self.features(parts, state))
            if self.bias:
                drive = drive + parts["bias"]
            if space.discrete:
                return low + (drive > 0 if self.outputs == 1 else drive.argmax(-1)[..., None])
            return xp.minimum(xp.maximum(centre + radius * self.squashed(parts, drive), low), high)

        return law

    def __call__(self, parameters: Array, state: Array) -> Array:
        return self.bind(parameters)(state)

    def largest_leaps(self, parameters: np.ndarray) -> np.ndarray | None:
        """How far each state may leap off its course in a step, if a spike would do harm."""
        return None

    def resting(self, rest: np.ndarray, *, responsive: bool = False) -> np.ndarray:
        """The zero policy's parameters: the action `rest` everywhere, or without a bias the middle.

        A squash is flat at the action's limits. `responsive` stays where small steps still count.
        """
        parts = self.unpack(self.pack(np.zeros(self.size)))
        if self.bias:
            parts["bias"] = self._resting_drive(rest, responsive)
        return self.join(parts)

    def _resting_drive(self, rest: np.ndarray, responsive: bool) -> np.ndarray:
        space, squash = self.space, SQUASHES[self.squash]
        if space.discrete:
            choice = rest[0] - space.low[0]  # ties go to the first
            return LEAD * (choice > 0) * ((np.arange(self.outputs) == choice) | (self.outputs == 1))
        unit = space.unit_action(rest)
        if responsive:
            unit = unit.clip(-squash.responsive, squash.responsive)
        return np.tile(squash.inverse(unit), self.outputs // len(rest))

    def start(self, states: Tensor, rng: np.random.Generator) -> Parts:
        """Normalisation and basis functions that suit (N, D) states, with a readout of zeros."""
        parts = {name: states.new_zeros(shape) for name, shape in self.shapes.items()}
        raw = embed(states, self.embedded)
        parts["scale"] = embedded_spread(raw, self.embedded).unsqueeze(0)
        if self.bias:  # without one, a shift would be a bias by another name
            parts["shift"] = raw.mean(0, keepdim=True)
        return parts

    def random(self, states: Tensor, count: int, rng: np.random.Generator) -> Tensor:
        """(count, P) random parameters, whose drives are of about 1 at (N, D) states."""
        parts = self.start(states, rng)
        sizes = np.exp(rng.uniform(-1, 1, (count, 1)))
        readouts = sizes * rng.normal(size=(count, (self.basis_size + self.bias) * self.outputs))
        return self._with_readouts(parts, states.new_tensor(readouts))

    def imitate(
        self,
        parts: Parts,
        states: Tensor,
        drives: Tensor,
        ridge: float = RIDGE,
        around: Tensor | None = None,
    ) -> Tensor:
        """(C, P) parameters whose unit actions at (N, D) states are near tanh of (C, N, F) drives.

        `parts` come from `start`. For a linear law about a drive (F,), give that as `around`:
        the law then keeps its gain there under any squash, however far the drives saturate.
        """
        squash = SQUASHES[self.squash]
        if around is None:
            wanted = squash.from_tanh(drives)[0]
        else:
            centre, slope = squash.from_tanh(around)
            wanted = centre + slope * (drives - around)
        return self.fit(parts, states, wanted, ridge)

    def hold(
        self, state: Tensor, drive: Tensor, gains: Tensor, scale: Tensor, rng: np.random.Generator
    ) -> Tensor:
        """(C, P) parameters for linear laws about one state, with (C, F, D) gains."""
        gaps = (
            0.2 * scale * scale.new_tensor(rng.normal(size=(2 * self.basis_size + 8, len(state))))
        )
        parts = self.start(state + 5 * gaps, rng)
        return self.imitate(parts, state + gaps, drive + gaps @ gains.mT, around=drive)

    def track(self, route: Route, rng: np.random.Generator) -> Tensor:
        """(C, P) parameters that follow a route, which ends at the state to hold."""
        scale = spread(self.space.difference(route.states, route.states[-1]))
        normal = scale.new_tensor(rng.normal(size=(len(route.states), SAMPLES, len(scale))))
        states, drives = route.scattered(SCATTER * scale * normal)
        return self.imitate(self.start(route.states, rng), states, drives[None])

    def fit(self, parts: Parts, states: Tensor, drives: Tensor, ridge: float) -> Tensor:
        """(C, P) parameters whose own drives are nearest to (C, N, F) `drives`."""
        design = self.basis(parts, self.features(parts, states))
        if self.bias:
            design = torch.cat([design, torch.ones_like(design[:, :1])], -1)
        gram = design.T @ design
        gram.diagonal().add_(ridge * len(design))
        weights = torch.linalg.solve(gram, design.T @ drives)
        weights = weights.repeat(1, 1, self.outputs // drives.shape[-1])
        return self._with_readouts(parts, weights.flatten(1))

    def _with_readouts(self, parts: Parts, readouts: Tensor) -> Tensor:
        """(C, P) copies of `parts`, each with its row of `readouts`: the readout, then any bias."""
        parameters = self.join(parts).repeat(len(readouts), 1)
        parameters[:, self.size - readouts.shape[1] : self.size] = readouts
        return parameters
