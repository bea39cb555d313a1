import numpy as np
import pytest

import gibo
from gibo import GIBO, Paper
from gibo.synthetic import SyntheticFunction

X0, BOX = [0.2, 0.2, 0.8], (0, 1)


def bowl(x, target=(0.6, 0.5, 0.4)):
    return -float(((np.asarray(x) - target) ** 2).sum())


@pytest.mark.parametrize("preset", [None, Paper()], ids=["default", "paper"])
@pytest.mark.parametrize("case", ["equal", "duplicates", "disaster", "huge", "all failed"])
def test_degenerate_data_leave_a_finite_nearby_step(preset, case):
    rng = np.random.default_rng(0)
    points = X0 + 0.1 * rng.uniform(-1, 1, (20, 3)) * (case != "duplicates")
    values = np.array([bowl(x) for x in points])
    values = {"equal": 0 * values + 7, "huge": 1e200 * values, "all failed": values * np.nan}.get(
        case, values
    )
    if case == "disaster":
        values[11] = -1e6
    optimizer = GIBO(X0, preset=preset)
    for x, y in zip(points, values, strict=True):
        optimizer.tell(x, y)
    assert np.abs(optimizer.ask() - X0).max() < 2
    assert np.abs(optimizer.recommend() - X0).max() < 1
    assert (optimizer.lengthscales > 0.01).all() and (optimizer.lengthscales < 10).all()
    if case == "disaster" and preset is None:
        assert bowl(optimizer.recommend()) > 0.7 * bowl(X0)


def raises():
    raise RuntimeError("the robot fell")


@pytest.mark.parametrize(
    "outcome", [lambda: np.nan, raises, lambda: -1e6], ids=["nan", "raise", "cliff"]
)
@pytest.mark.parametrize("summit", [0.6, 0.9])
def test_the_search_stays_away_from_a_region_that_fails(outcome, summit):
    def f(x):
        return outcome() if x[0] > 0.7 else bowl(x, (summit, 0.5, 0.4))

    result = gibo.maximize(f, X0, 90, BOX)
    assert np.mean([trial.x[0] > 0.7 for trial in result.history[30:]]) < 0.25
    assert result.x[0] <= 0.7
    assert f(result.x) > f([min(summit, 0.7), 0.5, 0.4]) - 0.03
    for trial in result.history:
        assert trial.failed == (trial.failure is not None)
        assert trial.x[0] <= 0.7 or trial.failed or trial.y == -1e6


def test_failures_that_strike_anywhere_do_not_stop_the_climb():
    def regret(seed):
        function, rng = SyntheticFunction.draw(8, seed), np.random.default_rng(seed)

        def f(x):
            return np.nan if rng.random() < 0.2 else function(x) + 0.1 * rng.standard_normal()

        return 1 - function(gibo.maximize(f, [0.5] * 8, 100, BOX).x) / function.local_maximum

    assert np.median([regret(seed) for seed in range(3)]) < 0.08


@pytest.mark.parametrize("seed", range(3))
def test_beside_a_region_that_fails_the_recommendation_has_been_seen_to_work(seed):
    optimizer = GIBO(X0, BOX, seed)
    for _ in range(50):
        x = optimizer.ask()
        optimizer.tell(x, np.nan if x[0] + x[1] > 1 else x[0] + x[1] - x[2])
        assert optimizer.failures < 3 or optimizer.recommend()[:2].sum() <= 1
    assert optimizer.recommend()[:2].sum() > 0.9


@pytest.mark.parametrize("budget", [8, 80])
def test_on_a_capped_cost_the_region_shrinks_and_the_answer_is_no_worse_than_the_start(budget):
    def cost(x):
        return min(np.square(x - 0.1).sum(), 1)

    rng = np.random.default_rng(0)
    result = gibo.minimize(lambda x: cost(x) + 0.01 * rng.normal(), np.zeros(20), budget, (-5, 5))
    assert cost(result.x) <= (0.05 if budget == 80 else cost(np.zeros(20)))
    assert sum(cost(trial.x) == 1 for trial in result.history) < 25


