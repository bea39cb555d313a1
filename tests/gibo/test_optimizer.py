import io
import itertools
from pathlib import Path

import numpy as np
import pytest
import torch

import gibo
from gibo import GIBO, Paper

TARGET = np.array([0.3, 0.6, 0.45])
X0, BOX = [0.5, 0.2, 0.8], (0, 1)
both = pytest.mark.parametrize("preset", [None, Paper()], ids=["default", "paper"])


def bowl(x):
    return -float(((np.asarray(x) - TARGET) ** 2).sum())


def drive(optimizer, f, count):
    asked = []
    for _ in range(count):
        asked.append(optimizer.ask())
        optimizer.tell(asked[-1], f(asked[-1]))
    return np.array(asked)


def saved(optimizer):
    buffer = io.BytesIO()
    torch.save(optimizer.state_dict(), buffer)
    return buffer.getvalue()


@both
@pytest.mark.parametrize("bounds", [BOX, None])
def test_a_run_rebuilt_after_every_call_equals_an_unbroken_one(preset, bounds):
    def rebuilt(old):
        new = GIBO(X0, bounds, preset=preset)
        new.load_state_dict(torch.load(io.BytesIO(saved(old)), weights_only=True))
        return new

    whole, broken = GIBO(X0, bounds, 3, preset=preset), GIBO(X0, bounds, 3, preset=preset)
    for expected in drive(whole, bowl, 25):
        x = broken.ask()
        np.testing.assert_array_equal(x, expected)
        broken = rebuilt(broken)
        broken.tell(x, bowl(x))
        broken = rebuilt(broken)
    np.testing.assert_array_equal(broken.recommend(), whole.recommend())


@pytest.mark.parametrize(
    ("version", "case"),
    [
        *itertools.product((1, 2), ("bounded", "mixed", "zero", "paper")),
        (2, "wide"),
        (2, "probing"),
        *itertools.product([3], ("bounded", "newton", "limited", "probing", "paper")),
    ],
)
def test_a_state_of_a_released_version_opens_whole_and_goes_on(version, case):
    path = Path(__file__).parent / "samples" / f"{version}.pt"
    sample = torch.load(path, weights_only=True)[case]
    options = {"paper": {"preset": Paper()}, "zero": {"scale": 3.0}}.get(case, {})
    optimizer, units = GIBO(sample["x0"], sample["bounds"], **options), np.array(sample["units"])
    optimizer.load_state_dict(sample["state"])
    # With noise the recommendation is the model's choice, and today's model is another.
    slack = {"paper": 0, "newton": 0, "probing": 0.2}.get(case, 0.04)
    np.testing.assert_allclose(
        optimizer.recommend() / units, sample["recommended"] / units, atol=slack
    )
    old, new = (state["_search"] for state in (sample["state"], optimizer.state_dict()))
    assert all(new["history"][k].equal(old.get("history", old)[k]) for k in ("points", "values"))
    assert new.get("region", new)["center"].equal(old.get("region", old)["center"])
    assert optimizer.evaluations == sample["state"]["evaluations"]
    assert optimizer.best_observation.y == sample["state"]["_best_value"]
    again = GIBO(sample["x0"], sample["bounds"], **options)
    again.load_state_dict(torch.load(io.BytesIO(saved(optimizer)), weights_only=True))
    again.cancel(sample["waiting"])
    for _ in range(30):
        x = again.ask()
        again.tell(x, bowl(x / units), {"size": x[1] - 0.9} if case == "limited" else None)
    assert bowl(again.recommend() / units) > -0.02


def test_a_state_from_another_problem_is_refused():
    with pytest.raises(ValueError, match="another bounds"):
        GIBO(X0, (0, 2)).load_state_dict(GIBO(X0, BOX).state_dict())


def test_a_budget_that_ends_mid_step_is_spent_exactly_and_all_used():
    def run(last):
        calls = []

        def f(x):
            calls.append(x)
            return -np.square(x - 1).sum() + 0.01 * len(calls) + (last if len(calls) == 7 else 0)

        result = gibo.maximize(f, np.zeros(10), budget=7)
        assert len(calls) == len(result.history) == 7
        return result.x

    assert not np.allclose(run(0), run(-0.3))


@both
def test_memory_levels_off(preset):
    optimizer, rng, sizes = GIBO(X0, BOX, preset=preset), np.random.default_rng(0), []
    for _ in range(2):
        drive(optimizer, lambda x: bowl(x) + 0.01 * rng.standard_normal(), 250)
        sizes.append(len(saved(optimizer)))
    assert sizes[1] <= sizes[0] + 64
    assert bowl(optimizer.recommend()) > -0.02


@both
def test_a_start_on_a_bound_and_an_optimum_beyond_one(preset):
    optimizer = GIBO([0.0, 0.1, 0.7], ([0, 0.1, 0.1], [0.7, 0.7, 0.7]), preset=preset)
    asked = drive(optimizer, lambda x: 5 * (x[0] - x[1] - x[2]), 50)
    assert (asked >= [0, 0.1, 0.1]).all() and (asked <= 0.7).all()
    np.testing.assert_allclose(
        optimizer.recommend(), [0.7, 0.1, 0.1], atol=0.25 if preset else 0.01
    )


