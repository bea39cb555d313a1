"""Ranking many policies cheaply: each round gives fewer of them more particles."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from nuqups.closed_loop import ClosedLoop
from nuqups.problem.arrays import draw_seed
from nuqups.problem.rewards import SaturatingReward
from nuqups.problem.task import Task
from nuqups.problem.windowed import unwindowed
from nuqups.propagation.particles import ParticleObjective, Paths

BATCH = 4096  # trajectories at a time, to bound the memory
FINAL_PARTICLES, CUT = 16, 4
PERSISTENCE = 0.9  # of a model's errors from step to step
NEGLIGIBLE = 5e-4  # of the best reward: a loss so small is no sign of poor holding
OVERTIME = 0.3  # horizons that paths go on for, past the end


def afterwards(task: Task) -> float:
    """How many horizons the overtime counts for: more where the task names a state to hold."""
    return 1.0 if task.target is None else 3.0


def holding_worth(task: Task, rewards: Tensor) -> Tensor:
    """The mean of (T, ...) rewards in the overtime, less about the distance from any target.

    A wide reward falls with the square of that distance, which hides an offset or a wobble.
    """
    mean = rewards.mean(0)
    if not isinstance(unwindowed(task).objective()[1], SaturatingReward):
        return mean
    return mean - (1 - mean + NEGLIGIBLE).sqrt() + math.sqrt(NEGLIGIBLE)


def finite_rewards(paths: Paths) -> Tensor:
    """(T, ..., particles). Where a wild model ran off, they are the worst of the others."""
    worst = paths.rewards.detach().nan_to_num(0.0, 0.0, 0.0).min().clamp_max(0)
    return paths.rewards.where(paths.rewards.isfinite(), worst)


class Robust(ParticleObjective):
    """The return under model errors that persist, plus what a policy would go on to earn.

    A controller is used for longer than it is trained, so one that is about to fall must lose.
    """

    def __init__(self, loop: ClosedLoop, count: int, rng: np.random.Generator) -> None:
        self.steps = loop.task.steps
        longer = self.steps + math.ceil(OVERTIME * self.steps)
        task = replace(loop.task, horizon=longer, lookahead=None)
        super().__init__(replace(loop, task=task), count, draw_seed(rng), PERSISTENCE)

    def rewards(self, parameters: Tensor) -> Tensor:
        return finite_rewards(self.paths(parameters))

    def __call__(self, parameters: Tensor) -> Tensor:
        task, rewards = self.loop.task, self.rewards(parameters)
        later = afterwards(task) * self.steps * holding_worth(task, rewards[self.steps :])
        return (rewards[: self.steps].sum(0) + later).mean(-1)


@torch.no_grad()
def score(objective: ParticleObjective, candidates: Tensor) -> Tensor:
    batches = candidates.split(max(1, BATCH // len(objective.starts)))
    return torch.cat([objective(batch) for batch in batches]).nan_to_num(-torch.inf)


def screen(
    loop: ClosedLoop, candidates: Tensor, keep: int, particles: int, rng: np.random.Generator
) -> Tensor:
    """The best `keep` candidates, best first, starting with `particles` for each."""
    while True:
        scores = score(Robust(loop, particles, rng), candidates)
        last = particles >= FINAL_PARTICLES
        count = keep if last else max(2 * keep, len(candidates) // CUT)
        candidates = candidates[scores.argsort(descending=True, stable=True)[:count]]
        if last:
            return candidates
        particles = min(CUT * particles, FINAL_PARTICLES)
