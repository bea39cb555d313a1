"""What keeps a trial gentle as it runs. exports/graph.py writes the same steps for firmware."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from nuqups.problem.arrays import Array, constant, library
from nuqups.problem.space import Space

Bands = Mapping[str, Sequence[float]]  # [low, high] by name
SHYEST = 0.75  # the most of the excitation that stops take away for good


class Leeway(NamedTuple):
    """The policy's action plus `added` is clipped to `low` and `high`. Each is (..., F)."""

    added: Array
    low: Array
    high: Array


class Watch(NamedTuple):
    """What a guard keeps from one step to the next."""

    state: Array
    pushed: Array  # a running mean of the excitation that it let through
    shyness: Array  # the share of the excitation that it has given up, after stops


@dataclass(frozen=True)
class Guard:
    """A state is *heading* for where it would be in `lookahead` steps at its present speed."""

    lookahead: float = 0.0
    calm: Bands = field(default_factory=dict)  # moving to beyond these, the excitation only brakes
    fastest: Mapping[str, float] = field(default_factory=dict)  # also above this change in a step
    stop: Bands = field(default_factory=dict)  # heading outside these, the action goes to rest
    actions: Bands = field(default_factory=dict)  # narrower limits than the task's

    @property
    def fading(self) -> float:
        """The weight of the newest push in `Watch.pushed`."""
        return 1 / max(self.lookahead, 1.0)

    def leeway(
        self, space: Space, rest: Array, state: Array, added: Array, watch: Watch | None
    ) -> tuple[Leeway, Watch]:
        """For (..., D) states and this step's excitation. The first step has no `watch`."""
        before, pushed, shyness = watch or (state, 0 * added, 0 * state[..., :1])
        xp, change = library(state), space.difference(state, before)
        wild = self._outside(space, self.calm, state, change, moving=True)
        for name, most in self.fastest.items():
            wild = wild | (abs(change[..., space.index(name), None]) > most)
        # Whatever the sign of the system's gain, a push against the recent ones brakes it.
        added = (1 - shyness) * added * (~wild | (added * pushed < 0))
        stopped = self._outside(space, self.stop, state, change)
        low, high = (xp.where(stopped, rest, constant(side, state)) for side in self.bounds(space))
        pushed = pushed + self.fading * (added - pushed)
        shyness = shyness + self.fading * (SHYEST - shyness) * stopped
        return Leeway(added, low, high), Watch(state, pushed, shyness)

    def bounds(self, space: Space) -> tuple[tuple[float, ...], tuple[float, ...]]:
        limits = zip(space.actions, space.low, space.high, strict=True)
        low, high = zip(*(self.actions.get(name, pair) for name, *pair in limits), strict=True)
        return low, high

    def _outside(
        self, space: Space, bands: Bands, state: Array, change: Array, moving: bool = False
    ) -> Array:
        """With `moving`, a state that stands or returns does not count: it would be stuck."""
        outside = library(state).zeros_like(state[..., :1]) > 0
        for name, band in bands.items():
            index, (middle, reach, turn) = space.index(name), measures(space, name, band)
            gap = state[..., index, None] - middle
            if turn:
                gap = (gap + turn / 2) % turn - turn / 2
            speed = change[..., index, None]
            ahead = gap + self.lookahead * speed
            outside = outside | ((abs(ahead) > reach) & ((ahead * speed > 0) | (not moving)))
        return outside


def measures(space: Space, name: str, band: Sequence[float]) -> tuple[float, float, float]:
    """A band's middle and half width, and the turn at which a sensor may wrap, or else 0."""
    low, high = band
    wraps = space.is_angle[space.index(name)] and high - low < math.tau
    return (low + high) / 2, (high - low) / 2, math.tau * wraps
