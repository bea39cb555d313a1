"""Rewards and structure that hide, on episodes whose formulas are known."""

import shlex

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch

import nuqups
from nuqups.cli.main import run as command
from nuqups.discovery.complete import CONTACTS, completed, discover
from nuqups.exports.onnx_model import onnx_model
from nuqups.policies.controller import Controller
from nuqups.problem.episode import Episode
from nuqups.runs.progress import learned_nothing

DT, STEPS = 0.05, 160


def moved(seed, start, force, size=2):
    """Places, speeds and actions under random pushes."""
    rng = np.random.default_rng(seed)
    actions = rng.uniform(-0.6, 0.6, (STEPS // 8, size)).repeat(8, 0)
    actions += rng.uniform(-0.4, 0.4, actions.shape)
    places, speeds = [np.array(start, float)], [np.zeros(size)]
    for action in actions:
        speeds.append(speeds[-1] + DT * force(places[-1], speeds[-1], action))
        places.append(places[-1] + DT * (speeds[-1] + speeds[-2]) / 2)
    return np.array(places), np.array(speeds), actions


def damped(place, speed, action):
    return 8 * action - 2 * speed


def found_from(records, **declared):
    episodes = [Episode(0.0, STEPS, x, u, rewards=r[1:].astype(float)) for x, u, r in records]
    observations, actions = (len(values.T) for values in records[0][:2])
    declared |= {"observations": list("abcdef"[:observations]), "actions": list("uv"[:actions])}
    declared |= {"low": [-1] * actions, "high": [1] * actions, "horizon": STEPS}
    found = discover(nuqups.make_task(**declared), declared, episodes)
    return found, completed(declared, found.settings)


def paid(task, observations):
    states = torch.tensor(task.space.state(np.array(observations, float)))
    return task.reward(states, torch.zeros(len(states), len(task.space.actions))).numpy()


def test_tiny_rewards_locate_their_peak_and_mixed_speeds_are_taken_apart():
    places, speeds, actions = moved(0, [0, 0], damped)
    rewards = np.exp(-(((places - [9, -7]) / 0.8) ** 2).sum(1))
    seen = np.c_[places, speeds @ [[1, 1], [1, -1]]]
    found, task = found_from([(seen, actions, rewards)], angles=[])
    assert rewards.max() < 1e-30 and "of its logarithm" in found.notes[-2]
    assert paid(task, [[9, -7, 0, 0], [9.8, -7, 0, 0]]) == pytest.approx([1, np.exp(-1)], abs=0.02)
    rates = task.space.state(seen)[:, [task.space.index(task.velocities[name]) for name in "ab"]]
    assert abs(rates) == pytest.approx(2 * abs(speeds), abs=1e-6)


def test_a_goal_is_found_behind_its_offset_and_survives_an_export():
    def seen(places, speeds, goal):
        headings = places.cumsum(1)
        tips = np.c_[np.cos(headings) @ [0.5, 0.3], np.sin(headings) @ [0.5, 0.3]]
        return np.c_[places, speeds, goal - tips]

    records = []
    for seed, goal in enumerate([[0.6, 0.3], [0.1, 0.5], [0.4, -0.3]]):
        places, speeds, actions = moved(seed, [0, 1], damped)
        rows = seen(places, speeds, np.array(goal))
        records.append((rows, actions, np.hypot(*rows[:, 4:].T) < 0.3))
    _, task = found_from(records)
    space, rng = task.space, np.random.default_rng(0)
    assert list(space.angles) == ["a", "b"]
    new = seen(rng.uniform(-3, 3, (200, 2)), np.zeros((200, 2)), np.array([-0.2, -0.6]))
    goals = space.state(new)[:, list(map(space.index, task.goals))]
    assert np.sort(goals) == pytest.approx(np.tile([-0.6, -0.2], (200, 1)), abs=1e-5)
    assert np.mean((paid(task, new) > 0.5) == (np.hypot(*new[:, 4:].T) < 0.3)) > 0.97
    assert space.observed(torch.tensor(space.state(new))).numpy() == pytest.approx(new)

    policy = nuqups.make_policy(space, "linear")
    stored = Controller(policy, policy.pack(rng.normal(size=policy.size))).to_dict()
    controller = Controller.from_dict(stored)
    session = onnxruntime.InferenceSession(onnx_model(controller))
    [exported] = session.run(None, {"observation": new.astype(np.float32)})
    assert exported == pytest.approx(controller(new), abs=1e-4)


def test_without_a_reward_it_tries_the_unstable_equilibrium():
    angles, speeds, actions = moved(0, [0], lambda x, v, u: 4 * u - 9 * np.sin(x) - v, size=1)
    seen = np.c_[np.sin(angles), np.cos(angles), speeds]
    found, task = found_from([(seen, actions, np.zeros(STEPS + 1))])
    top, side, bottom = paid(task, [[0, -1, 0], [1, 0, 0], [0, 1, 0]])
    assert abs(angles).max() < 1.5 and found.seeking and task.hold
    assert top > 0.95 > side > bottom and "task.reward" in found.advice


def test_a_reward_that_predicts_no_later_step_is_dropped():
    places, speeds, actions = moved(0, [0], damped, size=1)
    noise = np.random.default_rng(0).normal(size=STEPS + 1)
    rewards = np.where(np.arange(STEPS + 1) < 0.7 * STEPS, -(speeds[:, 0] ** 2), 5 + noise)
    assert found_from([(np.c_[places, speeds], actions, rewards)], angles=[])[0].seeking


def test_contacts_are_named_after_one_episode():
    def bouncing(place, speed, action):
        return action - 3 - 2 * speed / DT * (place < 0) * (speed < 0)

    for force, expected in (bouncing, True), (damped, False):
        places, speeds, actions = moved(0, [0.2], force, size=1)
        records = [(np.c_[places, speeds], actions, -(places[:, 0] ** 2))]
        found, _ = found_from(records, angles=[], velocities={"a": "b"})
        assert (CONTACTS in found.notes) == expected == ("contacts" in found.advice)


def test_a_refusal_gives_a_command_that_works(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(nuqups.InputError) as refusal:
        nuqups.train(task="Hopper-v5", eval_episodes=0, quiet=True)
    [note] = refusal.value.__notes__
    words = shlex.split(note.partition("nuqups ")[2])
    command([*words[:-1], "episodes=1", "eval_episodes=0", "run_dir=next"])
    assert "resume" not in note and nuqups.load_policy("next")(np.zeros(11)).shape == (3,)


@pytest.mark.parametrize(
    "first, test, nothing",
    [(1e-52, 1e-49, True), (-900, -890, True), (-900, -200, False), (0, 897, False)],
)
def test_a_run_knows_that_it_has_learned_nothing(first, test, nothing):
    history = [{"return": first}, {"return": first, "eval_return": test, "model": "gp"}]
    assert learned_nothing(history) == nothing


def test_a_model_of_your_own_gets_angles_and_a_callback_stops_the_run(tmp_path):
    shown, lines = [], []

    class Still(nuqups.Dynamics):
        sensor_sd = torch.zeros(2, dtype=torch.float64)

        def __call__(self, state, action):
            return state + 0 * action, torch.full_like(state, 1e-4)

    class Own(nuqups.Model):
        def fit(self, task, episodes):
            shown.append((task.space.states, episodes[0][0].shape[1]))
            return Still()

    class Idle(nuqups.Search):
        def improve(self, loop, previous, seen, propagator, rng):
            return previous, previous

    env = gymnasium.make("Pendulum-v1", max_episode_steps=30)
    parts = {"env": env, "model": Own(), "search": Idle(), "agent": "particles"}
    result = nuqups.train(
        **parts, run_dir=tmp_path, quiet=True, callback=lambda line: not lines.append(line)
    )
    assert shown == [(["x2", "angle0"], 2)] and lines == result.metrics and len(lines) == 1
