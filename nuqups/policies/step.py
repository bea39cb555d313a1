"""One period of a controller, as a pure function. Python runs it, and an export is its trace.

A reading is *bad* if it is not finite or not credible. It leaves no mark on the window: the last
action is held, and after a few in a row the action goes to the fault action.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nuqups.policies.base import Policy
from nuqups.problem.arrays import Array, surely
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
    reading: Array  # the last finite state, believed or not


class Decision(NamedTuple):
    """What the policy makes of a reading, before its rate is limited and anything is kept."""

    sound: Array
    action: Array
    window: Array
    anchor: Array
    reading: Array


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
        return Memory(1, 1, 1, 1, len(system.actions), kept, turns, raw)

    def __call__(self, memory: Memory, state: Array, setpoint: Array, upcoming: Array) -> Memory:
        return self.commit(memory, self.decide(memory, state, setpoint, upcoming))

    def decide(self, memory: Memory, state: Array, setpoint: Array, upcoming: Array) -> Decision:
        """For (..., D) states, (..., S) set-points and (..., K, S) coming ones, or None."""
        checks = [np.isfinite(state), abs(state) <= np.array(self.credible.largest)]
        seen, kept, anchor, reading = state, memory.window, memory.anchor, memory.reading
        if self.sizes.reading:
            inside = state.clip(*map(np.array, (self.credible.low, self.credible.high)))
            before = np.where(memory.read + memory.missed, reading, inside)
            checks.append(~self.credible.broken(state, before, memory.missed > 0))
            reading = np.where(checks[0], state, reading)
        if not self.window.plain:
            if self.sizes.anchor:
                state, anchor = self._unwrapped(memory, state)
            seen = kept = self.window.commanded(
                self._moved(memory, state, setpoint), setpoint, upcoming
            )
            checks += [np.isfinite(seen), ~self._leaps(memory, seen)]
        action = self.law(seen)
        sound = np.concatenate([*checks, np.isfinite(action)], -1).all(-1, keepdims=True)
        return Decision(sound, action, kept, anchor, reading)

    def commit(self, memory: Memory, decision: Decision) -> Memory:
        """A fault forgets the readings, so the policy comes back from the action then applied."""
        sound, last = decision.sound, self.last_action(memory)
        missed = np.where(sound, 0.0, np.minimum(memory.missed + 1, DROPOUT + 1))
        faulted = ~sound & ((missed > DROPOUT) | (memory.acted == 0) | (memory.faulted > 0))
        action = np.where(sound, decision.action, np.where(faulted, self.fault, last))
        if most := self.window.max_change:
            action = action.clip(last - most, last + most)
        read = sound | ((memory.read > 0) & ~faulted)
        window = np.where(sound, decision.window, memory.window)
        anchor = np.where(sound, decision.anchor, memory.anchor * read)
        return Memory(
            faulted, missed, np.ones_like(missed), read, action, window, anchor, decision.reading
        )

    def last_action(self, memory: Memory) -> Array:
        return np.where(memory.acted, memory.action, self.rest)

    def _moved(self, memory: Memory, state: Array, setpoint: Array) -> Array:
        """The window that ends in this state. Before the first, the system counts as still."""
        window, last = self.window, self.last_action(memory)
        moved = window.advance(memory.window, last, state, self._largest_errors)
        if surely(memory.read):
            return moved
        return np.where(memory.read, moved, window.begin(state, last, setpoint))

    def _unwrapped(self, memory: Memory, state: Array) -> tuple[Array, Array]:
        """With the angles' turns counted, so that an error does not leap where a sensor wraps."""
        system, home = self.window.system, np.array(self.setpoints.home)
        before, anchor = memory.window[..., self.window.parts[0]], memory.anchor + home
        agrees = (memory.read > 0) & (abs(system.difference(state, before)) < QUARTER_TURN)
        near = np.where(agrees, before, anchor)
        state = np.where(system.is_angle, near + system.difference(state, near), state)
        return state, np.where(agrees, state - home, memory.anchor)

    def _leaps(self, memory: Memory, seen: Array) -> Array:
        """A state that leaps off its course is believed only when the next reading confirms it."""
        if (largest := self._largest_leaps) is None:
            return np.zeros_like(memory.read) > 0
        first = self.window.parts[1].start
        change, before = (own[..., first : first + len(largest)] for own in (seen, memory.window))
        leaps = np.minimum(abs(change), abs(change - before)) > largest
        return leaps.any(-1, keepdims=True) & (memory.missed == 0)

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
