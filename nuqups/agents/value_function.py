"""Probabilistic value iteration: a GP for the value, backed up through the model's Gaussians.

A reconstruction from the nuQuPS paper's description of Bischoff et al. (ESANN 2013).
"""

import math

import torch
from torch import Tensor

from nuqups.closed_loop import ClosedLoop
from nuqups.policies.families import Greedy
from nuqups.problem.arrays import constant, sobol
from nuqups.problem.space import embed
from nuqups.propagation.moments.gaussian import Embedding, Gaussian

NOISE = 1e-2  # of the value GP, relative to its signal variance
MARGIN = 0.15  # of the support's range, on each side
TOLERANCE = 1e-4  # of the range of values


def support_box(loop: ClosedLoop, seen: Tensor) -> tuple[Tensor, Tensor]:
    """Around the start, the target and the bulk of the data: a runaway episode would thin it."""
    task, (mean, sd) = loop.task, map(seen.new_tensor, (loop.start.mean, loop.start.sd))
    middle = seen.median(0).values
    reach = 4 * (seen - middle).abs().median(0).values
    corners = [seen.clamp(middle - reach, middle + reach), mean - 2 * sd, mean + 2 * sd]
    if task.target is not None:
        corners.append(seen.new_tensor(task.space.vector(task.target, 0.0)))
    low, high = torch.vstack(corners).aminmax(dim=0)
    margin = MARGIN * (high - low) + 1e-9 * (1 + high.abs())
    width, angle = high - low + 2 * margin, constant(task.space.is_angle, seen) > 0
    return low - margin, torch.where(angle, width.clamp_max(math.tau), width)


def expected_kernel(mean: Tensor, variance: Tensor, centres: Tensor) -> Tensor:
    """E[exp(-|x - c|²/2)] for (..., I) Gaussians with independent axes and (S, I) centres."""
    precision = 1 / (1 + variance)
    own = (precision.log() - precision * mean.square()).sum(-1, keepdim=True)
    return torch.exp((precision * mean) @ centres.T + 0.5 * (own - precision @ centres.square().T))


@torch.no_grad()
def iterate_values(
    loop: ClosedLoop, policy: Greedy, seen: Tensor, discount: float, sweeps: int, seed: int
) -> Tensor:
    """The parameters of the policy that is greedy for the value after at most `sweeps` sweeps."""
    space, count = loop.task.space, policy.units
    low, width = support_box(loop, seen)
    support = low + width * sobol(count, loop.size, seed, loop.device)
    spacing = width / count ** (1 / loop.size)
    scale = torch.cat([spacing, spacing[constant(space.is_angle, spacing) > 0]])
    features = embed(support, space.is_angle)
    shift = features.mean(0)
    centres = (features - shift) / scale
    gram = expected_kernel(centres, 0 * centres, centres)
    gram.diagonal().add_(NOISE)
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(gram))

    actions = space.action(constant(policy.choices, seen)).repeat(count, 1)
    mean, variance = loop.dynamics(support.repeat_interleave(policy.outputs, 0), actions)
    rewards = loop.reward.expected(mean, variance, actions).view(count, -1)
    running = loop.task.survival(mean).view(count, -1)
    embedding = Embedding(torch.eye(loop.size).to(mean), space.is_angle)
    following = embedding.with_sines(Gaussian(mean, variance.diag_embed()))
    following = following.affine(embedding.pick / scale, -shift / scale)
    kernel = expected_kernel(following.mean, following.variance, centres)

    worst = rewards.min().clamp_max(0) / (1 - discount)
    best = rewards.max().clamp_min(0) / (1 - discount)
    values = torch.zeros_like(support[:, 0])
    for _ in range(sweeps):
        # The prior mean is the lowest value, so nothing is gained by leaving the support.
        # A GP overshoots; the limits keep the sweeps from feeding on that.
        prior = values.min()
        ahead = (prior + kernel @ (inverse @ (values - prior))).clamp(worst, best)
        worth = rewards + discount * running * ahead.view(count, -1)
        before, values = values, worth.amax(-1)
        if (values - before).abs().max() <= TOLERANCE * (best - worst):
            break
    readout = inverse @ (worth - worth.mean(-1, keepdim=True))
    parts = {"centres": centres, "log_widths": 0 * scale, "readout": readout}
    return policy.join(parts | {"shift": shift, "scale": scale})
