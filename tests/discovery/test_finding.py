"""What is found from episodes, against what the environments' own documentation says."""

import math
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
import torch

import nuqups
from nuqups.config.keywords import compose_keywords
from nuqups.discovery.complete import completed, discover
from nuqups.discovery.contacts import with_found_stops
from nuqups.discovery.steps import Table
from nuqups.discovery.structure import Structure
from nuqups.problem.episode import Episode
from nuqups.problem.space import Space
from nuqups.problem.stops import clear_of_stops
from nuqups.runs.build import build_learner
from nuqups.runs.environment import describe
from nuqups.runs.rollout import rollout


def explored(env, count=1, seed=0, **declared):
    env = gymnasium.make(env) if isinstance(env, str) else env
    settings = compose_keywords([], {"env": env, "seed": seed})
    settings["task"] = describe(env, settings["task"] | declared)
    task, agent = build_learner(settings, new=True)
    episodes = []
    for number in range(count):
        trial = agent.ask()
        episodes.append(rollout(env, task, trial, 100 * seed + number))
        agent.observe(trial, episodes[-1])
    found = discover(task, settings["task"], episodes)
    return found, completed(settings["task"], found.settings), episodes


def changed(name, change, size):
    space = gymnasium.spaces.Box(-np.inf, np.inf, (size,), np.float64)
    return gymnasium.wrappers.TransformObservation(gymnasium.make(name), change, space)


@pytest.mark.parametrize("seed", range(6))
def test_a_pendulums_reward_holds_everywhere_in_any_order_and_units(seed):
    rng = np.random.default_rng(seed)
    order, factors = rng.permutation(3), rng.choice([-1, 1], 3) * 10 ** rng.uniform(-2, 2, 3)
    offsets = rng.normal(size=3) * (seed % 2)

    def change(values):
        return (values.astype(float)[..., order] + offsets) * factors

    _, task, _ = explored(changed("Pendulum-v1", change, 3), seed=seed)
    theta, speed, torque = rng.uniform([-3, -8, -2], [3, 8, 2], (50, 3)).T
    states = task.space.state(change(np.column_stack([np.cos(theta), np.sin(theta), speed])))
    paid = task.reward(torch.tensor(states), torch.tensor(torque[:, None])).numpy()
    assert paid == pytest.approx(-(theta**2 + 0.1 * speed**2 + 0.001 * torque**2), abs=0.02)
    assert task.velocities == {"angle0": f"x{order.tolist().index(2)}"}


def test_an_angle_that_wraps_in_degrees_is_calibrated():
    def change(values):
        return np.array([values[2], math.degrees(math.atan2(-values[1], -values[0]))])

    def wrapping(values):
        return np.array([values[2], math.degrees(math.atan2(values[1], values[0]))])

    for shown in (change, wrapping):
        found, task, _ = explored(changed("Pendulum-v1", shown, 2), count=2)
        assert found.settings["angles"] == ["x1"] and task.velocities == {"x1": "x0"}
        assert task.space.state(np.array([0.0, 90.0]))[1] == pytest.approx(math.pi / 2, abs=1e-5)


def test_a_reachers_goal_and_miss_are_told_apart():
    found, task, _ = explored("Reacher-v5", count=4)
    assert task.space.sine_cosine == {"angle0": ["x2", "x0"], "angle1": ["x3", "x1"]}
    assert set(task.space.ignore) == {"x8", "x9"} and "x4 is fixed within an episode" in found.notes
    state = task.space.vector({"angle0": math.pi / 2, "x4": 0.1, "x5": -0.05}, 0.0)
    paid = task.reward(torch.tensor(state), torch.tensor([0.1, 0.2])).item()
    assert paid == pytest.approx(-math.hypot(0.1, 0.21 + 0.05) - 0.05, abs=0.003)


def test_falls_give_limits_and_a_reward_for_staying_central():
    _, task, episodes = explored("CartPole-v1", count=6)
    assert task.velocities == {"x0": "x1", "x2": "x3"} and list(task.limits) == ["x2"]
    assert task.limits["x2"] == pytest.approx([-0.2094, 0.2094], abs=0.03)
    assert not any(task.outside(seen) for e in episodes for seen in e.observations[:-1])
    rewards = task.reward(torch.tensor([[0.0, 0, 0, 0], [0, 0, 0.2, 0]]), torch.zeros(2, 1))
    assert rewards[0] > 0.9 > 0.8 > rewards[1]
    assert 0.025 < np.mean(task.start.high) < 0.1


def test_whatever_is_declared_wins():
    declared = {"sine_cosine": {}, "velocities": {}, "lookahead": 7}
    found, task, _ = explored("Pendulum-v1", **declared)
    assert not found.settings.keys() & declared.keys() and task.steps == 7
    # A declared reward reads the state as it is, so no pair may become an angle.
    found, task, _ = explored("Pendulum-v1", reward=lambda state, action: state[..., 0])
    assert task.space.states == ["x0", "x1", "x2"] and "reward" not in found.settings


