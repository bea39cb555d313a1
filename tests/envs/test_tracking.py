"""The plants that follow commands, against conservation laws and known steady states."""

import gymnasium
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import nuqups
from nuqups_envs.paths import Arm, Quadrotor, sluggish_pilot
from nuqups_envs.processes import Cone, Reactor


def states(env, start, action, steps):
    env.reset(seed=0, options={"state": start})
    return np.array([start, *(env.step(np.array(action))[4]["state"] for _ in range(steps))])


def test_an_arm_without_friction_gains_the_work_of_its_motors():
    env, torques = Arm(friction=(0, 0), substep=0.001), [1.0, -0.4]
    a, b, p, q = states(env, [2, -1, 0.5, 3], torques, 50).T
    kinetic = 0.1 * p**2 + 0.025 * q**2 + 0.05 * p * q + 0.06 * np.cos(b) * p * (p + q)
    potential = -4.9 * np.cos(a) - 1.96 * np.cos(a + b)
    assert np.ptp(kinetic + potential - torques[0] * a - torques[1] * b) < 1e-6 < np.ptp(kinetic)


def test_a_quadrotor_keeps_its_angular_momentum_and_thrusts_along_its_axis():
    env = Quadrotor(drag=(0, 0, 0), dt=0.002)
    path = states(env, [0, 0, 0, 0.3, -0.4, 1, 0, 0, 0, 1, -2, 3], [2.0] * 4, 100)
    attitude = Rotation.from_euler("xyz", path[:, 3:6])
    assert np.ptp(attitude.apply(path[:, 9:] * env.inertias), axis=0).max() < 1e-9
    pushes = np.gradient(path[:, 6:9], env.dt, axis=0) + np.array([0, 0, 9.81])
    np.testing.assert_allclose(pushes[1:-1], attitude.apply([0, 0, 16])[1:-1], atol=1e-3)


def test_the_sluggish_pilot_arrives():
    env = gymnasium.make("nuqups/Quadrotor-v0")
    seen, _ = env.reset(seed=0)
    for _ in range(150):
        seen = env.step(sluggish_pilot(seen, {"x": 1, "y": -0.5, "z": 0.3}))[0]
    assert seen[:3] == pytest.approx([1, -0.5, 0.3], abs=0.03)


def test_the_cone_settles_by_torricelli_and_its_stream_moves_in_steps():
    level = states(Cone(max_stream=0), [0.3, 0.01, 0], [60.0], 600)[-1, 0]
    assert 0.02 * level**0.5 == pytest.approx(0.05 * np.exp(-1.2), rel=1e-4)
    stream = states(Cone(), [0.3, 0.01, 0], [49.0], 70)[:, 2]
    assert (1 + np.flatnonzero(np.diff(stream))).tolist() == [30, 60]


def test_the_reactor_has_a_stable_and_an_unstable_steady_state_at_300_k():
    env = Reactor()
    assert env.derivative([0.5, 350], 300) == pytest.approx([0, 0], abs=0.01)
    assert states(env, [0.87, 326], [300.0], 200)[-1] == pytest.approx([0.877, 324.5], rel=1e-3)
    assert states(env, [0.5, 351], [300.0], 60)[:, 1].max() > 400


@pytest.mark.parametrize("task", ["arm", "quadrotor", "cone", "reactor"])
def test_each_task_gives_a_first_trial(task, tmp_path):
    trial = nuqups.ask(nuqups.init(tmp_path / "run", task=task))
    assert trial.commands.shape == (trial.steps + 1, len(trial.setpoint))
