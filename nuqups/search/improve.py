"""Line 12 of Algorithm 1: guess, screen, and climb. The same for every task and propagator."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from nuqups.closed_loop import ClosedLoop
from nuqups.errors import require
from nuqups.models.base import MeanDynamics
from nuqups.problem.arrays import draw_seed, spread
from nuqups.propagation.base import Propagator
from nuqups.propagation.particles import ParticleObjective
from nuqups.search.ascent import climb_noisy, climb_smooth
from nuqups.search.conditioning import conditioned
from nuqups.search.evolution import breed
from nuqups.search.guesses import balancing_guesses, planned_guesses
from nuqups.search.screening import sampled, score, screen

PLANS, PLAN_ITERATIONS = 24, 6
BREEDING, NEEDLE_BREEDING = (128, 4), (1024, 10)  # guesses of each kind, and rounds
FINALISTS, ROBUST_PARTICLES, ROBUST_STEPS = 3, 32, 10
SMOOTH_STEPS, NOISY_STEPS = 10, 4
PROMISE = 0.05  # the share of the return by which a doubtful policy must lead to earn a trial


@dataclass(frozen=True)
class Search:
    """Finds a policy on a fitted model. A subclass may replace `improve`.

    Args:
        effort: Scales the work.

    Example:
        >>> nuqups.train(task="cart_pole", search=nuqups.Search(effort=2))
    """

    effort: float = 1.0

    def __post_init__(self) -> None:
        valid = isinstance(self.effort, int | float) and 0 < self.effort < math.inf
        require(valid, f"agent.effort must be a positive number, not {self.effort!r}")

    def improve(
        self,
        loop: ClosedLoop,
        previous: Tensor,
        seen: Tensor,
        propagator: Propagator,
        rng: np.random.Generator,
    ) -> tuple[Tensor, Tensor]:
        """The parameters to recommend, and those to try next. `seen` are (N, D) real states."""
        return _Round(conditioned(loop, seen), seen, rng, self.effort).improve(previous, propagator)


@dataclass(frozen=True)
class _Round:
    loop: ClosedLoop
    seen: Tensor  # (N, D) real states, which give every quantity its scale
    rng: np.random.Generator
    effort: float = 1.0

    def improve(self, previous: Tensor, propagator: Propagator) -> tuple[Tensor, Tensor]:
        """The parameters to recommend, and those to try next."""
        candidates = torch.cat([previous[None], self._guesses(previous)])
        robust = self._most_robust(candidates)
        best = self._climb(robust, propagator)
        return best, self._most_promising(best, candidates)

    def _scaled(self, count: int) -> int:
        return math.ceil(self.effort * count)

    def _hopeful(self) -> ParticleObjective:
        """Returns as they would be if the model knew every place as well as its best-known ones."""
        loop, space = self.loop, self.loop.task.space
        idle = space.action(self.seen.new_zeros(len(self.seen), len(space.actions)))
        variance = loop.dynamics(self.seen, idle)[1].quantile(0.1, dim=0)
        wide = (self.seen.new_tensor(loop.start.sd) > 0.3 * spread(self.seen)).any()
        trusted = replace(loop, dynamics=MeanDynamics(loop.dynamics, variance))
        return ParticleObjective(trusted, 16 if wide else 4, draw_seed(self.rng))

    def _guesses(self, previous: Tensor) -> Tensor:
        loop, seen, rng, target = self.loop, self.seen, self.rng, self.loop.task.target
        if loop.policy.follows_plans:
            planned = planned_guesses(loop, seen, PLANS, self._scaled(PLAN_ITERATIONS), rng)
            if target is None:
                return planned
            return torch.cat([planned, balancing_guesses(loop, seen, 8, rng)])
        # A linear law cannot follow a plan. One that both swings up and holds is a needle.
        needle = loop.size > 2 and not loop.task.limits
        count, rounds = NEEDLE_BREEDING if needle else BREEDING
        count, fitness = self._scaled(count), self._hopeful()
        population = [previous[None], loop.policy.random(seen, count, rng)]
        if target is not None:
            population.append(balancing_guesses(loop, seen, count, rng))
        if target is not None and needle:
            # One path starts on the target: a law that cannot hold it is a dead end.
            fitness.starts[-1] = seen.new_tensor(loop.task.space.vector(target, 0.0))
        return breed(fitness, torch.cat(population), seen, rounds, rng)

    def _most_robust(self, candidates: Tensor) -> Tensor:
        """Screen and climb on particles whose model errors persist. The first is always in."""
        loop, steps = self.loop, self._scaled(ROBUST_STEPS)
        finalists = screen(loop, candidates, FINALISTS, 16, self.rng)
        particles = sampled(loop, ROBUST_PARTICLES, self.rng)
        climbed = climb_noisy(particles, finalists, loop.policy.size, steps, rate=0.03)
        return screen(loop, torch.cat([climbed, finalists[:1], candidates[:1]]), 1, 128, self.rng)[
            0
        ]

    def _climb(self, start: Tensor, propagator: Propagator) -> Tensor:
        objective = propagator.objective(self.loop, start, draw_seed(self.rng))
        size = self.loop.policy.size
        if objective.exact_gradient:
            top = climb_smooth(objective, start, size, self._scaled(SMOOTH_STEPS), reach=1.0)
        else:
            top = climb_noisy(objective, start, size, self._scaled(NOISY_STEPS), rate=0.01)
        return objective.settle(start, top)

    def _most_promising(self, best: Tensor, candidates: Tensor) -> Tensor:
        """`best`, unless only the model's doubt holds a clearly better policy back."""
        hopes = score(self._hopeful(), torch.cat([best[None], candidates]))
        near_top = hopes >= hopes.max() - PROMISE * hopes.max().abs()
        if near_top[0] or not near_top.any():
            return best
        return screen(self.loop, candidates[near_top[1:]], 1, 64, self.rng)[0]
