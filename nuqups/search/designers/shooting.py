"""Plans by the cross-entropy method and iLQR, and policies that track or imitate them."""

from dataclasses import replace

import torch

from nuqups.search.designers.base import Designer, Proposal
from nuqups.search.designers.riccati import best_regulators, regulator_suffices
from nuqups.search.planning.cost import PlanCost
from nuqups.search.planning.ilqr import optimise
from nuqups.search.planning.imitation import imitated_plans
from nuqups.search.planning.sampling import sampled_plans
from nuqups.search.planning.tracking import routes
from nuqups.search.problem import Problem

TERMINAL_WEIGHTS = 10.0, 300.0, 3000.0  # each stage of iLQR pulls a plan's end harder to the goal


class Shooting(Designer):
    def suits(self, problem: Problem) -> bool:
        task = problem.loop.task
        plannable = task.hold and not task.setpoints and problem.loop.policy.follows_plans
        return plannable and not problem.once(regulator_suffices)

    def propose(self, problem: Problem) -> Proposal:
        loop, goal, settings, rng = problem.loop, problem.goal, problem.settings, problem.rng
        iterations = settings.scaled(settings.iterations)
        if problem.varied or goal is None:
            target = None if goal is None else goal.state
            return Proposal(
                imitated_plans(loop, problem.seen, target, settings.starts, iterations, rng)
            )
        cost = PlanCost.varied(loop, problem.scale, goal.state, settings.plans, rng)
        start = problem.seen.new_tensor(loop.start.mean)
        cost, plans = sampled_plans(
            cost, start, settings.samples, settings.scaled(settings.rounds), rng
        )
        for weight in TERMINAL_WEIGHTS:
            plans = optimise(replace(cost, terminal=weight + 0 * cost.terminal), plans, iterations)
        found, arrived = routes(cost, plans, goal, problem.once(best_regulators))
        tracking = torch.cat([loop.policy.track(route, rng) for route in found])
        return Proposal(tracking, final=arrived and loop.policy.keeps_plans)
