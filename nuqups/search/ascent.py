"""Gradient ascent on the first `size` parameters; the rest are the policy's normalisation."""

from collections.abc import Callable

import torch
from torch import Tensor

from nuqups.problem.lbfgs import minimise

PATIENCE, IDLE = 3, 0.002  # a climb ends where its first steps move the return under this share


def value_and_gradient(
    objective: Callable[[Tensor], Tensor], parameters: Tensor, size: int
) -> tuple[Tensor, Tensor]:
    with torch.enable_grad():
        weights = parameters[..., :size].clone().requires_grad_()
        value = objective(torch.cat([weights, parameters[..., size:]], -1))
        # The second term gives a reward without any slope a gradient of 0.
        (gradient,) = torch.autograd.grad(value.sum() + 0 * weights.sum(), weights)
    return value.detach().nan_to_num(-torch.inf), gradient.nan_to_num(0.0, 0.0, 0.0)


def climb_noisy(
    objective: Callable[[Tensor], Tensor], parameters: Tensor, size: int, steps: int, rate: float
) -> Tensor:
    """Adam on gradients cut to unit length, as theirs is heavy-tailed. Gives the best iterate.

    Takes one parameter vector or a batch. A step that loses much is undone, and the rate halved.
    """
    best, best_value = parameters, torch.full_like(parameters[..., :1], -torch.inf)
    first = second = torch.zeros_like(parameters[..., :size])
    rates = torch.full_like(best_value, rate)
    start_value = best_value
    for step in range(1, steps):
        value, gradient = value_and_gradient(objective, parameters, size)
        value = value.unsqueeze(-1)
        best = torch.where(value > best_value, parameters, best)
        best_value = torch.maximum(value, best_value)
        start_value = value if step == 1 else start_value
        flat = (best_value - start_value).maximum(best_value - value) < IDLE * best_value.abs()
        if step == PATIENCE and (flat & (rates == rate)).all():
            return best
        fell = value < best_value - 0.05 * best_value.abs()
        gradient = torch.nn.functional.normalize(gradient, dim=-1) * ~fell
        first, second = first.lerp(gradient, 0.2), second.lerp(gradient.square(), 0.05)
        scale = (second / (1 - 0.95**step)).sqrt()
        # The floor keeps weights that hardly matter from wandering.
        direction = first / (1 - 0.8**step) / (scale + 0.1 / size**0.5)
        rates = torch.where(fell, rates / 2, rates)
        parameters = torch.where(fell, best, parameters)
        parameters[..., :size] += rates * (1 - 0.7 * step / steps) * direction
    with torch.no_grad():  # the last iterate needs no gradient
        return torch.where(objective(parameters).unsqueeze(-1) > best_value, parameters, best)


def climb_smooth(
    objective: Callable[[Tensor], Tensor], parameters: Tensor, size: int, steps: int, reach: float
) -> Tensor:
    """L-BFGS, no further than `reach` in any weight. Gives the best point that it saw."""
    unit = reach / 8  # L-BFGS-B's first step has about unit length
    move = torch.zeros_like(parameters[:size], requires_grad=True)

    def moved() -> Tensor:
        return torch.cat([parameters[:size] + unit * move, parameters[size:]])

    options = {"maxfun": steps, "maxiter": steps, "maxls": 4, "ftol": 1e-3, "maxcor": 20}
    minimise(lambda: -objective(moved()), [move], [(-8, 8)] * size, **options)
    return moved().detach()
