"""The transitions quoted here come from the original PILCO (Deisenroth et al.) under Octave."""

import math

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from scipy.integrate import solve_ivp

from nuqups.config.compose import compose
from nuqups.runs.build import build_task
from nuqups.runs.environment import describe, make_environment
from nuqups_envs.cart_pole import CartPole
from nuqups_envs.double_pendulum import CartDoublePendulum
from nuqups_envs.mountain_car import MountainCar

# PILCO's order is (x, x_dot, theta_dot, theta), with theta = 0 hanging: state, force, dt, next.
CART_POLE = [
    (
        [0.0162, -0.0292, 0.1624, -0.1278],
        0.1472,
        0.1,
        [0.0110493873, -0.0699847794, 0.6115764154, -0.0875451755],
    ),
    (
        [-0.1359, -0.6003, 7.3489, 2.901],
        -4.63,
        0.1,
        [-0.2306853713, -1.305852265, 5.5345343418, 3.5306211734],
    ),
    (
        [0.5341, -1.6361, -7.087, -2.8701],
        3.0772,
        0.05,
        [0.4579390357, -1.398796311, -6.232166664, -3.2020132671],
    ),
]
# Here its order is (x, x_dot, theta1_dot, theta2_dot, theta1, theta2).
DOUBLE_PENDULUM = [
    (
        [-0.0198, -0.0974, 0.0508, -0.048, -0.0276, -0.0153],
        4.9154,
        0.1,
        [0.0077247539, 0.6648433734, 1.7307118074, -0.7164552639, 0.0565792679, -0.0480234489],
    ),
    (
        [0.008, 1.4383, 3.9492, 2.6575, 2.2577, 2.3439],
        2.994,
        0.05,
        [0.0704064181, 1.0293148145, 5.3692228427, 2.0639304812, 2.4904532986, 2.4604020488],
    ),
    (
        [0.8377, -1.5934, 0.9922, 2.8272, 1.9385, 2.2563],
        -1.6397,
        0.1,
        [0.6547918341, -2.1325700566, 3.6385409906, 1.4840330399, 2.1648560757, 2.479546951],
    ),
]


def stepped(env, state, force):
    env.reset(seed=0, options={"state": state})
    return env.step(np.array([force]))[4]["state"]


@pytest.mark.filterwarnings("ignore:.*(infinity|symmetric and normalized)")
@pytest.mark.parametrize(
    "name",
    [
        "MountainCar",
        "CartPole",
        "CartDoublePendulum",
        "CartPoleAnywhere",
        "DoubleSwingUp",
        "Pendubot",
        "Furuta",
        "Servo",
        "Oven",
    ],
)
def test_gymnasium_accepts_it(name):
    check_env(gymnasium.make(f"nuqups/{name}-v0").unwrapped, skip_render_check=True)


@pytest.mark.parametrize(("options", "tolerance"), [({}, 1e-6), ({"substep": 5e-4}, 1e-8)])
@pytest.mark.parametrize(("state", "force", "dt", "following"), CART_POLE)
def test_cart_pole_agrees_with_pilco(state, force, dt, following, options, tolerance):
    def ours(values):
        return np.array(values)[[0, 1, 3, 2]] - [0, 0, math.pi, 0]

    result = stepped(CartPole(dt=dt, **options), ours(state), force)
    np.testing.assert_allclose(result, ours(following), atol=tolerance, rtol=0)


@pytest.mark.parametrize(("state", "force", "dt", "following"), DOUBLE_PENDULUM)
def test_double_pendulum_agrees_with_pilco(state, force, dt, following):
    env, order = CartDoublePendulum(), [0, 1, 4, 2, 5, 3]
    env.dt = dt
    result = stepped(env, np.array(state)[order], force)
    np.testing.assert_allclose(result, np.array(following)[order], atol=1e-6, rtol=0)


@pytest.mark.parametrize("state", [[-0.8, 1.0], [-0.05, 1.5], [0.6, -0.3]])
def test_mountain_car_rolls_on_its_hill(state):
    def height(x):
        return x * x + x if x < 0 else x / math.sqrt(1 + 5 * x * x)

    def motion(_, y):
        slope = (height(y[0] + 1e-6) - height(y[0] - 1e-6)) / 2e-6
        return y[1], 4 - 9.81 * math.sin(math.atan(slope))

    expected = solve_ivp(motion, (0, 0.1), state, rtol=1e-10, atol=1e-10).y[:, -1]
    np.testing.assert_allclose(stepped(MountainCar(), state, 99.0), expected, atol=1e-4)


def test_cart_pole_succeeds_only_after_a_whole_second_upright():
    env = CartPole()
    env.reset(options={"state": [0, 0, 2 * math.pi, 0]})
    assert [env.step(np.zeros(1))[4]["is_success"] for _ in range(21)] == [False] * 19 + [True] * 2


def test_double_pendulum_ends_at_a_fall():
    env = CartDoublePendulum()
    env.reset(options={"state": [0, 0, 0, 0, 0.79, 2]})
    _, _, ended, _, info = env.step(np.zeros(1))
    assert ended and not info["is_success"]


@pytest.mark.parametrize(
    "name",
    [
        "mountain_car",
        "cart_pole",
        "cart_pole_10hz",
        "double_pendulum",
        "pendulum",
        "reacher",
        "pendubot",
        "double_swing_up",
        "cart_pole_anywhere",
    ],
)
def test_a_task_states_its_environments_reward_and_start(name):
    section = compose([f"task={name}"])["task"]
    env = make_environment(section["env"], section.get("env_options") or {})
    task = build_task(describe(env, {k: v for k, v in section.items() if v is not None}))

    def state(observation, info):
        return task.space.state(torch.tensor(info.get("state", observation), dtype=torch.float64))

    starts = torch.stack([state(*env.reset(seed=seed)) for seed in range(300)]).numpy()
    np.testing.assert_allclose(starts.std(0), task.start.sd, rtol=0.2)
    assert (abs(starts.mean(0) - task.start.mean) < 0.25 * np.array(task.start.sd)).all()
    before = torch.tensor(starts[-1])
    env.action_space.seed(0)
    for _ in range(8):
        action = 0.1 * env.action_space.sample()
        observation, reward, _, _, info = env.step(action)
        after = state(observation, info)
        paid = before if name == "pendulum" else after  # Pendulum-v1 pays before it moves
        assert task.reward(paid, torch.tensor(action).double()) == pytest.approx(reward, abs=2e-3)
        before = after
