"""Where the centre moves under noise, and what to recommend. Points are offsets from it."""

import math

import torch
from torch import Tensor

from gibo.adaptive.surrogate import Surrogate
from gibo.models.unit_gp import TINY

FRACTIONS = (1.0, 0.5, 0.25, 0.12, 0.05, 0.02, 0.005)  # of the longest step, tried at once
LINE_SEARCHES = 4
RIVALS = 4  # evaluated points that may be preferred to a step


def confidence(surrogate: Surrogate) -> float:
    """About the expected squared cosine between the true gradient and the posterior mean's."""
    gp, origin = surrogate.model.gp, surrogate.origin
    known = gp.gradient_mean(origin).square().sum()
    unknown = len(origin) * gp.prior_gradient_variance - gp.gradient_rows(origin).square().sum()
    return float(known / (known + unknown))


def next_center(surrogate: Surrogate) -> Tensor:
    """The cautious step; but on rough ground never a short one, which would end on a bump."""
    tunables, model = surrogate.tunables, surrogate.model
    step = climb(surrogate, tunables.step_caution)
    shortest = min(tunables.momentum * model.noise**0.5, tunables.longest_step)
    if step.norm() < shortest and surrogate.risk.gp is None:
        slope = model.slope * model.gp.gradient_mean(surrogate.origin)
        step = surrogate.region.projection(shortest)(shortest * slope / (slope.norm() + TINY))
    return best_known(surrogate, step, lead=2.0)


def best_guess(surrogate: Surrogate) -> Tensor:
    """Beside a region that fails, only a point that has been seen to work."""
    tunables = surrogate.tunables
    step = climb(surrogate, tunables.final_caution)
    beside = surrogate.risk.suspected and len(surrogate.model.gp.values)
    return best_known(surrogate, step, -math.inf if beside else 1.0)


def climb(surrogate: Surrogate, caution: float) -> Tensor:
    """Ascend the cautious gain from the centre by line searches."""
    longest = surrogate.tunables.longest_step
    gain = surrogate.gain(caution, surrogate.tunables.step_risk_cost)
    x, project = surrogate.origin, surrogate.region.projection(longest)
    lengths = longest * x.new_tensor(FRACTIONS)[:, None]
    value, gradient = x.new_zeros(()), gain(x[None])[1][0]
    for _ in range(LINE_SEARCHES):
        tried = project(x + lengths * gradient / (gradient.norm() + TINY))
        values, gradients = gain(tried)
        best = values.argmax()
        if not values[best] > value:
            break
        x, value, gradient = tried[best], values[best, 0], gradients[best]
    return x


def best_known(surrogate: Surrogate, x: Tensor, lead: float) -> Tensor:
    """`x`, or an evaluated point whose lower bound beats its mean by `lead` sd."""
    model, tunables = surrogate.model, surrogate.tunables
    points, fitted = model.gp.points / model.slope, model.gp.fitted
    points = torch.cat([x[None], points[fitted.topk(min(RIVALS, len(fitted))).indices]])
    mean, sd = model.predict(points)[:2]
    mean = (
        mean - tunables.step_risk_cost * surrogate.risk.excess(points, tunables.tolerated_risk)[0]
    )
    bounds = (mean - sd)[:, 0]
    bounds[0] = mean[0, 0] + lead * sd[0, 0]
    return points[bounds.argmax()]
