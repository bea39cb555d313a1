"""First plans by the cross-entropy method, which finds manoeuvres that no gradient leads to."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from nuqups.search.ilqr import Plans, follow
from nuqups.search.linearisation import following, holding
from nuqups.search.plan_cost import PlanCost

KNOTS, ELITE = 12, 1 / 6
SPANS = 0.25, 0.8  # of the horizon: the shortest and the longest time that a population may take
STRIDE, LOOKS = 3, 20  # the model's uncertainty is costly: the fewest steps between looks, the most
ARRIVAL = 50.0  # the weight of the squared distance at the end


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
    tents = (1 - places.abs()).relu()  # (T, B, K): drives are linear between the knots
    allowed = ((times < spans) & (times + 1 >= spans / 2)).unsqueeze(1)
    shape = (samples, count, KNOTS, len(loop.task.space.actions))
    mean, sd, each = start.new_zeros(shape[1:]), start.new_ones(shape[1:]), range(count)
    champion = mean
    for _ in range(rounds):
        knots = mean + sd * start.new_tensor(rng.normal(size=shape))
        knots[0] = champion
        drives = torch.einsum("tbk,sbkf->tsbf", tents, knots)
        scores, ends = _scores(cost, start, drives).masked_fill(~allowed, torch.inf).min(0)
        order = scores.argsort(dim=0, stable=True)[: max(2, round(ELITE * samples))]
        elite = knots[order, each]
        mean, sd, champion = elite.mean(0), sd.lerp(elite.std(0), 0.7), elite[0]
    cost, drives = replace(cost, ends=ends[order[0], each] + 1), drives[:, order[0], each]
    drives = drives[: int(cost.ends.max())]  # type: ignore[union-attr]
    still = Plans(start.expand(len(drives), count, -1), drives, 0 * drives[..., None] * start)
    return cost, follow(cost, still, drives)


def _scores(cost: PlanCost, start: Tensor, drives: Tensor) -> Tensor:
    """(T, S, B): what each sample costs if it ends after each step."""
    loop, states, variances = cost.loop, [start.expand(*drives.shape[1:-1], -1)], list[Tensor]()
    stride = max(STRIDE, len(drives) // LOOKS)
    for time, own in enumerate(drives):
        if time % stride:
            states.append(following(loop, states[-1], own))
            variances.append(variances[-1])
            continue
        _, mean, variance = loop.step(holding(loop, own), states[-1])
        states.append(mean)
        variances.append(variance)
    path = torch.stack(states[1:])
    spent = cost.on_the_way(path, drives) + cost.effort * drives.square().sum(-1)
    spent = spent + cost.caution * cost.sd(torch.stack(variances))
    # Per step, so that a short span has no edge and the rate of control does not matter.
    spent = 50 * spent.cumsum(0) / loop.task.steps
    return (0.2 * spent + ARRIVAL * cost.distance(path).log1p()).nan_to_num(torch.inf)
