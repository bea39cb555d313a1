"""Integers, restarts, callbacks, a prior mean, batches, and SciPy's interface."""

import io

import numpy as np
import pytest
import torch
from scipy.optimize import LinearConstraint, minimize

import gibo
import nuqups
from gibo import GIBO, Paper


def bowl(x):
    return float(np.square(np.asarray(x) - 0.3).sum())


@pytest.mark.parametrize(("noise", "log"), [(0, False), (0.02, False), (0, ["taps"])])
def test_integers_stay_whole_and_reach_their_optimum(noise, log):
    def cost(x):
        return ((x["taps"] - 13.2) / 5) ** 2 + (x["gain"] - x["taps"] / 20) ** 2 - x["on"]

    rng, start = np.random.default_rng(0), {"taps": 4, "gain": 0.1, "on": 0}
    bounds = {"taps": (0.5, 40.5), "gain": (0, 2), "on": (0, 1)}
    result = gibo.minimize(
        lambda x: cost(x) + noise * rng.normal(), start, 45, bounds, integer=["taps", "on"], log=log
    )
    for x in (result.x, *(trial.x for trial in result.history)):
        assert type(x["taps"]) is int and 1 <= x["taps"] <= 40 and x["on"] in (0, 1)
    assert cost(result.x) < -0.99 + 2 * noise and not result.optimizer.pending


def test_a_logged_fraction_is_never_recommended():
    optimizer = GIBO([2, 0.5], (0, 5), integer=[0], minimize=True)
    optimizer.tell([[2, 0.5], [0.3, 0.3]], [3, 0])
    assert optimizer.recommend()[0] % 1 == optimizer.ask()[0] % 1 == 0


def test_a_parameters_task_takes_integers_and_restarts(tmp_path):
    task, run = tmp_path / "task.yaml", tmp_path / "run"
    task.write_text(
        "restarts: true\nparameters: {taps: {start: 4, low: 1, high: 9, integer: true}}"
    )
    nuqups.init(run, f"task={task}")
    for _ in range(9):
        taps = nuqups.ask(run).parameters["taps"]
        assert type(taps) is int
        nuqups.tell(run, total_reward=-abs(taps - 7))
    assert nuqups.load_parameters(run) == {"taps": 7}
    nuqups.export(run)
    assert "NUQUPS_TAPS (7)" in (run / "export" / "parameters.h").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"integer": ["kp"]}, "'kp' is an integer, but starts at 1.5"),
        ({"integer": ["kq"]}, "kq"),
        ({"restarts": 3}, "True or False"),
        ({"prior": 3}, "function"),
        ({"prior": lambda x: [1, 2]}, "one number"),
        ({"callback": 3}, "function"),
        ({"restarts": True, "preset": Paper()}, "paper"),
    ],
)
def test_bad_options_are_refused_by_name(options, message):
    with pytest.raises((ValueError, gibo.Stopped), match=message):
        gibo.maximize(lambda x: 0.0, {"kp": 1.5}, 3, **options)


def two_hills(x):
    return np.exp(-np.square(x + 2).sum()) + 2 * np.exp(-0.3 * np.square(x - 1.5).sum())


@pytest.mark.parametrize("noise", [0, 0.02])
def test_restarts_find_the_higher_hill_and_keep_it(noise):
    rng = np.random.default_rng(0)

    def f(x):
        return two_hills(x) + noise * rng.normal()

    assert two_hills(gibo.maximize(f, [-2.5, -2.5], 30, (-3, 3)).x) < 1.1
    assert two_hills(gibo.maximize(f, [-2.5, -2.5], 80, (-3, 3), restarts=True).x) > 1.95


def test_a_run_with_restarts_rebuilt_after_every_call_equals_an_unbroken_one():
    options = {"restarts": True, "prior": lambda x: x[0] ** 2}
    history = gibo.minimize(bowl, [0.5], 24, (0, 1), **options).history
    optimizer = GIBO([0.5], (0, 1), minimize=True, **options)
    for trial in history:
        assert optimizer.ask() == trial.x
        torch.save(optimizer.state_dict(), buffer := io.BytesIO())
        optimizer = GIBO([0.5], (0, 1), minimize=True, **options)
        optimizer.load_state_dict(torch.load(io.BytesIO(buffer.getvalue()), weights_only=True))
        optimizer.tell(trial.x, trial.y)
    assert len(optimizer.state_dict()["_search"]["restarts"]["visited"]) > 1


