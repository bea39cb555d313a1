"""The step to the best confidence bound. Points are offsets from the centre."""

import numpy as np
import torch
from torch import Tensor

from gibo.acquisition import ascend
from gibo.adaptive.solver import StepProblem
from gibo.adaptive.surrogate import Surrogate
from gibo.adaptive.trust_region import within
from gibo.models.unit_gp import TINY

FRACTIONS = (1.0, 0.5, 0.25, 0.12, 0.05, 0.02, 0.005, 0.0)  # of the longest step, tried at once
DAMPINGS = (0.0, *np.geomspace(1e-4, 10, 12))  # times the gradient's length over the radius
MOST_CURVED = 64  # above this many parameters a Hessian costs too much
RIVALS = 8  # evaluated points that may be preferred to a step


def confidence(surrogate: Surrogate) -> float:
    """About the expected squared cosine between the true gradient and the posterior mean's."""
    gp, origin = surrogate.model.gp, surrogate.origin
    known = gp.gradient_mean(origin).square().sum()
    unknown = len(origin) * gp.prior_gradient_variance - gp.gradient_rows(origin).square().sum()
    return float(known / (known + unknown))


def _first_tries(surrogate: Surrogate, radius: float) -> Tensor:
    """Along the gradient, and along the path of damped Newton steps."""
    model = surrogate.model
    gradient = model.slope * model.gp.gradient_mean(surrogate.origin)
    size = gradient.norm() + TINY
    line = radius * gradient.new_tensor(FRACTIONS)[:, None] * gradient / size
    if len(gradient) > MOST_CURVED:
        return line
    curvatures, axes = torch.linalg.eigh(-model.hessian())
    least = (-curvatures[0]).clamp_min(0) + 1e-12 * curvatures.abs().max()
    dampings = least + gradient.new_tensor(DAMPINGS) * size / radius + TINY
    newton = (gradient @ axes / (curvatures + dampings[:, None])) @ axes.T
    return torch.cat([line, within(newton, radius)])


def best_bound(
    surrogate: Surrogate, caution: float, margin: float = 0.0, *, plateau: bool = False
) -> Tensor:
    """The step with the highest lower bound on its gain, or else a trial that is clearly better.

    Args:
        surrogate: The models.
        caution: Standard deviations to take off the gain, and to keep inside each limit.
        margin: Further standard deviations to keep inside each limit.
        plateau: Whether to go the whole way uphill, since a short step would end on a bump.
    """
    region, model = surrogate.region, surrogate.model
    radius = region.tunables.longest_step

    def gain(x: Tensor) -> tuple[Tensor, Tensor]:
        return model.predict(x, change=True).bound(-caution)

    tries = _first_tries(surrogate, radius)
    step = ascend(gain, tries, region.projection(radius))
    if surrogate.limits or region.slides(step):
        unit = float(gain(step[None])[0].abs()) or 1.0

        def relative(x: Tensor) -> tuple[Tensor, Tensor]:
            value, gradient = gain(x)
            return value / unit, gradient / unit

        metric = torch.eye(len(step), dtype=step.dtype)
        problem = StepProblem(relative, region, metric, radius, surrogate.limits, caution + margin)
        step = problem.solve(torch.cat([step[None], tries]))
    elif plateau:
        step = region.projection(radius)(step * radius / (step.norm() + TINY))
    return _or_a_trial(surrogate, step)


def _or_a_trial(surrogate: Surrogate, step: Tensor) -> Tensor:
    """`step`, or an allowed trial whose lower bound beats its mean."""
    model, allowed = surrogate.model, surrogate.results.allowed_values
    rivals = allowed.topk(min(RIVALS, int(allowed.isfinite().sum()))).indices
    points = torch.cat([step[None], surrogate.points[rivals]])
    mean, sd = model.predict(points)[:2]
    bounds = (mean - sd)[:, 0]
    bounds[0] = mean[0, 0] if surrogate.limits.excess(step[None], 0.0) <= 0 else -torch.inf
    return points[bounds.argmax()]
