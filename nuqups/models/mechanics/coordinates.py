"""Between a task's states and a mechanism's motion, with or without measured velocities."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from nuqups.models.integration import integrator
from nuqups.models.mechanics.lagrangian import MAX_SPEED, Lagrangian, Stage
from nuqups.models.transitions import Transitions
from nuqups.problem.arrays import eye
from nuqups.problem.task import Task
from nuqups.problem.window import Window

FAR = 1e6  # usual moves: the powers of a prediction that ran off must not overflow


def coordinate_names(task: Task) -> list[str]:
    return list(dict.fromkeys([*task.positions, *task.velocities]))


@dataclass(frozen=True)
class Coordinates:
    """Without measured velocities, the last change of each position stands in for its velocity."""

    window: Window
    lags: tuple[int, ...]  # of the actions that push during a step
    measured: bool
    columns: list[int]  # of the positions in the window, then of their velocities or changes
    origin: Tensor  # (2n, 1)
    units: Tensor  # (2n, 1)
    push_units: Tensor  # (F,)
    # (n, 1): the share of a velocity's change that its position gains beyond exact integration,
    # as in a simulator that takes Euler steps.
    lead: Tensor | None = None

    @classmethod
    def of(cls, task: Task, data: Transitions, window: Window, delay: int) -> "Coordinates":
        space, names, measured = task.space, coordinate_names(task), not task.positions
        positions = [space.index(name) for name in names]
        if measured:
            rates = [space.index(task.velocities[name]) for name in names]
            pairs = zip(positions, rates, strict=True)
            steps = torch.stack([integrator(data, *p, data.states[:, :0])[0][0] for p in pairs])
        else:
            rates = [len(space.states) + position for position in positions]
            steps = data.states.new_ones(len(names))
        speeds = _size(data.states[:, rates])
        moves = torch.where(steps == 0, 1.0, steps) * speeds
        middle = data.states[:, positions].mean(0)
        middle[[space.is_angle[position] for position in positions]] = 0
        origin, units = torch.cat([middle, 0 * middle]), torch.cat([moves, speeds])
        lags = tuple(range(delay, max(delay, window.actions - (not measured)) + 1))
        pushes = _size(space.unit_action(data.actions))
        columns = positions + rates
        return cls(window, lags, measured, columns, origin[:, None], units[:, None], pushes)

    @property
    def size(self) -> int:
        return len(self.columns) // 2

    @property
    def fitted_columns(self) -> list[int]:
        """The states whose changes tell of the acceleration."""
        return self.columns[self.size :] if self.measured else self.columns[: self.size]

    @property
    def fitted_units(self) -> Tensor:
        return self.units[self.size :] if self.measured else self.units[: self.size]

    @property
    def predicted_columns(self) -> list[int]:
        return self.columns if self.measured else self.columns[: self.size]

    def motion(self, state: Tensor) -> Tensor:
        return (state.T[self.columns] - self.origin) / self.units

    def _pushes(self, state: Tensor, action: Tensor, earlier: int = 0) -> Tensor:
        window = self.window
        actions = [window.action_before(state, action, lag + earlier) for lag in self.lags]
        return torch.cat([window.system.unit_action(u) / self.push_units for u in actions], -1).T

    @cached_property
    @torch.inference_mode(False)  # a gradient may need these later
    def _arguments(self) -> tuple[Tensor, Tensor, list[int]]:
        """What a step's stages take, as one affine map of the state and the action."""
        size = len(self.window.space.states)
        count = size + len(self.push_units)
        points = eye(count + 1, self.units, count)  # the last is 0
        state, action = points[:, :size], points[:, size:]
        motion, pushes = self.motion(state), self._pushes(state, action)
        parts = [motion, pushes]
        if not self.measured:
            (place, change), earlier = motion.chunk(2), self._pushes(state, action, 1)
            midway = torch.cat([place - change / 2, change])
            parts = [place, change, pushes.lerp(earlier, 0.5), midway, earlier]
        values = torch.cat(parts)
        return values[:, -1:], values[:, :-1] - values[:, -1:], list(map(len, parts))

    def step(self, system: Lagrangian, state: Tensor, action: Tensor) -> tuple[Tensor, list[Stage]]:
        """The changes of `predicted_columns`, batch last, and the stages that make them up."""
        offsets, slopes, sizes = self._arguments
        values = offsets.addmm(slopes, torch.cat([state, action], -1).T).clamp(-FAR, FAR)
        arguments = values.to(system.forms.dtype).split_with_sizes(sizes)
        if self.measured:
            motion, pushes = arguments
            following, stages = system.advance(motion, pushes)
            change = (following - motion) * self.units
            if self.lead is not None:
                moved, sped = change.chunk(2)
                change = torch.cat([moved.addcmul(self.lead, sped), sped])
            return change, stages
        # Verlet's scheme: a change is the velocity half a step ago, and the next change differs
        # from it by the acceleration now, under the mean of the two steps' pushes.
        place, change, pushes, midway, earlier = arguments
        velocity = change.add(system.stage(midway, earlier).acceleration, alpha=0.5)
        now = system.stage(torch.cat([place, velocity]), pushes)
        return (change + now.acceleration).clamp(-MAX_SPEED, MAX_SPEED) * self.fitted_units, [now]


def _size(values: Tensor) -> Tensor:
    size = values.square().mean(0).sqrt()
    return torch.where(size > 0, size, 1.0)
