"""The chance of passing a limit, from nodes of unequal mass that crowd towards failure.

Splitting and merging keep every expectation, so the estimate is unbiased. It is an estimate under
the learned model, whose errors it takes as independent from step to step, and no certificate.
"""

import numpy as np
import torch
from torch import Tensor

from nuqups.closed_loop import ClosedLoop
from nuqups.problem.arrays import constant, sobol
from nuqups.propagation.particles import ParticleObjective
from nuqups.propagation.quadrature.thinning import allot

NODES = 1024
PILOTS, AHEAD = 128, 100  # plain paths that show which states lead to a limit, within so many steps
TEMPER, FLOOR = 0.7, 0.1  # a power on that rough chance, and the importance that every node has
UNUSUAL, FARTHEST = 1.0, 50.0  # the weight on a state's squared Mahalanobis distance, and its cap
PAUSE = 2  # steps between resamplings


@torch.no_grad()
def failure_chance(
    loop: ClosedLoop, parameters: Tensor, nodes: int = NODES, seed: int = 0
) -> float:
    """That an episode passes one of the task's limits within the steps that the model predicts.

    Args:
        loop: The task, the model and the policy's structure.
        parameters: The policy's.
        nodes: How many at each step.
        seed: The spread over seeds shows the error.

    Example:
        >>> nuqups.failure_chance(loop, parameters)
    """
    if not loop.task.limits:
        return 0.0
    law, window, rng = loop.law(parameters), loop.window, np.random.default_rng(seed)
    states = loop.start.quantile(sobol(nodes, loop.size, seed, loop.device))
    mass, errors = torch.full_like(states[:, 0], 1 / nodes), torch.zeros_like(states)
    exact = states.new_zeros(nodes, len(window.system.actions))
    sensor_sd, failed = loop.dynamics.sensor_sd, mass.new_zeros(())
    pilots = (
        ParticleObjective(loop, PILOTS, seed + 1).paths(parameters).states.nan_to_num(0.0, 0.0, 0.0)
    )
    overshoots = _overshoots(loop, pilots)
    for step in range(loop.task.steps):
        sensor, process = states.new_tensor(rng.normal(size=(2, nodes, len(sensor_sd))))
        errors = window.advance(errors, exact, sensor * sensor_sd)  # a copy keeps its error
        _, mean, variance = loop.step(law, states, errors)
        following = mean + variance.sqrt() * window.spread(process)
        inside = (_overshoots(loop, following) <= 0).all(-1) & following.isfinite().all(-1)
        failed = failed + (mass * ~inside).sum()
        states, mass = following.where(inside.unsqueeze(-1), states), mass * inside + 1e-100
        if step % PAUSE == PAUSE - 1 and step + 1 < loop.task.steps:
            later = overshoots[step + 2 : step + 2 + AHEAD].transpose(0, 1).flatten(1)
            importance = _importance(states, mass, pilots[step + 1], later)
            order = importance.argsort()  # so that systematic sampling is stratified by it
            sources, weighted = allot((mass * importance)[order], mass.new_tensor(rng.random()))
            sources = order[sources]
            states, errors, mass = states[sources], errors[sources], weighted / importance[sources]
    return min(1.0, failed.item()) if failed > 1e-50 else 0.0


def _overshoots(loop: ClosedLoop, states: Tensor) -> Tensor:
    """(..., 2 L): how far each limited state is above its upper limit, and below its lower one."""
    limits = loop.task.limits
    values = states[..., [loop.task.space.index(name) for name in limits]]
    low, high = (constant(side, states) for side in zip(*limits.values(), strict=True))
    return torch.cat([values - high, low - values], -1)


def _importance(states: Tensor, mass: Tensor, pilots: Tensor, later: Tensor) -> Tensor:
    """About each state's chance to fail, relative to the mean.

    It comes from regressing the pilots' (P, K) later overshoots on their (P, D) present states.
    """
    centre, usual = pilots.mean(0), later.mean(0)
    gaps, later = pilots - centre, later - usual
    gram = gaps.T @ gaps
    gram = gram + (1e-6 * gram.diagonal() + 1e-30).diag()
    slopes = torch.linalg.solve_ex(gram, gaps.T @ later).result
    sd = (later - gaps @ slopes).square().mean(0).sqrt() + 1e-30
    scores = torch.addmm(usual / sd, states - centre, slopes / sd).nan_to_num(0.0).clamp(-1e6, 0)
    logs = -0.5 * TEMPER * scores.amax(-1).square()
    chances = (logs - logs.max()).exp()
    # A fall that no pilot took begins with a state unlike theirs.
    gaps = states - centre
    distances = len(pilots) * (torch.linalg.solve_ex(gram, gaps.T).result.T * gaps).sum(-1)
    unusual = (1 + distances.nan_to_num(0.0)).clamp_max(FARTHEST) ** 3
    return (
        chances * mass.sum() / (chances @ mass)
        + UNUSUAL * unusual * mass.sum() / (unusual @ mass)
        + FLOOR
    )