def cart(rail, steps=400, bonus_at=math.inf):
    rng, rows = np.random.default_rng(0), [np.zeros(2)]
    actions = rng.uniform(-1, 1, (steps // 20, 1)).repeat(20, 0) + rng.uniform(-1, 1, (steps, 1))
    for action in actions[:, 0]:
        speed = 0.98 * rows[-1][1] + 0.1 * (action - 0.2 * rows[-1][0])
        place = rows[-1][0] + 0.1 * speed
        rows.append(np.array([place, speed] if place < rail else [rail, 0.0]))
        if place > bonus_at:
            break
    actions = actions[: len(rows) - 1]
    rewards = -0.1 * actions[:, 0] ** 2 + 100 * (np.array(rows)[1:, 0] > bonus_at)
    ending = "terminated" if len(actions) < steps else "truncated"
    episode = Episode(0.0, len(actions), np.array(rows), actions, rewards=rewards, ending=ending)
    declared = {"observations": ["a", "b"], "actions": ["u"], "low": [-2], "high": [2]}
    declared["horizon"] = steps
    found = discover(nuqups.make_task(**declared), declared, [episode])
    return completed(declared, found.settings), episode


def test_a_value_may_follow_from_one_that_follows_itself():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 61))
    space = Space(["a", "b", "both", "twice"], ["u"], [-1], [1])
    episode = Episode(0.0, 60, np.c_[a, b, a + b, 2 * (a + b)], rng.uniform(-1, 1, (60, 1)))
    structure = Structure(space, [episode], {}, fixed=False)
    structure.complete()
    assert structure.space.states == ["a", "b"]
    table = Table(structure.space, np.c_[a, b], np.zeros((61, 1)))
    assert table(structure.followers["twice"]) == pytest.approx(2 * (a + b), abs=1e-3)


def test_a_stop_is_found_and_left_out_of_the_data():
    assert not cart(rail=math.inf)[0].stops
    task, episode = cart(rail=1.0)
    assert task.stops["a"][1] == pytest.approx(1.0, abs=0.1)
    planned, pieces = clear_of_stops(task, [(episode.observations, episode.actions)])
    assert planned.limits == task.stops and sum(len(u) for _, u in pieces) > 200
    for states, actions in pieces:
        place, speed = states[:-1].T
        assert states[1:, 1] == pytest.approx(0.98 * speed + 0.1 * (actions[:, 0] - 0.2 * place))


def test_a_declared_task_gets_its_stops_once_a_trial_has_ended_early():
    task, episode = cart(rail=1.0)
    declared = replace(task, stops={}, horizon=1000, lookahead=None)
    paths = [(episode.observations, episode.actions)]
    assert with_found_stops(declared, paths, [True]).stops["a"] == pytest.approx(task.stops["a"])
    assert not with_found_stops(declared, paths, [False]).stops


def test_without_a_slope_it_heads_beyond_the_data_and_then_for_the_goal():
    def paid(task, *places):
        states = torch.tensor([[place, 0.0] for place in places])
        return task.reward(states, torch.zeros(len(places), 1)).tolist()

    task, episode = cart(rail=math.inf)
    far = np.abs(episode.observations[:, 0]).max()
    home, edge, beyond = paid(task, 0.0, far, 2 * far)
    assert home < edge < beyond - 0.1 and not task.hold
    task, _ = cart(rail=math.inf, bonus_at=1.0)
    behind, home, beyond = paid(task, -1.0, 0.0, 1.5)
    assert behind < home < 0.1 and beyond > 0.7 and not task.hold


def test_a_set_point_policy_is_made_at_the_rate_at_which_it_runs():
    times = np.arange(601) / 100
    states = np.c_[np.sin(times), np.cos(times)]
    episode = Episode(0.0, 600, states, 0.5 * np.sin(3 * times[1:, None]))
    declared = {"observations": ["a", "b"], "actions": ["u"], "low": [-1], "high": [1]}
    declared |= {"horizon": 600, "velocities": {"a": "b"}, "widths": {"a": 0.1}}

    def stride(**settings):
        found = discover(nuqups.make_task(**settings), settings, [episode])
        return completed(settings, found.settings).action_repeat

    assert stride(**declared) > 1
    assert stride(**declared, setpoints={"a": [-1, 1]}) == 1


def test_a_hopeless_environment_is_refused_after_one_episode(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(nuqups.InputError, match=r"17 states.*agent=gibo"):
        explored("HalfCheetah-v5")
    with pytest.raises(nuqups.InputError, match="agent=gibo"):
        explored("Ant-v5", count=0)
