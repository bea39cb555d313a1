"""Ranking many policies cheaply: each round gives fewer of them more particles."""

import numpy as np
import torch
from torch import Tensor

from nuqups.closed_loop import ClosedLoop
from nuqups.problem.arrays import draw_seed
from nuqups.propagation.particles import ParticleObjective

BATCH = 4096  # trajectories at a time, to bound the memory
FINAL_PARTICLES, CUT = 64, 4
PERSISTENCE = 0.9  # of a model's errors from step to step


def sampled(loop: ClosedLoop, count: int, rng: np.random.Generator) -> ParticleObjective:
    return ParticleObjective(loop, count, draw_seed(rng), PERSISTENCE)


@torch.no_grad()
def score(objective: ParticleObjective, candidates: Tensor) -> Tensor:
    batches = candidates.split(max(1, BATCH // len(objective.starts)))
    return torch.cat([objective(batch) for batch in batches]).nan_to_num(-torch.inf)


def screen(
    loop: ClosedLoop, candidates: Tensor, keep: int, particles: int, rng: np.random.Generator
) -> Tensor:
    """The best `keep` candidates, best first, starting with `particles` for each."""
    while True:
        scores = score(sampled(loop, particles, rng), candidates)
        last = particles >= FINAL_PARTICLES
        count = keep if last else max(2 * keep, len(candidates) // (2 * CUT))
        candidates = candidates[scores.argsort(descending=True, stable=True)[:count]]
        if last:
            return candidates
        particles = min(CUT * particles, FINAL_PARTICLES)
