"""`search=paper`: line 12 of Algorithm 1 as the paper has it, which compares propagators."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from nuqups.closed_loop import ClosedLoop
from nuqups.problem.arrays import draw_seed
from nuqups.propagation.base import Propagator
from nuqups.search.ascent import climb_noisy, climb_smooth
from nuqups.search.conditioning import conditioned
from nuqups.search.improve import Search

CLIMBS = 3  # each on nodes made anew, since they suit only policies near their own
REACH, RATE = 2.0, 0.1  # of one climb in any weight, and of Adam


@dataclass(frozen=True)
class PaperSearch(Search):
    """Gradient ascent from random parameters, and later from the last ones. Nothing else helps."""

    def improve(
        self,
        loop: ClosedLoop,
        previous: Tensor,
        seen: Tensor,
        propagator: Propagator,
        rng: np.random.Generator,
    ) -> tuple[Tensor, Tensor]:
        loop, policy, steps = conditioned(loop, seen), loop.policy, self.scaled(self.steps)
        resting = loop.policy(previous, seen).std(0).max() < 1e-12
        best = policy.random(seen, 1, rng)[0] if resting else previous
        for _ in range(CLIMBS):
            objective = propagator.objective(loop, best, draw_seed(rng))
            if objective.exact_gradient:
                best = climb_smooth(objective, best, policy.size, steps, REACH)
            else:
                best = climb_noisy(objective, best, policy.size, steps, RATE)
        return best, best
