"""A polynomial's weights from its forecasts' errors, by Levenberg-Marquardt."""

from dataclasses import replace

import torch
from torch import Tensor

from nuqups.models.filtering import Filter, window_maps
from nuqups.models.forecasts import Forecasts, Rollout
from nuqups.models.polynomial.mean import Polynomial
from nuqups.problem.arrays import eye, jacobian_of

ITERATIONS = 12
MOST_WEIGHTS = 150  # more would take too long, and stay as they are
SETTLED = 0.005  # the gain in the log of the error at which they stop
DAMPINGS = 1e-6, 1e-3, 3e-2, 1.0  # tried in turn, as shares of each weight's curvature


def refined(mean: Polynomial, forecasts: Forecasts, start: Filter) -> Polynomial:
    """With the same terms, and never with a worse score on these forecasts."""
    gains, free = start.gains(forecasts.lead), mean.weights != 0
    if free.sum() > MOST_WEIGHTS:
        return mean
    best = forecasts.run(mean.following, gains)
    for _ in range(ITERATIONS):
        slopes = _sensitivities(mean, free, forecasts, best, gains)
        weighted = slopes * forecasts.weights(best.errors).flatten()[:, None]
        curvature, pull = weighted.T @ slopes, weighted.T @ best.errors.flatten()
        size = curvature.diagonal().sqrt() + 1e-150
        curvature, before = curvature / size / size[:, None], best.score
        for damping in DAMPINGS:
            step = torch.linalg.solve_ex(curvature + damping * eye(len(size), size), pull / size)[0]
            moved = mean.weights.masked_scatter(free, mean.weights[free] + step.nan_to_num() / size)
            candidate = replace(mean, weights=moved)
            if (tried := forecasts.run(candidate.following, gains)).score < best.score:
                mean, best = candidate, tried
                break
        if best.score > before - SETTLED:
            break
    return replace(mean, multistep=True)


def _sensitivities(
    mean: Polynomial, free: Tensor, forecasts: Forecasts, rollout: Rollout, gains: Tensor
) -> Tensor:
    """(H S D, P): the slopes of the forecasts in the free weights, through the filter too."""
    shape, (term, output) = rollout.states.shape[:2], free.nonzero().T
    state, action = rollout.states.flatten(0, 1), forecasts.actions.flatten(0, 1)
    with torch.enable_grad():
        state = state.clone().requires_grad_()
        jacobians = jacobian_of(mean.following(state, action), state).unflatten(0, shape)
    values = mean.all_terms(mean.located(state.detach(), action)[0]).T.unflatten(0, shape)
    reach = eye(free.shape[1], values) if mean.implicit is None else mean.implicit
    direct = values[..., None, term] * reach[:, output]
    copied, entered = window_maps(mean.window, values)
    slopes, found = values.new_zeros(shape[1], len(copied), len(term)), []
    for step, (jacobian, own) in enumerate(zip(jacobians, direct, strict=True)):
        found.append(own.baddbmm(jacobian, slopes) * forecasts.predicted[:, None])
        slopes = copied @ slopes + entered @ found[-1]
        if step < len(gains):
            slopes = slopes - gains[step] @ found[-1] * forecasts.filtering[step, :, None]
    return forecasts.ahead(torch.stack(found)).flatten(0, 2).nan_to_num(0.0, 0.0, 0.0)
