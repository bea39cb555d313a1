import numpy as np
import pytest

import nuqups
from nuqups.agents.black_box import gibo
from nuqups.config.compose import compose
from nuqups.policies.controller import Controller, make_policy
from nuqups.policies.squashes import SQUASHES
from nuqups.problem.episode import Episode
from nuqups.problem.space import Space
from tests.systems import task_of

KINDS = ["linear", "linear_sum", "rbf", "local_linear", "mlp"]
HEATER = {
    "observations": ["heat"],
    "actions": ["power"],
    "low": [0],
    "high": [100],
    "horizon": 40,
    "start": {"mean": 20, "sd": 0.1},
    "target": {"heat": 50},
    "widths": {"heat": 5},
}


def heater(folder, *words, **task):
    return nuqups.init(folder, *words, task=HEATER | task)


def heat(act):
    heats, powers = [20.0], []
    for step in range(40):
        powers.append(act(heats[-1:], step)[0])
        heats.append(heats[-1] + 0.1 * (20 + 0.5 * powers[-1] - heats[-1]))
    return {"observations": np.array(heats)[:, None], "actions": np.array(powers)[:, None]}


@pytest.mark.parametrize(
    ("words", "kind", "squash"),
    [
        ("", "local_linear", "tanh"),
        ("task=double_pendulum agent=particles", "local_linear", "tanh"),
        ("task=custom policy=linear", "linear", "tanh"),
        ("task=pendulum policy=linear", "linear", "tanh"),
        ("policy=rbf", "rbf", "tanh"),
        ("policy=linear", "linear", "sine"),
        ("policy=linear policy.squash=tanh", "linear", "tanh"),
        ("experiment=figure6", "linear", "sine"),
        ("agent=linpvi", "linear", "sine"),
        ("task=custom agent=pilco", "linear", "sine"),
        ("task=cart_pole agent=pilco", "local_linear", "tanh"),
        ("agent=gibo", "linear", "clip"),
    ],
)
def test_only_the_paper_keeps_the_sine(words, kind, squash):
    given = {k: v for k, v in compose(words.split())["policy"].items() if v is not None}
    policy = make_policy(task_of(1, 1).space, **given)
    assert (policy.kind, policy.squash) == (kind, squash)


@pytest.mark.parametrize("squash", SQUASHES)
@pytest.mark.parametrize("kind", KINDS)
def test_the_zero_policy_rests(kind, squash):
    space = Space(["x"], ["u", "v", "w"], [0, 0, -2], [100, 100, 1])
    policy, rest = make_policy(space, kind, squash=squash), np.array([0.0, 22, 1])
    actions = Controller(policy, policy.resting(rest))([[-3], [70]])
    np.testing.assert_allclose(actions, [rest, rest], atol=1e-9)


@pytest.mark.parametrize(("low", "high", "rest"), [(0, 1, 0), (0, 1, 1), (-1, 2, 0), (0, 3, 0)])
def test_a_discrete_zero_policy_rests(low, high, rest):
    policy = make_policy(Space(["x"], ["u"], [low], [high], discrete=True), "linear")
    assert Controller(policy, policy.resting(np.array([rest])))([0.3]) == [rest]


@pytest.mark.parametrize("words", [[], ["policy.bias=false"], ["agent=pvi"]])
@pytest.mark.parametrize(
    ("task", "low", "high"),
    [
        ({}, 0, 40),
        ({"limits": {"heat": [0, 90]}}, 0, 32),
        ({"rest": {"power": 22}}, 0, 44),
        ({"rest": {"power": 22}, "limits": {"heat": [0, 90]}}, 4.4, 39.6),
        ({"rest": {"power": 100}}, 60, 100),
    ],
)
def test_exploration_spreads_about_the_rest_action(task, low, high, words, tmp_path):
    powers = heat(nuqups.ask(heater(tmp_path / "rig", *words, **task)))["actions"]
    assert low - 1e-6 <= powers.min() and powers.max() <= high + 1e-6
    assert powers.std() > 0.15 * (high - low)


def test_a_heater_that_rests_at_its_limit_learns_and_stays_off_when_hot(tmp_path):
    rig = heater(tmp_path / "rig")
    assert nuqups.ask(rig).policy([20]) == pytest.approx([0], abs=1e-6)
    for _ in range(2):
        nuqups.tell(rig, heat(nuqups.ask(rig)))
    policy = nuqups.load_policy(rig)
    assert heat(lambda seen, _: policy(seen))["observations"][-1] == pytest.approx(50, abs=2)
    assert policy(np.linspace(60, 200, 50)[:, None]).max() < 60  # which holds 50
    assert policy.rest == [0]


def test_logs_give_the_rest_action_and_a_new_target_keeps_it(tmp_path):
    rig, rng = heater(tmp_path / "rig", "agent.effort=0.1"), np.random.default_rng(0)
    log = heat(lambda *_: rng.uniform(20, 40, 1))
    nuqups.tell(rig, log)
    nuqups.tell(rig, heat(nuqups.ask(rig)))
    nuqups.retarget(rig, tmp_path / "new", "task.target.heat=30")
    for folder in (rig, tmp_path / "new"):
        assert nuqups.load_policy(folder).rest == pytest.approx(log["actions"].mean())


@pytest.mark.parametrize("squash", ["clip", "tanh"])
def test_a_black_box_agent_starts_at_rest_and_climbs_from_a_limit(squash):
    task = task_of(1, 1, low=[0], high=[100])
    agent = gibo(task, make_policy(task.space, "linear", squash=squash), 0, "cpu")
    assert agent.recommend()([0.0]) <= 5 + 1e-9
    for _ in range(60):
        trial = agent.ask()
        agent.tell(trial, Episode(-np.mean((trial.controller([[-1], [1]]) - 60) ** 2), 0))
    assert agent.recommend()([0.0]) == pytest.approx(60, abs=8)


def test_a_black_box_state_from_before_the_rest_action_keeps_its_actions():
    task = task_of(1, 1, low=[0], high=[100])
    agent = gibo(task, make_policy(task.space, "linear", squash="clip"), 0, "cpu")
    agent.load_state_dict({k: v for k, v in agent.state_dict().items() if k != "initial"})
    assert agent.recommend()([0.0]) == [50]
