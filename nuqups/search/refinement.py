"""Gradient ascent from the best candidates: on the scenarios, then through the propagator."""

from dataclasses import replace

import torch

from nuqups.closed_loop import Candidate
from nuqups.problem.arrays import draw_seed
from nuqups.propagation.particles import ParticleObjective
from nuqups.propagation.pieces import Pieces
from nuqups.search.ascent import adam, ascend
from nuqups.search.objective import ScenarioObjective
from nuqups.search.problem import Problem
from nuqups.search.scenarios import width
from nuqups.search.selection import Selection

LEADERS, SCENARIOS = 3, 32  # candidates that ascend side by side, and what they ascend on
PIECES, CUTS = 6, 2  # into which a regulator's scenarios are cut, and how often they are drawn anew
RATE, REGULATOR_RATE = 0.03, 0.06  # Adam's step in each weight
REACH = 1.0  # how far any weight may move on the propagator, whose nodes suit nearby policies only


def refine(problem: Problem, ranked: list[Candidate]) -> Candidate:
    """The best of the candidates, given best first, and of what they lead to."""
    settings, selection = problem.settings, problem.once(Selection)
    raised = (_regulator if problem.loop.task.setpoints else _leaders)(problem, ranked)
    start = selection.ranked([raised])[0]
    found, loop = [ranked[0], start], problem.loop.with_controller(start)
    propagator = problem.propagator.for_search(loop)
    objective = propagator.objective(loop, start.parameters, draw_seed(problem.rng))
    if settings.steps and not isinstance(objective, ParticleObjective):  # scenarios are particles
        steps = settings.scaled(settings.steps)
        top = ascend(objective, start.parameters, loop.policy.size, steps, REACH, RATE)
        found.append(start._replace(parameters=objective.settle(start.parameters, top)))
    return selection.ranked(found)[0]


def _leaders(problem: Problem, ranked: list[Candidate]) -> Candidate:
    loop, steps = problem.loop, problem.settings.scaled(problem.settings.robust_steps)
    leaders = torch.stack([one.parameters for one in ranked if one.policy == loop.policy][:LEADERS])
    objective = ScenarioObjective.drawn(problem, SCENARIOS * width(loop))
    return problem.candidate(adam(objective, leaders, loop.policy.size, steps, RATE))


def _regulator(problem: Problem, ranked: list[Candidate]) -> Candidate:
    """Stages on the way up from the best. An actuator's errors stand in for the model's."""
    loop, stages = problem.loop.with_controller(ranked[0]), [ranked[0].parameters[None]]
    steps = problem.settings.scaled(problem.settings.robust_steps)
    for _ in range(CUTS):
        whole = ScenarioObjective.optimistic(problem, SCENARIOS * width(loop), loop)
        pieces = replace(whole, scenarios=Pieces.cut(whole.scenarios, stages[-1], PIECES))
        stages.append(adam(pieces, stages[-1], loop.policy.size, steps, REGULATOR_RATE))
    return ranked[0]._replace(parameters=torch.cat([stages[0].lerp(stages[1], 0.5), *stages[1:]]))
