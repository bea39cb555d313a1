import numpy as np
import pytest
import torch
from scipy.optimize import Bounds

import gibo
from gibo import GIBO, Paper


def corners(x0, bounds):
    """The box, as found by pushing the search against each side of it."""
    return [run(np.sum, x0, 30, bounds).x for run in (gibo.minimize, gibo.maximize)]


@pytest.mark.parametrize("form", [list, tuple, np.array, torch.tensor])
def test_bounds_with_two_valid_readings_are_refused_with_both_spelt_out(form):
    with pytest.raises(ValueError, match="two readings") as caught:
        GIBO([0.5, 50], form([(0, 1), (20, 80)]))
    assert "Bounds(lb=[0.0, 20.0], ub=[1.0, 80.0])" in str(caught.value)
    assert "Bounds(lb=[0.0, 1.0], ub=[20.0, 80.0])" in str(caught.value)


@pytest.mark.parametrize(
    ("x0", "bounds", "expected"),
    [
        ([0.5, 50], Bounds([0, 20], [1, 80]), ([0, 20], [1, 80])),
        ([0.5, 0.5], Bounds(0, 1), ([0, 0], [1, 1])),
        ([0.5, 0.5], [(0, 1), (0, 2)], ([0, 0], [1, 2])),
        ([0.5, 0.5], ([0, 0], [1, 2]), ([0, 0], [1, 2])),
        ([0.0, 1.0], ([0, 0], [1, 1]), ([0, 0], [1, 1])),
        ([0.5, 1.5], [(0, 1), (1, 2)], ([0, 1], [1, 2])),
        ([0.5, 2, 2], [(0, 1), (1, 3), (1, 4)], ([0, 1, 1], [1, 3, 4])),
        ([0.5], [(0, 1)], ([0], [1])),
    ],
)
def test_bounds_with_one_valid_reading_are_taken(x0, bounds, expected):
    np.testing.assert_allclose(corners(x0, bounds), expected, atol=0.05)


@pytest.mark.parametrize("preset", [None, Paper()], ids=["default", "paper"])
def test_equal_bounds_pin_a_parameter_at_no_cost(preset):
    def f(x):
        return -((x["a"] - 0.3) ** 2) - (x["c"] - 0.6) ** 2

    box = {"a": (0, 1), "c": (0, 1)}
    pinned = gibo.maximize(f, {"a": 0.5, "b": 7, "c": 0.2}, 15, box | {"b": (7, 7)}, preset=preset)
    absent = gibo.maximize(f, {"a": 0.5, "c": 0.2}, 15, box, preset=preset)
    assert [trial.x for trial in pinned.history] == [trial.x | {"b": 7} for trial in absent.history]
    assert pinned.x == absent.x | {"b": 7}
    assert pinned.optimizer.gradient()[0].shape == pinned.optimizer.lengthscales.shape == (3,)
    with pytest.raises(ValueError, match="'b' is pinned at 7"):
        pinned.optimizer.tell({"a": 0.5, "b": 8, "c": 0.2}, 1.0)


@pytest.mark.parametrize("noise", [0, 0.1])
@pytest.mark.parametrize("d", [1, 3])
def test_a_stated_scale_restrains_every_probe_on_flat_ground(noise, d):
    rng = np.random.default_rng(0)
    result = gibo.maximize(lambda x: noise * rng.standard_normal(), [5.0] * d, 100, scale=1)
    assert np.abs([trial.x - 5 for trial in result.history]).max() < 3


def test_a_stated_scale_restrains_every_probe_on_an_endless_slope():
    points = [trial.x[0] for trial in gibo.maximize(np.sum, [0.0], 60, scale=1).history]
    assert np.diff(np.maximum.accumulate(points)).max() <= 2 + 1e-9  # a step, and then a query
    assert max(points) > 5
