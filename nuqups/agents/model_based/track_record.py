"""The interval that is printed for a policy's return, from the model and from past episodes."""

import math
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from nuqups.closed_loop import Candidate, ClosedLoop
from nuqups.problem.episode import Episode
from nuqups.problem.task import Task
from nuqups.problem.windowed import commanded_rewards
from nuqups.search.scenarios import actuator, episodes, with_overtime

SCENARIOS = 192
TAILS = 0.02  # of their returns, on each side
# What no model knows of its own errors, as shares of the return: for any policy, and below the
# returns of one that has not yet worked on the real system.
SLACK, UNPROVEN = 0.01, 0.1
BEYOND = 5.0  # sds of the rewards so far: further up, the environment may pay as the task does


@dataclass
class TrackRecord:
    """An environment may pay another reward than the task plans with, such as 1 for each step."""

    # The sums of squares and products of (1, the task's reward, the environment's).
    moments: list[list[float]] = field(default_factory=lambda: np.zeros((3, 3)).tolist())

    def add_rewards(self, task: Task, episode: Episode) -> None:
        assert episode.observations is not None and episode.actions is not None
        assert episode.rewards is not None
        states = torch.tensor(task.space.state(episode.observations[1:]), device="cpu")
        actions = states.new_tensor(episode.actions)
        own = commanded_rewards(task, states, actions, episode.wanted).numpy()
        rows = np.column_stack([np.ones_like(own), own, episode.rewards])
        rows = rows[np.isfinite(rows).all(1)]
        self.moments = (self.moments + rows.T @ rows).tolist()

    def _payment(self, repeat: int) -> tuple[float, float]:
        """The environment's reward for a decision, as an offset and a multiple of the task's."""
        moments, same = np.array(self.moments), np.array([0.0, repeat])
        if not moments[0, 0]:
            return 0.0, repeat
        fitted = same + np.linalg.lstsq(moments[:2, :2], moments[:2, 2] - moments[:2, :2] @ same)[0]
        errors = [np.r_[pair, -1] @ moments @ np.r_[pair, -1] for pair in (fitted, same)]
        offset, multiple = fitted if errors[0] < 0.5 * errors[1] else same
        return offset, multiple

    def _is_beyond(self, reward: float) -> bool:
        """Whether the task's rewards so far were too far below this for their line to tell."""
        (count, total, _), (_, squares, _), _ = self.moments
        mean = total / max(count, 1)
        return reward > mean + BEYOND * math.sqrt(max(squares / max(count, 1) - mean**2, 0.0))

    def interval(
        self, loop: ClosedLoop, policy: Candidate, seen: Tensor, proven: bool, seed: int
    ) -> dict[str, float]:
        """A policy that has not yet worked is also tried with an actuator's loads and errors.

        One that needs its model to be right then fails, and one that does not loses little.
        """
        loop, horizon = loop.with_controller(policy), loop.task.horizon
        steps, repeat = min(horizon, with_overtime(loop.task.steps)), loop.task.action_repeat
        scenarios = episodes(loop, seen, SCENARIOS, seed, steps)
        errors = actuator(scenarios, torch.Generator().manual_seed(seed))
        with torch.no_grad():
            paths = replace(scenarios, actuator=None if proven else errors).paths(policy.parameters)
        rewards, alive = (x.nan_to_num(0.0, 0.0, 0.0) for x in (paths.rewards, paths.alive[:-1]))
        payments = [self._payment(repeat)]
        if self._is_beyond((rewards.sum(0) / alive.sum(0).clamp_min(1)).median().item()):
            payments.append((0.0, repeat))
        paid = torch.stack([offset * alive + multiple * rewards for offset, multiple in payments])
        # Beyond the steps that are simulated, an episode goes on as it stood at their end.
        returns = paid.sum(1) + (horizon - steps) * paid[:, -3:].mean(1)
        low = returns.quantile(TAILS, -1).min().item()
        high = returns[:, ~errors.extreme | proven].quantile(1 - TAILS, -1).max().item()
        size = max(abs(low), abs(high))
        lower = low - (SLACK + UNPROVEN * (not proven)) * size
        upper = high + (SLACK + UNPROVEN / 2 * (not proven)) * size
        # No episode pays more than its best step throughout.
        most = max(horizon * paid.max().item(), high)
        return {
            "predicted_return_low": max(lower, 0.0) if low >= 0 else lower,
            "predicted_return_high": min(upper, most),
        }
