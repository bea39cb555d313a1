"""A user's model of a task whose states were found, and are not its observations."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from nuqups.models.base import Dynamics, Model, Trajectory
from nuqups.problem.task import Task


@dataclass(frozen=True)
class OnStates(Model):
    """Shows `model` a system that observes its states, with angles that wind on."""

    model: Model

    def fit(self, task: Task, episodes: Sequence[Trajectory]) -> Dynamics:
        if task.space.observes_state:
            return self.model.fit(task, episodes)
        fitted = self.model.fit(_plain(task), _states(task, episodes))
        # One with a window was built on ours, and that window must know the real observations.
        return fitted if fitted.window is None else self.model.fit(task, episodes)

    def refit(self, task: Task, episodes: Sequence[Trajectory], previous: Dynamics) -> Dynamics:
        if previous.window is not None or task.space.observes_state:
            return self.model.refit(task, episodes, previous)
        return self.model.refit(_plain(task), _states(task, episodes), previous)

    def load(self, task: Task, state: dict[str, Any], device: torch.device) -> Dynamics:
        return self.model.load(task, state, device)

    def check(self, task: Task) -> None:
        self.model.check(task)


def _plain(task: Task) -> Task:
    space = task.space
    angles = [name for name, angle in zip(space.states, space.is_angle, strict=True) if angle]
    cleared: dict[str, Any] = {"sine_cosine": {}, "ignore": (), "calibration": {}, "derived": {}}
    space = replace(space, observations=space.states, angles=angles, **cleared)
    return replace(task, space=space, columns={})


def _states(task: Task, episodes: Sequence[Trajectory]) -> list[Trajectory]:
    paths = [(task.space.state(observations), actions) for observations, actions in episodes]
    steps = [(torch.cat([x[:1], task.space.difference(x[1:], x[:-1])]), u) for x, u in paths]
    return [(changes.cumsum(0), actions) for changes, actions in steps]
