"""The record of one trial on the real system."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

# By the environment's own rule, by the task's limits, or because time was up.
Ending = Literal["terminated", "limit", "truncated"]


@dataclass(frozen=True)
class Episode:
    total_reward: float  # up to the failure, if there was one
    steps: int  # of the simulator, so with action repeat more than the decisions
    observations: np.ndarray | None = None  # (T + 1, observations)
    actions: np.ndarray | None = None  # (T, actions), as applied
    moments: np.ndarray | None = None  # (2, observations): mean and variance over the episode
    failure: str | None = None  # why the trial broke off; ending at a task's limit is no failure
    success: bool | None = None  # where the environment reports `is_success`
    rewards: np.ndarray | None = None  # (T,), where they are known
    ending: Ending | None = None  # None after a failure, and where a log does not say
    limit: str | None = None  # the state that was outside the task's limits at the end
    constraints: dict[str, float | None] | None = None  # of tuned parameters; at most 0 is allowed
    setpoints: np.ndarray | None = None  # (T + 1, S), as commanded, where the task has any

    @property
    def wanted(self) -> np.ndarray | None:
        """(T, S): what each step's outcome is scored against. Format 2 stored only T set-points."""
        if self.setpoints is None or self.actions is None:
            return None
        return self.setpoints[len(self.setpoints) - len(self.actions) :]

    def summarised(self) -> "Episode":
        """Only what a black-box agent uses, so that thousands of episodes stay small."""
        if self.observations is None:
            return self
        moments = np.stack([self.observations.mean(0), self.observations.var(0)])
        return replace(self, observations=None, actions=None, setpoints=None, moments=moments)

    @property
    def worst_reward(self) -> float:
        """The lowest reward of a decision, or 0 if none was negative."""
        if self.rewards is None or not len(self.rewards):  # it ended within its first decision
            return min(0.0, self.total_reward)
        return min(0.0, float(self.rewards.min()))

    def charged(self, horizon: int, worst_reward: float = 0.0) -> float:
        """The return if each missed decision paid the worst reward: stopping saves no cost."""
        missed = max(0, horizon - (0 if self.rewards is None else len(self.rewards)))
        return self.total_reward + missed * min(worst_reward, self.worst_reward)
