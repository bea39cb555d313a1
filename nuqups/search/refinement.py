"""Gradient ascent from the best candidates: on the scenarios, then through the propagator."""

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
PIECES = 6  # into which a regulator's scenarios are cut
RATE = 0.03  # Adam's step in each weight
REACH = 1.0  # how far any weight may move on the propagator, whose nodes suit nearby policies only


def refine(problem: Problem, ranked: list[Candidate]) -> Candidate:
    """The best of the candidates, given best first, and of what they lead to."""
    loop, settings, selection = problem.loop, problem.settings, problem.once(Selection)
    leaders = torch.stack([one.parameters for one in ranked if one.policy == loop.policy][:LEADERS])
    count = SCENARIOS * width(loop)
    if loop.task.setpoints:  # an actuator's errors ask for robustness, with less noise
        leaders, whole = leaders[:1], ScenarioObjective.optimistic(problem, count).scenarios
        scenarios = ScenarioObjective(Pieces.cut(whole, leaders, PIECES))
    else:
        scenarios = ScenarioObjective.drawn(problem, count)
    size = loop.policy.size
    raised = adam(scenarios, leaders, size, settings.scaled(settings.robust_steps), RATE)
    start = selection.ranked([problem.candidate(raised)])[0]
    found = [ranked[0], start]
    propagator = problem.propagator.for_search(loop)
    objective = propagator.objective(loop, start.parameters, draw_seed(problem.rng))
    if settings.steps and not isinstance(objective, ParticleObjective):  # scenarios are particles
        top = ascend(
            objective, start.parameters, size, settings.scaled(settings.steps), REACH, RATE
        )
        found.append(problem.candidate(objective.settle(start.parameters, top)))
    return selection.ranked(found)[0]
