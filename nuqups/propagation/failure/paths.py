"""A path as a function of its noise, and the adjoint of its first passage beyond a limit.

A path's noise is one row of standard normal values: those of the start, and then for each step
the sensor's and the process's.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from nuqups.closed_loop import ClosedLoop
from nuqups.problem.arrays import jacobian_of

TAIL = 1e-15  # the most extreme level of a start


class Passages(NamedTuple):
    """M paths that pass a limit."""

    noise: Tensor  # (M, Z)
    states: Tensor  # (T + 1, M, D)
    steps: Tensor  # (M,): the first step that ends beyond a limit, counted from 0


class Boundary(NamedTuple):
    """The edge of the failures near each path, as the plane `normal @ noise = distance`."""

    normals: Tensor  # (M, Z), of unit length and pointing away from no noise
    distances: Tensor  # (M,), not negative
    gradients: Tensor  # (M, P): of the logarithm of the chance to be beyond it, in the parameters


def noise_sizes(loop: ClosedLoop) -> list[int]:
    return [loop.size, *[2 * len(loop.dynamics.sensor_sd)] * loop.task.steps]


def starts(loop: ClosedLoop, normal: Tensor) -> Tensor:
    return loop.start.quantile(torch.special.ndtr(normal).clamp(TAIL, 1 - TAIL))


def step_noise(loop: ClosedLoop, normal: Tensor) -> tuple[Tensor, Tensor]:
    """`ClosedLoop.noise` for the values of some consecutive steps, one row for each path."""
    shape = len(normal), -1, 2, len(loop.dynamics.sensor_sd)
    return loop.noise(normal.reshape(shape).transpose(0, 2))


def margin(loop: ClosedLoop, states: Tensor) -> Tensor:
    """To the nearest limit. It is negative beyond one, and where a prediction ran off."""
    least = torch.stack(loop.task.margins(states)).amin(0)
    return least.where(states.sum(-1).isfinite(), -1.0)


def passages(loop: ClosedLoop, parameters: Tensor, noise: Tensor, most: int) -> Passages:
    """The first of the paths with this noise that pass a limit."""
    law, path = loop.law(parameters), [starts(loop, noise[:, : loop.size])]
    for sensor, process in zip(*step_noise(loop, noise[:, loop.size :]), strict=True):
        _, mean, variance = loop.step(law, path[-1], sensor)
        path.append(mean.addcmul(variance.sqrt(), process))
    states = torch.stack(path)
    beyond = margin(loop, states[1:]) < 0
    rows = beyond.any(0).nonzero()[:most, 0]
    return Passages(noise[rows], states[:, rows], beyond[:, rows].int().argmax(0))


def boundary(loop: ClosedLoop, parameters: Tensor, paths: Passages) -> Boundary:
    """By one adjoint pass along each path. The model is linearised at all steps in one batch.

    The margin after a fall may have any slope, but its direction in the noise is steady, and so
    is the ratio of its slopes in the parameters and in the noise.
    """
    count = int(paths.steps.max()) + 1
    times = torch.arange(count, device=loop.device).unsqueeze(-1)
    states = paths.states.take_along_dim(times.minimum(paths.steps).unsqueeze(-1), 0)
    with torch.enable_grad():
        copies = parameters.expand(len(paths.steps), -1)  # so that each path has its own gradient
        states, noise, copies = (x.clone().requires_grad_() for x in (states, paths.noise, copies))
        sensor, process = (x[:count] for x in step_noise(loop, noise[:, loop.size :]))
        law = loop.law(copies)
        _, mean, variance = loop.step(
            lambda x: law(x.transpose(0, 1)).transpose(0, 1), states, sensor
        )
        following = mean.addcmul((variance + 1e-300).sqrt(), process)
        margins = margin(loop, following) * (times == paths.steps)
        (pulls,) = torch.autograd.grad(margins.sum(), following, retain_graph=True)
        adjoints = _adjoints(jacobian_of(following, states), pulls)
        reached = torch.cat([starts(loop, noise[:, : loop.size]).unsqueeze(0), following])
        slopes = torch.autograd.grad(reached, (noise, copies), adjoints, materialize_grads=True)
    lengths = slopes[0].norm(dim=-1, keepdim=True)
    normals, moves = ((slope / lengths).nan_to_num(0.0, 0.0, 0.0) for slope in slopes)
    along = (normals * paths.noise).sum(-1, keepdim=True)
    distances = (along - margins.detach().sum(0).unsqueeze(-1) / lengths).nan_to_num(0.0, 0.0, 0.0)
    # Moving the edge by d multiplies the chance beyond it by exp(d times the mean noise there).
    return Boundary(normals * distances.sign(), distances.abs()[:, 0], along * moves)


def _adjoints(jacobians: Tensor, pulls: Tensor) -> Tensor:
    """(T + 1, M, D) for the states x_0 to x_T, from the (T, M, D) direct slopes in x_1 to x_T."""
    jacobians, pulls = jacobians.nan_to_num(0.0, 0.0, 0.0), pulls.nan_to_num(0.0, 0.0, 0.0)
    adjoints = torch.cat([0 * pulls[:1], pulls]).unsqueeze(-2)
    for step in reversed(range(len(jacobians))):
        adjoints[step].baddbmm_(adjoints[step + 1], jacobians[step])
    return adjoints.squeeze(-2)
