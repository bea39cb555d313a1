"""The seam between learners and the run loop."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from nuqups.policies.controller import Controller
from nuqups.problem.episode import Episode

Metrics = dict[str, float]
FORECAST_LEVELS = (0.05, 0.25, 0.5, 0.75, 0.95)


@dataclass(frozen=True)
class Trial:
    """What to run next. Its set-point is the controller's default."""

    controller: Controller
    excitation: np.ndarray | None = None  # (horizon, F), added to the action before clipping

    def act(self, observation: np.ndarray, step: int) -> np.ndarray:
        """The action to apply. Step 0 clears the controller's memory."""
        if step == 0:
            self.controller.reset()
        if self.excitation is None or step >= len(self.excitation):
            return self.controller.act(observation)
        return self.controller.act(observation, added=self.excitation[step])


@dataclass(frozen=True)
class Forecast:
    """What a model expected of an episode before learning from it, and what happened."""

    quantiles: np.ndarray  # (FORECAST_LEVELS, steps + 1, D)
    states: np.ndarray  # (T + 1, D)


class Agent(ABC):
    """Built as `Agent(task, policy, seed=..., device=..., **settings)`; holds no environment.

    The state is saved after each `tell` and never between `ask` and `tell`. So an agent that is
    rebuilt from its `state_dict` must ask for the same trial and learn the same from it.
    """

    # Without trajectories the run stores, and tells, only `Episode.summarised()`.
    needs_trajectories: bool = False
    takes_logs: bool = False  # from scores alone: it can use trials that it did not ask for
    forecast: Forecast | None = None  # for the episode told last, where the agent has a model

    @abstractmethod
    def ask(self) -> Trial:
        """The next trial; the same one until it is told."""

    @abstractmethod
    def tell(self, trial: Trial | None, episode: Episode) -> Metrics:
        """Learn from an episode, which may have failed. A log has no trial."""

    def observe(self, trial: Trial | None, episode: Episode) -> Metrics:
        """`tell`, where more episodes follow at once: costly learning may wait for the last."""
        return self.tell(trial, episode)

    def findings(self) -> dict[str, str]:
        """What it has chosen or found out so far, in words."""
        return {}

    @abstractmethod
    def recommend(self) -> Controller:
        """The best policy so far, never a probe."""

    @abstractmethod
    def state_dict(self) -> dict[str, Any]:
        """Tensors and plain values only, so that it loads with `weights_only=True`."""

    @abstractmethod
    def load_state_dict(self, state: dict[str, Any]) -> None: ...
