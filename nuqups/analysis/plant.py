"""A learned model as a plant that takes actions and gives observations, a batch at a time."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from nuqups.models.base import Dynamics
from nuqups.problem.task import Task
from nuqups.problem.window import Window

RUN_OFF = 1e9

Law = Callable[[np.ndarray], np.ndarray]  # from (B, observations) to (B, F) actions


class ModelPlant:
    """Each row is one draw of the model, which begins still under the action `rest`.

    Measured disturbances stay where they start, and ignored observations read as `ignored`.
    """

    def __init__(
        self,
        task: Task,
        dynamics: Dynamics,
        states: np.ndarray,
        rest: np.ndarray,
        rng: np.random.Generator,
        ignored: np.ndarray | float = 0.0,
    ) -> None:
        self.space, self.rng, self.ignored, self.count = task.space, rng, ignored, len(states)
        self.dynamics = dynamics.drawn(self._normal)
        self.window = dynamics.window or Window(task.space)
        self.lost = np.isin(task.space.observations, task.space.ignore)
        self.held = list(map(task.space.index, task.disturbances))
        self.seen = self.window.begin(torch.tensor(states), torch.tensor(rest))

    def _normal(self, size: int) -> torch.Tensor:
        return torch.from_numpy(self.rng.standard_normal((self.count, size)))

    @property
    def state(self) -> torch.Tensor:
        return self.seen[:, self.window.parts[0]]

    def read(self) -> np.ndarray:
        """(B, observations), with the sensors' noise."""
        noise = self.dynamics.sensor_sd * self._normal(len(self.space.states))
        values = self.space.observed(self.state + noise).numpy()
        return np.where(np.isnan(values) & self.lost, self.ignored, values)

    @torch.no_grad()
    def step(self, actions: np.ndarray) -> None:
        applied = torch.tensor(actions, dtype=torch.float64)
        mean, variance = self.dynamics(self.seen, applied)
        following = mean + variance.sqrt() * self._normal(mean.shape[-1])
        following[:, self.held] = self.state[:, self.held]
        # A draw that has run off stays far away, and finite.
        following = following.nan_to_num(RUN_OFF).clamp(-RUN_OFF, RUN_OFF)
        self.seen = self.window.advance(self.seen, applied, following)


@dataclass(frozen=True)
class Response:
    states: np.ndarray  # (T + 1, B, D)
    actions: np.ndarray  # (T, B, F), as the controller gave them

    def inside(self, task: Task) -> np.ndarray:
        """(B,): whether each path kept to the task's limits."""
        beyond = task.beyond(task.space.observed(torch.tensor(self.states).flatten(0, 1)).numpy())
        past = np.reshape([*beyond.values()], (len(beyond), *self.states.shape[:2]))
        return np.asarray(~past.any((0, 1)))


def respond(plant: ModelPlant, law: Law, steps: int, loads: np.ndarray | None = None) -> Response:
    """The closed loop. The (steps, F) `loads` add to the actions, unknown to the controller."""
    states, actions = [plant.state.numpy()], []
    for step in range(steps):
        actions.append(np.reshape(law(plant.read()), (plant.count, -1)))
        plant.step(actions[-1] if loads is None else actions[-1] + loads[step])
        states.append(plant.state.numpy())
    return Response(np.array(states), np.array(actions))


def draw_starts(task: Task, count: int, rng: np.random.Generator) -> np.ndarray:
    assert task.start is not None
    return task.start.quantile(
        torch.from_numpy(rng.random((count, len(task.space.states))))
    ).numpy()
