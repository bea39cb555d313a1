"""One period of a controller, as a pure function. Python runs it, and an export is its trace.

A reading is *bad* if it is not finite or not credible. It leaves no mark on the window: the last
action is held, and after a few in a row the action goes to the fault action.
What stands behind `surely` only saves Python time while readings are sound.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from nuqups.policies.base import Policy
from nuqups.problem.arrays import Array, all_of, constant, surely
from nuqups.problem.readings import Credible
from nuqups.problem.setpoints import Setpoints
from nuqups.problem.window import Window

DROPOUT = 5  # bad readings in a row through which the last action is held
QUARTER_TURN = math.pi / 2  # an angle that leaps further does not count towards the turns


class Memory(NamedTuple):
    """What a controller keeps between calls. Each is (..., n), and zeros after a reset."""

    faulted: Array  # whether it gives the fault action
    missed: Array  # bad readings in a row
    acted: Array  # whether `action` is known
    read: Array  # whether `window` is
    action: Array  # the last that was applied
    window: Array  # at the last sound reading
    anchor: Array  # the last angles that agreed with those before, less `Setpoints.home`
    reading: Array  # the last finite state, or where a doubted one leapt to
    doubted: Array  # whether each of those leapt past its limits


class Decision(NamedTuple):
    """What the policy makes of a reading, before its rate is limited and anything is kept."""

    sound: Array
    action: Array
    window: Array
    anchor: Array
    reading: Array
    doubted: Array


@dataclass(frozen=True)
class Step:
    """`commit(memory, decide(memory, ...))` is the next memory, which holds the action."""

    policy: Policy
    parameters: np.ndarray
    window: Window
    setpoints: Setpoints
    rest: np.ndarray
    fault: np.ndarray
    credible: Credible

    @cached_property
    def law(self) -> Callable[[Array], Array]:
        return self.policy.bind(self.parameters)

    @cached_property
    def sizes(self) -> Memory:
        window, system = self.window, self.window.system
        turns = len(system.states) * bool(self.setpoints.home and any(system.is_angle))
        kept = 0 if window.plain else len(window.space.states)
        raw = len(system.states) * bool(kept and self.credible.limited)
        return Memory(1, 1, 1, 1, len(system.actions), kept, turns, raw, raw)

    def __call__(self, memory: Memory, state: Array, setpoint: Array, upcoming: Array) -> Memory:
        return self.commit(memory, self.decide(memory, state, setpoint, upcoming))

    def decide(self, memory: Memory, state: Array, setpoint: Array, upcoming: Array) -> Decision:
        """For (..., D) states, (..., S) set-points and (..., K, S) coming ones, or None."""
        checks = [np.isfinite(state), self.credible.possible(state)]
        seen, kept, anchor = state, memory.window, memory.anchor
        reading, doubted = memory.reading, memory.doubted
        if self.sizes.reading:
            reading, doubted = self._doubts(memory, state)
            checks.append(~doubted)
        if self.sizes.window:
            if self.sizes.anchor:
                state, anchor = self._unwrapped(memory, state)
            seen = kept = self.window.commanded(
                self._moved(memory, state, setpoint), setpoint, upcoming
            )
            checks += [np.isfinite(seen), *self._on_course(memory, seen)]
        action = self.law(seen)
        return Decision(
            all_of(*checks, np.isfinite(action)), action, kept, anchor, reading, doubted
        )

    def commit(self, memory: Memory, decision: Decision) -> Memory:
        sound, action, *kept = decision
        no = ~sound
        after = Memory(no, no, sound, sound, self._paced(memory, action), *kept)
        if surely(sound):
            return after
        return Memory(*map(partial(np.where, sound), after, self._unread(memory, decision)))

    def last_action(self, memory: Memory) -> Array:
        if surely(memory.acted):
            return memory.action
        return np.where(memory.acted, memory.action, self.rest)

    def _unread(self, memory: Memory, decision: Decision) -> Memory:
        """After a bad reading. A fault forgets the window, so the policy comes back afresh."""
        missed = np.minimum(memory.missed + 1, DROPOUT + 1)
        faulted = (missed > DROPOUT) | (memory.acted == 0) | (memory.faulted > 0)
        action = self._paced(memory, np.where(faulted, self.fault, self.last_action(memory)))
        read = (memory.read > 0) & ~faulted
        kept = memory.window, memory.anchor * read, decision.reading, decision.doubted
        return Memory(faulted, missed, np.ones_like(missed), read, action, *kept)

    def _paced(self, memory: Memory, action: Array) -> Array:
        if not self.window.max_change:
            return action
        last, most = self.last_action(memory), constant(self.window.max_change, action)
        return np.minimum(np.maximum(action, last - most), last + most)

    def _doubts(self, memory: Memory, state: Array) -> tuple[Array, Array]:
        """The next `reading` and `doubted`. A dead sensor leaps past the limits and stays."""
        credible, before, doubted = self.credible, memory.reading, memory.doubted
        if surely(inside := credible.inside(state)):
            return state.copy(), ~inside
        last = np.where(doubted > 0, credible.nearest(before), before)
        believed = np.where(memory.read + memory.missed, last, credible.nearest(state))
        same = ~np.isfinite(state) | ((doubted > 0) & credible.stays(state, before))
        leaps = credible.leaps(state, believed)
        return np.where(same, before, state), np.where(same, doubted > 0, leaps)

    def _moved(self, memory: Memory, state: Array, setpoint: Array) -> Array:
        """The window that ends in this state. Before the first, the system counts as still."""
        window, last = self.window, self.last_action(memory)
        moved = window.advance(memory.window, last, state, self._largest_errors)
        if surely(memory.read):
            return moved
        new = 1 - memory.acted  # a takeover, or the end of a fault, must not bump
        return np.where(memory.read, moved, window.begin(state, last, setpoint, new))

    def _unwrapped(self, memory: Memory, state: Array) -> tuple[Array, Array]:
        """With the angles' turns counted, so that an error does not leap where a sensor wraps."""
        system, before = self.window.system, memory.window[..., self.window.parts[0]]
        home, change = constant(self.setpoints.home, state), system.difference(state, before)
        angles = constant(system.is_angle, state)
        agrees = (memory.read > 0) & (abs(change) < QUARTER_TURN)
        unwrapped = np.where(angles, before + change, state)
        if surely(agrees):
            return unwrapped, unwrapped - home
        near = memory.anchor + home
        anew = np.where(angles, near + system.difference(state, near), state)
        return np.where(agrees, unwrapped, anew), np.where(agrees, unwrapped - home, memory.anchor)

    def _on_course(self, memory: Memory, seen: Array) -> list[Array]:
        """A state that leaps off its course is believed only when the next reading confirms it."""
        if (largest := self._largest_leaps) is None:
            return []
        newest = ..., slice(len(largest), 2 * len(largest))
        if surely(calm := abs(seen[newest]) <= largest):
            return []
        steady = abs(seen[newest] - memory.window[newest]) <= largest
        return [calm | steady | (memory.missed > 0)]

    @cached_property
    def _largest_leaps(self) -> np.ndarray | None:
        return self.policy.largest_leaps(self.parameters)

    @cached_property
    def _largest_errors(self) -> np.ndarray | None:
        """For each sum, the error that is both beyond the proportional band and far past any step.

        A PID would saturate on it and not sum it. Under `max_change` the action does not show that.
        """
        window, commands = self.window, self.setpoints
        if not window.sums:
            return None
        parts, names = self.policy.unpack(self.parameters), [name for name, _ in window.sums]
        slopes = abs(parts["readout"] / parts["scale"][:, None]).max(-1)
        gains = slopes[list(map(window.system.index, names))] + slopes[window.summed]
        sizes = dict(zip(commands.names, np.abs([commands.low, commands.high]).max(0), strict=True))
        return np.maximum(2 / gains.clip(1e-30), [2 * sizes.get(name, 0.0) for name in names])
