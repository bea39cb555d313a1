"""Expected rewards and chances of survival under Gaussians."""

import torch
from torch import Tensor

from nuqups.problem.arrays import constant
from nuqups.problem.cubature import chance_between
from nuqups.problem.rewards import GaussianReward, Reward, TipReward
from nuqups.problem.task import Task
from nuqups.propagation.moments.gaussian import Embedding, Gaussian, by_cubature, saturating


def expected_reward(reward: Reward, x: Gaussian, size: int) -> Tensor:
    """For (next state, action), where the state has `size` entries."""
    state = Gaussian(x.mean[:, :size], x.covariance[:, :size, :size])
    if type(reward) is GaussianReward:
        gap = reward.space.difference(state.mean, constant(reward.target, x.mean))
        weight = constant(reward.precision, x.mean).diag()
        return saturating(Gaussian(gap, state.covariance), weight)
    if type(reward) is TipReward:
        return _expected_tip(reward, state)
    rewards = by_cubature(x, lambda z: reward(z[..., :size], z[..., size:]).unsqueeze(-1))
    return rewards.mean.squeeze(-1)


def _expected_tip(reward: TipReward, state: Gaussian) -> Tensor:
    """As PILCO has it: the tip's place is taken to be Gaussian, with its exact moments."""
    rods, lengths = list(reward.rods), list(reward.rods.values())
    chosen = torch.eye(state.size).to(state.mean)[:, [reward.cart, *rods]]
    embedding = Embedding(chosen, (False,) + (True,) * len(rods))
    tip = [[1.0, 0.0], *([-a, 0.0] for a in lengths), *([0.0, -a] for a in lengths)]
    gap = embedding.with_sines(state).affine(
        embedding.pick @ chosen.new_tensor(tip), chosen.new_tensor([-reward.place, sum(lengths)])
    )
    return saturating(gap, torch.eye(2).to(chosen) / reward.width**2)


def chance_inside(task: Task, mean: Tensor, variance: Tensor) -> Tensor:
    """Of the task's limits, for (..., D) moments whose axes are taken as independent."""
    chance = torch.ones_like(mean[..., 0])
    for name, (low, high) in task.limits.items():
        index = task.space.index(name)
        centre, sd = mean[..., index], variance[..., index].clamp_min(1e-18).sqrt()
        chance = chance * chance_between(low, high, centre, sd)
    return chance
