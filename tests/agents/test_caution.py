"""Trials on a model that is known, so that their risk is too."""

from dataclasses import replace

import gymnasium
import numpy as np
import pytest
import torch
from scipy.stats import norm

import nuqups
from nuqups.agents import model_based
from nuqups.agents.base import Trial
from nuqups.agents.exploration import first_trial
from nuqups.agents.model_based.outlook import outlook, trial_paths
from nuqups.agents.model_based.trials import Planner
from nuqups.policies.controller import Controller
from nuqups.policies.guard import Guard
from nuqups.problem.episode import Episode
from nuqups.runs.rollout import rollout
from scripts.experiments.rigs import TANK

SLIDE = {"observations": ["x"], "actions": ["u"], "low": [-1], "high": [1], "horizon": 20}
GOAL = {"target": {"x": 0.5}, "widths": {"x": 0.5}, "limits": {"x": [-1, 1]}}


class Growing(nuqups.Dynamics):
    sensor_sd = torch.zeros(1, dtype=torch.float64)

    def __init__(self, growth):
        self.growth = growth

    def __call__(self, state, action):
        return self.growth * state + 0.2 * action, 0 * state


def closed(growth=1.0, mean=0.0, sd=0.01):
    task = nuqups.make_task(**SLIDE, **GOAL, start={"mean": mean, "sd": sd})
    policy = nuqups.make_policy(task.space, "linear", squash="clip")
    return nuqups.ClosedLoop(task, Growing(growth), policy)


def law(loop, gain, bias):
    return Controller(loop.policy, loop.policy.pack(np.array([gain, bias])))


def simulated(loop, trial):
    return trial_paths(loop, trial, torch.zeros(1, 1).double(), seed=0)


def planned(loop, controllers, covered):
    data = torch.zeros(3, 1).double(), torch.tensor([[-covered], [covered]]).double()
    return Planner(loop, [data], np.random.default_rng(0)).trial(controllers)


def test_the_chance_of_a_limit_is_that_of_the_starts_which_lead_to_it():
    loop = closed(sd=0.2)
    expected = outlook(loop.task, simulated(loop, Trial(law(loop, 0.0, 0.2))))  # it moves by 0.8
    assert expected.limit_chance == pytest.approx(norm.sf(1), abs=0.02)
    assert expected.states["x"][0] == pytest.approx(0.2 * norm.ppf(0.05), abs=0.03)


def test_the_model_runs_a_guarded_trial_as_the_rig_does():
    loop = closed(sd=0.0)
    guard = Guard(2.0, {"x": [-0.3, 0.3]}, stop={"x": [-0.6, 0.6]}, actions={"u": [-0.5, 0.9]})
    trial = Trial(law(loop, 0.2, 0.3), np.random.default_rng(0).uniform(-1, 1, (20, 1)), guard)
    path = [np.zeros(1)]
    for step in range(20):
        path.append(path[-1] + 0.2 * trial.act(path[-1], step))
    np.testing.assert_allclose(simulated(loop, trial).states[:, 0], path, atol=1e-12)


def test_a_reckless_policy_is_stopped_or_passed_over():
    loop = closed()
    assert outlook(loop.task, simulated(loop, Trial(law(loop, 0.0, 0.5)))).limit_chance == 1
    stopped = planned(loop, [law(loop, 0.0, 0.5)], covered=1.0)
    assert stopped.guard.stop and stopped.outlook.limit_chance == 0
    loop = closed(growth=1.3)  # here it falls without feedback
    safe = law(loop, -3.0, 0.0)
    trial = planned(loop, [law(loop, 0.0, 0.5), safe], covered=1.0)
    assert trial.controller.parameters.tolist() == safe.parameters.tolist()


def test_actions_widen_from_the_data_unless_the_system_would_fall():
    loop = closed()
    trial = planned(loop, [law(loop, -3.0, 1.5)], covered=0.05)
    assert trial.guard.actions["u"] == pytest.approx([-0.55, 0.55])
    loop = closed(growth=1.3, mean=0.45)  # to hold it there takes an action of -0.675
    trial = planned(loop, [law(loop, -3.0, 0.0)], covered=0.05)
    assert not trial.guard.actions and trial.outlook.limit_chance == 0


