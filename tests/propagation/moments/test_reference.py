"""Against numbers from the original PILCO; pilco_values.json names their source."""

import json
import math
from functools import partial
from pathlib import Path

import pytest
import torch

from nuqups.models.predictor import Predictor
from nuqups.problem.rewards import TipReward
from nuqups.problem.space import Space
from nuqups.propagation.moments.gaussian import Gaussian, saturating
from nuqups.propagation.moments.gp import KernelMoments
from nuqups.propagation.moments.policy import squash_moments
from nuqups.propagation.moments.reward import expected_reward

VALUES = json.loads(Path(__file__).with_name("pilco_values.json").read_text())
agree = partial(torch.testing.assert_close, atol=1e-8, rtol=0)


def cases(name):
    tensors = [
        {key: torch.tensor(value, dtype=torch.float64) for key, value in case.items()}
        for case in VALUES[name]
    ]
    return pytest.mark.parametrize("case", tensors)


def given(case):
    return Gaussian(case["input_mean"][None], case["input_cov"][None])


@cases("gp_moment_matching")
def test_gp_moments(case):
    inputs, lengths = case["train_inputs"], case["lengthscales"].unsqueeze(1)
    signal, noise = case["signal_std"].square(), case["noise_std"].square()
    gram = signal.view(-1, 1, 1) * torch.exp(
        -0.5 * torch.cdist(inputs / lengths, inputs / lengths) ** 2
    )
    inverse = torch.linalg.inv(gram + noise.view(-1, 1, 1) * torch.eye(len(inputs)))
    weights = signal.view(-1, 1, 1) * inverse @ case["train_targets"].T.unsqueeze(-1)
    root = signal.view(-1, 1, 1) * torch.linalg.cholesky(inverse)
    gp = Predictor(lengths, signal, noise, inputs.expand(len(signal), -1, -1), weights, root)

    moments = KernelMoments(gp)(given(case))

    agree(moments.mean[0], case["output_mean"])
    agree(moments.covariance[0], case["output_cov"])
    agree(case["input_cov"] @ moments.slope[0], case["input_output_cov"])


@cases("squashing_moments")
@pytest.mark.parametrize(("squash", "prefix"), [("sine", "sin"), ("sine98", "sat")])
def test_squashing(case, squash, prefix):
    moments = squash_moments(given(case), squash).times(case["scale"].diag())
    agree(moments.mean[0], case[f"{prefix}_mean"])
    agree(moments.covariance[0], case[f"{prefix}_cov"])
    agree(case["input_cov"] @ moments.slope[0], case[f"{prefix}_input_output_cov"])


@cases("expected_saturating_cost")
def test_saturating_cost_and_its_derivatives(case):
    gap = (case["input_mean"] - case["target"]).requires_grad_()
    covariance = case["input_cov"].clone().requires_grad_()
    cost = 1 - saturating(Gaussian(gap[None], covariance[None]), case["weight"])[0]
    by_mean, by_covariance = torch.autograd.grad(cost, (gap, covariance))
    agree(cost, case["expected_cost"])
    agree(by_mean, case["d_cost_d_mean"])
    agree(by_covariance, case["d_cost_d_cov"])


@cases("cart_pole_tip_cost")
def test_tip_cost(case):
    space = Space(["x", "x_dot", "theta_dot", "theta"], ["force"], [-10], [10], angles=["theta"])
    reward = TipReward(space, {}, "x", {"theta": case["pole_length"].item()}, case["width"].item())
    mean = case["input_mean"].clone()
    mean[3] -= math.pi  # there π is upright, and here 0
    expected = expected_reward(reward, Gaussian(mean[None], case["input_cov"][None]), 4)
    agree(1 - expected[0], case["expected_cost"])
