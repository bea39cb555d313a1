"""The state of a system with memory: its newest reading, and copies of what came before."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nuqups.problem.arrays import Array, columns, constant, library, wrap
from nuqups.problem.space import Space


@dataclass(frozen=True)
class Window:
    """In order: the system's state, its last changes, the last actions, any sums, and the command.

    Within each part of the past the newest comes first. Only the system's state is ever predicted.
    The command is the set-points, their last change under `trend`, and `preview` coming changes.
    """

    system: Space = field(compare=False)
    changes: int = 0
    actions: int = 0
    setpoints: tuple[str, ...] = ()
    max_change: tuple[float, ...] = ()  # of each action in a step; it needs `actions`
    # A PID's integrals: states whose errors add up while no action is at a limit, each with the
    # target that counts where it has no set-point.
    sums: tuple[tuple[str, float], ...] = ()
    trend: bool = False
    preview: int = 0
    circular: tuple[str, ...] = ()  # set-points that are reached the short way round

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "Window":
        """The inverse of `dataclasses.asdict`, through JSON too."""
        given: Any = {key: tuple(v) if isinstance(v, list) else v for key, v in values.items()}
        given["sums"] = tuple(map(tuple, values.get("sums", ())))
        return cls(**given | {"system": Space(**values["system"])})

    @property
    def plain(self) -> bool:
        return not (self.changes or self.actions or self.setpoints or self.sums)

    @property
    def depth(self) -> int:
        """How many steps back it reaches."""
        return max(self.changes, self.actions)

    @cached_property
    def space(self) -> Space:
        """A space that observes the whole window."""
        system = self.system
        if self.plain:
            return system
        names = [
            *system.states,
            *(f"{n} change[-{k + 1}]" for k in range(self.changes) for n in system.states),
            *(f"{n}[-{k + 1}]" for k in range(self.actions) for n in system.actions),
            *(f"{n} error[sum]" for n, _ in self.sums),
            *(f"{n} setpoint[0]" for n in self.setpoints),
            *(f"{n} setpoint change[{k}]" for k in self.command_steps for n in self.setpoints),
        ]
        angles = [name for name, angle in zip(system.states, system.is_angle, strict=True) if angle]
        whole = replace(system, sine_cosine={}, ignore=(), calibration={}, derived={})
        return replace(whole, observations=names, angles=angles)

    @cached_property
    def parts(self) -> tuple[slice, slice, slice, slice]:
        """Where the state, the changes, the actions and the set-points stand."""
        size = len(self.system.states)
        acted = size * (1 + self.changes)
        summed = acted + len(self.system.actions) * self.actions
        first = summed + len(self.sums)
        commanded = slice(first, first + len(self.setpoints))
        return slice(size), slice(size, acted), slice(acted, summed), commanded

    @property
    def command_steps(self) -> range:
        """The steps from now at which it holds the set-points' change from the step before."""
        return range(0 if self.trend else 1, self.preview + 1)

    @property
    def command_changes(self) -> slice:
        """Where those changes stand, step by step."""
        return slice(self.parts[3].stop, len(self.space.states))

    @property
    def summed(self) -> slice:
        return slice(self.parts[2].stop, self.parts[3].start)

    def in_errors(self) -> np.ndarray:
        """The matrix that takes each set-point off its state, and drops the set-points."""
        mixing = np.eye(len(self.space.states))[:, : self.parts[3].start]
        for row, name in enumerate(self.setpoints, self.parts[3].start):
            mixing[row, self.system.index(name)] = -1.0
        return mixing

    @cached_property
    def summands(self) -> tuple[tuple[tuple[float, ...], ...], tuple[float, ...]]:
        """The matrix and the offset that give a window's errors, for its sums."""
        summed = [self.system.index(name) for name, _ in self.sums]
        targets = tuple(0.0 if name in self.setpoints else value for name, value in self.sums)
        return tuple(map(tuple, (-self.in_errors()[:, summed]).tolist())), targets

    def columns(self, inner: "Window") -> list[int]:
        """Where a smaller window's entries stand in this one."""
        return [self.space.states.index(name) for name in inner.space.states]

    def joined(self, other: "Window") -> "Window":
        """The smallest window that holds both."""
        return Window(
            self.system,
            max(self.changes, other.changes),
            max(self.actions, other.actions),
            self.setpoints or other.setpoints,
            self.max_change or other.max_change,
            self.sums or other.sums,
            self.trend or other.trend,
            max(self.preview, other.preview),
            self.circular or other.circular,
        )

    def begin(self, state: Array, rest: Array, setpoint: Array = None, new: Array = 1) -> Array:
        """The window of a system that has been still, under the action `rest`.

        A `trend` shows a `new` command as a step from the state, so a reset is like any command.
        """
        if self.plain:
            return state
        zero = 0 * state[..., :1]
        parts = [state, *[0 * state] * self.changes, *[zero + rest] * self.actions]
        parts += [zero] * len(self.sums)
        if self.setpoints:
            parts += self._held(setpoint := self._nearest(zero + setpoint, state))
            if self.trend:
                parts[-1 - self.preview] = new * (setpoint - self._commanded_states(state))
        return library(state).concatenate(parts, -1)

    def commanded(self, window: Array, setpoint: Array, upcoming: Array = None) -> Array:
        """The window under (..., S) set-points, and the (..., K, S) ones of the next steps.

        K is free: the last of them is held. It is for a window from `begin` or `advance`, and a
        second call replaces the first.
        """
        if not self.setpoints:
            return window
        xp, own, size = library(window), self.parts[3], len(self.setpoints)
        zero = xp.zeros_like(window[..., own])
        parts = [window[..., : own.start], self._nearest(zero + setpoint, window)]
        if self.trend:
            before = window[..., own] - window[..., own.stop : own.stop + size]
            parts.append(self._short(setpoint - before))
        told = 0 if upcoming is None else min(upcoming.shape[-2], self.preview)
        if told:
            ahead = zero[..., None, :] + upcoming[..., :told, :]
            behind = xp.concatenate([(zero + setpoint)[..., None, :], ahead[..., :-1, :]], -2)
            parts.append(self._short(ahead - behind).reshape(*zero.shape[:-1], told * size))
        return xp.concatenate(parts + [zero] * (self.preview - told), -1)

    def _held(self, setpoint: Array) -> list[Array]:
        """The command's parts for set-points that stay."""
        return [setpoint, *[library(setpoint).zeros_like(setpoint)] * len(self.command_steps)]

    def _nearest(self, setpoint: Array, state: Array) -> Array:
        """With each circular set-point within half a turn of its state."""
        if not self.circular:
            return setpoint
        gap = setpoint - self._commanded_states(state)
        return setpoint + (self._short(gap) - gap)

    def _commanded_states(self, state: Array) -> Array:
        return columns(state, list(map(self.system.index, self.setpoints)))

    def _short(self, gap: Array) -> Array:
        if not self.circular:
            return gap
        turns = constant(tuple(name in self.circular for name in self.setpoints), gap)
        return library(gap).where(turns > 0, wrap(gap), gap)

    def advance(
        self,
        window: Array,
        action: Array,
        following: Array,
        largest: Array = None,
        command: Array = None,
    ) -> Array:
        """The next window, once `action` has led to the state `following`.

        Errors beyond `largest` are left out of the sums. Set-points stay, unless `command` gives
        the new window's entries from them on.
        """
        if self.plain:
            return following
        (own, changes, actions, setpoints), parts = self.parts, [following]
        if self.changes:
            parts.append(self.system.difference(following, window[..., own]))
        if self.changes > 1:
            parts.append(window[..., changes.start : changes.stop - own.stop])
        if self.actions:
            parts.append(action)
        if self.actions > 1:
            parts.append(window[..., actions.start : actions.stop - action.shape[-1]])
        if self.sums:
            parts.append(window[..., self.summed] + self._errors(window, action, largest))
        if command is not None:
            count = len(self.setpoints)
            parts += [self._nearest(command[..., :count], following), command[..., count:]]
        elif self.setpoints:
            parts += self._held(window[..., setpoints])
        return library(window).concatenate(parts, -1)

    def _errors(self, window: Array, action: Array, largest: Array) -> Array:
        matrix, targets = (constant(values, window) for values in self.summands)
        low, high = (constant(tuple(side), window) for side in (self.system.low, self.system.high))
        errors, free = window @ matrix + targets, ((low < action) & (action < high)).all(-1)
        errors = errors if largest is None else errors * (abs(errors) <= largest)
        return errors * free[..., None]

    def action_before(self, window: Array, action: Array, lag: int) -> Array:
        """The action of `lag` steps ago, which for 0 is `action` itself."""
        count = action.shape[-1]
        first = self.parts[2].start + count * (lag - 1)
        return window[..., first : first + count] if lag else action

    def restrained(self, window: Array, action: Array) -> Array:
        """`action`, no further from the last one than `max_change` allows."""
        if not self.max_change:
            return action
        xp, last = library(action), self.action_before(window, action, 1)
        most = constant(self.max_change, action)
        return xp.minimum(xp.maximum(action, last - most), last + most)

    def along(self, states: Tensor, actions: Tensor) -> Tensor:
        """The (T + 1, ..., Z) windows of a path, without sums and set-points.

        The first `depth` of them take the system as still before, under its first action.
        """
        changes = self.system.difference(states[1:], states[:-1])
        steps, parts = len(states), [states]
        for values, before, count in (
            (changes, 0 * states[:1], self.changes),
            (actions, actions[:1], self.actions),
        ):
            padded = torch.cat([*[before] * count, values])
            parts += [padded[count - lag :][:steps] for lag in range(1, count + 1)]
        return torch.cat(parts, -1)

    def spread(self, values: Tensor) -> Tensor:
        """(..., D) noise on the next state, as it shows in the next window."""
        if self.plain:
            return values
        shown = torch.cat([values] * (2 if self.changes else 1), -1)
        return torch.nn.functional.pad(shown, (0, len(self.space.states) - shown.shape[-1]))
