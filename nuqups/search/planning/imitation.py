"""Policies that imitate plans from many starts."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from nuqups.closed_loop import ClosedLoop
from nuqups.policies.base import RIDGE, SAMPLES, SCATTER, Route
from nuqups.problem.arrays import draw_seed, sobol, spread
from nuqups.search.planning.cost import PlanCost
from nuqups.search.planning.ilqr import Plans, follow, improvement, optimise

HORIZON_SHARES = (0.3, 0.3, 0.4, 0.6, 1.0)  # a short plan is easy, and seeds a longer one
KNOTS = 5  # of the random drives that a plan starts from
SMOOTHER_FIT = 0.03, 1e-3  # scatter and ridge for plans that contradict each other
STIFFNESSES = (1.0, 10.0)  # a stiff law holds the target better against a model's bias
MANY, SHORT = 5, 0.4  # factors on the number of plans and on their horizon, where goals differ
FADING = 0.15  # the share of a plan at its end, where the gains fade, that is not imitated


def imitated_plans(
    loop: ClosedLoop,
    seen: Tensor,
    target: Tensor | None,
    count: int,
    iterations: int,
    rng: np.random.Generator,
) -> Tensor:
    """Each plan alone, and all together. Without one `target`, each start has a goal of its own."""
    if target is None:  # no plan stands for another, so it takes many, and they must be short
        task = replace(loop.task, lookahead=math.ceil(SHORT * loop.task.steps))
        loop, count = replace(loop, task=task), MANY * count
    starts = loop.start.quantile(sobol(count, loop.size, draw_seed(rng), loop.device))
    scale = spread(loop.task.space.difference(seen, starts[0]))
    cost = PlanCost.varied(loop, scale, target, count, rng)
    plans = growing_plans(cost, starts, iterations, rng)
    # Undamped gains, for which effort is `stiffness` times cheaper.
    gains = [improvement(cost, plans, 2 * cost.effort * (1 / k - 1))[1] for k in STIFFNESSES]
    fits = [
        (slice(index, index + 1), SCATTER, RIDGE) for index in range(count * (target is not None))
    ]
    fits += [(slice(None), SCATTER, RIDGE), (slice(None), *SMOOTHER_FIT)]
    return torch.cat([_imitate(loop, plans, gains, *fit, rng) for fit in fits])


@torch.no_grad()
def growing_plans(
    cost: PlanCost, starts: Tensor, iterations: int, rng: np.random.Generator
) -> Plans:
    """Run `iterations` of iLQR at each of the growing horizons, from random drives."""
    task, (count, size) = cost.loop.task, starts.shape
    horizons = [max(1, round(share * task.steps)) for share in HORIZON_SHARES]
    knots = starts.new_tensor(rng.normal(size=(count, len(task.space.actions), KNOTS)))
    drives = torch.nn.functional.interpolate(knots, horizons[0], mode="linear").permute(2, 0, 1)
    states = starts.expand(horizons[0] + 1, -1, -1)
    plans = Plans(states, drives, drives.new_zeros(*drives.shape, size))
    for steps in horizons:
        plans = optimise(cost, _extended(cost, plans, steps), iterations)
    return plans


def _extended(cost: PlanCost, plans: Plans, steps: int) -> Plans:
    """Go on with the feedback of a late step, around the last state."""
    done = len(plans.drives)

    def padded(values: Tensor, filler: Tensor) -> Tensor:
        return torch.cat([values, filler.expand(steps - done, *filler.shape)])

    longer = Plans(
        padded(plans.states, plans.states[-1]),
        padded(plans.drives, torch.zeros_like(plans.drives[0])),
        padded(plans.gains, plans.gains[done * 2 // 3]),
    )
    return follow(cost, longer, longer.drives)


def _imitate(
    loop: ClosedLoop,
    plans: Plans,
    variants: list[Tensor],
    group: slice,
    scatter: float,
    ridge: float,
    rng: np.random.Generator,
) -> Tensor:
    """A policy for each variant of the plans' gains."""
    steps = max(1, round((1 - FADING) * len(plans.drives)))
    path, drives, *gains = (
        values[:steps, group].flatten(0, 1) for values in (plans.states, plans.drives, *variants)
    )
    scale = spread(loop.task.space.difference(path, path[-1]))
    gaps = scatter * scale * path.new_tensor(rng.normal(size=(len(path), SAMPLES, loop.size)))
    states, wanted = zip(*(Route(path, drives, own).scattered(gaps) for own in gains), strict=True)
    return loop.policy.imitate(loop.policy.start(path, rng), states[0], torch.stack(wanted), ridge)
