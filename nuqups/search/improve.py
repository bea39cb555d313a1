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
from nuqups.search.equilibrium import Equilibrium, find_equilibrium
from nuqups.search.evolution import evolve
from nuqups.search.guesses import balancing_guesses, planned_guesses
from nuqups.search.holding import balances, best_regulators, spectral_radius
from nuqups.search.ilqr import optimise
from nuqups.search.linearisation import drive_action
from nuqups.search.plan_cost import PlanCost
from nuqups.search.reaching import reach
from nuqups.search.regulation import regulate
from nuqups.search.sampling import sampled_plans
from nuqups.search.scales import is_wide, state_scale
from nuqups.search.screening import Robust, afterwards, score, screen
from nuqups.search.tracking import routes

FINALISTS = 8


@dataclass(frozen=True)
class Search:
    """Finds a policy on a fitted model. A subclass may replace `improve`.

    Args:
        effort: Scales the work.
        plans: How many are sought from a narrow start, each by its own population of samples.
        samples: In each population.
        rounds: Of the cross-entropy method.
        iterations: Of iLQR, at each stage of a plan.
        starts: How many plans are made for a wide start.
        regulators: How many LQR weights are tried in each of two rounds.
        generations: Of the evolution of a linear policy.
        population: Its first guesses of each kind.
        robust_steps: Of the climb on particles whose model errors persist, for a policy
            that can only imitate a plan.
        steps: Of the climb on the agent's own propagator; 0 leaves it out.
        promise: The share of the return by which an uncertain policy must lead to earn a trial.
        enough: A policy within this share of its plan's return is not climbed any further.

    Example:
        >>> nuqups.train(task="cart_pole", search=nuqups.Search(effort=2))
    """

    effort: float = 1.0
    plans: int = 12
    samples: int = 48
    rounds: int = 10
    iterations: int = 6
    starts: int = 24
    regulators: int = 48
    generations: int = 4
    population: int = 128
    robust_steps: int = 10
    steps: int = 10
    promise: float = 0.05
    enough: float = 0.01

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            valid = isinstance(value, int | float) and 0 <= value < math.inf
            valid = valid and (value > 0 or name == "steps")
            require(valid, f"the search's {name} must be a positive number, not {value!r}")

    @property
    def built_in(self) -> bool:
        """A search of your own has the last word: no table competes, and it is never skipped."""
        return type(self).improve is Search.improve

    def scaled(self, count: float) -> int:
        return math.ceil(self.effort * count)

    def improve(
        self,
        loop: ClosedLoop,
        previous: Tensor,
        seen: Tensor,
        propagator: Propagator,
        rng: np.random.Generator,
    ) -> tuple[Tensor, Tensor]:
        """The parameters to recommend, and those to try next. `seen` are (N, D) real states."""
        loop = conditioned(loop, seen)
        if loop.window.setpoints:
            generations = self.scaled(3 * self.generations)
            best = regulate(loop, previous, seen, state_scale(loop, seen), generations, rng)
            return best, best
        if not loop.task.hold:
            work = self.scaled(self.generations), self.scaled(self.robust_steps)
            best = reach(loop, previous, state_scale(loop, seen), *work, rng)
            return best, best
        return _Round(self, loop, seen, rng).improve(previous, propagator)


