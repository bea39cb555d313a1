"""The one step of the closed loop: sense, act, predict. Every propagator and planner takes it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from nuqups.models.base import Dynamics
from nuqups.policies.base import Policy
from nuqups.problem.cubature import simplex
from nuqups.problem.rewards import Reward
from nuqups.problem.starts import Start
from nuqups.problem.task import Task

Law = Callable[[Tensor], Tensor]  # from what is seen to the action
Predict = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]  # as `Dynamics.__call__`


class Prediction(NamedTuple):
    """The next state is Gaussian. Propagators differ only in how they turn it into points."""

    action: Tensor
    mean: Tensor
    variance: Tensor


@dataclass(frozen=True)
class ClosedLoop:
    """A task, a model and a policy: all that a prediction needs but the policy's parameters.

    Args:
        task: Gives the start, the reward, the limits and the horizon.
        dynamics: A fitted model.
        policy: A policy's structure.
        episodes: How many the model has learned from.

    Example:
        >>> loop = nuqups.ClosedLoop(task, dynamics, policy)
        >>> expected_return = nuqups.Lattice().objective(loop, parameters, seed=0)(parameters)
    """

    task: Task
    dynamics: Dynamics
    policy: Policy
    episodes: int = 1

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
        state = state.expand(*action.shape[:-1], -1)
        return Prediction(action, *(predict or self.dynamics)(state, action))

    def averaged_step(self, law: Law, state: Tensor, predict: Predict | None = None) -> Prediction:
        """`step`, with the sensor's error integrated out. Through the policy it adds variance."""
        errors = self._sensor_points.view(-1, *[1] * (state.ndim - 1), self.size)
        actions, means, variances = self.step(law, state, errors, predict)
        mean = means.mean(0)
        return Prediction(actions.mean(0), mean, (variances + (means - mean).square()).mean(0))

    @cached_property
    def _sensor_points(self) -> Tensor:
        return simplex(self.size, self.dynamics.sensor_sd) * self.dynamics.sensor_sd
