"""A table of actions over the whole state space, which hands over to local linear laws."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from nuqups.errors import require
from nuqups.policies.base import Parts
from nuqups.policies.graph import Graph, Value
from nuqups.policies.local_linear import LocalLinear
from nuqups.problem.arrays import Array, constant, library

LEVELS = 4  # an entry is a digit in this base
DIGITS = 12  # in a word: 24 bits, which a `float` holds exactly
PLACES = tuple(float(LEVELS) ** -digit for digit in range(DIGITS))


@dataclass(frozen=True)
class Table(LocalLinear):
    """The local laws act inside an ellipsoid about the target, and in a tube about their centres.

    Elsewhere each action is interpolated between the corners of the state's cell. A corner holds
    -1, 0 or 1: the lower limit, the action that holds the target, or the upper limit. The
    parameters begin with those of `local`. Dynamic programming builds the rest.
    """

    counts: tuple[int, ...] = ()  # nodes along each state
    periodic: tuple[bool, ...] = ()
    kind = "table"

    def __post_init__(self) -> None:
        super().__post_init__()
        valid = len(self.counts) == len(self.periodic) == len(self.space.states)
        require(valid, "policy=table cannot be chosen: the search makes it from local_linear")
        object.__setattr__(self, "counts", tuple(self.counts))
        object.__setattr__(self, "periodic", tuple(self.periodic))

    @cached_property
    def local(self) -> LocalLinear:
        return LocalLinear(self.space, self.squash, self.bias, self.units)

    @cached_property
    def shapes(self) -> dict[str, tuple[int, int]]:
        size, words = len(self.counts), math.ceil(math.prod(self.counts) * self.outputs / DIGITS)
        rows = {"target": size, "held": self.outputs, "tube": 1, "low": size, "spacing": size}
        own = {name: (1, length) for name, length in (rows | {"words": words}).items()}
        return self.local.shapes | {"ellipsoid": (size, size)} | own

    @property
    def size(self) -> int:
        return self.local.size

    @staticmethod
    def packed(entries: Tensor) -> Tensor:
        """Words for (N, F) entries of -1, 0 or 1."""
        digits = torch.nn.functional.pad(entries.flatten() + 1, (0, -entries.numel() % DIGITS))
        return (digits.view(-1, DIGITS) / constant(PLACES, digits)).sum(-1)

    @cached_property
    def _corners(self) -> tuple[np.ndarray, np.ndarray]:
        """Matrices from the two sides of every axis, (2 D), to the corners, (2^D).

        The first picks a corner's sides, and the second gives its first entry's number.
        """
        upper = np.array(list(itertools.product((0, 1), repeat=len(self.counts)))).T
        sides = np.concatenate([1 - upper, upper])
        strides = self.outputs * np.cumprod([1, *self.counts[:0:-1]])[::-1]
        return sides.T.nonzero()[1].reshape(-1, len(upper)), sides * np.tile(strides, 2)[:, None]

    def bind(self, parameters: Array) -> Callable[[Array], Array]:
        xp, parts, space = library(parameters), self.unpack(parameters), self.space
        local = self.local.bind(parameters[..., : self.local.length])
        if parameters.ndim == 1:
            parts |= {k: parts[k][0] for k in ("target", "held", "tube", "low", "spacing")}
        entry = self._entries(parts)
        low, high = (constant(tuple(limits), parameters) for limits in (space.low, space.high))

        def law(state: Array) -> Array:
            gap = space.difference(state, parts["target"])
            inside = ((gap @ parts["ellipsoid"]) ** 2).sum(-1)[..., None] < 1
            near = inside | (self.remoteness(parts, state)[..., None] < parts["tube"])
            level, held = entry(gap), parts["held"]
            far = held + level * xp.where(level > 0, high - held, held - low)
            return xp.where(near, local(state), xp.minimum(xp.maximum(far, low), high))

        return law

    def remoteness(self, parts: Parts, state: Array) -> Array:
        """Half the squared distance to the nearest local law's centre, in widths."""
        closeness = self.closeness(parts, self.features(parts, state))
        return (-library(state).amax(closeness, -1)).clip(0, None)

    def _entries(self, parts: Parts) -> Callable[[Array], Array]:
        """The map from (..., D) gaps from the target to (..., F) interpolated entries."""
        words = parts["words"]
        xp, (sides, numbers) = library(words), self._corners
        counts, turning = constant(self.counts, words), constant(self.periodic, words) > 0
        numbers, places = constant(tuple(map(tuple, numbers)), words), constant(PLACES, words)
        outputs = constant(tuple(range(self.outputs)), words)
        firsts = words.shape[-1] * constant(tuple(range(math.prod(words.shape[:-1]))), words)
        firsts = firsts.reshape(-1, 1, 1, 1) if words.ndim > 2 else firsts
        words = words.reshape(-1)

        def whole(values: Array) -> Array:
            return values.long() if isinstance(values, Tensor) else values.astype(np.int64)

        def entries(gap: Array) -> Array:
            place = xp.nan_to_num((gap - parts["low"]) / parts["spacing"])
            place = xp.where(turning, place % counts, place.clip(0 * counts, counts - 1))
            below = xp.floor(place)
            share = place - below
            weights = xp.concatenate([1 - share, share], -1)[..., sides].prod(-1)
            ends = xp.concatenate([below % counts, (below + 1) % counts], -1)
            number = (ends @ numbers)[..., None] + outputs
            word = words[whole(firsts + number // DIGITS)]
            digits = xp.floor(word * places[whole(number) % DIGITS]) % LEVELS
            return (weights[..., None] * digits).sum(-2) - 1

        return entries

    def export(self, graph: Graph, parameters: np.ndarray, state: Value) -> Value:
        parts, space = self.unpack(parameters), self.space
        gap = graph.rescale(state, 1.0, -parts["target"][0])
        turns = graph.add("floor", graph.rescale(gap, np.divide(space.is_angle, math.tau), 0.5))
        gap = graph.add("sub", gap, graph.rescale(turns, math.tau))
        whitened = graph.affine(gap, parts["ellipsoid"])
        margin = graph.affine(graph.add("mul", whitened, whitened), -np.ones((gap.size, 1)), 1.0)
        closeness = self.export_closeness(graph, parts, self._export_features(graph, parts, state))
        in_tube = graph.add(
            "less", graph.rescale(closeness, -1.0), _fixed(graph, closeness, parts["tube"][0])
        )
        in_tube = graph.affine(in_tube, np.full((self.units, 1), float(parts["tube"].item() > 0)))
        near = graph.take(graph.add("max", margin, in_tube), [0] * self.outputs)

        level, held = self._export_entries(graph, parts, gap), parts["held"][0]
        up, down = (
            graph.rescale(level, abs(side - held), held) for side in (space.high, space.low)
        )
        local = self.local.export(graph, parameters[: self.local.length], state)
        return graph.add("where", near, local, graph.add("where", level, up, down))

    def _export_entries(self, graph: Graph, parts: Parts, gap: Value) -> Value:
        (sides, numbers), counts = self._corners, np.array(self.counts)
        place = graph.rescale(gap, 1 / parts["spacing"][0], (-parts["low"] / parts["spacing"])[0])
        # A whole turn's places lie within one spacing of its ends, so these limits leave them be.
        turning = np.array(self.periodic, dtype=float)
        place = graph.add("max", place, _fixed(graph, place, -turning))
        place = graph.add("min", place, _fixed(graph, place, counts - 1 + 2 * turning))
        below = graph.add("floor", place)
        share = graph.add("sub", place, below)
        shares = graph.join(graph.rescale(share, -1.0, 1.0), share)
        weights, *others = (graph.take(shares, axis.tolist()) for axis in sides.T)
        for other in others:
            weights = graph.add("mul", weights, other)
        ends = _divided(
            graph, graph.join(below, graph.rescale(below, 1.0, 1.0)), np.tile(counts, 2)
        )[1]
        outputs = np.tile(np.arange(self.outputs), len(sides))
        number = graph.affine(ends, numbers.repeat(self.outputs, 1), outputs)
        word, digit = _divided(graph, number, DIGITS)
        word = graph.add("lookup", word, parts["words"][0])
        shifted = graph.add("floor", graph.add("mul", word, graph.add("lookup", digit, PLACES)))
        higher = graph.add("floor", graph.rescale(shifted, 1 / LEVELS))
        digits = graph.add("sub", shifted, graph.rescale(higher, LEVELS))
        weights = graph.take(weights, np.arange(len(sides)).repeat(self.outputs).tolist())
        sums = np.tile(np.eye(self.outputs), (len(sides), 1))
        return graph.affine(graph.add("mul", weights, digits), sums, -1.0)


def _fixed(graph: Graph, like: Value, values: np.ndarray) -> Value:
    return graph.rescale(like, 0.0, values)


def _divided(graph: Graph, x: Value, divisor: np.ndarray | int) -> tuple[Value, Value]:
    """The quotient and remainder of whole numbers. The added half keeps rounding from mattering."""
    quotient = graph.add("floor", graph.rescale(x, 1 / divisor, 0.5 / divisor))
    return quotient, graph.add("sub", x, graph.rescale(quotient, divisor))
