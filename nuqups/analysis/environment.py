"""A Gymnasium environment that runs on a learned model."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Discrete

from nuqups.analysis.plant import ModelPlant, draw_starts
from nuqups.errors import require
from nuqups.models.base import Dynamics
from nuqups.problem.rest import rest_action
from nuqups.problem.task import Task
from nuqups.problem.windowed import commanded_rewards


class ModelEnv(gymnasium.Env[np.ndarray, Any]):
    """A step is one decision. `reset` draws a start and a model, and takes a `setpoint` option.

    `spaces` holds what a simulator's own spaces had beyond the task: bounds and types.
    """

    def __init__(
        self, task: Task, dynamics: Dynamics, spaces: Mapping[str, Any], ignored: np.ndarray
    ) -> None:
        self.task, self.dynamics, self.ignored, space = task, dynamics, ignored, task.space
        seen, acted = (np.dtype(spaces.get(key, "float64")) for key in ("observations", "actions"))
        unbounded = np.full(len(space.observations), np.inf)
        low, high = (
            np.array(spaces.get(key, s * unbounded), seen) for key, s in (("low", -1), ("high", 1))
        )
        self.observation_space = self._box = Box(low, high, dtype=seen.type)
        if space.discrete:
            self.action_space = Discrete(
                int(space.high[0] - space.low[0]) + 1, start=int(space.low[0])
            )
        else:
            self.action_space = Box(
                np.array(space.low, acted), np.array(space.high, acted), dtype=acted.type
            )
        self.plant: ModelPlant | None = None
        self.steps, self.setpoint = 0, task.commands.values(None)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        task, rng = self.task, self.np_random
        self.steps, self.setpoint = 0, task.commands.values((options or {}).get("setpoint"))
        start = draw_starts(task, 1, rng)
        self.plant = ModelPlant(task, self.dynamics, start, rest_action(task), rng, self.ignored)
        return self._observation(self.plant), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        task, plant = self.task, self.plant
        if plant is None:
            raise gymnasium.error.ResetNeeded("call reset before step")
        applied = np.array(action, dtype=np.float64).reshape(1, -1)
        valid = applied.size == len(task.space.actions) and np.isfinite(applied).all()
        require(valid, f"the action needs a finite number for each of {list(task.space.actions)}")
        applied = applied.clip(task.space.low, task.space.high)
        plant.step(applied)
        self.steps += 1
        with torch.no_grad():
            reward = commanded_rewards(
                task, plant.state, torch.tensor(applied), self.setpoint[None]
            )
        observation = self._observation(plant)
        ended = task.outside(observation.astype(float)) is not None
        return (
            observation,
            task.action_repeat * reward.item(),
            ended,
            self.steps >= task.horizon,
            {},
        )

    def _observation(self, plant: ModelPlant) -> np.ndarray:
        return plant.read()[0].clip(self._box.low, self._box.high).astype(self._box.dtype)
