"""The reward as the search sees it: of a moderate size, and never in favour of ending early."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from nuqups.closed_loop import ClosedLoop
from nuqups.problem.rewards import Reward, SaturatingReward
from nuqups.problem.windowed import unwindowed

MODERATE = 0.05, 20.0  # ranges of the reward for which the search's constants are tuned


@dataclass(frozen=True)
class Rescaled(Reward):
    reward: Reward
    floor: float
    unit: float

    def __call__(self, state: Tensor, action: Tensor) -> Tensor:
        return (self.reward(state, action) - self.floor) / self.unit

    def expected(self, mean: Tensor, variance: Tensor, action: Tensor) -> Tensor:
        return (self.reward.expected(mean, variance, action) - self.floor) / self.unit

    def cost(self, state: Tensor, action: Tensor) -> Tensor:
        return self.reward.cost(state, action) if self.reward.height else -self(state, action)


def conditioned(loop: ClosedLoop, seen: Tensor) -> ClosedLoop:
    task, states = unwindowed(loop.task), [seen[:, loop.window.parts[0]]]
    reward, seen = task.objective()[1], states[0]
    if isinstance(reward, SaturatingReward):
        return loop
    for name, pair in task.limits.items():
        for limit in pair:
            states.append(seen.clone())
            states[-1][:, task.space.index(name)] = limit
    places = torch.stack(states)
    idle = task.space.action(places.new_zeros(*places.shape[:-1], len(task.space.actions)))
    rewards = reward(places, idle).nan_to_num(0.0, 0.0, 0.0)
    # An ended episode earns 0, which must not beat going on.
    floor = min(rewards.min().item(), 0.0) if task.limits else 0.0
    size = max((rewards[0].max() - rewards[0].min()).item(), reward.height)
    unit = size / min(max(size, MODERATE[0]), MODERATE[1]) if size else 1.0
    if (floor, unit) == (0.0, 1.0):
        return loop
    return replace(loop, task=replace(task, reward=Rescaled(reward, floor, unit)))
