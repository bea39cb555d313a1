"""Gradient ascent on the first `size` parameters; the rest are the policy's normalisation."""

from collections.abc import Callable, Mapping
from functools import partial

import torch
from torch import Tensor

from nuqups.problem.lbfgs import minimise
from nuqups.propagation.base import Objective
from nuqups.propagation.graphs import Graphed

PATIENCE, IDLE = 3, 0.002  # Adam ends where so many first steps move the value under this share
FALL = 0.05  # of the value: a step that loses more is undone, and the rate halved
MOMENTUM, MEMORY = 0.8, 0.95  # Adam's two betas, short as its runs are
FLOOR = 0.1  # of a typical weight's gradient: weights that matter less do not wander
COOLING = 0.7  # the share by which the rate falls over a run
FIRST_STEP = 1 / 8  # of the reach: L-BFGS-B's first step has about unit length
QUICK = {"maxls": 4, "ftol": 1e-3}  # L-BFGS-B's options, to polish a policy that is nearly right
THOROUGH = {"maxls": 12, "ftol": 1e-7}  # and to follow a long, narrow valley
CORRECTIONS = 20  # that it remembers


def value_and_gradient(
    objective: Callable[[Tensor], Tensor], parameters: Tensor, size: int
) -> tuple[Tensor, Tensor]:
    with torch.enable_grad():
        weights = parameters[..., :size].clone().requires_grad_()
        value = objective(torch.cat([weights, parameters[..., size:]], -1))
        # The second term gives a reward without any slope a gradient of 0.
        (gradient,) = torch.autograd.grad(value.sum() + 0 * weights.sum(), weights)
    return value.detach().nan_to_num(-torch.inf), gradient.nan_to_num(0.0, 0.0, 0.0)


def ascend(
    objective: Objective,
    parameters: Tensor,
    size: int,
    steps: int,
    reach: float,
    rate: float,
    options: Mapping[str, float] = QUICK,
) -> Tensor:
    """By L-BFGS where the gradient is exact, and else by Adam."""
    if objective.exact_gradient:
        return lbfgs(objective, parameters, size, steps, reach, options)
    return adam(objective, parameters, size, steps, rate)


def adam(
    objective: Callable[[Tensor], Tensor], parameters: Tensor, size: int, steps: int, rate: float
) -> Tensor:
    """On gradients cut to unit length, as theirs is heavy-tailed. Gives the best iterate.

    Takes one parameter vector or a batch.
    """
    best, best_value = parameters, torch.full_like(parameters[..., :1], -torch.inf)
    first = second = torch.zeros_like(parameters[..., :size])
    rates = torch.full_like(best_value, rate)
    start_value, slope = best_value, Graphed(partial(value_and_gradient, objective, size=size))
    for step in range(1, steps):
        value, gradient = slope(parameters)
        value = value.unsqueeze(-1)
        best = torch.where(value > best_value, parameters, best)
        best_value = torch.maximum(value, best_value)
        start_value = value if step == 1 else start_value
        flat = (best_value - start_value).maximum(best_value - value) < IDLE * best_value.abs()
        if step == PATIENCE and (flat & (rates == rate)).all():
            return best
        fell = value < best_value - FALL * best_value.abs()
        gradient = torch.nn.functional.normalize(gradient, dim=-1) * ~fell
        first, second = gradient.lerp(first, MOMENTUM), gradient.square().lerp(second, MEMORY)
        scale = (second / (1 - MEMORY**step)).sqrt()
        direction = first / (1 - MOMENTUM**step) / (scale + FLOOR / size**0.5)
        rates = torch.where(fell, rates / 2, rates)
        parameters = torch.where(fell, best, parameters)
        parameters[..., :size] += rates * (1 - COOLING * step / steps) * direction
    with torch.no_grad():  # the last iterate needs no gradient
        return torch.where(objective(parameters).unsqueeze(-1) > best_value, parameters, best)


def lbfgs(
    objective: Callable[[Tensor], Tensor],
    parameters: Tensor,
    size: int,
    steps: int,
    reach: float,
    options: Mapping[str, float] = QUICK,
) -> Tensor:
    """No further than `reach` in any weight. Gives the best point that it saw."""
    move = torch.zeros_like(parameters[:size], requires_grad=True)

    def moved() -> Tensor:
        return torch.cat([parameters[:size] + FIRST_STEP * reach * move, parameters[size:]])

    bounds = [(-1 / FIRST_STEP, 1 / FIRST_STEP)] * size
    minimise(
        lambda: -objective(moved()), [move], bounds, maxfun=steps, maxcor=CORRECTIONS, **options
    )
    return moved().detach()