def first_episodes(task, env, guarded=True, seeds=range(10)):
    policy = nuqups.make_policy(task.space, "linear", squash="clip")
    idle = Controller(policy, policy.resting(np.zeros(1)))
    trials = [first_trial(task, idle, np.random.default_rng(seed)) for seed in seeds]
    trials = [trial if guarded else replace(trial, guard=None) for trial in trials]
    return [rollout(env, task, trial, seed) for trial, seed in zip(trials, seeds, strict=True)]


def test_the_guard_keeps_a_strong_heater_inside_its_limits():
    facts = {"observations": ["temp"], "actions": ["power"], "low": [0], "high": [100]}
    goal = {"setpoints": {"temp": [35, 55]}, "widths": {"temp": 3}, "limits": {"temp": [10, 65]}}
    task = nuqups.make_task(**facts, **goal, horizon=100, start={"mean": 21, "sd": 0.01})
    env = gymnasium.make("nuqups/Oven-v0", gain=2.5)
    assert all(episode.limit for episode in first_episodes(task, env, guarded=False))
    for episode in first_episodes(task, env):
        assert not episode.limit and episode.observations.max() > 35


def test_a_tank_that_drains_at_first_is_still_filled():
    task = nuqups.make_task(**TANK | {"limits": {"level": [-5, 400]}})
    for episode in first_episodes(task, gymnasium.make("Tank-v0"), seeds=range(3)):
        assert episode.observations[-30:].max() > 100


def test_a_resumed_run_with_setpoints_equals_the_unbroken_one(tmp_path):
    settings = {"task": "servo", "eval_episodes": 0, "quiet": True}
    words = "agent.effort=0.1", "task.horizon=40"
    whole = nuqups.train(*words, episodes=2, run_dir=tmp_path / "whole", **settings)
    nuqups.train(*words, episodes=1, run_dir=tmp_path / "parts", **settings)
    parts = nuqups.resume(tmp_path / "parts", episodes=2, quiet=True)
    assert parts.policy.to_dict() == whole.policy.to_dict()
    assert nuqups.evaluate(tmp_path / "parts", eval_episodes=4)["eval_return"] > 10


def heater_agent(lowest=25):
    facts = {"observations": ["temp"], "actions": ["power"], "low": [0], "high": [100]}
    goal = {"setpoints": {"temp": [lowest, 120]}, "widths": {"temp": 3}}
    goal["limits"] = {"temp": [0, 150]}
    task = nuqups.make_task(**facts, **goal, horizon=40, start={"mean": 30, "sd": 0.01})
    policy = nuqups.make_policy(task.space, "linear")
    agent = model_based.nuqups(task, policy, nuqups.Particles(16), effort=0.2)
    powers, temps = np.random.default_rng(0).uniform(0, 30, (60, 1)), [np.array([30.0])]
    for power in powers:
        temps.append(0.8 * temps[-1] + 5 + 0.2 * power)
    agent.tell(None, Episode(0.0, 60, np.array(temps), powers))
    return agent, max(temps).item()


@pytest.mark.parametrize("lowest", [25, 100])
def test_a_trial_ramps_to_a_step_beyond_the_data_and_watches_its_forecast(lowest):
    agent, hottest = heater_agent(lowest)
    trial = agent.ask()
    commands = trial.commands[:, 0]
    assert commands[0] == 30 and hottest < commands.max() < hottest + 15
    assert np.diff(commands).max() < 2
    for step in range(trial.controller.policy.window.depth + 6):  # the plant runs far ahead of it
        trial.act(np.array([30.0 + 8 * step]), step)
    assert trial.stopped


def test_a_trial_that_broke_off_without_a_log_is_followed_by_a_gentler_one():
    agent, _ = heater_agent()
    bold = agent.ask()
    agent.tell(bold, Episode(0.0, 0, failure="tripped"))
    gentle = agent.ask()
    assert np.ptp(gentle.commands) < 0.6 * np.ptp(bold.commands)
    assert np.ptp(gentle.outlook.actions["power"]) < 0.6 * np.ptp(bold.outlook.actions["power"])
    assert gentle.outlook.limit_chance > 0.05 > bold.outlook.limit_chance


def test_so_is_a_first_trial():
    task = nuqups.make_task(**SLIDE, **GOAL, start={"mean": 0, "sd": 0.01})
    agent = model_based.nuqups(task, nuqups.make_policy(task.space, "linear"), nuqups.Particles())
    bold = agent.ask()
    agent.tell(bold, Episode(0.0, 0, failure="tripped"))
    assert abs(agent.ask().excitation).max() < 0.6 * abs(bold.excitation).max()
