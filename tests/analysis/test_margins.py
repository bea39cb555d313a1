"""Linearisations and margins, against systems whose own are known."""

import math

import control
import gymnasium.utils.env_checker
import numpy as np
import pytest
import torch

import nuqups
from nuqups.analysis.model import LearnedModel
from nuqups.policies.controller import Controller, make_policy
from nuqups.policies.scheduled import Scheduled
from nuqups.problem.window import Window
from nuqups.problem.windowed import incremental_window


class Known(nuqups.Dynamics):
    def __init__(self, function, size, window=None):
        self.function, self.window = function, window
        self.sensor_sd = torch.zeros(size, dtype=torch.float64)

    def __call__(self, state, action):
        mean = self.function(state, action)
        return mean, torch.zeros_like(mean)


def model_of(function, size=1, delay=0, **settings):
    names = {"observations": ["x", "y"][:size], "actions": ["u", "v"][:size]}
    limits = {"low": [-9] * size, "high": [9] * size, "horizon": 1000}
    goal = {"start": {"mean": 0, "sd": 0.1}, "target": {"x": 0}, "widths": {"x": 1}}
    task = nuqups.make_task(**names | limits | goal | settings)
    rng = np.random.default_rng(0)
    data = torch.tensor(rng.normal(size=(51, size))), torch.tensor(rng.normal(size=(50, size)))
    window = Window(task.space, actions=delay) if delay else None
    return LearnedModel(task, Known(function, size, window), [data], period=0.5)


def linear_law(space, gains, window=None):
    policy = make_policy(space, "linear", squash="clip", bias=False)
    return Controller(policy, policy.pack(np.ravel(gains) / 9), window=window)


def test_the_linearisation_is_the_jacobian_at_rest_in_the_users_units():
    model = model_of(lambda x, u: x - 0.1 * x**3 + 0.2 * u, calibration={"x": [5, 10]})
    system = model.linearize({"x": 2})
    assert model.operating_point({"x": 2}).action == pytest.approx([4], abs=1e-5)
    assert system.poles() == pytest.approx([1 - 0.3 * 4], abs=1e-3)
    assert control.dcgain(system) == pytest.approx(10 * 0.2 / 1.2, rel=1e-3)
    assert (system.dt, system.input_labels, system.output_labels) == (0.5, ["u"], ["x"])


@pytest.mark.parametrize("gain", [0.1, 0.25, 1.5])
def test_an_integrator_has_the_textbooks_margins(gain):
    model = model_of(lambda x, u: x + u)
    margins = model.loop(linear_law(model.task.space, [-gain]))[1].margins()
    crossover = 2 * math.asin(gain / 2)
    phase = (math.pi - crossover) / 2
    assert margins.gain == pytest.approx((0, 2 / gain), rel=1e-3)
    assert margins.phase == pytest.approx(math.degrees(phase), rel=1e-3)
    # With a share f of the step under the old action, the poles' product is gain * f.
    assert margins.delay == pytest.approx(1 / gain if gain > 1 else phase / crossover, rel=1e-3)


def test_an_unstable_plant_has_a_lowest_gain_and_may_have_no_margin():
    model = model_of(lambda x, u: 1.2 * x + u)
    assert model.loop(linear_law(model.task.space, [-0.5]))[1].margins().gain == pytest.approx(
        (0.4, 4.4), rel=1e-3
    )
    assert not model.loop(linear_law(model.task.space, [-0.1]))[1].margins().stable


def test_a_positional_pi_has_the_margins_of_its_transfer_function():
    model = model_of(lambda w, u: 0.9 * w[..., :1] + 0.1 * w[..., 2:] - 0.3, delay=2)
    window = Window(model.task.space, sums=(("x", 0.0),))
    margins = model.loop(linear_law(window.space, [-2, 0.2], window))[1].margins()
    z = control.tf("z")
    gain, phase, *_ = control.stability_margins((2 + 0.2 / (z - 1)) * 0.1 / (z - 0.9) / z**2)
    assert (margins.gain[1], margins.phase) == pytest.approx((gain, phase), rel=2e-3)


@pytest.mark.parametrize("seed", range(3))
def test_two_coupled_loops_become_unstable_where_their_margins_say(seed):
    mixing = 0.1 * (np.eye(2) + np.random.default_rng(seed).uniform(-0.5, 0.5, (2, 2)))
    commands = {"setpoints": {"x": [-1, 1], "y": [-1, 1]}, "target": {"x": 0.5}}
    model = model_of(
        lambda w, u: 0.9 * w[..., :2] + w[..., 2:] @ torch.tensor(mixing), 2, 1, **commands
    )
    policy = Scheduled.of(window := incremental_window(model.task))
    gains = np.zeros((1, 2, policy.inputs))
    gains[0, :, policy.groups["errors"]], gains[0, :, policy.groups["changes"]] = (
        -0.3 * np.eye(2) / 9,
        -2 * np.eye(2) / 9,
    )
    controller = Controller.for_task(model.task, policy, policy.assemble(gains), window=window)
    margins = model.loop(controller)[1].margins()

    def settles(factor, delay):
        x, queue, errors = np.zeros(2), [np.zeros(2)] * (1 + delay), []
        controller.reset()
        for _ in range(500):
            queue.append(controller(x))
            x = 0.9 * x + factor * queue.pop(0) @ mixing
            errors.append(np.abs(x - [0.5, 0]).max())
        return max(errors[-50:]) < 0.9 * max(errors[150:200]) or max(errors[-50:]) < 1e-9

    assert settles(0.97 * margins.gain[1], 0) and not settles(1.03 * margins.gain[1], 0)
    assert settles(1, math.floor(margins.delay)) and not settles(1, math.ceil(margins.delay))


def test_a_place_where_nothing_can_rest_is_refused():
    with pytest.raises(nuqups.InputError, match="no state of rest"):
        model_of(lambda x, u: x + 1 + 0 * u).linearize()


@pytest.mark.filterwarnings("ignore:.*Box")
def test_the_environment_runs_on_the_model():
    settings = {"limits": {"x": [-3, 3]}, "setpoints": {"x": [-1, 1]}}
    env = model_of(lambda w, u: 0.5 * w[..., :1] + w[..., 1:], delay=1, **settings).env()
    gymnasium.utils.env_checker.check_env(env, skip_render_check=True)
    [start], _ = env.reset(seed=1, options={"setpoint": 1.0})
    steps = [env.step([2.0]) for _ in range(4)]
    assert [step[0][0] for step in steps[:2]] == pytest.approx([start / 2, start / 4 + 2])
    assert steps[0][1] == pytest.approx(math.exp(-0.5 * (start / 2 - 1) ** 2))
    assert steps[-1][2] and not steps[1][2]
