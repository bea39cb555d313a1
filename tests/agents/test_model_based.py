import io

import numpy as np
import pytest
import torch

import nuqups
from nuqups.agents import model_based
from nuqups.agents.base import Trial
from nuqups.errors import InputError
from nuqups.policies.controller import make_policy
from nuqups.problem.episode import Episode
from nuqups.propagation.quadrature.lattice import Lattice
from tests.systems import run, task_of

TASK = task_of(
    1, horizon=15, start={"mean": -0.5, "sd": 0.01}, target={"x0": 0.4}, widths={"x0": 0.2}
)


def leaky(state, action):
    return 0.9 * state + 0.1 * action


def agent_for(task=TASK):
    return model_based.nuqups(task, make_policy(task.space, "linear"), Lattice(200), effort=0.3)


def taught(times=1):
    agent = agent_for()
    trial = agent.ask()
    episode = run(leaky, TASK, trial, [-0.5])
    for _ in range(times - 1):
        agent.observe(trial, episode)
    return agent, agent.tell(trial, episode), episode


def test_it_learns_from_noise_free_duplicates():
    agent, metrics, _ = taught(times=5)
    episode = run(leaky, TASK, agent.ask(), [-0.5])
    assert episode.observations[-1] == pytest.approx([0.4], abs=0.1)
    assert metrics["predicted_return"] == pytest.approx(episode.total_reward, rel=0.03)
    after = agent.observe(agent.ask(), episode)
    assert after["expected_return"] == pytest.approx(episode.total_reward, rel=0.03)
    assert after["model_error"] < 0.05
    np.testing.assert_allclose(agent.forecast.quantiles[2], episode.observations, atol=0.02)


def test_a_failed_fit_keeps_the_policy_and_the_data(monkeypatch):
    agent, _, episode = taught()
    before = agent.recommend().parameters

    def fail(*_):
        raise torch.linalg.LinAlgError("not positive-definite")

    monkeypatch.setattr(type(agent.model), "fit", fail)
    assert agent.tell(None, episode)["learning_failed"] == 1
    assert (
        np.array_equal(agent.recommend().parameters, before) and len(agent.experience.episodes) == 2
    )


@pytest.mark.parametrize("steps", [1, 3])
@pytest.mark.parametrize("size", [2, 4])
def test_a_system_that_never_moved_gives_a_finite_policy(size, steps):
    agent = agent_for(task_of(size, velocities={"x0": "x1"}, target={"x0": 0}, horizon=steps))
    metrics = agent.tell(
        None, Episode(0.0, steps, np.full((steps + 1, size), 0.5), np.zeros((steps, 1)))
    )
    assert np.isfinite(metrics["predicted_return"])
    assert np.isfinite(agent.ask().controller(np.zeros(size))).all()


def test_an_episode_without_a_step_leaves_it_exploring():
    agent = agent_for()
    first = agent.ask()
    agent.tell(first, Episode(0.0, 0, failure="no power"))
    assert not np.array_equal(agent.ask().excitation, first.excitation)


def test_a_rebuilt_agent_goes_on_the_same():
    agent, _, _ = taught()
    stored, rebuilt = io.BytesIO(), agent_for()
    torch.save(agent.state_dict(), stored)
    rebuilt.load_state_dict(torch.load(io.BytesIO(stored.getvalue()), weights_only=True))
    episode = run(leaky, TASK, Trial(agent.recommend()), [-0.5])
    assert rebuilt.tell(rebuilt.ask(), episode) == agent.tell(agent.ask(), episode)
    assert np.array_equal(rebuilt.recommend().parameters, agent.recommend().parameters)


def test_what_it_lacks_is_named():
    with pytest.raises(InputError, match=r"task\.start"):
        agent_for(task_of(1, start=None))


@pytest.mark.parametrize("size", [1e-5, 1.0, 1e5])
def test_a_cost_of_any_size_does_not_teach_it_to_end_the_episode(size):
    task = task_of(
        1,
        horizon=30,
        limits={"x0": [-0.8, 0.8]},
        reward=lambda x, u: -size * (x[..., 0] ** 2 + 0.1),
    )
    agent = agent_for(task)
    agent.tell(None, run(leaky, task, agent.ask(), [0.5]))
    assert abs(run(leaky, task, Trial(agent.recommend()), [0.5]).observations[-1]) < 0.1


def test_a_flat_single_precision_reward_is_no_crash():
    task = task_of(3, reward=lambda x, u: torch.where(x[..., 0] > -9, 1.0, 0.0))
    agent = agent_for(task)
    metrics = agent.tell(None, run(leaky, task, agent.ask(), [0.5] * 3))
    assert metrics["predicted_return"] == pytest.approx(10)


def test_too_long_a_lookahead_is_refused_at_once():
    with pytest.raises(InputError, match="lookahead"):
        agent_for(task_of(11, horizon=1000))


def test_with_action_repeat_predictions_count_every_step(tmp_path):
    last = nuqups.train(
        "task.action_repeat=2",
        "agent.effort=0.3",
        episodes=4,
        eval_episodes=200,
        eval_every=4,
        run_dir=tmp_path / "run",
        quiet=True,
    ).metrics[-1]
    assert last["env_steps"] == 4 * 30
    assert last["predicted_return"] == pytest.approx(last["eval_return"], rel=0.3)
