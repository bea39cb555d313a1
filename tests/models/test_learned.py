from dataclasses import replace

import numpy as np
import pytest
import torch

from nuqups.models.diagnostics import prediction_errors
from nuqups.models.fit import fit_dynamics
from nuqups.models.learned import LearnedDynamics
from nuqups.models.transitions import Transitions
from tests.systems import task_of, tensor, transitions


def separate(states, actions):
    return torch.stack([(2 * states[:, 1]).sin(), 0.3 * actions[:, 0]], -1)


FRESH = transitions(separate, 300, 2, seed=5)


@pytest.mark.parametrize("seed", range(3))
def test_thirty_points_give_a_sane_and_honest_model(seed):
    model = fit_dynamics(task_of(2), transitions(separate, 30, 2, seed))
    errors = prediction_errors(model, FRESH)
    assert errors["model_error"] < 0.1 and errors["model_coverage"] > 0.8


def test_swapping_the_outputs_swaps_the_predictions():
    data = transitions(separate, 40, 2)
    changes = []
    for own in (data, replace(data, changes=data.changes.flip(-1))):
        mean, variance = fit_dynamics(task_of(2), own)(FRESH.states, FRESH.actions)
        changes.append(torch.stack([mean - FRESH.states, variance]))
    torch.testing.assert_close(changes[0], changes[1].flip(-1), atol=1e-5, rtol=0)


def test_units_do_not_matter():
    data, units = transitions(separate, 40, 2), tensor([1e6, 1e-4])
    scaled = Transitions(data.states * units, data.actions, data.changes * units)
    plain = fit_dynamics(task_of(2), data).mean(FRESH.states, FRESH.actions)
    other = fit_dynamics(task_of(2), scaled).mean(FRESH.states * units, FRESH.actions)
    torch.testing.assert_close(other / units, plain, atol=1e-4, rtol=0)


def test_a_column_that_never_changes_stays_put():
    data = transitions(separate, 40, 2)
    data.states[:, 0], data.changes[:, 0] = 0.7, 0.0
    mean, variance = fit_dynamics(task_of(2), data)(tensor([0.7001, 0.2]), tensor([0.5]))
    assert mean.tolist() == pytest.approx([0.7001, 0.35], abs=0.02) and variance.isfinite().all()


def pendulum_data(sensor, kicks, blend, dt=0.1, count=200):
    rng, states = np.random.default_rng(0), [np.array([3.0, 0.0])]
    actions = rng.uniform(-1, 1, (count, 1))
    for (push,) in actions:
        angle, spin = states[-1]
        gain = dt * (5 * push + 3 * np.sin(angle) - 0.5 * spin) + kicks * rng.normal()
        states.append(np.array([angle + dt * (spin + blend * gain), spin + gain]))
    task = task_of(2, angles=["x0"], velocities={"x0": "x1"})
    seen = np.array(states) + sensor * rng.normal(size=(count + 1, 2))
    return task, Transitions.of(task.space, [(tensor(seen), tensor(actions))])


@pytest.mark.parametrize("blend", [0.0, 0.5, 1.0])
def test_it_learns_the_time_step_and_the_integration_rule(blend):
    model = fit_dynamics(*pendulum_data(1e-4, 0.0, blend))
    assert len(model.gp.signal) == 1
    for turns in (0, 2):
        angle, gain = 2.5 + 2 * np.pi * turns, 0.1 * (2.5 + 3 * np.sin(2.5) - 0.5)
        predicted = model.mean(tensor([angle, 1.0]), tensor([0.5])).tolist()
        assert predicted == pytest.approx([angle + 0.1 * (1 + blend * gain), 1 + gain], abs=5e-3)


def test_sensor_noise_is_told_from_process_noise():
    blurred, kicked = (
        fit_dynamics(*pendulum_data(*noise, 0.5)) for noise in [(0.02, 0), (0, 0.03)]
    )
    assert blurred.sensor_sd.tolist() == pytest.approx([0.02, 0.02], rel=0.25)
    assert kicked.process_variance[1].sqrt() == pytest.approx(0.03, rel=0.25)
    assert blurred.process_variance[1] < 0.4 * kicked.process_variance[1]


def test_a_long_rest_does_not_bury_what_was_learned():
    moving, still = transitions(separate, 40, 2, noise=0), transitions(separate, 5000, 2, noise=0)
    states, actions = (
        torch.cat([a, 1e-4 * b])
        for a, b in [(moving.states, still.states), (moving.actions, still.actions)]
    )
    model = fit_dynamics(task_of(2), Transitions(states, actions, separate(states, actions)))
    assert prediction_errors(model, FRESH)["model_error"] < 0.05


def test_a_stored_model_predicts_the_same():
    task = task_of(2)
    model = fit_dynamics(task, transitions(separate, 20, 2))
    again = LearnedDynamics.from_state_dict(task.space, model.state_dict(), "cpu")
    torch.testing.assert_close(
        again(FRESH.states, FRESH.actions), model(FRESH.states, FRESH.actions)
    )
