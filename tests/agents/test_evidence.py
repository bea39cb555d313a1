import numpy as np
import pytest

from nuqups.agents import model_based
from nuqups.agents.model_based.prediction import policy_metrics
from nuqups.closed_loop import ClosedLoop
from nuqups.policies.controller import make_policy
from nuqups.propagation.particles import Particles
from nuqups.search.improve import Search
from nuqups.search.objective import steady_state
from nuqups.search.problem import Problem
from tests.agents.test_model_based import TASK, leaky
from tests.systems import Analytic, run, task_of, tensor


def test_a_search_that_gained_nothing_waits_for_a_surprise(monkeypatch):
    agent = model_based.nuqups(TASK, make_policy(TASK.space, "local_linear"), Particles(16))
    searches, improve = [], agent.improve
    monkeypatch.setattr(agent, "improve", lambda *args: searches.append(1) or improve(*args))

    def searched(plant):
        before, trial = len(searches), agent.ask()
        agent.tell(trial, run(plant, TASK, trial, [-0.5]))
        return len(searches) > before

    assert searched(leaky) and not all(searched(leaky) for _ in range(4))
    assert searched(lambda state, action: leaky(state, action) - 0.025)


def test_an_offset_that_a_wide_reward_hides_counts_against_holding():
    task = task_of(1, target={"x0": 0}, widths={"x0": 1.5})
    rewards = task.reward(tensor([[[0.0], [0.2]]]), tensor([[[0.0], [0.0]]]))
    on_target, beside = steady_state(task, rewards)
    assert rewards.min() > 0.99 and on_target == pytest.approx(1) and beside < 0.93


def resting_metrics(loop):
    resting, rng = tensor(loop.policy.resting(np.zeros(1))), np.random.default_rng(0)
    problem = Problem(loop, resting, tensor([[-0.5], [0.5]]), Particles(), Search(), rng)
    return policy_metrics(problem, problem.candidate(resting), 0)


def test_frequent_failures_are_counted_under_model_errors_that_persist():
    task = task_of(1, limits={"x0": [-1, 1]}, start={"mean": 0.0, "sd": 1e-6}, horizon=20)
    policy = make_policy(task.space, "linear")
    loop = ClosedLoop(task, Analytic(lambda x, _: x, [0.07]), policy)
    metrics = resting_metrics(loop)
    errors, rng = np.zeros((20, 20_000)), np.random.default_rng(0)
    errors[0] = rng.normal(size=20_000)
    for step in range(1, 20):
        errors[step] = 0.9 * errors[step - 1] + rng.normal(0, 0.19**0.5, 20_000)
    expected = (np.abs(0.07 * errors.cumsum(0)).max(0) > 1).mean()
    assert metrics["failure_chance"] == pytest.approx(expected, abs=0.07) and expected > 0.2


def test_staying_near_a_limit_is_no_failure():
    task = task_of(1, limits={"x0": [-1, 1]}, start={"mean": 0.0, "sd": 1e-6}, horizon=50)
    policy = make_policy(task.space, "linear")
    loop = ClosedLoop(task, Analytic(lambda x, _: 0.5 * x + 0.46, [1e-4]), policy)
    metrics = resting_metrics(loop)
    assert metrics["failure_chance"] < 1e-6
