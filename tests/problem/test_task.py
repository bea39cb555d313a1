import itertools
import math

import numpy as np
import pytest

from nuqups.errors import InputError
from nuqups.problem.arrays import sobol
from tests.systems import task_of, tensor

TIP = {"kind": "tip", "cart": "x0", "rods": {"x1": 0.5}, "width": 0.25}
REWARDS = [
    ({"target": {"x0": 0.3}, "widths": {"x0": 0.25, "x1": 1}}, 0.3, 1e-9),
    ({"reward": {"kind": "quadratic", "weights": {"x0": 2}, "action_weight": 0.1}}, 0.3, 1e-9),
    ({"reward": TIP}, 0.03, 1e-3),
]


@pytest.mark.parametrize(("settings", "sd", "tolerance"), REWARDS)
def test_expected_reward_is_the_gauss_hermite_integral(settings, sd, tolerance):
    reward, rng = task_of(2, **settings).reward, np.random.default_rng(0)
    points, weights = np.polynomial.hermite_e.hermegauss(60)
    grid, weights = tensor(list(itertools.product(points, points))), np.outer(weights, weights)
    for _ in range(5):
        mean, spread = tensor(rng.normal(0, 0.3, 2)), tensor(rng.uniform(0, sd, 2))
        values = reward(mean + spread * grid, tensor([[0.5]]).expand(len(grid), 1))
        integral = values.numpy() @ weights.ravel() / math.tau
        assert reward.expected(mean, spread**2, tensor([0.5])) == pytest.approx(
            integral, abs=tolerance
        )


def test_tip_reward_agrees_with_pilco():
    """Its cost at this state, with the angle measured from hanging, is 0.5702780216."""
    value = task_of(2, reward=TIP).reward(tensor([-0.154, 3.4876 - math.pi]), tensor([0.0]))
    assert 1 - value == pytest.approx(0.5702780216, abs=1e-9)


@pytest.mark.parametrize(
    ("start", "sd"),
    [({"mean": [1, 0], "sd": [2, 0]}, 2), ({"low": [-2, 0], "high": [4, 0]}, 3**0.5)],
)
def test_starts_have_their_moments(start, sd):
    samples = task_of(2, start=start).start.quantile(sobol(4096, 2, 0, "cpu")).numpy()
    np.testing.assert_allclose([samples.mean(0), samples.std(0)], [[1, 0], [sd, 0]], atol=5e-3)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"low": [2]}, "u0"),
        ({"angles": ["x7"]}, "x7"),
        ({"horizon": 0}, "horizon"),
        ({"widths": {"x0": 0}}, "widths.x0"),
        ({"start": {"mean": [0], "sd": 1}}, "start.mean"),
        ({"limits": {"x1": [1, -1]}}, "limits.x1"),
        ({"velocitys": {}}, "velocities"),
    ],
)
def test_a_bad_setting_is_named(settings, cause):
    with pytest.raises(InputError, match=cause):
        task_of(2, **settings)
