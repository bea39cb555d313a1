"""The search for a task that ends on arrival: get to a high reward soon, and hold nothing."""

import numpy as np
import torch
from torch import Tensor

from nuqups.closed_loop import ClosedLoop
from nuqups.search.ascent import climb_noisy
from nuqups.search.screening import Robust, score

POPULATION, ELITE = 96, 12
GAINS = -0.5, 1.5  # powers of ten, of the drive for a state's usual motion


class Arrival(Robust):
    """Each step pays the highest reward so far."""

    def __call__(self, parameters: Tensor) -> Tensor:
        return self.rewards(parameters).cummax(0).values.mean(-1).sum(0)


def reach(
    loop: ClosedLoop,
    previous: Tensor,
    scale: Tensor,
    generations: int,
    steps: int,
    rng: np.random.Generator,
) -> Tensor:
    """Evolve linear laws about the start, which can pump a swing up, and climb from the best."""
    home, count = scale.new_tensor(loop.start.mean), len(loop.task.space.actions)
    shape = (POPULATION, count, loop.size)
    gains = scale.new_tensor(rng.normal(size=shape) * 10 ** rng.uniform(*GAINS, shape))
    for _ in range(generations):
        laws = loop.policy.hold(home, home.new_zeros(count), gains / scale, scale, rng)
        best = score(Arrival(loop, 8, rng), laws).argsort(descending=True, stable=True)[:ELITE]
        parents = gains[best][rng.integers(ELITE, size=POPULATION)]
        sizes = parents.abs() + 0.2 * parents.abs().mean((1, 2), keepdim=True)
        children = parents + 0.5 * sizes * scale.new_tensor(rng.normal(size=shape))
        gains = torch.cat([gains[best], children[ELITE:]])
    finalists = torch.cat([laws[best[:3]], previous[None]])
    climbed = climb_noisy(Arrival(loop, 32, rng), finalists, loop.policy.size, steps, rate=0.1)
    finalists = torch.cat([finalists, climbed])
    return finalists[score(Arrival(loop, 128, rng), finalists).argmax()]
