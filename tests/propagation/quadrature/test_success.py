import numpy as np
import pytest
import scipy.stats
import torch

from nuqups.closed_loop import ClosedLoop
from nuqups.models.base import Dynamics
from nuqups.policies.families import Linear
from nuqups.problem.task import make_task
from nuqups.propagation.quadrature import success
from nuqups.propagation.quadrature.success import TargetSet, sampled_success, success_map

STEPS, DECAY, NOISE, GAIN = 6, 0.9, 0.1, -0.1


class Drift(Dynamics):
    """Each state decays; the first also gains the action and half the last state."""

    def __init__(self, size):
        self.sensor_sd = torch.zeros(size, dtype=torch.float64)
        self.matrix = DECAY * torch.eye(size, dtype=torch.float64)
        self.matrix[0, -1] += 0.5 * (size > 1)

    def __call__(self, state, action):
        mean = state @ self.matrix.T
        mean[..., 0] += action[..., 0]
        return mean, torch.full_like(mean, NOISE**2)


def problem(size, **more):
    names = [f"x{i}" for i in range(size)]
    goal = {"target": {"x0": 0.2}, "widths": {"x0": 5}, "start": {"mean": 0, "sd": 0.1}}
    task = make_task(
        observations=names, actions=["u"], low=[-10], high=[10], horizon=STEPS, **goal, **more
    )
    policy = Linear(task.space, squash="clip", bias=False)
    parameters = policy.pack(GAIN / 10 * torch.eye(size, dtype=torch.float64)[0])
    starts = torch.tensor(np.random.default_rng(0).uniform(-0.7, 0.7, (100, size)))
    goal = TargetSet(task.space, task.target, {"x0": 0.4})
    return ClosedLoop(task, Drift(size), policy), parameters, goal, starts


@pytest.fixture(autouse=True)
def fewer_nodes(monkeypatch):
    monkeypatch.setattr(success, "NODES", 10_000)


@pytest.mark.parametrize(("size", "tolerance"), [(1, 0.005), (2, 0.005), (3, 0.05)])
def test_a_linear_gaussian_system_has_the_closed_form(size, tolerance):
    loop, parameters, goal, starts = problem(size)
    closed = loop.dynamics.matrix.numpy().copy()
    closed[0, 0] += GAIN
    rows = np.array([np.linalg.matrix_power(closed, step)[0] for step in range(STEPS + 1)])
    end = scipy.stats.norm(starts.numpy() @ rows[-1], NOISE * np.linalg.norm(rows[:-1]))
    exact = end.cdf(0.6) - end.cdf(-0.2)
    assert np.ptp(exact) > 0.2
    assert np.abs(success_map(loop, parameters, goal, starts).numpy() - exact).mean() < tolerance


def test_leaving_the_limits_on_the_way_is_a_failure():
    loop, parameters, goal, starts = problem(2, limits={"x1": [-0.3, 0.5]})
    chance = success_map(loop, parameters, goal, starts)
    assert (chance - sampled_success(loop, parameters, goal, starts, 1024, 1)).abs().mean() < 0.01
    assert chance[starts[:, 1] < -0.4].max() < 0.01 and chance.max() > 0.5
