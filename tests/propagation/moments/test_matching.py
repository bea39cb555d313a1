import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from nuqups.closed_loop import ClosedLoop
from nuqups.errors import InputError
from nuqups.models.fit import fit_dynamics
from nuqups.models.transitions import Transitions
from nuqups.policies.controller import make_policy
from nuqups.problem.arrays import sobol
from nuqups.problem.starts import GaussianStart, UniformStart
from nuqups.problem.task import make_task
from nuqups.propagation.moments.gaussian import Gaussian, by_cubature, sines, squares
from nuqups.propagation.moments.matching import MomentMatching, start_gaussians
from nuqups.propagation.moments.policy import unit_action_moments
from nuqups.propagation.particles import ParticleObjective
from nuqups.search.ascent import value_and_gradient

CPU = torch.device("cpu")
SETTINGS = {
    "observations": ["angle", "spin"],
    "actions": ["torque"],
    "low": [-1],
    "high": [3],
    "angles": ["angle"],
    "velocities": {"angle": "spin"},
    "horizon": 8,
    "start": {"mean": [0.6, -0.4], "sd": 0.03},
    "target": {"angle": 0.5},
}
TASK = make_task(**SETTINGS, widths={"angle": 0.3, "spin": 1})


@pytest.fixture(scope="module")
def dynamics():
    """A damped pendulum, learned from 60 noisy transitions."""
    rng = np.random.default_rng(0)
    angle, spin, torque = rng.uniform([-2, -3, -1], [2, 3, 3], (60, 3)).T
    push = 0.1 * (torque - 4 * np.sin(angle) - 0.2 * spin * abs(spin))
    changes = np.stack([0.1 * (spin + push / 2), push], 1) + rng.normal(0, 0.003, (60, 2))
    rows = (np.stack([angle, spin], 1), torque[:, None], changes)
    model = fit_dynamics(TASK, Transitions(*map(torch.tensor, rows)))
    return replace(model, sensor_sd=torch.tensor([0.02, 0.05], dtype=torch.float64))


def some_policy(kind, task=TASK, **options):
    policy = make_policy(task.space, kind, **options)
    weights = torch.tensor(np.random.default_rng(1).normal(0, 0.4, policy.size))
    return policy, policy.pack(weights, 0.1, 1.3)


def some_gaussian(size, scale):
    rng = np.random.default_rng(size)
    root = torch.tensor(rng.normal(0, scale, (1, size, size)))
    return Gaussian(torch.tensor(rng.normal(size=(1, size))), root @ root.mT)


