"""The policy for set-points and paths: incremental, gain-scheduled, and with a preview."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from nuqups.errors import require
from nuqups.policies.base import Policy
from nuqups.problem.arrays import Array, columns, constant, library, softmax, spread
from nuqups.problem.window import Window

LEAP = 2.0  # ranges of an action: no plant that the gains suit surprises them by as much
RANDOM_GAINS = -2.5, -0.5  # the range of their powers of ten, on features of their usual size
TINY = 1e-12
GROUPS = ("errors", "changes", "moves", "commands")


@dataclass(frozen=True)
class Scheduled(Policy):
    """action = clip(last action + radius * (clip(features) / scale) @ gains(state, last action)).

    Whatever the gains, every feature but the errors is 0 at rest, so the law has integral action.
    The last action is the applied one, so it has nothing to wind up. The gains are a blend of
    `units` matrices, by normalised Gaussians about their centres. Only they count as weights.
    With more actions than errors, it also drifts towards rest along what the errors do not feel.
    """

    squash: str = "clip"
    bias: bool = False
    window: Window = None  # type: ignore[assignment]
    units: int = 1
    targets: Mapping[str, float] = field(default_factory=dict)  # of states without a set-point
    kind = "scheduled"
    follows_plans = False
    UNBOUNDED = 1e30  # of a feature; a `float` holds it

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.window, "policy=scheduled cannot be chosen: task.setpoints brings it")
        if isinstance(self.window, Mapping):  # as it was stored
            object.__setattr__(self, "window", Window.from_dict(self.window))
        require(self.window.actions, "an incremental law must remember its last action")

    @classmethod
    def of(
        cls, window: Window, units: int = 1, targets: Mapping[str, float] | None = None
    ) -> "Scheduled":
        """For an `incremental_window`. `targets` names further states whose errors it sees."""
        return cls(window.space, window=window, units=units, targets=dict(targets or {}))

    @cached_property
    def _groups(self) -> list[np.ndarray]:
        window, identity = self.window, np.eye(len(self.space.states))
        state, changes, actions, setpoints = (identity[:, part] for part in window.parts)
        errors = state[:, list(map(window.system.index, (*window.setpoints, *self.targets)))]
        errors[:, : len(window.setpoints)] -= setpoints
        moves = actions[:, : -self.outputs] - actions[:, self.outputs :]
        return [errors, changes, moves, identity[:, window.command_changes]]

    @cached_property
    def groups(self) -> dict[str, slice]:
        """Where the features stand. Each group is in the order of the window.

        `errors` are state - set-point and then state - target, `changes` are of the states, `moves`
        are between past actions, and `commands` are the set-points' last and coming changes.
        """
        ends = np.cumsum([0, *(group.shape[1] for group in self._groups)]).tolist()
        return dict(zip(GROUPS, map(slice, ends, ends[1:]), strict=True))

    def feature_map(self) -> tuple[np.ndarray, np.ndarray]:
        """The features, in the task's own units, are windows @ matrix + offset."""
        offset, first = np.zeros(self.inputs), len(self.window.setpoints)
        offset[first : first + len(self.targets)] -= list(self.targets.values())
        return np.hstack(self._groups), offset

    @cached_property
    def axes(self) -> list[int]:
        """Where the state and the last action, on which the gains depend, stand in a window."""
        state, _, actions, _ = self.window.parts
        return [*range(state.stop), *range(actions.start, actions.start + self.outputs)]

    @property
    def inputs(self) -> int:
        return sum(group.shape[1] for group in self._groups)

    @property
    def redundant(self) -> bool:
        return self.outputs > self.groups["errors"].stop

    @property
    def size(self) -> int:
        return self.units * self.inputs * self.outputs

    @cached_property
    def shapes(self) -> dict[str, tuple[int, int]]:
        return {
            "gains": (self.units * self.inputs, self.outputs),
            "centres": (self.units, len(self.axes)),
            "axis_weights": (1, len(self.axes)),
            "scale": (1, self.inputs),
            "bounds": (1, self.inputs),
            "drift": ((self.outputs + 1) * self.redundant, self.outputs),
        }

    def assemble(
        self,
        gains: Array,
        centres: Array = 0.0,
        axis_weights: Array = 0.0,
        scale: Array = 1.0,
        bounds: Array = UNBOUNDED,
        drift: Array = 0.0,
    ) -> Array:
        """(..., P) parameters. The other arguments broadcast to the batch of `gains`.

        Args:
            gains: (..., units, F, features), from scaled features to the unit action's change.
            centres: (..., units, axes), in the task's own units.
            axis_weights: (..., axes): one over the Gaussians' sd. Angles count by their chord.
            scale: (..., features), by which they are divided.
            bounds: (..., features), in the task's own units: larger ones count as these.
            drift: (..., (F + 1) F): the matrix from (action, 1) to its drift in a step.

        Example:
            >>> policy = Scheduled.of(incremental_window(task))
            >>> parameters = policy.assemble(np.zeros((1, policy.outputs, policy.inputs)))
        """
        xp, batch = library(gains), gains.shape[:-3]
        zero = xp.zeros_like(gains[..., :1, 0])  # (..., units, 1)
        axes, inputs = (constant((0.0,) * n, gains) for n in (len(self.axes), self.inputs))
        row = zero[..., 0, :]
        parts = [gains.mT, zero + axes + centres, row + axes + axis_weights]
        parts += [row + inputs + scale, row + inputs + bounds]
        if self.redundant:
            parts.append(row + constant((0.0,) * math.prod(self.shapes["drift"]), gains) + drift)
        return xp.concatenate([part.reshape(*batch, -1) for part in parts], -1)

    def pack(self, weights: Array, shift: Array = 0.0, scale: Array = 1.0) -> Array:
        """With an even blend. Its features need no shift."""
        gains = weights.reshape(*weights.shape[:-1], self.units, self.inputs, self.outputs)
        return self.assemble(gains.mT, scale=scale)

    def random(self, states: Tensor, count: int, rng: np.random.Generator) -> Tensor:
        """(count, P) random parameters. Each has the same gains everywhere."""
        window = self.window
        sizes = spread(states[:, : window.parts[2].stop])
        commands = sizes[list(map(window.system.index, window.setpoints))]
        sizes = torch.cat([sizes, commands.repeat(1 + len(window.command_steps))])
        scale = (sizes[:, None] * sizes.new_tensor(self.feature_map()[0]).abs()).amax(0)
        shape = count, 1, self.outputs, self.inputs
        gains = sizes.new_tensor(rng.normal(size=shape) * 10 ** rng.uniform(*RANDOM_GAINS, shape))
        return self.assemble(gains.expand(-1, self.units, -1, -1), scale=scale)

    def resting(self, rest: np.ndarray, *, responsive: bool = False) -> np.ndarray:
        """It holds the last action, which after a reset is the rest action."""
        return self.pack(np.zeros(self.size))

    def laws(self, parameters: Array) -> Array:
        """Each unit's change of the action is features @ (..., features, units F)."""
        parts, batch = self.unpack(parameters), parameters.shape[:-1]
        gains = parts["gains"].reshape(*batch, self.units, self.inputs, self.outputs)
        gains = gains * constant(self.space.action_radius, gains)
        gains = gains.swapaxes(-3, -2).reshape(*batch, self.inputs, -1)
        return gains / parts["scale"].reshape(*batch, -1, 1)

    def largest_leaps(self, parameters: np.ndarray) -> np.ndarray | None:
        """A spike that saturates the action wipes out the integral, which the last action is."""
        if not self.window.changes:
            return None
        size, ranges = self.window.parts[0].stop, np.subtract(self.space.high, self.space.low)
        matrix = self.feature_map()[0] @ self.laws(parameters)
        slopes = abs(matrix[:size] + matrix[size : 2 * size]) / np.tile(ranges, self.units)
        return LEAP / slopes.max(-1).clip(1e-30)

    @cached_property
    def _constant_map(self) -> list[tuple[tuple[float, ...], ...]]:
        """Less the commands' changes, which are features as they stand."""
        rows, own = self.window.command_changes.start, self.groups["commands"].start
        parts = (np.atleast_2d(part)[:rows, :own] for part in self.feature_map())
        return [tuple(map(tuple, part.tolist())) for part in parts]

    def _gates(self, parameters: Array) -> Callable[[Array], Array]:
        """From windows to the units' shares. A softmax needs no term for the window's own norm."""
        xp, parts, axes = library(parameters), self.unpack(parameters), self.axes
        turning = [axis for axis in axes if self.space.is_angle[axis]]
        straight = [axis for axis in axes if axis not in turning]
        lines, circles = ([axes.index(axis) for axis in group] for group in (straight, turning))

        def position(values: Array, lines: list[int], circles: list[int]) -> Array:
            if not circles:
                return columns(values, lines)
            angles = columns(values, circles)
            return xp.concatenate([columns(values, lines), xp.sin(angles), xp.cos(angles)], -1)

        centres = position(parts["centres"], lines, circles)
        middle = centres.mean(-2)[..., None, :]  # so that large offsets cancel first
        pulls = (centres - middle) * columns(parts["axis_weights"], lines + 2 * circles) ** 2
        own = 0.5 * ((centres - middle) * pulls).sum(-1)[..., None, :]
        middle, own = (middle, own) if parameters.ndim > 1 else (middle[0], own[0])
        return lambda seen: softmax((position(seen, straight, turning) - middle) @ pulls.mT - own)

    def bind(self, parameters: Array) -> Callable[[Array], Array]:
        xp, first = library(parameters), self.window.parts[2].start
        gains, gates = self.laws(parameters), self._gates(parameters)
        matrix, offset = (constant(part, gains) for part in self._constant_map)
        parts = self.unpack(parameters)
        offset, bounds, drift = offset[0], parts["bounds"], parts["drift"]
        bounds = bounds if parameters.ndim > 1 else bounds[0]
        low, high = (constant(tuple(side), matrix) for side in (self.space.low, self.space.high))

        least, redundant, told = -bounds, self.redundant, self.window.command_changes.start

        def law(seen: Array) -> Array:
            features = xp.concatenate([seen[..., :told] @ matrix + offset, seen[..., told:]], -1)
            move = xp.minimum(xp.maximum(features, least), bounds) @ gains
            if self.units > 1:
                each = move.reshape(*move.shape[:-1], self.units, self.outputs)
                move = (gates(seen)[..., None] * each).sum(-2)
            action = xp.minimum(
                xp.maximum(seen[..., first : first + self.outputs] + move, low), high
            )
            return _drifted(action, drift, low, high) if redundant else action

        return law


def _drifted(action: Array, drift: Array, low: Array, high: Array) -> Array:
    """All drift stops where one action meets its limit: the rest of it would be felt."""
    xp = library(action)
    constant_part = drift[..., -1:, :] if drift.ndim > 2 else drift[-1]
    step = action @ drift[..., :-1, :] + constant_part
    room = xp.where(step > 0, high - action, action - low)
    share = xp.amin((xp.minimum(room, abs(step)) + TINY) / (abs(step) + TINY), -1)[..., None]
    return action + share * step
