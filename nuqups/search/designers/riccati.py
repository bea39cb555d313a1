"""Linear-quadratic regulators at the goal, with weights chosen by simulation."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from nuqups.problem.arrays import draw_seed
from nuqups.propagation.scenarios import Scenarios
from nuqups.search.designers.base import Designer, Proposal
from nuqups.search.linearisation import drive_action
from nuqups.search.lqr import Regulators, regulators
from nuqups.search.objective import ScenarioObjective
from nuqups.search.population import cross_entropy
from nuqups.search.problem import Problem

COMMON_WEIGHT = -0.75, 1.3  # the mean and sd of the power of ten that all states' weights share
OWN_WEIGHT = 1.2  # the sd of each state's own power of ten
ROUNDS, KEPT = 2, 3  # of the search for weights, and the regulators that it gives
SCENARIOS, SHARE = 24, 0.4  # in which a regulator must recover, within this share of the horizon
DISTURBANCES = 0.003, 0.15  # the range of their starts' distances from the goal, in scales
MARGIN, SKEW = (
    1.0,
    0.15,
)  # the range and sd of the log factors on random gains


class Riccati(Designer):
    def suits(self, problem: Problem) -> bool:
        return problem.goal is not None

    def propose(self, problem: Problem) -> Proposal:
        best = held(problem, problem.once(best_regulators).gains)
        final = problem.loop.policy.keeps_plans and problem.once(regulator_suffices)
        return Proposal(best, final)


@torch.no_grad()
def regulator_suffices(problem: Problem) -> bool:
    """Whether the starts earn nearly what the goal does, or a regulator would on a right model."""
    loop, goal = problem.loop, problem.goal
    if goal is None:
        return False
    trusted = replace(loop, dynamics=problem.optimistic)
    scenarios = Scenarios.sample(trusted, SCENARIOS, draw_seed(problem.rng))
    action = drive_action(loop, goal.drive)
    enough = loop.reward(goal.state, action) - problem.settings.promise * problem.reward_range
    if loop.reward(scenarios.starts, action.expand(SCENARIOS, -1)).mean() >= enough:
        return True
    rewards = scenarios.paths(held(problem, problem.once(best_regulators).gains)).rewards
    return bool((rewards.mean((0, -1)) >= enough).any())


def held(problem: Problem, gains: Tensor) -> Tensor:
    """The parameters of linear laws about the goal."""
    goal = problem.goal
    assert goal is not None
    return problem.loop.policy.hold(goal.state, goal.drive, gains, problem.scale, problem.rng)


@torch.no_grad()
def best_regulators(problem: Problem) -> Regulators:
    """Those that recover from the most disturbances, under noise and model errors."""
    loop, goal, scale, rng = problem.loop, problem.goal, problem.scale, problem.rng
    assert goal is not None
    short = replace(loop, task=replace(loop.task, lookahead=max(1, round(SHARE * loop.task.steps))))
    sizes = np.geomspace(*DISTURBANCES, SCENARIOS)[:, None] * rng.normal(
        size=(SCENARIOS, loop.size)
    )
    scenarios = ScenarioObjective.drawn(problem, SCENARIOS, short).scenarios
    starts = goal.state + scale * scale.new_tensor(sizes)
    objective = ScenarioObjective(replace(scenarios, starts=starts))

    def score(powers: Tensor) -> Tensor:
        return objective.scores(held(problem, _regulators(problem, powers[:, 0]).gains))[:, None]

    count = problem.settings.scaled(problem.settings.regulators)
    best = cross_entropy(score, *_prior(problem), count, ROUNDS, rng, KEPT)
    return _regulators(problem, best[:, 0])


def random_regulators(problem: Problem, count: int) -> Tensor:
    (mean, sd), rng = _prior(problem), problem.rng
    gains = _regulators(
        problem, mean + sd * sd.new_tensor(rng.normal(size=(count, sd.shape[1])))
    ).gains
    stretch = np.exp(rng.uniform(-MARGIN, MARGIN, (count, 1, 1)) + rng.normal(0, SKEW, gains.shape))
    gains[1::2] *= gains.new_tensor(stretch[1::2])
    return held(problem, gains)


def _prior(problem: Problem) -> tuple[Tensor, Tensor]:
    """The mean and sd of the powers of ten: the common one, then each state's."""
    rows = [COMMON_WEIGHT, *[(0.0, OWN_WEIGHT)] * problem.loop.size]
    mean, sd = problem.scale.new_tensor(rows).T
    return mean[None], sd[None]


def _regulators(problem: Problem, powers: Tensor) -> Regulators:
    assert problem.goal is not None
    weights = 10 ** (powers[:, :1] + powers[:, 1:])
    return regulators(problem.loop, problem.goal, problem.scale, weights)
