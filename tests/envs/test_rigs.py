"""The rigs against Lagrangians built from their geometry, and against closed-form responses."""

import math

import gymnasium
import numpy as np
import pytest
import torch
from scipy.integrate import solve_ivp
from torch.autograd.functional import hessian, jacobian, jvp

from nuqups_envs.cart_pole import CartPoleAnywhere
from nuqups_envs.double_pendulum import DoubleSwingUp
from nuqups_envs.furuta import Furuta
from nuqups_envs.pendubot import Pendubot
from nuqups_envs.setpoints import Oven, Servo
from scripts.benchmarks.learning import swing_up_test
from scripts.benchmarks.pid import PID, PLANTS, setpoint_test


def along(angle):
    """A unit vector in the vertical plane, whose last axis is up."""
    return torch.stack([-angle.sin(), 0 * angle, angle.cos()])


def rod(mass, foot, tip):
    """Two point masses at the Gauss points have a uniform rod's centre and inertia."""
    return [(mass / 2, foot + (0.5 + side / 12**0.5) * (tip - foot)) for side in (-1, 1)]


def link(mass, foot, angle, centre, inertia):
    spread = math.sqrt(inertia / mass - centre**2)
    return [(mass / 2, foot + (centre + side * spread) * along(angle)) for side in (-1, 1)]


def pendubot(q):
    outer = link(0.63, 0.3 * along(q[0]), q[0] + q[1], 0.35, 0.08)
    return link(0.608, 0, q[0], 0.275, 0.0547) + outer


def furuta(q):
    hinge = 0.085 * torch.stack([q[0].cos(), q[0].sin(), 0 * q[0]])
    pole = torch.stack([q[1].sin() * q[0].sin(), -q[1].sin() * q[0].cos(), q[1].cos()])
    return rod(0.095, 0, hinge) + rod(0.024, hinge, hinge + 0.129 * pole)


def rods_on_a_cart(q):
    foot = torch.stack([q[0], 0 * q[0], 0 * q[0]])
    points = [(0.8, foot)]
    for angle in q[1:]:
        points += rod(0.3, foot, foot := foot + 0.4 * along(angle))
    return points


def pendubot_forces(v, u):
    return [u, 0] - np.array([0.01, 0.005]) * v - 0.02 * np.tanh(v / 0.2)


def furuta_forces(v, u):
    friction = np.array([5e-4, 5e-5]) * (v + np.tanh(v / 0.1))
    return [0.042 * (u - 0.042 * v[0]) / 8.4, 0] - friction


def cart_forces(v, u):
    return np.eye(len(v))[0] * (u - 0.25 * v[0])


OTHER_CART = {"cart_mass": 0.8, "rod_mass": 0.3, "length": 0.4, "friction": 0.25, "gravity": 9.81}


