"""Families of state-feedback laws.

A policy is structure only. Its parameter vector holds `size` weights, then the shift and scale
that normalise its features, so normalisation travels wherever the parameters do.
Parameters are (..., P), states (..., B, D) and actions (..., B, F); a single parameter vector
takes states of any shape.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from nuqups.errors import require, require_choice, require_count
from nuqups.problem.arrays import Array, constant, library
from nuqups.problem.space import Space, embed

Parts = dict[str, Array]

SQUASHES: dict[str, Callable[[Array], Array]] = {
    "sine": lambda x: library(x).sin(x),
    "sine98": lambda x: (9 * library(x).sin(x) + library(x).sin(3 * x)) / 8,
    "tanh": lambda x: library(x).tanh(x),
    "clip": lambda x: x,  # the limits themselves do the squashing
}


@dataclass(frozen=True)
class Policy:
    """action = squash(basis(features) @ readout + bias), scaled to the limits."""

    space: Space
    squash: str = "sine"
    bias: bool = True

    kind: ClassVar[str]
    embeds_angles: ClassVar[bool] = True

    def __post_init__(self) -> None:
        require_choice("policy.squash", self.squash, SQUASHES)
        require_count("policy.units", getattr(self, "units", 1))
        require(self.space.bounded or self.squash == "clip", "unlimited actions need squash=clip")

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
        return sum(map(math.prod, self.shapes.values())) - 2 * self.inputs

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


ROW_PARTS = frozenset({"bias", "shift", "scale", "log_widths", "hidden_bias", "mix"})


def _softmax(logits: Array) -> Array:
    xp = library(logits)
    if hasattr(logits, "softmax"):
        return logits.softmax(-1)
    weights = xp.exp(logits - logits.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


@dataclass(frozen=True)
class Linear(Policy):
    """A squashed linear law. Angles that are observed raw enter raw, as in the paper."""

    kind = "linear"
    embeds_angles = False

    @property
    def basis_size(self) -> int:
        return self.inputs

    def basis(self, parts: Parts, features: Array) -> Array:
        return features

    def bind(self, parameters: Array) -> Callable[[Array], Array]:
        space, xp = self.space, library(parameters)
        plain = self.kind == "linear" and self.squash == "clip" and not any(self.embedded)
        if not plain or space.discrete or parameters.ndim > 1 or xp.__name__ != "numpy":
            return super().bind(parameters)
        # Black-box runs take millions of steps: fold normalisation and limits into one map.
        parts, (low, high) = self.unpack(parameters), xp.array([space.low, space.high], float)
        gain = parts["readout"] / parts["scale"][:, None] * space.action_radius
        offset = space.action(parts.get("bias", xp.zeros(self.outputs))) - parts["shift"] @ gain
        return lambda state: xp.minimum(xp.maximum(state.dot(gain) + offset, low), high)


@dataclass(frozen=True)
class LinearSum(Linear):
    """A weighted mean of squashed linear laws: with sines, a Fourier series."""

    units: int = 4
    kind = "linear_sum"

    def __post_init__(self) -> None:
        super().__post_init__()
        require(not self.space.discrete, "policy=linear_sum needs continuous actions")

    @property
    def outputs(self) -> int:
        return self.units * len(self.space.actions)

    def basis_shapes(self) -> dict[str, tuple[int, int]]:
        return {"mix": (1, self.units)}

    def squashed(self, parts: Parts, drive: Array) -> Array:
        terms = super().squashed(parts, drive).reshape(*drive.shape[:-1], self.units, -1)
        return (terms * _softmax(parts["mix"])[..., None]).sum(-2)


@dataclass(frozen=True)
class RBF(Policy):
    """A squashed sum of Gaussian bumps."""

    units: int = 40
    kind = "rbf"

    @property
    def basis_size(self) -> int:
        return self.units

    def basis_shapes(self) -> dict[str, tuple[int, int]]:
        return {"centres": (self.units, self.inputs), "log_widths": (1, self.inputs)}

    def closeness(self, parts: Parts, features: Array) -> Array:
        """Minus half the squared distance to each centre, in widths."""
        precision = library(features).exp(-2 * parts["log_widths"])
        centres = parts["centres"]
        own = (centres * centres * precision).sum(-1)
        own = own if centres.ndim == 2 else own[..., None, :]
        weighted = features * precision
        return weighted @ centres.mT - 0.5 * (own + (weighted * features).sum(-1)[..., None])

    def basis(self, parts: Parts, features: Array) -> Array:
        return library(features).exp(self.closeness(parts, features))


@dataclass(frozen=True)
class LocalLinear(RBF):
    """A linear law at each centre, blended by normalised Gaussian bumps."""

    squash: str = "tanh"  # a sine would turn strong feedback around
    units: int = 20
    kind = "local_linear"

    @property
    def basis_size(self) -> int:
        return self.units * (self.inputs + 1)

    def basis(self, parts: Parts, features: Array) -> Array:
        xp = library(features)
        gates = _softmax(self.closeness(parts, features))
        affine = xp.concatenate([features, xp.ones_like(features[..., :1])], -1)
        return (gates[..., None] * affine[..., None, :]).reshape(*gates.shape[:-1], -1)

    def readout(self, parts: Parts) -> Callable[[Array], Array]:
        """Blends the laws first, which spares the basis. A softmax needs no |features|² term."""
        centres, batch = parts["centres"], parts["centres"].shape[:-2]
        pulls = centres * library(centres).exp(-2 * parts["log_widths"])
        slopes, own = pulls.mT, 0.5 * (centres * pulls).sum(-1)
        own = own[..., None, :] if batch else own
        laws = parts["readout"].reshape(*batch, self.units, self.inputs + 1, -1)
        gains, offsets = laws[..., :-1, :].reshape(*batch, self.units, -1), laws[..., -1, :]

        def drive(features: Array) -> Array:
            gates = _softmax(features @ slopes - own)
            gain = (gates @ gains).reshape(*gates.shape[:-1], self.inputs, -1)
            return (features[..., None] * gain).sum(-2) + gates @ offsets

        return drive


@dataclass(frozen=True)
class Greedy(RBF):
    """The best of a grid of actions, whose values are sums of bumps. Value iteration builds it."""

    bias: bool = False
    levels: int = 11  # along each action
    kind = "greedy"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("levels", self.levels, least=3)
        require(self.levels % 2, f"levels must be odd, to include the middle, not {self.levels}")
        require(self.outputs <= 1000, f"{self.levels} levels give over 1000 actions to choose from")

    @property
    def outputs(self) -> int:
        return self.levels ** len(self.space.actions)

    @cached_property
    def choices(self) -> tuple[tuple[float, ...], ...]:
        """The actions in [-1, 1]. The gentlest come first, and so win ties."""
        ticks = sorted((2 * rank / (self.levels - 1) - 1 for rank in range(self.levels)), key=abs)
        return tuple(itertools.product(ticks, repeat=len(self.space.actions)))

    def squashed(self, parts: Parts, drive: Array) -> Array:
        return constant(self.choices, drive)[drive.argmax(-1)]


@dataclass(frozen=True)
class MLP(Policy):
    """One hidden layer of tanh units."""

    units: int = 8
    kind = "mlp"

    @property
    def basis_size(self) -> int:
        return self.units

    def basis_shapes(self) -> dict[str, tuple[int, int]]:
        return {"hidden": (self.inputs, self.units), "hidden_bias": (1, self.units)}

    def basis(self, parts: Parts, features: Array) -> Array:
        return library(features).tanh(features @ parts["hidden"] + parts["hidden_bias"])


POLICIES: dict[str, type[Policy]] = {
    family.kind: family for family in (Linear, LinearSum, RBF, LocalLinear, Greedy, MLP)
}
