"""What keeps a trial gentle as it runs. A trial's C header is a trace of it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from nuqups.problem.arrays import Array, constant, library, wrap
from nuqups.problem.space import Space

Bands = Mapping[str, Sequence[float]]  # [low, high] by name
SHYEST = 0.75  # the most of the excitation that stops take away for good
REACH = 2.0  # steps ahead at which a move of the action is judged
EXPLAINED = 0.3  # the share of a state's acceleration that moves must explain, to be judged by it
PATIENCE = 3  # steps in a row off a model's path that end a trial
ON_ITS_WAY = 0.8  # of a band: where a state was heading a step before it truly heads out
FREE = 1e30  # the half width of the band of a state that has none
TINY = 1e-30


class Watch(NamedTuple):
    """What a guard keeps from one step to the next. Each is (..., n), and zeros at first."""

    alarms: Array  # in a row
    read: Array  # whether there was a step before
    shyness: Array  # the share of the excitation that it has given up, after stops
    state: Array
    change: Array  # of the state
    action: Array
    move: Array  # of the action
    pushed: Array  # a running mean of the excitation that it let through
    # Sums over the trial, for regressing the states' accelerations on the actions' moves.
    products: Array
    accelerations: Array
    moves: Array

    @classmethod
    def sizes(cls, space: Space) -> "Watch":
        d, f = len(space.states), len(space.actions)
        return cls(1, 1, 1, d, d, f, f, f, d * f, d, f)

    @property
    def stopped(self) -> Array:
        """Whether the guard has ended the trial."""
        return self.alarms >= PATIENCE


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

    def apply(
        self,
        space: Space,
        rest: Array,
        state: Array,
        action: Array,
        added: Array,
        watch: Watch | None,
        strayed: Array = False,
    ) -> tuple[Array, Watch]:
        """The action to apply, from (..., D) states, the policy's action and the excitation.

        The first step has no `watch`. `strayed` says that the state is not where a model put it.
        """
        xp, zero = library(state), library(state).zeros_like(state[..., :1])
        watch = watch or Watch(*(zero + constant((0.0,) * n, zero) for n in Watch.sizes(space)))
        change = xp.where(watch.read > 0, space.difference(state, watch.state), zero)

        # Whatever the sign of the system's gain, a push against the recent ones brakes it.
        allowed = (~self._wild(space, state, change) | (added * watch.pushed < 0)) & ~watch.stopped
        added = (1 - watch.shyness) * added * allowed
        action = xp.clip(action + added, *(constant(side, zero) for side in self.bounds(space)))
        action, watch = self._restrained(space, rest, state, change, action, ~allowed, watch)
        return action, watch._replace(
            alarms=xp.where(watch.stopped | strayed, watch.alarms + 1, zero),
            read=zero + 1,
            state=state,
            change=change,
            action=action,
            move=action - xp.where(watch.read > 0, watch.action, rest),
            pushed=watch.pushed + self.fading * (added - watch.pushed),
        )

    def _restrained(
        self,
        space: Space,
        rest: Array,
        state: Array,
        change: Array,
        action: Array,
        calmed: Array,
        watch: Watch,
    ) -> tuple[Array, Watch]:
        """Towards rest where a state heads out of `stop`, by no move that pushes one out."""
        if not self.stop:
            return action, watch
        xp, (gap, reach) = library(state), _in_bands(space, self.stop, state)
        ahead, last = gap + self.lookahead * change, xp.where(watch.read > 0, watch.action, rest)
        stops, watch = _any(abs(ahead) > reach), _learned(watch, change)
        action = xp.where(stops, rest, action)
        effect = _effect(watch, action - last)
        # A policy goes on correcting its own moves, but those of the guard are there to stay.
        steps = REACH + max(self.lookahead - REACH, 0.0) * (stops | _any(calmed))
        share = _harmless_share(gap, reach, steps * change, steps * effect)

        # With no rest to fall back on, the trial ends. One bad reading was not on its way before.
        before = xp.sign(ahead) * (gap - change + self.lookahead * watch.change)
        coming = _any((abs(ahead) > reach) & (before > ON_ITS_WAY * reach))
        harmful = _any((abs(gap) < reach) & (abs(gap + effect) > reach))
        return xp.where(share < 1, last + share * (action - last), action), watch._replace(
            alarms=watch.alarms + PATIENCE * (coming & harmful),
            shyness=watch.shyness + self.fading * (SHYEST - watch.shyness) * stops,
        )

    def bounds(self, space: Space) -> tuple[tuple[float, ...], tuple[float, ...]]:
        limits = zip(space.actions, space.low, space.high, strict=True)
        low, high = zip(*(self.actions.get(name, pair) for name, *pair in limits), strict=True)
        return low, high

    def _wild(self, space: Space, state: Array, change: Array) -> Array:
        """A state that stands or returns does not count: it would be stuck."""
        gap, reach = _in_bands(space, self.calm, state)
        ahead = gap + self.lookahead * change
        fast = abs(change) > constant(space.vector(self.fastest, FREE), change)
        return _any(fast | ((abs(ahead) > reach) & (ahead * change > 0)))


def _any(flags: Array) -> Array:
    return flags.any(-1)[..., None]


def _in_bands(space: Space, bands: Bands, state: Array) -> tuple[Array, Array]:
    """Each state's gap from the middle of its band, and the band's half width."""
    ends = [bands.get(name, (-FREE, FREE)) for name in space.states]
    gap = state - constant(tuple((low + high) / 2 for low, high in ends), state)
    reach = tuple((high - low) / 2 for low, high in ends)
    wraps = tuple(angle and own < math.pi for angle, own in zip(space.is_angle, reach, strict=True))
    if any(wraps):  # as a sensor may
        gap = library(gap).where(constant(wraps, gap) > 0, wrap(gap), gap)
    return gap, constant(reach, state)


def _learned(watch: Watch, change: Array) -> Watch:
    acceleration = change - watch.change
    products = acceleration[..., None] * watch.move[..., None, :]
    return watch._replace(
        products=watch.products + products.reshape(*products.shape[:-2], -1),
        accelerations=watch.accelerations + acceleration * acceleration,
        moves=watch.moves + watch.move * watch.move,
    )


def _effect(watch: Watch, move: Array) -> Array:
    """What a move of the action adds to each state's next change, where the trial has shown it."""
    products = watch.products.reshape(*watch.products.shape[:-1], -1, move.shape[-1])
    slopes = products / (watch.moves[..., None, :] + TINY)
    shown = (slopes * products).sum(-1) > EXPLAINED * watch.accelerations
    return (slopes * move[..., None, :]).sum(-1) * shown


def _harmless_share(gap: Array, reach: Array, change: Array, effect: Array) -> Array:
    """The most of a move that pushes no state out of its band, or further out."""
    xp = library(gap)
    side = xp.sign(effect)
    room = reach - xp.maximum(side * gap, side * (gap + change))
    needs = abs(effect)
    shares = xp.where((needs > room) & (needs > 0), room / (needs + TINY), 1.0)
    return xp.amin(shares, -1)[..., None].clip(0, 1)
