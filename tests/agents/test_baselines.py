"""PILCO, PVI and linPVI."""

import json

import numpy as np
import pytest
import torch

import nuqups
from nuqups.agents.value_function import expected_kernel, iterate_values
from nuqups.agents.value_iteration import PVI, LinPVI, fit_actions
from nuqups.closed_loop import ClosedLoop
from nuqups.errors import InputError
from nuqups.models.base import Dynamics
from nuqups.policies.controller import Controller, make_policy
from nuqups.policies.families import Greedy
from nuqups.problem.arrays import sobol
from nuqups.problem.task import make_task

TASK = make_task(
    observations=["x"],
    actions=["u"],
    low=[-2],
    high=[2],
    horizon=20,
    start={"low": -1, "high": 1},
    target={"x": 0},
    reward={"kind": "quadratic", "weights": {"x": 1}, "action_weight": 0.5},
)


class Integrator(Dynamics):
    sensor_sd = torch.zeros(1, dtype=torch.float64)

    def __call__(self, state, action):
        return state + 0.2 * action, torch.full_like(state, 1e-3)


def test_the_expected_kernel_agrees_with_samples():
    mean, variance, centres = torch.tensor(np.random.default_rng(0).uniform(0, 1, (3, 4, 2)))
    normal = torch.special.ndtri(sobol(2**14, 2, 0, mean.device))
    points = mean[:, None] + variance[:, None].sqrt() * normal
    sampled = torch.exp(-0.5 * torch.cdist(points, centres) ** 2).mean(1)
    torch.testing.assert_close(expected_kernel(mean, variance, centres), sampled, atol=1e-3, rtol=0)


def test_value_iteration_finds_the_discounted_lqr_gain():
    curvature = gain = 0.0
    for _ in range(500):
        weight = 1 + 0.9 * curvature
        gain = 0.2 * weight / (0.5 + 0.04 * weight)
        curvature = weight * (1 - 0.2 * gain) ** 2 + 0.5 * gain**2
    policy, states = Greedy(TASK.space, units=32, levels=81), torch.linspace(-0.9, 0.9, 19).double()
    loop = ClosedLoop(TASK, Integrator(), policy)
    actions = policy(iterate_values(loop, policy, states[:, None], 0.9, 200, 0), states[:, None])
    assert torch.linalg.lstsq(states[:, None], actions).solution == pytest.approx(-gain, rel=0.1)


def test_a_greedy_policy_survives_json_and_rests_in_the_middle_when_untrained():
    task = make_task(observations=["x"], actions=["a", "b"], low=[0, -2], high=[5, 1], horizon=1)
    policy, states = Greedy(task.space, units=6, levels=3), np.linspace(-6, 6, 50)[:, None]
    assert Controller(policy, policy.pack(np.zeros(policy.size)))([0.3]).tolist() == [2.5, -0.5]
    controller = Controller(policy, policy.pack(np.random.default_rng(2).normal(size=policy.size)))
    actions = Controller.from_dict(json.loads(json.dumps(controller.to_dict())))(states)
    np.testing.assert_array_equal(
        actions, policy(*map(torch.tensor, (controller.parameters, states)))
    )
    assert set(actions[:, 0]) <= {0, 2.5, 5} and len(np.unique(actions, axis=0)) > 1


def test_least_squares_recovers_a_squashed_linear_law():
    policy, states = make_policy(TASK.space, "linear"), torch.linspace(-1, 1, 9).double()[:, None]
    truth = policy.pack(torch.tensor([-1.2, 0.1], dtype=torch.float64))
    found = fit_actions(
        ClosedLoop(TASK, Integrator(), policy), truth, policy, np.random.default_rng(0)
    )
    torch.testing.assert_close(policy(found, states), policy(truth, states), atol=0.1, rtol=0)


@pytest.mark.parametrize(("agent", "least"), [("pvi", 14), ("pilco", 7)])
def test_it_learns_the_mountain_car(tmp_path, agent, least):
    words = ("episodes=4", "eval_episodes=50", "eval_every=4")
    assert nuqups.train(*words, agent=agent, run_dir=tmp_path).metrics[-1]["eval_return"] > least


def test_linpvi_runs_pvis_trials_and_resumes_exactly(tmp_path):
    def train(agent, name, episodes):
        words = (f"agent={agent}", "agent.support=128", f"episodes={episodes}", "eval_episodes=0")
        return nuqups.train(*words, run_dir=tmp_path / name)

    greedy, whole = train("pvi", "greedy", 2), train("linpvi", "whole", 2)
    resumed = nuqups.resume(train("linpvi", "broken", 1).run_dir, episodes=2)
    assert [m["return"] for m in whole.metrics] == [m["return"] for m in greedy.metrics]
    assert (greedy.policy.policy.kind, whole.policy.policy.kind) == ("greedy", "linear")
    np.testing.assert_array_equal(resumed.policy.parameters, whole.policy.parameters)


@pytest.mark.parametrize("agent", [PVI, LinPVI])
@pytest.mark.parametrize(
    ("settings", "message"),
    [({"discount": 1}, "discount"), ({"levels": 4}, "odd"), ({"support": 10**6}, "GB of memory")],
)
def test_bad_settings_are_refused(agent, settings, message):
    with pytest.raises(InputError, match=message):
        agent(TASK, make_policy(TASK.space, "linear"), **settings)
