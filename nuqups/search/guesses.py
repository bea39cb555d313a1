"""Starting points for the climb, all from the learned model. Each function gives (C, P)."""

import numpy as np
import torch
from torch import Tensor

from nuqups.closed_loop import ClosedLoop
from nuqups.policies.base import RIDGE
from nuqups.problem.arrays import draw_seed, sobol, spread
from nuqups.search.ilqr import Planner, Plans
from nuqups.search.lqr import balancing_laws

SAMPLES = 12  # scattered states for each step of a plan
SCATTER = 0.1  # their distance from it, in standard deviations of the plan's states
SMOOTHER_FIT = 0.03, 1e-3  # scatter and ridge for plans that contradict each other
STIFFNESSES = (1.0, 10.0)  # a stiff law holds the target better against a model's bias
FADING = 0.15  # the share of a plan at its end, where the gains fade, that is not imitated


def balancing_guesses(
    loop: ClosedLoop, seen: Tensor, count: int, rng: np.random.Generator
) -> Tensor:
    space, scale = loop.task.space, spread(seen)
    target = seen.new_tensor(space.vector(loop.task.target or {}, 0.0))
    drive, gains = balancing_laws(loop, target, scale, count, rng)
    # LQR keeps wide gain margins, and a law that must also swing up may need to spend them.
    stretch = np.exp(rng.uniform(-1, 1, (count, 1, 1)) + rng.normal(0, 0.15, gains.shape))
    gains[1::2] *= gains.new_tensor(stretch[1::2])
    gaps = (
        0.2 * scale * seen.new_tensor(rng.normal(size=(2 * loop.policy.basis_size + 8, loop.size)))
    )
    parts = loop.policy.start(target + 5 * gaps, rng)
    return loop.policy.imitate(parts, target + gaps, drive + gaps @ gains.mT, around=drive)


def planned_guesses(
    loop: ClosedLoop, seen: Tensor, count: int, iterations: int, rng: np.random.Generator
) -> Tensor:
    """Policies fitted to each plan alone, for a narrow start, and to all, for a wide one."""
    starts = loop.start.quantile(sobol(count, loop.size, draw_seed(rng), loop.device))
    scale = spread(loop.task.space.difference(seen, starts[0]))
    planner = Planner(loop, starts, scale, rng)
    plans = planner.plan(iterations)
    gains = torch.stack([planner.gains(plans, stiffness) for stiffness in STIFFNESSES], -3)
    fits = [(slice(index, index + 1), SCATTER, RIDGE) for index in range(count)]
    fits += [(slice(None), SCATTER, RIDGE), (slice(None), *SMOOTHER_FIT)]
    return torch.cat([_fit(loop, plans, gains, *fit, rng) for fit in fits])


def _fit(
    loop: ClosedLoop,
    plans: Plans,
    gains: Tensor,
    group: slice,
    scatter: float,
    ridge: float,
    rng: np.random.Generator,
) -> Tensor:
    """A policy for each variant of the (T, B, variants, F, D) gains."""
    steps = max(1, round((1 - FADING) * len(plans.drives)))
    path, drives, gains = (
        values[:steps, group].flatten(0, 1) for values in (plans.states, plans.drives, gains)
    )
    scale = spread(loop.task.space.difference(path, path[-1]))
    gaps = scatter * scale * path.new_tensor(rng.normal(size=(len(path), SAMPLES, loop.size)))
    states = (path.unsqueeze(1) + gaps).flatten(0, 1)
    wanted = (drives.unsqueeze(1) + gaps @ gains.transpose(0, 1).mT).flatten(1, 2)
    return loop.policy.imitate(loop.policy.start(path, rng), states, wanted, ridge)