def test_float32_points_stay_inside_float64_bounds():
    result = gibo.maximize(lambda x: x[0] - x[1], torch.zeros(2), 25, bounds=(-0.1, 0.1))
    points = torch.stack([result.x, *(trial.x for trial in result.history)])
    assert points.dtype == torch.float32
    assert 0.0999 < points.double().abs().max() <= 0.1


def test_with_bounds_units_do_not_matter():
    scale, shift = np.array([1e-3, 1.0, 1e3]), np.array([5.0, -1e3, 0.0])
    plain = drive(GIBO(X0, BOX), bowl, 12)
    optimizer = GIBO(X0 * scale + shift, (shift, shift + scale))
    other = drive(optimizer, lambda x: 1e3 * bowl((x - shift) / scale) - 1e4, 12)
    np.testing.assert_allclose((other - shift) / scale, plain, atol=1e-4)


@pytest.mark.parametrize(
    ("scale", "shift"),
    [([1e-3, 1, 1e3], 0), (1e3, 0), (1e-3, 0), (1, 1e3), (1e3, "to zero"), (1e-3, "to zero")],
)
def test_without_bounds_it_finds_the_scale(scale, shift):
    start = np.multiply(X0, scale)
    shift = -start if shift == "to zero" else shift
    result = gibo.maximize(lambda x: bowl((x - shift) / scale), start + shift, budget=120)
    assert bowl((result.x - shift) / scale) > 0.01 * bowl(X0)


def test_named_parameters_and_minimising():
    def cost(gains):
        return (gains["kp"] / 1e3 - 2) ** 2 + (gains["kd"] * 1e3 - 3) ** 2

    result = gibo.minimize(cost, {"kp": 1e3, "kd": 2e-3}, 50, {"kp": (0, 5e3), "kd": (0, None)})
    assert result.x == pytest.approx({"kp": 2e3, "kd": 3e-3}, rel=0.03)
    assert result.best_observation.y == min(trial.y for trial in result.history)


@both
def test_several_rigs_with_results_in_any_order(preset):
    optimizer, rng = GIBO(X0, BOX, preset=preset), np.random.default_rng(0)
    waiting = list(optimizer.ask(4))
    assert torch.pdist(torch.tensor(np.array(waiting))).min() > 0.03
    for _ in range(50):
        x = waiting.pop(rng.integers(4)).round(4)
        optimizer.tell(x, 10 * bowl(x))
        waiting.append(optimizer.ask())
    assert bowl(optimizer.recommend()) > -0.01
    assert len(optimizer.state_dict()["_pending"]) == 4


@pytest.mark.parametrize("at_once", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_the_first_proposal_uses_thirty_logged_trials(at_once, seed):
    optimizer, logged = GIBO([1, 0, 1], BOX), np.random.default_rng(seed).random((30, 3))
    for batch in [logged] if at_once else logged[:, None]:
        optimizer.tell(batch, [bowl(x) for x in batch])
    assert bowl(optimizer.recommend()) > -0.01
    assert bowl(optimizer.ask()) > -0.08


def test_the_gradient_is_reported_in_the_users_units():
    optimizer = GIBO([0.0, 0.0], ([-1, -100], [1, 100]), minimize=True)
    drive(optimizer, lambda x: 3 * x[0] - 0.02 * x[1], 12)
    mean, sd = optimizer.gradient()
    assert (np.abs(mean - [3, -0.02]) < 3 * sd).all() and (sd < [1.5, 0.015]).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0.5, 0.5], ([0, 1], [1, 0])), r"x\[1\] has bounds"),
        (([0.5] * 3, [[0, 1]] * 4), "3 such pairs"),
        (([0.5, 0.5], (0.5, 0.5)), "nothing to tune"),
        (({"kp": 2.0}, {"kp": (0, 1)}), "'kp' starts at 2"),
        (({"kp": 2.0}, {"kq": (0, 1)}), "kq"),
        (([0.0, np.nan],), r"x\[1\] starts at nan"),
        (([[0.0, 1.0]],), "vector"),
        (([],), "1 to 1000"),
        ((["a"],), "numbers"),
        (([0.0], None, -1), "seed"),
    ],
)
def test_bad_problems_are_refused_by_name(arguments, message):
    with pytest.raises(ValueError, match=message):
        GIBO(*arguments)


@pytest.mark.parametrize(
    ("x", "y"), [([0, 0], 1), ([0, 0, np.nan], 1), (X0, [1, 2]), (X0, "high"), ({"a": 1}, 1)]
)
def test_a_bad_result_is_refused_and_changes_nothing(x, y):
    optimizer = GIBO(X0)
    drive(optimizer, bowl, 3)
    before = saved(optimizer)
    with pytest.raises(ValueError):
        optimizer.tell(x, y)
    assert saved(optimizer) == before


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_the_callers_torch_state_neither_matters_nor_changes(mode):
    expected, state = drive(GIBO(X0), bowl, 8), torch.get_rng_state()
    with mode():
        np.testing.assert_array_equal(drive(GIBO(X0), bowl, 8), expected)
    assert torch.get_rng_state().equal(state)