def assert_moments_of(function, x, moments, tolerance):
    points = x.mean + torch.special.ndtri(sobol(2**15, x.size, 0, CPU)) @ x.root()[0].T
    both = torch.cat([points, function(points)], -1)
    joint = x.joined(moments)
    torch.testing.assert_close(joint.mean[0], both.mean(0), atol=tolerance, rtol=tolerance)
    torch.testing.assert_close(joint.covariance[0], both.T.cov(), atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize(("moments", "function"), [(sines, torch.sin), (squares, torch.square)])
def test_closed_forms_agree_with_samples(moments, function):
    x = some_gaussian(3, 0.5)
    assert_moments_of(function, x, moments(x), 5e-3)


def test_the_sine_of_a_very_wide_angle_has_the_moments_of_a_full_turn():
    x = some_gaussian(2, 1e4)
    torch.testing.assert_close(sines(x).covariance[0], torch.eye(2).double() / 2)


def test_cubature_is_exact_for_a_linear_function():
    x, matrix = some_gaussian(3, 0.5), some_gaussian(3, 1.0).covariance[0, :, :2]
    moments = by_cubature(x, lambda z: z @ matrix)
    torch.testing.assert_close(moments.slope[0], matrix)
    torch.testing.assert_close(moments.covariance, x.affine(matrix).covariance)


@pytest.mark.parametrize("kind", ["linear", "linear_sum"])
def test_linear_policies_with_two_actions_are_exact_at_a_wide_input(kind):
    two = {"actions": ["a", "b"], "low": [-1, -1], "high": [1, 1]}
    policy, parameters = some_policy(kind, make_task(**SETTINGS | two), squash="sine98")
    x = some_gaussian(2, 1.0)
    moments = unit_action_moments(policy, policy.unpack(parameters))(x)
    assert_moments_of(lambda z: policy(parameters, 0.1 + 1.3 * z), x, moments, 3e-3)


@pytest.mark.parametrize("kind", ["linear", "linear_sum", "rbf", "local_linear", "mlp"])
def test_a_narrow_distribution_follows_the_particles(dynamics, kind):
    policy, parameters = some_policy(kind)
    loop = ClosedLoop(TASK, dynamics, policy)
    matched, sampled = (
        MomentMatching().objective(loop, parameters, 0),
        ParticleObjective(loop, 2048, 0),
    )
    ours, theirs = (each.distributions(parameters)[-1] for each in (matched, sampled))
    torch.testing.assert_close(ours.mean(), theirs.mean(), atol=2e-3, rtol=0)
    assert (ours.covariance() - theirs.covariance()).norm() < 0.08 * theirs.covariance().norm()
    assert matched(parameters).item() == pytest.approx(sampled(parameters).item(), rel=3e-3)


def test_any_reward_and_limits_follow_the_particles(dynamics):
    reward = {"kind": "quadratic", "weights": {"spin": 1}, "action_weight": 0.5}
    task = make_task(**SETTINGS, reward=reward, limits={"angle": [0.35, 1]})
    policy, parameters = some_policy("linear")
    loop = ClosedLoop(task, dynamics, policy)
    found = MomentMatching().objective(loop, parameters, 0)(parameters).item()
    endless = ParticleObjective(replace(loop, task=replace(task, limits={})), 512, 0)(parameters)
    assert found == pytest.approx(ParticleObjective(loop, 2048, 0)(parameters).item(), rel=0.05)
    assert found != pytest.approx(endless.item(), rel=0.2)


@pytest.mark.parametrize(("kind", "sd"), [("linear", 0.3), ("rbf", 0.3), ("local_linear", 0.0)])
def test_the_gradient_equals_finite_differences(dynamics, kind, sd):
    policy, parameters = some_policy(kind)
    task = replace(TASK, start=GaussianStart((0.6, 0.0), (sd, sd)))
    objective = MomentMatching().objective(ClosedLoop(task, dynamics, policy), parameters, 0)
    gradient = value_and_gradient(objective, parameters, policy.size)[1]
    move = 1e-4 * policy.pack(gradient / gradient.norm(), 0.0, 0.0)
    slope = (objective(parameters + move) - objective(parameters - move)) / 2e-4
    assert slope.item() == pytest.approx(gradient.norm().item(), rel=1e-4)


@pytest.mark.parametrize("count", [1, 7, 10, 36])
def test_the_start_points_keep_the_moments_of_a_uniform_start(count):
    starts = start_gaussians(UniformStart((-1, 2), (1, 2.5)), count, torch.zeros(1).double())
    assert len(starts.mean.unique(dim=0)) == count
    assert starts.mean.mean(0).tolist() == pytest.approx([0, 2.25])
    variance = starts.mean.var(0, correction=0) + starts.variance.mean(0)
    assert variance.tolist() == pytest.approx([4 / 12, 0.25 / 12])


def test_more_start_points_predict_a_wide_start_better_and_one_is_flagged(dynamics, caplog):
    policy, parameters = some_policy("linear")
    task = replace(TASK, horizon=2, start=UniformStart((-0.2, -0.1), (math.pi, 0.1)))
    loop = ClosedLoop(task, dynamics, policy)
    many = MomentMatching(30).objective(loop, parameters, 0).report(parameters)
    assert many["predicted_return"] == pytest.approx(many["sampled_return"], rel=0.02)
    assert not caplog.text
    MomentMatching(1).objective(loop, parameters, 0).report(parameters)
    assert "Do not trust this prediction: moment matching" in caplog.text


def test_impossible_start_points_are_refused():
    policy = some_policy("linear")[0]
    with pytest.raises(InputError, match="needs a uniform"):
        MomentMatching(4).check(TASK, policy, CPU)
    with pytest.raises(InputError, match="GB of memory"):
        MomentMatching(10**7).check(replace(TASK, start=UniformStart((0, 0), (1, 1))), policy, CPU)