class _Round:
    def __init__(
        self, search: Search, loop: ClosedLoop, seen: Tensor, rng: np.random.Generator
    ) -> None:
        self.search, self.loop, self.seen, self.rng = search, loop, seen, rng
        start_sd = seen.new_tensor(loop.start.sd)
        self.scale = state_scale(loop, seen)
        self.goal: Equilibrium | None = None
        # A state that differs between starts and then never changes, such as a goal's place.
        idle = loop.task.space.action(seen.new_zeros(len(seen), len(loop.task.space.actions)))
        _, mean, variance = loop.step(lambda _: idle, seen)
        self.least_variance = variance.quantile(0.1, dim=0)[loop.window.parts[0]]
        fixed = ((mean - seen).abs().amax(0) < 1e-6 * start_sd).any()
        if loop.task.target is not None or not fixed:
            self.goal = find_equilibrium(loop, seen, self.scale, rng)
            self.scale = state_scale(loop, seen, self.goal.state)
        self.wide = is_wide(loop, seen) or bool(fixed)
        self.tracking = False  # the candidates are exact LQR laws, along plans or at the target
        self.ideal = math.inf  # the score of a policy that loses nothing of the best plan

    def improve(self, previous: Tensor, propagator: Propagator) -> tuple[Tensor, Tensor]:
        candidates = torch.cat([previous[None], self._guesses(previous)])
        best, earned = self._climbed(candidates, propagator)
        if self._near_ideal(earned, self.search.promise):
            return best, best
        return best, self._most_promising(best, candidates)

    def _optimistic(self, steps: int | None = None) -> ParticleObjective:
        """Returns as they would be if the model knew every place as well as its best-known ones."""
        task = replace(self.loop.task, lookahead=steps or self.loop.task.steps)
        dynamics = MeanDynamics(self.loop.dynamics, self.least_variance)
        trusted = replace(self.loop, task=task, dynamics=dynamics)
        return ParticleObjective(trusted, 16 if self.wide else 4, draw_seed(self.rng))

    def _guesses(self, previous: Tensor) -> Tensor:
        search, loop, goal, rng = self.search, self.loop, self.goal, self.rng
        if not loop.policy.follows_plans:
            return self._evolved(previous)
        if goal is None:
            iterations = search.scaled(search.iterations)
            return planned_guesses(loop, self.seen, None, search.starts, iterations, rng)
        holders = best_regulators(loop, goal, self.scale, search.scaled(search.regulators), 3, rng)
        holding = torch.cat(
            [
                loop.policy.hold(goal.state, goal.drive, holders.gains, self.scale, rng),
                balancing_guesses(loop, goal, self.scale, 32, rng),
            ]
        )
        held = loop.reward(goal.state, drive_action(loop, goal.drive))
        counted = (1 + afterwards(loop.task)) * loop.task.steps
        start = self.seen.new_tensor(loop.start.mean)
        cost = PlanCost.varied(loop, self.scale, goal.state, search.plans, rng)
        near = (not self.wide and cost.distance(start) < 0.1) or balances(loop, goal, self.scale)
        if near or self._loses_little(holding, goal, held):
            self.ideal = counted * held.item()
            self.tracking = loop.policy.keeps_plans
            return holding
        iterations = search.scaled(search.iterations)
        if self.wide:
            planned = planned_guesses(loop, self.seen, goal.state, search.starts, iterations, rng)
            return torch.cat([holding, planned])
        cost, plans = sampled_plans(cost, start, search.samples, search.scaled(search.rounds), rng)
        for pull in (10.0, 300.0, 3000.0):
            plans = optimise(replace(cost, pull=pull + 0 * cost.pull), plans, iterations)
        assert cost.ends is not None
        earned = loop.reward(plans.states[1:], drive_action(loop, plans.drives))
        missed = ((held - earned) * cost.running(len(earned))).sum(0)
        arrived = cost.distance(plans.states[-1]) < 0.01
        if arrived.any():
            self.ideal = (counted * held - missed[arrived].min()).item()
        self.tracking = loop.policy.keeps_plans and bool(arrived.any())
        found = routes(loop, plans, cost.ends, goal, holders, self.scale)
        return torch.cat([holding, *(loop.policy.track(route, rng) for route in found)])

    def _loses_little(self, policies: Tensor, goal: Equilibrium, held: Tensor) -> bool:
        """Whether one of them earns nearly what the target does: then there is nothing to plan."""
        loop, action = self.loop, drive_action(self.loop, goal.drive)
        rewards = loop.reward(self.seen, action.expand(len(self.seen), -1))
        worst = rewards.min().clamp_max(0) if loop.task.limits else rewards.min()
        allowed = self.search.promise * (held - worst) * loop.task.steps
        # Most tasks have lost that much soon after the start.
        return all(
            held * steps - score(self._optimistic(steps), policies).max() <= allowed
            for steps in (math.ceil(0.2 * loop.task.steps), loop.task.steps)
        )

    def _evolved(self, previous: Tensor) -> Tensor:
        """A linear law cannot follow a plan. One that both swings up and holds is a needle."""
        search, loop, goal, rng = self.search, self.loop, self.goal, self.rng
        needle = loop.size > 2 and not loop.task.limits
        count, fitness = search.scaled(search.population * (8 if needle else 1)), self._optimistic()
        population = [previous[None], loop.policy.random(self.seen, count, rng)]
        if goal is not None:
            population.append(balancing_guesses(loop, goal, spread(self.seen), count, rng))
        if goal is not None and needle:
            fitness.starts[-1] = goal.state  # a law that cannot hold the target is a dead end
        generations = math.ceil(search.generations * (2.5 if needle else 1))
        return evolve(fitness, torch.cat(population), self.seen, generations, rng)

    def _climbed(self, candidates: Tensor, propagator: Propagator) -> tuple[Tensor, float]:
        """Screen, and climb on the propagator. Gives the parameters and their score."""
        search, loop, rng, size = self.search, self.loop, self.rng, self.loop.policy.size
        finalists = screen(loop, candidates, FINALISTS, 4 if len(candidates) > 100 else 16, rng)
        finalists, best = self._ranked(torch.cat([finalists, candidates[:1]]))
        # LQR gains are the best already, for their weights.
        if self.tracking or self._near_ideal(best, search.enough):
            return finalists[0], best
        if not loop.policy.keeps_plans:  # a fit to a plan has errors that are easily mended
            steps = search.scaled(search.robust_steps)
            climbed = climb_noisy(Robust(loop, 32, rng), finalists[:3], size, steps, rate=0.03)
            finalists, best = self._ranked(torch.cat([climbed, finalists[:1]]))
        start = finalists[0]
        if not search.steps:
            return start, best
        objective = propagator.for_search(loop).objective(loop, start, draw_seed(rng))
        if objective.exact_gradient:
            top = climb_smooth(objective, start, size, search.scaled(search.steps), reach=1.0)
        else:
            top = climb_noisy(objective, start, size, search.scaled(search.steps), rate=0.01)
        finalists, best = self._ranked(torch.stack([objective.settle(start, top), start]))
        return finalists[0], best

    def _near_ideal(self, score: float, share: float) -> bool:
        return score >= self.ideal - share * abs(self.ideal)

    def _ranked(self, candidates: Tensor) -> tuple[Tensor, float]:
        """Best first, and the best score. An instability too slow to show costs extra."""
        loop, goal = self.loop, self.goal
        scores = score(Robust(loop, 128, self.rng), candidates)
        if goal is not None:
            radius = spectral_radius(loop, candidates, goal, self.scale)
            unstable = radius ** (10 * loop.task.horizon) > 2
            scores = scores - unstable * self.search.promise * scores.abs()
        order = scores.argsort(descending=True, stable=True)
        return candidates[order], scores[order[0]].item()

    def _most_promising(self, best: Tensor, candidates: Tensor) -> Tensor:
        """`best`, unless only the model's uncertainty holds a clearly better policy back."""
        hopes = score(self._optimistic(), torch.cat([best[None], candidates]))
        near_top = hopes >= hopes.max() - self.search.promise * hopes.max().abs()
        if near_top[0] or not near_top.any():
            return best
        return screen(self.loop, candidates[near_top[1:]], 1, 16, self.rng)[0]
