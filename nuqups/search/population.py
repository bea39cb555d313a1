"""The one population optimiser: the cross-entropy method, on many populations at once."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

ELITE = 1 / 6  # the share of a population that the next is fitted to
ADAPTATION = 0.7  # the share of the way that a spread moves to the elite's, in each round


@torch.no_grad()
def cross_entropy(
    score: Callable[[Tensor], Tensor],
    mean: Tensor,
    sd: Tensor,
    samples: int,
    rounds: int,
    rng: np.random.Generator,
    keep: int = 1,
) -> Tensor:
    """The (keep, B, K) best points of each of B Gaussian populations, best first.

    `score` takes (samples, B, K) points to (samples, B). The best always stay in the population.
    """
    samples, best = max(samples, 2 * keep), mean[None]
    for _ in range(rounds):
        points = mean + sd * mean.new_tensor(rng.normal(size=(samples, *mean.shape)))
        points[: len(best)] = best
        order = score(points).nan_to_num(-torch.inf).argsort(dim=0, descending=True, stable=True)
        ranked = points.take_along_dim(order.unsqueeze(-1), 0)
        elite, best = ranked[: max(2, round(ELITE * samples))], ranked[:keep]
        mean, sd = elite.mean(0), sd.lerp(elite.std(0), ADAPTATION)
    return best
