"""What a batch of plans minimise. Each weighs the parts differently, for variety."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from nuqups.closed_loop import ClosedLoop
from nuqups.search.linearisation import drive_action, holding

FINAL_WEIGHT = 5.0  # on the last step's cost, for all the time after it
MARGIN, BARRIER = 0.25, 100.0  # the share of the way to a limit that plans avoid, and how firmly


@dataclass(frozen=True)
class PlanCost:
    """States are (T, ..., B, D), drives (T, ..., B, F), and each weight is (B,)."""

    loop: ClosedLoop
    scale: Tensor  # (D,)
    target: Tensor | None  # (D,): where to end at rest; a reward may be content with flying through
    effort: Tensor  # on the squared drive
    pull: Tensor  # on the squared distance from the target at the end
    caution: Tensor  # on the model's sd
    ends: Tensor | None = None  # the number of steps in each plan; by default all

    @classmethod
    def varied(
        cls,
        loop: ClosedLoop,
        scale: Tensor,
        target: Tensor | None,
        count: int,
        rng: np.random.Generator,
    ) -> "PlanCost":
        logs = (-2.0, 0.0), (0.5, 2.0), (-1.5, 0.5)
        effort, pull, caution = (scale.new_tensor(10 ** rng.uniform(*pair, count)) for pair in logs)
        return cls(loop, scale, target, effort, pull, caution)

    def running(self, steps: int, dimensions: int = 2) -> Tensor:
        """(T, ..., B): whether each step is part of its plan."""
        times = torch.arange(steps, device=self.scale.device).view(-1, *[1] * (dimensions - 1))
        return times < (steps + 0 * self.effort if self.ends is None else self.ends)

    def distance(self, states: Tensor) -> Tensor:
        """From the target, squared."""
        if self.target is None:
            return torch.zeros_like(states[..., 0])
        return (self.loop.task.space.difference(states, self.target) / self.scale).square().sum(-1)

    def on_the_way(self, following: Tensor, drives: Tensor) -> Tensor:
        loop = self.loop
        cost = loop.reward.cost(following, drive_action(loop, drives))
        for margin in loop.task.margins(following):
            cost = cost + BARRIER * (MARGIN - margin).relu().square()
        return cost

    def steps(self, following: Tensor, drives: Tensor) -> Tensor:
        """Each step's cost, but for the model's uncertainty."""
        running = self.running(len(drives), drives.ndim - 1).to(drives)
        last = -running.diff(dim=0, append=torch.zeros_like(running[:1]))
        cost = self.on_the_way(following, drives)
        ending = (FINAL_WEIGHT - 1) * cost + self.pull * self.distance(following)
        return running * (cost + self.effort * drives.square().sum(-1)) + last * ending

    def sd(self, variance: Tensor) -> Tensor:
        """Of a prediction, in the states' scales."""
        return ((variance / self.scale**2).sum(-1) + 1e-12).sqrt()

    def total(self, states: Tensor, drives: Tensor) -> Tensor:
        costs = self.steps(states[1:], drives)
        running = self.running(len(drives), drives.ndim - 1).expand_as(costs)
        prediction = self.loop.step(holding(self.loop, drives[running]), states[:-1][running])
        sd = torch.zeros_like(costs).masked_scatter(running, self.sd(prediction.variance))
        return (costs + self.caution * sd).sum(0).nan_to_num(torch.inf)
