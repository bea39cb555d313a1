"""What a batch of plans minimise. Each weighs the terms differently, for variety."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from nuqups.closed_loop import ClosedLoop
from nuqups.search.linearisation import drive_action
from nuqups.search.objective import step_cost

FINAL_WEIGHT = 5.0  # on the last step's cost, for all the time after it
POWERS = (-2.0, 0.0), (0.5, 2.0), (-1.5, 0.5)  # of ten: the ranges of the three varied weights


@dataclass(frozen=True)
class PlanCost:
    """States are (T, ..., B, D), drives (T, ..., B, F), and each weight is (B,)."""

    loop: ClosedLoop
    scale: Tensor  # (D,)
    target: Tensor | None  # (D,): where to end at rest; a reward may be content with flying through
    effort: Tensor  # on the squared drive
    terminal: Tensor  # on the squared distance from the target at the end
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
        weights = (scale.new_tensor(10 ** rng.uniform(*pair, count)) for pair in POWERS)
        return cls(loop, scale, target, *weights)

    def running(self, steps: int, dimensions: int = 2) -> Tensor:
        """(T, ..., B): whether each step is part of its plan."""
        times = torch.arange(steps, device=self.scale.device).view(-1, *[1] * (dimensions - 1))
        return times < (steps + 0 * self.effort if self.ends is None else self.ends)

    def distance(self, states: Tensor) -> Tensor:
        """From the target, squared."""
        if self.target is None:
            return torch.zeros_like(states[..., 0])
        return (self.loop.task.space.difference(states, self.target) / self.scale).square().sum(-1)

    def steps(self, following: Tensor, drives: Tensor) -> Tensor:
        """Each step's cost, but for the model's uncertainty."""
        running = self.running(len(drives), drives.ndim - 1).to(drives)
        last = -running.diff(dim=0, append=torch.zeros_like(running[:1]))
        cost = step_cost(self.loop, following, drive_action(self.loop, drives))
        ending = (FINAL_WEIGHT - 1) * cost + self.terminal * self.distance(following)
        return running * (cost + self.effort * drives.square().sum(-1)) + last * ending

    def sd(self, variance: Tensor) -> Tensor:
        """Of a prediction, in the states' scales."""
        return ((variance / self.scale**2).sum(-1) + 1e-12).sqrt()

    def uncertainty(self, states: Tensor, drives: Tensor) -> Tensor:
        return self.sd(self.loop.apply(drive_action(self.loop, drives), states).variance)

    def total(self, states: Tensor, drives: Tensor) -> Tensor:
        costs = self.steps(states[1:], drives)
        running = self.running(len(drives), drives.ndim - 1).expand_as(costs)
        sd = self.uncertainty(states[:-1][running], drives[running])
        sd = torch.zeros_like(costs).masked_scatter(running, sd)
        return (costs + self.caution * sd).sum(0).nan_to_num(torch.inf)
