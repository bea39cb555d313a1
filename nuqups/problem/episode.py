"""The record of one trial on the real system."""

from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class Episode:
    total_reward: float  # up to the failure, if there was one
    steps: int  # of the simulator, so with action repeat more than the decisions
    observations: np.ndarray | None = None  # (T + 1, observations)
    actions: np.ndarray | None = None  # (T, actions), as applied
    moments: np.ndarray | None = None  # (2, observations): mean and variance over the episode
    failure: str | None = None  # why the trial broke off; ending at a task's limit is no failure
    success: bool | None = None  # where the environment reports `is_success`
    terminated: bool = False  # the environment itself ended it, so a short episode is whole

    def summarised(self) -> "Episode":
        """Only what a black-box agent uses, so that thousands of episodes stay small."""
        if self.observations is None:
            return self
        moments = np.stack([self.observations.mean(0), self.observations.var(0)])
        return replace(self, observations=None, actions=None, moments=moments)
