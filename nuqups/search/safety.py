"""A step against failures that are too rare for screening to see."""

import numpy as np
import torch
from torch import Tensor

from nuqups.closed_loop import ClosedLoop
from nuqups.problem.arrays import draw_seed, eye
from nuqups.propagation.failure.chance import Failures
from nuqups.search.conditioning import conditioned
from nuqups.search.screening import Robust, score

NEGLIGIBLE, COMMON = 1e-4, 0.3  # chances: below, no step is needed; above, none would do
STEPS = 4.0, 2.0, 1.0  # by how much the chance's logarithm should fall, tried in this order
DAMPING = 0.02  # as a share of the gradients' sum of squares
PARTICLES, LOSS = 64, 0.002  # for the screening score, and the share of it that a step may cost
GAIN = 0.5  # the share of the chance that may remain


def descent(gradients: Tensor) -> Tensor:
    """The least change that lowers the logarithm by 1 along all (M, P) paths: damped Gauss-Newton.

    The mean gradient alone would trade falls to the left for falls to the right.
    """
    gram = gradients @ gradients.T
    gram = gram + (DAMPING * gram.trace() + 1e-300) * eye(len(gram), gram)
    change = -torch.linalg.solve(gram, torch.ones_like(gram[0])) @ gradients
    return change / -(gradients @ change).mean().clamp_max(-0.1)


@torch.no_grad()
def safer(
    loop: ClosedLoop, parameters: Tensor, seen: Tensor, rng: np.random.Generator
) -> tuple[Tensor, float]:
    """Parameters that pass a limit clearly less often and earn as much, or else the same ones.

    Also gives their chance of failure. `seen` are (N, D) real states.
    """
    failures, size = Failures(loop, parameters, seed=draw_seed(rng)), loop.policy.size
    if not NEGLIGIBLE < failures.chance < COMMON:
        return parameters, failures.chance
    candidates = parameters.repeat(len(STEPS) + 1, 1)
    change = descent(failures.gradients()[:, :size])
    candidates[:-1, :size] += change.new_tensor(STEPS).outer(change)
    scores = score(Robust(conditioned(loop, seen), PARTICLES, rng), candidates)
    harmless = candidates[:-1][scores[:-1] >= scores[-1] - LOSS * scores[-1].abs()]
    if len(harmless):
        after = Failures(loop, harmless[0], seed=draw_seed(rng), shifts=failures.shifts)
        if after.chance < GAIN * failures.chance:
            return harmless[0], after.chance
    return parameters, failures.chance
