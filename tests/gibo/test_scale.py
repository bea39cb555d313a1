import numpy as np
import pytest

import gibo
from gibo import GIBO


def hill(x):
    return np.exp(-0.5 * np.square(x - 0.6).sum(-1))


@pytest.mark.parametrize(
    ("x0", "width", "budget"), [(1000, 1, 60), (1, 100, 60), (0, 100, 110), (0, 0.001, 110)]
)
def test_without_bounds_a_noisy_hill_is_found_at_any_scale(x0, width, budget):
    def height(seed):
        rng = np.random.default_rng(seed)

        def f(x):
            return hill((x - x0) / width) + 0.02 * rng.standard_normal()

        return hill((gibo.maximize(f, [x0] * 4, budget, seed=seed).x - x0) / width)

    assert np.median([height(seed) for seed in range(3)]) > 0.95


@pytest.mark.parametrize("seed", range(3))
def test_a_quadratic_without_bounds_or_noise_gets_on_at_once(seed):
    def cost(x):
        return np.square(x / [5, 2, 0.4] - 1).sum()

    result = gibo.minimize(cost, [2, 0.5, 0.1], 15, seed=seed)
    assert cost(result.x) < 0.6 * result.history[0].y
    assert sum(np.allclose(trial.x, [2, 0.5, 0.1], rtol=0.01) for trial in result.history) < 4


def test_a_given_scale_makes_units_irrelevant_and_binds_nothing():
    units, start = {"a": 1e-3, "b": 1e3}, {"a": 5.0, "b": -7e6}

    def plain(gains):
        return np.array([(gains[name] - start[name]) / units[name] for name in units])

    scaled = gibo.maximize(lambda gains: hill(plain(gains) - 1), start, 40, scale=units)
    unscaled = gibo.maximize(lambda x: hill(x - 1), [0, 0], 12, scale=1)
    asked = [plain(trial.x) for trial in scaled.history[:12]]
    np.testing.assert_allclose(asked, [trial.x for trial in unscaled.history], atol=1e-4)
    np.testing.assert_allclose(plain(scaled.x), 1.6, atol=0.1)


@pytest.mark.parametrize(
    ("scale", "message"),
    [
        (0, r"x\[0\] has scale 0"),
        ([1, np.nan], r"x\[1\]"),
        ([1, 2, 3], "scale must"),
        ("a", "scale"),
    ],
)
def test_a_bad_scale_is_refused_by_name(scale, message):
    with pytest.raises(ValueError, match=message):
        GIBO([1.0, 2.0], scale=scale)


@pytest.mark.parametrize("at_once", [True, False])
def test_logged_trials_reveal_the_scale_with_no_probe(at_once):
    optimizer, logged = GIBO([1000.0] * 3), np.random.default_rng(0).uniform(-1, 2, (30, 3))
    for batch in [logged] if at_once else logged[:, None]:
        optimizer.tell(1000 + batch, hill(batch))
    assert hill(optimizer.recommend() - 1000) > 0.8
    assert np.abs(optimizer.ask() - 1000).max() < 4


def test_several_rigs_get_different_probes():
    optimizer = GIBO([1000.0] * 3)
    for _ in range(16):
        batch = optimizer.ask(4)
        assert len(np.unique(batch, axis=0)) == 4
        optimizer.tell(batch[::-1], hill(batch[::-1] - 1000))
    assert hill(optimizer.recommend() - 1000) > 0.95


def test_the_scale_is_found_when_all_but_a_small_region_fails():
    def f(x):
        return hill(x - 1000) if np.abs(x - 1000).max() < 3 else np.nan

    result = gibo.maximize(f, [1000.0] * 3, 70)
    assert f(result.x) > 0.95
    assert sum(trial.failed for trial in result.history) < 20


def peak(x):
    return 1 / (1 + np.square(np.asarray(x) - 300.3).sum(-1))


@pytest.mark.parametrize("size", [8, 24])
def test_a_large_first_batch_told_backwards_finds_the_scale(size):
    optimizer = GIBO([300.0, 300.0])
    for _ in range(48 // size):
        for x in optimizer.ask(size)[::-1]:
            optimizer.tell(x, peak(x))
    assert peak(optimizer.recommend()) > 0.95


def test_a_first_trial_that_fails_by_chance_is_repeated():
    optimizer = GIBO([300.0, 300.0])
    optimizer.tell(optimizer.ask(), None)
    for _ in range(30):
        x = optimizer.ask()
        optimizer.tell(x, peak(x))
    assert peak(optimizer.recommend()) > 0.95


def test_only_the_parameters_without_bounds_are_rescaled():
    bounds = ([None, None, 0], [None, None, 1])
    rng = np.random.default_rng(0)
    result = gibo.maximize(
        lambda x: peak(x[:2]) + 1e-4 * rng.normal(), [300, 300, 0.5], 100, bounds
    )
    assert peak(result.x[:2]) > 0.95
    assert result.optimizer.lengthscales[2] > 0.02


def test_three_logged_trials_are_enough_for_a_recommendation():
    optimizer, logged = GIBO([1.0, 2.0]), np.array([[3, 3], [2.5, 2.5], [3.2, 3.5]])
    optimizer.tell(logged, -np.square(logged - 3).sum(-1))
    np.testing.assert_allclose(optimizer.recommend(), 3, atol=0.4)


@pytest.mark.parametrize(("x", "y"), [([2.0], 1.0), ([2.0], -1e308), ([1e80], 1.0)])
def test_the_scout_fills_a_batch_in_one_dimension_whatever_it_was_told(x, y):
    optimizer = GIBO([1.0])
    optimizer.tell(optimizer.ask(), 1e308)
    optimizer.tell(x, y)
    assert np.isfinite(optimizer.ask(40)).all()


def test_bounds_cap_the_scale_and_a_scale_may_name_some_parameters():
    optimizer = GIBO({"a": 1.0, "b": 1.0}, {"a": (0, 5), "b": (0, 5)}, scale={"a": 1000})
    np.testing.assert_array_equal(optimizer.lengthscales, GIBO([1, 1], (0, 5)).lengthscales)
