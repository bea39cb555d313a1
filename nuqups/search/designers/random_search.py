"""A wide search among linear laws, where no plan can be followed or none has an end to hold."""

import torch
from torch import Tensor

from nuqups.search.designers.base import Designer, Proposal
from nuqups.search.designers.riccati import random_regulators
from nuqups.search.objective import ScenarioObjective
from nuqups.search.population import cross_entropy
from nuqups.search.problem import Problem
from nuqups.search.selection import SCREENING

GAINS = -0.5, 1.5  # the range of the powers of ten of a drive, for a state's usual motion
FAMILIES = 8  # populations, so that a broad optimum cannot crowd out a narrow, better one
NICHE = 0.25  # laws whose unit actions differ by less, in root mean square, are one family
PROBES = 32  # real states at which they are compared
SPREAD, LEAST_SPREAD = 0.45, 0.2  # a population's first sd, of each weight and of their mean size


class RandomSearch(Designer):
    def suits(self, problem: Problem) -> bool:
        task = problem.loop.task
        return not task.setpoints and not (task.hold and problem.loop.policy.follows_plans)

    @torch.no_grad()
    def propose(self, problem: Problem) -> Proposal:
        settings, size = problem.settings, problem.loop.policy.size
        objective = ScenarioObjective.optimistic(problem, SCREENING)
        guesses = _guesses(problem, settings.scaled(settings.population))
        leaders = _leaders(problem, guesses[objective.scores(guesses).argsort(descending=True)])

        def whole(weights: Tensor) -> Tensor:
            return torch.cat([weights, leaders[:, size:].expand(len(weights), -1, -1)], -1)

        def score(weights: Tensor) -> Tensor:
            return objective.scores(whole(weights).flatten(0, 1)).view(len(weights), -1)

        sizes = leaders[:, :size].abs()
        sd = SPREAD * (sizes + LEAST_SPREAD * sizes.mean(-1, keepdim=True))
        samples, rounds = settings.samples // 2, settings.scaled(settings.generations)
        best = cross_entropy(score, leaders[:, :size], sd, samples, rounds, problem.rng)
        return Proposal(whole(best)[0])


def _guesses(problem: Problem, count: int) -> Tensor:
    """Random laws, and regulators. Without a goal, laws about the start, which pump a swing."""
    loop, scale, rng = problem.loop, problem.scale, problem.rng
    if problem.goal is None:
        shape = count, len(loop.task.space.actions), loop.size
        gains = scale.new_tensor(rng.normal(size=shape) * 10 ** rng.uniform(*GAINS, shape)) / scale
        home = scale.new_tensor(loop.start.mean)
        laws = loop.policy.hold(home, home.new_zeros(shape[1]), gains, scale, rng)
    else:
        laws = random_regulators(problem, count)
    return torch.cat([problem.previous[None], loop.policy.random(problem.seen, count, rng), laws])


def _leaders(problem: Problem, ranked: Tensor) -> Tensor:
    """The best of each leading family."""
    policy, probes = problem.loop.policy, problem.seen[:: 1 + len(problem.seen) // PROBES]
    actions = policy.space.unit_action(policy(ranked, probes)).flatten(1)
    related = torch.cdist(actions, actions) < NICHE * actions.shape[1] ** 0.5
    return ranked[~related.tril(-1).any(-1)][:FAMILIES]