def test_a_start_that_fails():
    result = gibo.maximize(lambda x: np.nan if x[0] > 0.7 else bowl(x), [0.8, 0.2, 0.8], 70, BOX)
    assert result.history[0].failed and result.x[0] <= 0.7 and bowl(result.x) > -0.01


def test_a_fault_of_the_rig_is_tried_again_and_teaches_nothing():
    calls = []

    def flaky(x):
        calls.append(x)
        if len(calls) in (3, 4, 9):
            raise gibo.Retry
        return bowl(x)

    result = gibo.maximize(flaky, X0, 10, BOX)
    assert len(calls) == 13 and result.optimizer.failures == 0
    np.testing.assert_allclose(calls[2], calls[4])
    np.testing.assert_allclose(result.x, gibo.maximize(bowl, X0, 10, BOX).x, atol=1e-6)


def test_an_objective_that_never_works_is_an_error_that_keeps_the_history():
    with pytest.raises(gibo.Stopped, match="the robot fell") as caught:
        gibo.maximize(lambda x: raises(), X0, 5)
    assert len(caught.value.result.history) == 5


@pytest.mark.parametrize("when", [3, 20, 45, 60])
@pytest.mark.parametrize("luck", [1, 1000])
def test_the_recommendation_ignores_a_lucky_outlier(when, luck):
    rng, calls = np.random.default_rng(when), []

    def f(x):
        calls.append(x)
        return bowl(x) + 0.01 * rng.standard_normal() + luck * (len(calls) == when)

    result = gibo.maximize(f, X0, 60, BOX)
    np.testing.assert_array_equal(result.best_observation.x, calls[when - 1])
    assert bowl(result.x) > -0.01


def test_a_surprise_that_repeats_is_believed():
    optimizer, rng = GIBO([0.5] * 3, BOX), np.random.default_rng(0)
    optimizer.tell(0.5 + 0.1 * rng.uniform(-1, 1, (20, 3)), 0.01 * rng.standard_normal(20))
    needle = optimizer.recommend() + 0.1
    optimizer.tell(needle, 5.0)
    assert any(np.allclose(x, needle) for x in optimizer.ask(2))
    optimizer.tell(needle, 5.0)
    assert np.linalg.norm(optimizer.recommend() - needle) < 0.12


def test_the_default_beats_the_paper_on_generated_functions():
    def regret(seed, preset):
        function, rng = SyntheticFunction.draw(16, seed), np.random.default_rng(seed)
        result = gibo.maximize(
            lambda x: function(x) + 0.1 * rng.standard_normal(), [0.5] * 16, 51, BOX, preset=preset
        )
        return 1 - function(result.x) / function.local_maximum

    default, paper = (
        np.median([regret(s, preset) for s in range(5)]) for preset in (None, Paper())
    )
    assert default < 0.1 < paper < 0.5


def test_the_papers_step_is_eta_lengthscales_along_the_gradient():
    lengths, slope = np.array([2.0, 1.0, 3.0]), np.array([1.0, -2.0, 0.5])
    preset = Paper(queries=6, step={0: 0.25, 1: 0.1}, lengthscales=lengths, noise_variance=1e-6)
    optimizer, start = GIBO(np.zeros(3), preset=preset), np.zeros(3)
    for size in (0.25, 0.1):
        for i in range(7):
            x = optimizer.ask()
            assert np.abs(x - start).max() <= (0.2 + 1e-12 if i else 0)
            optimizer.tell(x, slope @ x)
        expected = size * lengths * slope / np.linalg.norm(slope)
        np.testing.assert_allclose(optimizer.recommend() - start, expected, atol=0.01)
        start = optimizer.recommend()


def test_the_papers_early_stop_shortens_a_step():
    moved = [
        gibo.maximize(bowl, X0, 3, preset=Paper(least_gain=gain)).x.tolist() != X0
        for gain in (None, 1e3)
    ]
    assert moved == [False, True]
