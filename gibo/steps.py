"""Where to query, when to move the centre, and how far.

Points are offsets from the centre, in lengthscales. `inside` projects them into the bounds.
"""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from gibo.local import LocalModel
from gibo.queries import CANDIDATES, TINY, Objective, ascend, log_information, with_pending

Projection = Callable[[Tensor], Tensor]

REACH, LONGEST_STEP = 1.0, 0.45
WIDE = 2.5  # queries are placed as if this much noisier: further out, they see past small bumps
STEP_CAUTION, FINAL_CAUTION = 1.0, 0.5
MOMENTUM = 1.0  # the shortest step, for each unit of noise over signal
QUERY_RISK_COST = 6.0
FRACTIONS = (1.0, 0.5, 0.25, 0.12, 0.05, 0.02, 0.005)  # of the longest step, tried at once
LINE_SEARCHES = 4
TOLERATED_RISK, RISK_COST = 0.15, 20.0


def next_query(
    model: LocalModel, pending: Tensor, inside: Projection, rng: np.random.Generator
) -> Tensor:
    """The most gradient information within reach, less the cost of the risk."""
    origin = pending.new_zeros(pending.shape[-1])
    gp = with_pending(model.gp, torch.cat([pending, model.risk.failures]), model.noise)
    information = log_information(gp, origin, WIDE * model.noise, 1.0)

    def safe_information(x: Tensor) -> tuple[Tensor, Tensor]:
        (value, gradient), (risk, slope) = information(x), model.risk.excess(x, 0.0)
        return value - QUERY_RISK_COST * risk, gradient - QUERY_RISK_COST * slope

    normal = rng.standard_normal((CANDIDATES, len(origin)))
    radii = REACH * rng.uniform(0.1, 1, (CANDIDATES, 1))
    candidates = torch.from_numpy(normal * radii / np.linalg.norm(normal, axis=-1)[:, None])
    objective = information if model.risk.gp is None else safe_information
    return ascend(objective, candidates, origin, lambda x: inside(within(x, REACH)))


def next_centre(model: LocalModel, inside: Projection) -> Tensor:
    """The cautious step; but on rough ground never a short one, which would end on a bump."""
    step = climb(model, STEP_CAUTION, inside)
    shortest = min(MOMENTUM * model.noise**0.5, LONGEST_STEP)
    if step.norm() < shortest and model.risk.gp is None:
        slope = model.gp.gradient_mean(0 * step)
        step = inside(shortest * slope / (slope.norm() + TINY))
    return best_known(model, step, margin=2.0)


def best_guess(model: LocalModel, inside: Projection) -> Tensor:
    """Beside a region that fails, only a point that has been seen to work."""
    beside = model.risk.suspected and len(model.gp.values)
    return best_known(model, climb(model, FINAL_CAUTION, inside), -math.inf if beside else 1.0)


def confidence(model: LocalModel) -> float:
    """About the expected squared cosine between the true gradient and the posterior mean's."""
    gp = model.gp
    origin = gp.points.new_zeros(gp.points.shape[-1])
    known = gp.gradient_mean(origin).square().sum()
    unknown = len(origin) - gp.gradient_rows(origin).square().sum()
    return float(known / (known + unknown))


def belief(model: LocalModel, x: Tensor) -> tuple[Tensor, Tensor]:
    """The posterior mean at x (m, d), less the cost of its risk, and the standard deviation."""
    k = model.gp.kernel(x)[0]
    variance = 1 - model.gp.whiten(k).square().sum(-1)
    mean = k @ model.gp.weights[:, None] - RISK_COST * model.risk.excess(x, TOLERATED_RISK)[0]
    return mean[:, 0], variance.clamp_min(0).sqrt()


def cautious_gain(model: LocalModel, caution: float) -> Objective:
    """The mean of f(x) - f(centre), less `caution` times its standard deviation and the risk."""
    gp = model.gp
    origin = gp.points.new_zeros(1, gp.points.shape[-1])
    k_here, risk_here = gp.kernel(origin)[0], model.risk.excess(origin, TOLERATED_RISK)[0]

    def objective(x: Tensor) -> tuple[Tensor, Tensor]:
        k, slopes = gp.kernel(x)
        rows = gp.whiten(k - k_here)
        own, own_slope, _ = gp.profile(x.square().sum(-1, keepdim=True))
        sd = (2 - 2 * own - rows.square().sum(-1, keepdim=True)).clamp_min(1e-14).sqrt()
        risk, risk_slope = model.risk.excess(x, TOLERATED_RISK)
        value = (k - k_here) @ gp.weights[:, None] - caution * sd
        gradient = gp.pull(x, slopes * (gp.weights + caution / sd * gp.unwhiten(rows)))
        gradient = gradient + 2 * caution / sd * own_slope * x
        return value - RISK_COST * (risk - risk_here), gradient - RISK_COST * risk_slope

    return objective


def climb(model: LocalModel, caution: float, inside: Projection) -> Tensor:
    """Ascend the cautious gain from the centre by line searches."""
    objective, x = (
        cautious_gain(model, caution),
        model.gp.points.new_zeros(model.gp.points.shape[-1]),
    )
    lengths = LONGEST_STEP * x.new_tensor(FRACTIONS)[:, None]
    value, gradient = x.new_zeros(()), objective(x[None])[1][0]
    for _ in range(LINE_SEARCHES):
        tried = inside(within(x + lengths * gradient / (gradient.norm() + TINY), LONGEST_STEP))
        values, gradients = objective(tried)
        best = values.argmax()
        if not values[best] > value:
            break
        x, value, gradient = tried[best], values[best, 0], gradients[best]
    return x


def within(offsets: Tensor, radius: float) -> Tensor:
    return offsets * (radius / (offsets.norm(dim=-1, keepdim=True) + TINY)).clamp_max(1)


def best_known(model: LocalModel, x: Tensor, margin: float) -> Tensor:
    """`x`, or an evaluated point whose lower bound beats its mean by `margin` sd."""
    gp = model.gp
    fitted = gp.values - gp.noise * gp.weights  # the posterior mean at the data
    points = torch.cat([x[None], gp.points[fitted.topk(min(4, len(fitted))).indices]])
    mean, sd = belief(model, points)
    bounds = mean - sd
    bounds[0] = mean[0] + margin * sd[0]
    return points[bounds.argmax()]
