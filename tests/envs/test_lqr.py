import gymnasium
import numpy as np
import pytest
from scipy.linalg import solve_discrete_are

from nuqups_envs.lqr import OPTIMAL_COST, A, average_cost

P = solve_discrete_are(A, np.eye(3), 0.001 * np.eye(3), np.eye(3))
GAIN = -np.linalg.solve(np.eye(3) + P, P @ A)


def test_average_cost_agrees_with_the_riccati_equation():
    assert average_cost(GAIN) == pytest.approx(np.trace(P))
    assert np.trace(P) == pytest.approx(OPTIMAL_COST, abs=1e-4)
    assert average_cost(np.zeros((3, 3))) == np.inf


def test_a_long_episode_costs_what_the_formula_says():
    env, gain = gymnasium.make("nuqups/LQR-v0").unwrapped, -0.3 * np.eye(3) + 0.1 * np.eye(3, k=1)
    state, rewards = env.reset(seed=0)[0], []
    for _ in range(10_000):
        state, reward, *_ = env.step(gain @ state)
        rewards.append(reward)
    assert -np.mean(rewards) == pytest.approx(average_cost(gain), rel=0.05)


def test_a_chosen_start_and_bad_actions():
    env = gymnasium.make("nuqups/LQR-v0").unwrapped
    assert env.reset(options={"state": [1, 2, 3]})[1]["state"].tolist() == [1, 2, 3]
    with pytest.raises(ValueError, match="action"):
        env.step(np.array([0, np.nan, 0]))
