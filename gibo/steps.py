"""When to move the centre, and how far. Points are offsets from it, in lengthscales."""

from collections.abc import Callable

import torch
from torch import Tensor

from gibo.local import LocalModel
from gibo.queries import TINY, Objective

FRACTIONS = (1.0, 0.5, 0.25, 0.12, 0.05, 0.02, 0.005)  # of the longest step, tried at once
LINE_SEARCHES = 4
TOLERATED_RISK, RISK_COST = 0.15, 20.0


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
    mean = k @ model.gp.weights[:, None] - RISK_COST * model.danger(x, TOLERATED_RISK)[0]
    return mean[:, 0], variance.clamp_min(0).sqrt()


def cautious_gain(model: LocalModel, start: Tensor, caution: float) -> Objective:
    """The mean of f(x) - f(start), less `caution` times its standard deviation and the risk."""
    gp, k_start = model.gp, model.gp.kernel(start[None])[0]
    risk_start = model.danger(start[None], TOLERATED_RISK)[0]

    def objective(x: Tensor) -> tuple[Tensor, Tensor]:
        k, slopes = gp.kernel(x)
        rows, offsets = gp.whiten(k - k_start), x - start
        own, own_slope, _ = gp.profile(offsets.square().sum(-1, keepdim=True))
        sd = (2 - 2 * own - rows.square().sum(-1, keepdim=True)).clamp_min(1e-14).sqrt()
        risk, risk_slope = model.danger(x, TOLERATED_RISK)
        value = (k - k_start) @ gp.weights[:, None] - caution * sd
        gradient = gp.pull(x, slopes * (gp.weights + caution / sd * gp.unwhiten(rows)))
        gradient = gradient + 2 * caution / sd * own_slope * offsets
        return value - RISK_COST * (risk - risk_start), gradient - RISK_COST * risk_slope

    return objective


def climb(
    model: LocalModel,
    start: Tensor,
    caution: float,
    longest: float,
    project: Callable[[Tensor], Tensor],
) -> Tensor:
    """Ascend the cautious gain by line searches, at most `longest` from `start`."""
    objective = cautious_gain(model, start, caution)
    lengths = longest * start.new_tensor(FRACTIONS)[:, None]
    x, value, gradient = start, start.new_zeros(()), objective(start[None])[1][0]
    for _ in range(LINE_SEARCHES):
        tried = x + lengths * gradient / (gradient.norm() + TINY)
        tried = project(start + within(tried - start, longest))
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
