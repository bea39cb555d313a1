"""`search=paper`: line 12 of Algorithm 1 by gradient ascent through the propagator alone.

The paper ascends the return over the whole horizon. But a policy that falls has no slope there: the
reward is narrow, and the limits cut its paths. So the horizon grows, and a cost without limits
leads until it is whole.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from nuqups.closed_loop import ClosedLoop
from nuqups.problem.arrays import draw_seed
from nuqups.problem.rewards import Reward, SaturatingReward
from nuqups.problem.windowed import unwindowed
from nuqups.propagation.base import Propagator
from nuqups.search.ascent import THOROUGH, ascend
from nuqups.search.conditioning import conditioned
from nuqups.search.improve import Search

HORIZONS = 0.075, 0.125, 0.2, 0.3, 0.5  # shares of the whole, each on nodes made anew
EVALUATIONS = 2.5  # times `steps`, on each of those
FLOOR = 0.01  # the cost below which its logarithm flattens
SMALL = 0.1  # times a random policy's weights, for a fresh start
REACH, RATE = 4.0, 0.1  # of one ascent in any weight, and of Adam


@dataclass(frozen=True)
class LogCost(Reward):
    """It slopes as steeply near the target as far from it."""

    reward: Reward

    def __call__(self, state: Tensor, action: Tensor) -> Tensor:
        return -(self.reward.cost(state, action) + FLOOR).log()


@dataclass(frozen=True)
class PaperSearch(Search):
    """From the last parameters, and from small random ones. No plan or regulator helps."""

    def improve(
        self,
        loop: ClosedLoop,
        previous: Tensor,
        seen: Tensor,
        propagator: Propagator,
        rng: np.random.Generator,
    ) -> tuple[Tensor, Tensor]:
        loop, size = conditioned(loop, seen), loop.policy.size

        def raised(own: ClosedLoop, start: Tensor, steps: float) -> Tensor:
            objective = propagator.objective(own, start, draw_seed(rng))
            return ascend(objective, start, size, self.scaled(steps), REACH, RATE, THOROUGH)

        @torch.no_grad()
        def value(own: ClosedLoop, parameters: Tensor) -> float:
            return propagator.objective(own, parameters, 0)(parameters).nan_to_num(-math.inf).item()

        fresh = loop.policy.random(seen, 1, rng)[0]
        fresh[:size] *= SMALL
        resting = loop.policy(previous, seen).std(0).max() < 1e-12
        found = [fresh] if resting else [fresh, previous]
        for share in HORIZONS:
            short = _shortened(loop, share)
            found = [raised(short, start, EVALUATIONS * self.steps) for start in found]
        leader = max([*found, previous], key=lambda parameters: value(loop, parameters))
        best = raised(loop, leader, self.steps)
        return best, best


def _shortened(loop: ClosedLoop, share: float) -> ClosedLoop:
    task = unwindowed(loop.task)
    reward = LogCost(task.reward) if isinstance(task.reward, SaturatingReward) else task.reward
    steps = math.ceil(share * task.steps)
    return replace(loop, task=replace(task, reward=reward, limits={}, lookahead=steps))