def test_a_callback_sees_each_trial_and_may_end_the_search():
    seen = []

    def callback(trial):
        seen.append(trial.y)
        if len(seen) == 4:
            raise StopIteration

    result = gibo.minimize(bowl, [0.5, 0.9], 30, (0, 1), callback=callback)
    assert seen == [trial.y for trial in result.history] and len(seen) == 4
    with pytest.raises(gibo.Stopped, match="ZeroDivisionError") as caught:
        gibo.minimize(bowl, [0.5, 0.9], 30, (0, 1), callback=lambda trial: 1 / 0)
    assert caught.value.result.optimizer.evaluations == 1


def test_a_rough_simulator_saves_trials_and_a_wrong_one_is_outvoted():
    def left(prior, budget):
        rng = np.random.default_rng(0)
        result = gibo.minimize(
            lambda x: bowl(x) + 0.02 * rng.normal(), np.full(12, 0.8), budget, (0, 1), prior=prior
        )
        return bowl(result.x) / bowl(np.full(12, 0.8))

    assert left(lambda x: 0.8 * bowl(x - 0.05 * np.cos(range(12))) + 7, 12) < 0.3 * left(None, 12)
    assert left(lambda x: -bowl(x) if x[0] < 0.9 else np.nan, 50) < 0.05


def test_many_weights_on_log_scales_lose_little_in_batches():
    def cost(x):
        return 1 + np.square(np.log10(x) - np.cos(range(12))).mean()

    optimizer = GIBO(np.ones(12), (1e-3, 1e3), minimize=True)
    rng = np.random.default_rng(0)
    for _ in range(10):
        batch = optimizer.ask(8)
        optimizer.tell(batch, [cost(x) + 0.01 * rng.normal() for x in batch])
    assert cost(optimizer.recommend()) - 1 < 0.05 * (cost(np.ones(12)) - 1)


def test_scipy_runs_it_with_its_own_forms():
    seen = []
    result = minimize(
        lambda x, shift: bowl(x - shift),
        [0.5, 0.5],
        args=(0.1,),
        method=gibo.scipy_method,
        bounds=[(0, 1), (0.45, None)],
        callback=lambda intermediate_result: seen.append(intermediate_result.fun),
        options={"maxfev": 25, "seed": 1},
    )
    np.testing.assert_allclose(result.x, [0.4, 0.45], atol=0.01)
    assert result.success and result.nfev == len(seen) == 25 and result.fun == min(seen)


@pytest.mark.parametrize(
    "limit", [{"type": "ineq", "fun": lambda x: x.sum() - 1}, [LinearConstraint([[1, 1]], 1)]]
)
def test_scipys_constraints_hold(limit):
    options = {"bounds": [(0, 1)] * 2, "constraints": limit, "options": {"maxfev": 15}}
    result = minimize(bowl, [0.9, 0.7], method=gibo.scipy_method, **options)
    assert result.x.sum() >= 1 and result.fun < 0.09


def test_scipy_gets_the_models_value_with_noise_and_is_told_of_failure():
    rng, options = np.random.default_rng(0), {"method": gibo.scipy_method, "bounds": [(0, 1)] * 2}
    result = minimize(
        lambda x: bowl(x) + 0.01 * rng.normal(), [0.9, 0.7], **options, options={"maxfev": 20}
    )
    assert result.fun == pytest.approx(bowl(result.x), abs=0.02)
    assert not minimize(lambda x: np.nan, [0.9, 0.7], **options, options={"maxfev": 3}).success
    with pytest.raises(ValueError, match="inequality"):
        minimize(bowl, [0.9, 0.7], **options, constraints={"type": "eq", "fun": sum})
