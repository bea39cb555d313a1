"""The one step of the closed loop: sense, act, predict. Every propagator and planner takes it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from nuqups.models.base import Dynamics
from nuqups.policies.base import Policy
from nuqups.policies.controller import Controller
from nuqups.problem.arrays import columns
from nuqups.problem.cubature import simplex
from nuqups.problem.rewards import Reward
from nuqups.problem.space import Space
from nuqups.problem.starts import Start
from nuqups.problem.task import Task
from nuqups.problem.window import Window
from nuqups.problem.windowed import unwindowed, windowed

Law = Callable[[Tensor], Tensor]  # from what is seen to the action
Predict = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]  # as `Dynamics.__call__`
Plant = Callable[[Tensor, Tensor], Tensor]  # as `Dynamics.mean`


class Prediction(NamedTuple):
    """The next state is Gaussian. Propagators differ only in how they turn it into points."""

    action: Tensor
    mean: Tensor
    variance: Tensor


class Candidate(NamedTuple):
    """A policy with its parameters, and what it remembers."""

    policy: Policy
    parameters: Tensor  # (P,), or (C, P) for several
    window: Window


@dataclass(frozen=True)
class ClosedLoop:
    """A task, a model and a policy: all that a prediction needs but the policy's parameters.

    Args:
        task: Gives the start, the reward, the limits and the horizon.
        dynamics: A fitted model.
        policy: A policy's structure.
        episodes: How many the model has learned from.
        window: What the loop remembers; by default what the model needs. With memory, the loop's
            states are whole windows, and `task` becomes the same task on those.

    Example:
        >>> loop = nuqups.ClosedLoop(task, dynamics, policy)
        >>> expected_return = nuqups.Lattice().objective(loop, parameters, seed=0)(parameters)
    """

    task: Task
    dynamics: Dynamics
    policy: Policy
    episodes: int = 1
    window: Window = None  # type: ignore[assignment]

    def __post_init__(self) -> None:
        window = self.window or self.dynamics.window or Window(self.task.space)
        object.__setattr__(self, "window", window)
        if len(window.space.states) > len(self.task.space.states):
            object.__setattr__(self, "task", windowed(self.task, window))

    @property
    def start(self) -> Start:
        return self.task.objective()[0]

    @property
    def reward(self) -> Reward:
        return self.task.objective()[1]

    @property
    def device(self) -> torch.device:
        return self.dynamics.sensor_sd.device

    @property
    def size(self) -> int:
        return len(self.task.space.states)

    def step(
        self,
        law: Law,
        state: Tensor,
        sensor_error: Tensor | None = None,
        predict: Predict | None = None,
    ) -> Prediction:
        """One step from (..., D) states. `predict` stands in for the model, as a table may."""
        action = law(state if sensor_error is None else state + sensor_error)
        return self.apply(action, state, predict)

    def apply(self, action: Tensor, state: Tensor, predict: Predict | None = None) -> Prediction:
        """The second half of `step`, once the action is chosen."""
        state, action, modelled = self._inputs(action, state)
        mean, variance = (predict or self.dynamics)(modelled, action)
        window = self.window
        return Prediction(action, window.advance(state, action, mean), window.spread(variance))

    def mean_step(self, law: Law, state: Tensor) -> Tensor:
        """Only the mean of `step`, which is cheaper."""
        return self.moved(law(state), state, self.dynamics.mean)[1]

    def moved(
        self, action: Tensor, state: Tensor, plant: Plant, command: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The applied action and the next window, under a `command` as `Window.advance` takes."""
        state, action, modelled = self._inputs(action, state)
        return action, self.window.advance(state, action, plant(modelled, action), None, command)

    def _inputs(self, action: Tensor, state: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The state for each action, the applied action, and what the model takes of the state."""
        if state.shape[:-1] != action.shape[:-1]:
            state = state.expand(*action.shape[:-1], -1)
        own = self.dynamics.window
        modelled = self._part(state, own.space if own else self.window.system)
        return state, self.window.restrained(state, action), modelled

    def with_controller(self, controller: "Controller | Candidate") -> "ClosedLoop":
        """For a policy whose memory may be another. The loop then remembers enough for both."""
        window, task = self.window.joined(controller.window), self.task
        if window != self.window:
            task = unwindowed(task)
        return replace(self, task=task, policy=controller.policy, window=window)

    def law(self, parameters: Tensor) -> Law:
        """The policy with these parameters, which may remember less than the loop does."""
        law = self.policy.bind(parameters)

        def act(state: Tensor) -> Tensor:
            action = law(self._part(state, self.policy.space))
            # Gradients pass through the rounding, which has none of its own.
            return action + (action.round() - action).detach() if self.task.rounded else action

        return act

    def _part(self, state: Tensor, space: Space) -> Tensor:
        if len(space.states) == self.size:
            return state
        return columns(state, list(map(self.task.space.index, space.states)))

    def noise(self, normal: Tensor) -> tuple[Tensor, Tensor]:
        """Sensor errors and standard process noise for each step, from (2, T, ..., D) normals.

        A copied reading keeps its sensor error, and a copied action has none.
        """
        errors, window = normal[0] * self.dynamics.sensor_sd, self.window
        if not window.plain:
            none = errors.new_zeros(*errors.shape[:-1], len(window.system.actions))
            errors = window.along(errors, none)
            errors = torch.nn.functional.pad(errors, (0, self.size - errors.shape[-1]))
        return errors.contiguous(), normal[1].contiguous()

    def averaged_step(self, law: Law, state: Tensor, predict: Predict | None = None) -> Prediction:
        """`step`, with the sensor's error integrated out. Through the policy it adds variance."""
        errors = self._sensor_points.view(-1, *[1] * (state.ndim - 1), self.size)
        actions, means, variances = self.step(law, state, errors, predict)
        mean = means.mean(0)
        return Prediction(actions.mean(0), mean, (variances + (means - mean).square()).mean(0))

    @cached_property
    def _sensor_points(self) -> Tensor:
        return simplex(self.size, self.dynamics.sensor_sd) * self.dynamics.sensor_sd
