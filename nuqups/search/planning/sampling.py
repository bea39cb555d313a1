"""First plans by the cross-entropy method, which finds manoeuvres that no gradient leads to."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from nuqups.propagation.graphs import Graphed
from nuqups.propagation.scenarios import Scenarios
from nuqups.search.linearisation import drive_action
from nuqups.search.objective import step_cost
from nuqups.search.planning.cost import PlanCost
from nuqups.search.planning.ilqr import Plans, stopped
from nuqups.search.population import cross_entropy

KNOTS = 12  # of a plan's drives, which are linear between them
SPANS = 0.25, 0.8  # of the horizon: the shortest and the longest time that a population may take
STRIDE, LOOKS = 3, 20  # the model's uncertainty is costly: the fewest steps between looks, the most
RUNNING, ARRIVAL = 10.0, 50.0  # the weights of the horizon's mean cost, and of the last distance


@torch.no_grad()
def sampled_plans(
    cost: PlanCost, start: Tensor, samples: int, rounds: int, rng: np.random.Generator
) -> tuple[PlanCost, Plans]:
    """One population of drives for each of the cost's plans, each with its own span of time.

    A sample ends where that suits it best, and the cost is given back with those ends.
    """
    loop, count = cost.loop, len(cost.effort)
    spans = start.new_tensor(np.ceil(np.geomspace(*SPANS, count) * loop.task.steps))
    times = torch.arange(int(spans.max()), device=start.device).unsqueeze(-1)
    places = (times * (KNOTS - 1) / spans).unsqueeze(-1) - torch.arange(KNOTS, device=start.device)
    tents = (1 - places.abs()).relu()  # (T, B, K)
    allowed = ((times < spans) & (times + 1 >= spans / 2)).unsqueeze(1)
    scenarios = Scenarios(loop, start.expand(count, -1), len(times))

    def simulated(knots: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The states, the drives, and what each sample costs if it ends after each step."""
        drives = torch.einsum("tbk,sbkf->tsbf", tents, knots.unflatten(-1, (KNOTS, -1)))
        actions = drive_action(loop, drives)
        states, _ = scenarios.rollout(lambda _, step: actions[step], knots.shape[:1])
        return states, drives, _costs(cost, states, drives).masked_fill(~allowed, torch.inf)

    mean = start.new_zeros(count, KNOTS * len(loop.task.space.actions))
    score = Graphed(lambda knots: -simulated(knots)[2].amin(0))
    best = cross_entropy(score, mean, mean + 1, samples, rounds, rng)
    states, drives, costs = (values[:, 0] for values in simulated(best))
    ends = costs.argmin(0) + 1
    cost, steps = replace(cost, ends=ends), int(ends.max())
    drives = drives[:steps]
    return cost, Plans(stopped(cost, states[: steps + 1]), drives, 0 * drives[..., None] * start)


def _costs(cost: PlanCost, states: Tensor, drives: Tensor) -> Tensor:
    loop, stride = cost.loop, max(STRIDE, len(drives) // LOOKS)
    sd = torch.stack(list(map(cost.uncertainty, states[:-1:stride], drives[::stride])))
    spent = step_cost(loop, states[1:], drive_action(loop, drives))
    spent = spent + cost.effort * drives.square().sum(-1)
    spent = spent + cost.caution * sd.repeat_interleave(stride, 0)[: len(drives)]
    # Per step, so that a short span has no edge and the rate of control does not matter.
    spent = spent.cumsum(0) / loop.task.steps
    return (RUNNING * spent + ARRIVAL * cost.distance(states[1:]).log1p()).nan_to_num(torch.inf)
