"""A controller's memory and set-points, against a PID that is written out by hand."""

import json
import math
import pickle

import numpy as np
import pytest

import nuqups
from nuqups.agents.base import Trial
from nuqups.policies.controller import Controller
from nuqups.policies.linear import Linear
from nuqups.problem.window import Window

JOINT = {
    "observations": ["angle"],
    "actions": ["volts"],
    "low": [-10],
    "high": [10],
    "horizon": 30,
    "start": {"mean": 0, "sd": 0.01},
    "setpoints": {"angle": [-1, 2]},
    "widths": {"angle": 0.2},
}
KP, KI, KD = 3.0, 0.4, 5.0


def pid(max_change=(), **changes):
    task = nuqups.make_task(**JOINT | changes)
    window = Window(task.space, 2, 1, ("angle",), max_change)
    policy = Linear(window.space, squash="clip")
    weights = np.array([-KI, -KP - KD, KD, 1.0, KI, 0.0]) / 10
    return Controller(policy, policy.pack(weights), [1.0], window, task.commands)


def by_hand(readings, setpoints, added=None, most=math.inf):
    seen, action, actions = [readings[0]] * 2, 1.0, []
    for step, (y, wanted) in enumerate(zip(readings, setpoints, strict=True)):
        change = KI * (wanted - y) - KP * (y - seen[-1]) - KD * (y - 2 * seen[-1] + seen[-2])
        new = np.clip(action + change, -10, 10)
        new = np.clip(new + (0 if added is None else added[step]), -10, 10)
        action = np.clip(new, action - most, action + most)
        seen.append(y)
        actions.append(action)
    return np.array(actions)


def wander(seed, *shape):
    return np.random.default_rng(seed).normal(0, 0.2, (200, *shape)).cumsum(0)


def test_each_row_has_its_own_memory_and_a_moving_setpoint():
    controller, readings = pid((1.5,)), wander(0, 3)
    setpoints = np.random.default_rng(1).uniform(-1, 2, readings.shape)
    pairs = zip(readings, setpoints, strict=True)
    actions = np.array([controller(y[:, None], setpoint={"angle": s})[:, 0] for y, s in pairs])
    for row in range(3):
        wanted = by_hand(readings[:, row], setpoints[:, row], most=1.5)
        np.testing.assert_allclose(actions[:, row], wanted, atol=1e-9)
    with pytest.raises(nuqups.InputError, match="reset"):
        controller([0.0])
    controller.reset()
    assert controller([0.0], 1.0) == pytest.approx(1 + KI)


def test_the_default_command_is_the_target_or_the_middle_and_is_stored():
    assert pid().setpoints.command == {"angle": 0.5}
    controller = pid(target={"angle": 2})
    stored = Controller.from_dict(json.loads(json.dumps(controller.to_dict())))
    for copy in (controller, stored, pickle.loads(pickle.dumps(controller))):
        assert copy([0.0]) == pytest.approx(1 + 2 * KI)


@pytest.mark.parametrize(
    ("command", "problem"),
    [
        ({"angle": 2.1}, "from -1 to 2"),
        ({"angle": math.nan}, "from -1 to 2"),
        ({"angel": 0}, "Did you mean 'angle'"),
        ({"angle": [0, 1]}, "a number"),
        ({"angle": "high"}, "a number"),
    ],
)
def test_a_bad_setpoint_is_refused_and_leaves_the_memory_alone(command, problem):
    controller = pid()
    with pytest.raises(nuqups.InputError, match=problem):
        controller([0.7], setpoint=command)
    assert controller([0.0]) == pytest.approx(1 + 0.5 * KI)


def test_a_trial_remembers_what_it_applied_and_starts_afresh_at_step_0():
    readings, added = wander(2), np.random.default_rng(3).uniform(-4, 4, 200)
    trial = Trial(pid((2.0,)).with_setpoint([-0.3]), added[:, None])
    for _ in range(2):
        actions = [trial.act(np.array([y]), step)[0] for step, y in enumerate(readings)]
        np.testing.assert_allclose(actions, by_hand(readings, [-0.3] * 200, added, 2.0), atol=1e-9)


def test_a_sensor_that_wraps_gives_the_same_actions():
    readings = 3 * wander(4)
    assert np.ptp(readings) > math.tau
    controller, wanted = pid(angles=["angle"]), by_hand(readings, [0.5] * 200)
    for seen in (readings, readings % math.tau, (readings + math.pi) % math.tau - math.pi):
        controller.reset()
        np.testing.assert_allclose([controller([y])[0] for y in seen], wanted, atol=1e-9)


def test_it_takes_over_from_the_action_so_far():
    controller = pid()
    controller.applied([7.0])
    assert controller([0.5]) == pytest.approx(7.0)


@pytest.mark.parametrize(
    "bad",
    [
        {"setpoints": {"angel": [0, 1]}},
        {"setpoints": {"angle": [1, 0]}},
        {"setpoints": {"angle": 1}},
        {"setpoints": {"angle": [0, math.inf]}},
        {"setpoints": {"angle": [-90, 90]}, "angles": ["angle"]},
        {"setpoints": {"angle": [-1, 2]}, "limits": {"angle": [-3, 1.5]}},
        {"setpoints": {"angle": [-1, 2]}, "widths": None},
        {"target": {"angle": 3}},
        {"max_change": {"volts": 0}},
        {"max_change": {"angle": 1}},
        {"max_change": 3},
        {"controller": "no_such_module:pid"},
        {"controller": "math:pi"},
        {"controller": 3},
        {"positions": ["volts"]},
        {"positions": ["angle", "angle"]},
        {"memory": -1},
        {"memory": 2.5},
        {"delay": 1000},
    ],
)
def test_init_refuses_a_bad_setting_by_name(bad, tmp_path):
    with pytest.raises(nuqups.InputError, match=f"task.{next(iter(bad))}"):
        nuqups.init(tmp_path / "run", task=JOINT | bad)
    assert not (tmp_path / "run").exists()
