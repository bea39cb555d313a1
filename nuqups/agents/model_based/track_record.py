"""The interval that is printed for a policy's return, from the model and from past episodes."""

import math
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from nuqups.closed_loop import Candidate, ClosedLoop
from nuqups.problem.episode import Episode
from nuqups.problem.task import Task
from nuqups.problem.windowed import commanded_rewards
from nuqups.search.scenarios import episodes, with_overtime

SCENARIOS = 192
TAILS = 0.02  # of their returns, on each side
# What no model knows of its own errors, as shares of the return: for any policy, and below the
# returns of one that has not yet worked on the real system.
SLACK, UNPROVEN = 0.01, 0.1
BEYOND = 5.0  # sds of the rewards so far: further up, the environment may pay as the task does
NEW = 0.15  # a return that is further above any real one is a promise with nothing behind it


@dataclass
class TrackRecord:
    """An environment may pay another reward than the task plans with, such as 1 for each step."""

    # The sums of squares and products of (1, the task's reward, the environment's).
    moments: list[list[float]] = field(default_factory=lambda: np.zeros((3, 3)).tolist())
    # The lowest and the highest return so far of an episode that lasted, as if over the horizon.
    extremes: list[float] = field(default_factory=list)

    def add_rewards(self, task: Task, episode: Episode) -> None:
        assert episode.observations is not None and episode.actions is not None
        assert episode.rewards is not None
        states = torch.tensor(task.space.state(episode.observations[1:]), device="cpu")
        actions = states.new_tensor(episode.actions)
        own = commanded_rewards(task, states, actions, episode.wanted).numpy()
        rows = np.column_stack([np.ones_like(own), own, episode.rewards])
        rows = rows[np.isfinite(rows).all(1)]
        self.moments = (self.moments + rows.T @ rows).tolist()
        if len(rows) >= task.steps:
            returns = [*self.extremes, float(rows[:, 2].mean()) * task.horizon]
            self.extremes = [min(returns), max(returns)]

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
        offset, multiple = self._payment(loop.task.action_repeat)
        returns, steps = _returns(loop.with_controller(policy), policy.parameters, seen, seed)
        paid = multiple * returns + offset * steps
        low, high = paid.quantile(paid.new_tensor([TAILS, 1 - TAILS])).tolist()
        if self._is_beyond((returns / steps.clamp_min(1)).median().item()):
            own = (loop.task.action_repeat * returns).quantile(paid.new_tensor([TAILS, 1 - TAILS]))
            low, high = min(low, own[0].item()), max(high, own[1].item())
        size = max(abs(low), abs(high))
        lower = low - (SLACK + UNPROVEN * (not proven)) * size
        if not proven and max(self.extremes, default=-math.inf) < paid.median() - NEW * size:
            lower = min(lower, 0.0, *self.extremes)  # nothing like it was ever seen, so it may fail
        upper = high + (SLACK + UNPROVEN / 2 * (not proven)) * size
        lower = max(lower, 0.0) if low >= 0 else lower
        return {"predicted_return_low": lower, "predicted_return_high": upper}


@torch.no_grad()
def _returns(
    loop: ClosedLoop, parameters: Tensor, seen: Tensor, seed: int
) -> tuple[Tensor, Tensor]:
    """Each scenario's return, and the steps that it lasts.

    Beyond the steps that are simulated, an episode goes on as it stood at their end.
    """
    horizon = loop.task.horizon
    steps = min(horizon, with_overtime(loop.task.steps))
    paths = episodes(loop, seen, SCENARIOS, seed, steps).paths(parameters)
    each = torch.stack([paths.rewards, paths.alive[:-1]], 1).nan_to_num(0.0, 0.0, 0.0)
    returns, lasted = each.sum(0) + (horizon - steps) * each[-3:].mean(0)
    return returns, lasted
