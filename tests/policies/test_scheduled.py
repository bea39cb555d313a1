"""The scheduled policy and the window's command, against formulas that are written out."""

import json
import math

import numpy as np
import pytest
import torch

import nuqups
from nuqups.policies.controller import Controller
from nuqups.policies.scheduled import Scheduled
from nuqups.problem.windowed import incremental_window, windowed

CRANE = {
    "observations": ["x", "yaw", "wind"],
    "actions": ["u", "v"],
    "low": [0, -30],
    "high": [50, 10],
    "horizon": 30,
    "angles": ["yaw"],
    "start": {"mean": 0, "sd": 0.01},
    "setpoints": {"x": [-2, 3]},
    "widths": {"x": 0.2, "yaw": 0.5},
    "disturbances": ["wind"],
    "preview": 3,
}


def scheduled(*batch, seed=0):
    task, rng = nuqups.make_task(**CRANE), np.random.default_rng(seed)
    policy = Scheduled.of(incremental_window(task, 2, 2), units=4, targets={"yaw": 0.3})
    gains = rng.normal(0, 0.05, (*batch, 4, 2, policy.inputs))
    centres = rng.normal([0, 0, 0, 25, -10], [1, 2, 1, 9, 9], (*batch, 4, 5))
    weights, scale = np.array([1, 1.5, 0, 0.1, 0.2]), rng.uniform(0.5, 2, policy.inputs)
    return task, policy, (gains, centres, weights, scale)


def by_hand(parts, states, actions, commands):
    """From the last three states, two actions, and the commands from a step ago to three ahead."""
    gains, centres, weights, scale = parts
    errors = [states[2, 0] - commands[1], states[2, 1] - 0.3]
    changes = np.diff(states, axis=0)[::-1].ravel()
    features = np.r_[errors, changes, actions[1] - actions[0], np.diff(commands)] / scale
    gaps = np.r_[states[2], actions[1]] - centres
    gaps[:, 1] = 2 * np.sin(gaps[:, 1] / 2)
    bumps = np.exp(-0.5 * np.square(gaps * weights).sum(1))
    move = np.tensordot(bumps / bumps.sum(), gains, 1) @ features
    return np.clip(actions[1] + [25, 20] * move, [0, -30], [50, 10])


def test_the_law_is_its_formula_for_arrays_and_batches_of_tensors():
    (_, policy, parts), rng = scheduled(5), np.random.default_rng(1)
    window, windows, wanted = policy.window, [], []
    for _ in range(7):
        states, commands = rng.normal(0, 0.7, (3, 3)), rng.uniform(-2, 3, 5)
        actions = rng.uniform([0, -30], [50, 10], (2, 2))
        seen = window.advance(window.begin(states[0], actions[0], 9.0), actions[0], states[1])
        seen = window.advance(window.commanded(seen, commands[:1]), actions[1], states[2])
        seen = window.commanded(seen, np.array([7.0]), np.ones((9, 1)))  # which the next replaces
        windows.append(window.commanded(seen, commands[1:2], commands[2:, None]))
        each = [(parts[0][c], parts[1][c], *parts[2:]) for c in range(5)]
        wanted.append([by_hand(own, states, actions, commands) for own in each])
    wanted, parameters = np.swapaxes(wanted, 0, 1), policy.assemble(*map(torch.tensor, parts))
    np.testing.assert_allclose(policy(parameters, torch.tensor(np.array(windows))), wanted)
    np.testing.assert_allclose(policy(parameters[2].numpy(), windows[3]), wanted[2, 3])


def test_a_short_preview_holds_its_last_value_and_gradients_pass():
    task, policy, parts = scheduled()
    window, start = policy.window, windowed(task, policy.window).start
    seen = start.quantile(torch.full((2, len(start.mean)), 0.5, dtype=torch.float64))
    np.testing.assert_allclose(seen[0], start.mean, atol=1e-12)
    told = window.commanded(seen, torch.ones(1), torch.tensor([[1.5]]))
    assert told[1, -5:].tolist() == [1, 1, 0.5, 0, 0]  # a step from the state, which is 0
    parameters = policy.assemble(*map(torch.tensor, parts)).requires_grad_()
    upcoming = torch.rand(2, 3, 1, dtype=torch.float64, requires_grad=True)
    seen = window.advance(seen, seen.new_tensor([[20, -9]] * 2), seen[:, :3] + 0.1)
    assert torch.autograd.gradcheck(
        lambda own, ahead: policy(own, window.commanded(seen, torch.ones(1), ahead)),
        (parameters, upcoming),
        fast_mode=True,
    )


def test_it_is_stored_as_plain_values():
    task, policy, parts = scheduled()
    own = Controller.for_task(task, policy, policy.assemble(*parts), [20, -9], policy.window)
    stored = Controller.from_dict(json.loads(json.dumps(own.to_dict())))
    for seen in np.random.default_rng(2).normal(0, 0.1, (5, 3)):
        assert stored(seen, setpoint=1.0).tolist() == own(seen, setpoint=1.0).tolist()


@pytest.mark.parametrize(("limits", "turn"), [({}, math.tau - 6), ({"heading": [-4, 4]}, -6)])
def test_a_compass_takes_the_short_way_unless_it_has_limits(limits, turn):
    names = {"observations": ["heading"], "actions": ["rudder"], "angles": ["heading"]}
    ranges = {"setpoints": {"heading": [-3.1416, 3.1416]}, "limits": limits}
    task = nuqups.make_task(**names, **ranges, low=[-1], high=[1], horizon=9)
    policy = Scheduled.of(incremental_window(task))
    parameters = policy.assemble(np.array([[[-0.2, -2.0, 0.0]]]))
    pilot, heading = Controller.for_task(task, policy, parameters, window=policy.window), 3.0
    for wanted in [3.0] * 5 + [-3.0] * 300:
        heading += 0.2 * pilot([math.remainder(heading, math.tau)], wanted)[0]
    assert heading - 3.0 == pytest.approx(turn, abs=1e-3)
