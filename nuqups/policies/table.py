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
from nuqups.policies.local_linear import LocalLinear
from nuqups.problem.arrays import Array, constant, library, lookup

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

        def entries(gap: Array) -> Array:
            place = xp.nan_to_num((gap - parts["low"]) / parts["spacing"])
            place = xp.where(turning, place % counts, place.clip(0 * counts, counts - 1))
            below = xp.floor(place)
            share = place - below
            weights = xp.concatenate([1 - share, share], -1)[..., sides].prod(-1)
            ends = xp.concatenate([_divided(end, counts)[1] for end in (below, below + 1)], -1)
            word, digit = _divided((ends @ numbers)[..., None] + outputs, DIGITS)
            digits = xp.floor(lookup(words, firsts + word) * lookup(places, digit)) % LEVELS
            return (weights[..., None] * digits).sum(-2) - 1

        return entries


def _divided(whole: Array, divisor: Array) -> tuple[Array, Array]:
    """The quotient and remainder of whole numbers. The added half keeps rounding from mattering."""
    quotient = library(whole).floor((whole + 0.5) / divisor)
    return quotient, whole - divisor * quotient
