"""A task as it is for a loop with memory, whose states are whole windows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from torch import Tensor

from nuqups.problem.arrays import constant
from nuqups.problem.rest import rest_action
from nuqups.problem.rewards import Reward
from nuqups.problem.starts import Start, UniformStart
from nuqups.problem.task import Task
from nuqups.problem.window import Window


@dataclass(frozen=True)
class WindowStart:
    """The system is still under its rest action, and any set-point may be commanded."""

    window: Window
    start: Start
    rest: tuple[float, ...]
    commands: UniformStart
    turns: tuple[float, ...]  # added to the start, as the controller adds them to its readings

    @property
    def mean(self) -> tuple[float, ...]:
        state, setpoint = np.add(self.start.mean, self.turns), np.array(self.commands.mean)
        return tuple(self.window.begin(state, np.array(self.rest), setpoint).tolist())

    @property
    def sd(self) -> tuple[float, ...]:
        sd, (own, _, _, commanded) = np.zeros(len(self.window.space.states)), self.window.parts
        sd[own], sd[commanded] = self.start.sd, self.commands.sd
        return tuple(sd.tolist())

    def quantile(self, levels: Tensor) -> Tensor:
        own, _, _, commanded = (levels[..., part] for part in self.window.parts)
        state = self.start.quantile(own) + constant(self.turns, levels)
        rest = constant(self.rest, levels)
        return self.window.begin(state, rest, self.commands.quantile(commanded))


@dataclass(frozen=True)
class WindowReward(Reward):
    """The system's reward, with its target moved to the set-point."""

    window: Window
    reward: Reward
    target: tuple[float, ...]  # of the states that have a set-point

    def _own(self, window: Tensor) -> Tensor:
        state, _, _, setpoints = (window[..., part] for part in self.window.parts)
        if not self.target:
            return state
        rows = self.window.system.rows(self.window.setpoints, state)
        return state - (setpoints - constant(self.target, state)) @ rows

    def __call__(self, state: Tensor, action: Tensor) -> Tensor:
        return self.reward(self._own(state), action)

    def expected(self, mean: Tensor, variance: Tensor, action: Tensor) -> Tensor:
        return self.reward.expected(self._own(mean), variance[..., self.window.parts[0]], action)

    def cost(self, state: Tensor, action: Tensor) -> Tensor:
        return self.reward.cost(self._own(state), action)


def rate_limited(task: Task) -> Window:
    """The least window that keeps to `task.max_change`, and knows the short way round."""
    space, window = task.space, Window(task.space, circular=task.circular)
    if not task.max_change:
        return window
    ranges = zip(space.actions, space.low, space.high, strict=True)
    most = tuple(task.max_change.get(name, high - low) for name, low, high in ranges)
    return replace(window, actions=1, max_change=most)


def incremental_window(task: Task, changes: int = 1, actions: int = 1) -> Window:
    """For `Scheduled`, with the task's preview. It needs one more lag of each kind than a model."""
    names = tuple(task.setpoints)
    own = Window(task.space, changes, actions, names, trend=True, preview=task.preview)
    return own.joined(rate_limited(task))


def commanded_rewards(task: Task, states: Tensor, actions: Tensor, setpoints: Any = None) -> Tensor:
    """The task's reward about (..., S) set-points; without any, about its target."""
    assert task.reward is not None
    if setpoints is None or not task.setpoints:
        return task.reward(states, actions)
    commands = task.commands
    window = Window(task.space, setpoints=commands.names)
    windows = window.begin(states, actions, states.new_tensor(setpoints))
    return WindowReward(window, task.reward, commands.default)(windows, actions)


def windowed(task: Task, window: Window) -> Task:
    start, reward = task.objective()
    low, high = (tuple(task.setpoints[name][side] for name in window.setpoints) for side in (0, 1))
    rest = tuple(rest_action(task).tolist())
    target = tuple((task.target or {}).get(name, 0.0) for name in window.setpoints)
    whole: Any = WindowStart(window, start, rest, UniformStart(low, high), _turns(task))
    return replace(
        task,
        space=window.space,
        start=whole,
        reward=WindowReward(window, reward, target),
    )


def _turns(task: Task) -> tuple[float, ...]:
    """What puts the start on the turn of each set-point angle's range. Limits fix the turn."""
    start = np.array(task.objective()[0].mean)
    home = np.array(task.commands.home or start)
    free = [name in task.setpoints and name not in task.limits for name in task.space.states]
    return tuple((free * (task.space.difference(start, home) - (start - home))).tolist())


def unwindowed(task: Task) -> Task:
    start, reward = task.objective()
    if not isinstance(start, WindowStart) or not isinstance(reward, WindowReward):
        return task
    return replace(task, space=start.window.system, start=start.start, reward=reward.reward)