@pytest.mark.parametrize(
    ("env", "masses", "forces"),
    [
        (Pendubot(), pendubot, pendubot_forces),
        (Furuta(), furuta, furuta_forces),
        (CartPoleAnywhere(**OTHER_CART), rods_on_a_cart, cart_forces),
        (DoubleSwingUp(**OTHER_CART), rods_on_a_cart, cart_forces),
    ],
)
def test_a_mechanism_obeys_lagranges_equations(env, masses, forces):
    def lagrangian(q, v):
        weights = torch.tensor([mass for mass, _ in masses(q)], dtype=q.dtype)
        places, speeds = jvp(lambda q: torch.stack([p for _, p in masses(q)]), q, v, True)
        return weights @ (0.5 * speeds.square().sum(-1) - 9.81 * places[:, 2])

    rng = np.random.default_rng(0)
    for scale in (0.1, 1.0, 4.0):
        state, action = rng.normal(0, scale, len(env.state)), rng.normal()
        q, v = torch.tensor(state[::2]), torch.tensor(state[1::2])
        mixed, inertia = hessian(lagrangian, (q, v))[1]
        pull = jacobian(lagrangian, (q, v))[0] + torch.tensor(forces(v.numpy(), action))
        expected = torch.stack([v, torch.linalg.solve(inertia, pull - mixed @ v)], 1).ravel()
        np.testing.assert_allclose(env.derivative(state, action), expected, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("kind", [Pendubot, Furuta, DoubleSwingUp, Servo, Oven])
def test_a_step_is_as_a_fine_integrators_with_the_action_of_delay_steps_before(kind):
    env = kind()
    env.action_space.seed(0)
    actions = [env.action_space.sample() for _ in range(12)]
    state = env.reset(seed=0)[1]["state"]
    for action, late in zip(actions, [np.zeros(1)] * env.delay + actions, strict=False):
        expected = solve_ivp(
            lambda _, x, u: env.derivative(x, u),
            (0, env.dt),
            state,
            args=late,
            rtol=1e-9,
            atol=1e-9,
        )
        state = env.step(action)[4]["state"]
        np.testing.assert_allclose(state, expected.y[:, -1], rtol=1e-4, atol=2e-3)


def test_the_ovens_step_response_is_two_lags_after_fifteen_seconds():
    env = Oven(start_sd=0)
    env.reset(seed=0)
    steps = [env.step(np.array([150.0])) for _ in range(60)]
    time = np.maximum(5.0 * np.arange(1, 61) - 15, 0)
    expected = 21 + 70 * (1 - (150 * np.exp(-time / 150) - 22 * np.exp(-time / 22)) / 128)
    np.testing.assert_allclose([step[4]["state"][0] for step in steps], expected, atol=1e-4)
    assert [step[2] for step in steps] == (expected > 65).tolist()
    assert np.std([step[0][0] for step in steps] - expected) == pytest.approx(0.05, rel=0.25)


@pytest.mark.parametrize(
    ("volts", "load", "speed"), [(0.29, 0, 0), (5, 0, 1.53 * 4.1), (-20, -3, -1.53 * 12.1)]
)
def test_the_servo_settles_at_its_speed(volts, load, speed):
    env = Servo()
    env.reset(seed=0, options={"setpoint": -0.1})
    env.load = load
    for _ in range(75):
        observation, reward, _, _, info = env.step(np.array([volts]))
    angle, reached = info["state"]
    assert reached == pytest.approx(speed, abs=1e-4)
    assert observation == pytest.approx([round(angle * 4096 / math.tau) * math.tau / 4096])
    assert reward == pytest.approx(math.exp(-0.5 * ((angle + 0.1) / 0.2) ** 2))
    env.reset()
    assert (env.load, env.setpoint) == (0, 0.5)


@pytest.mark.parametrize("name", ["Pendubot", "Furuta", "DoubleSwingUp", "CartPoleAnywhere"])
def test_a_swing_up_must_stay_upright_from_the_end_of_its_horizon(name):
    made = gymnasium.make(f"nuqups/{name}-v0", gravity=0.0)
    env, horizon = made.unwrapped, made.spec.max_episode_steps

    def successes(tilts):
        env.reset(seed=0)
        for tilt in tilts:
            env.state = np.zeros_like(env.state)
            env.state[env.upright[-1]] = math.tau + tilt
            yield env.step(np.zeros(1))[4]["is_success"]

    late = list(successes([3.0] * (horizon - 1) + [0.19, -0.19, 0.21, 0.0]))
    assert late == [False] * (horizon - 1) + [True, True, False, False]
    assert not any(successes([3.0] * horizon + [0.0]))
    assert list(successes([0.0] * horizon))[-1]


def test_the_furuta_shows_two_encoders_and_ends_at_its_stop():
    env = Furuta(deadline=0)
    env.reset(options={"state": [1.99, 2, 0, 0]})
    observation, _, ended, _, info = env.step(np.zeros(1))
    counts = np.round(info["state"][[0, 2]] * 2048 / math.tau)
    np.testing.assert_allclose(observation, counts * math.tau / 2048)
    assert ended and not info["is_success"]


@pytest.mark.parametrize(("name", "least", "error"), [("servo", 69, 0.02), ("oven", 79, 0.3)])
def test_a_tuned_pid_holds_every_setpoint_and_needs_its_integral(name, least, error):
    plant = PLANTS[name]
    score = setpoint_test(PID(plant), plant)
    assert score.total_reward > least and score.steady_error < error
    proportional = PID(plant, (plant.gains[0], 0, plant.gains[2]))
    assert setpoint_test(proportional, plant).steady_error > 3 * error


class Feedback:
    def __init__(self, gains):
        self.gains, self.runs = np.array([gains]), 0

    def reset(self):
        self.runs += 1

    def __call__(self, observation):
        return self.gains @ observation


def test_the_benchmark_of_a_swing_up_lasts_three_horizons_and_gives_up_after_eleven_failures():
    env = gymnasium.make("nuqups/Pendubot-v0", gravity=0.0, deadline=0.4, max_episode_steps=10)
    env.unwrapped.draw_start = lambda: np.array([0.0, 0.4, 0.0, 0.0])  # within 0.2 rad for 0.5 s
    drifting, braking = Feedback([0, 0, 0, 0]), Feedback([-2, -0.5, 0, 0])
    assert swing_up_test(env, drifting, 100, 0)["eval_success"] == 0 and drifting.runs == 11
    env.unwrapped.draw_start = lambda: np.zeros(4)
    result = swing_up_test(env, braking, 20, 0)
    assert result == pytest.approx({"eval_return": 10, "eval_success": 1}, abs=0.01)
