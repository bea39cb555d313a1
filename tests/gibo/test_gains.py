"""Constraints, log scales, curvature, and the model that a user reads or brings."""

import copy
import io
import pickle

import numpy as np
import pytest
import torch
from botorch import fit_gpytorch_mll, manual_seed
from botorch.acquisition import qKnowledgeGradient, qLogExpectedImprovement
from botorch.exceptions import UnsupportedError
from botorch.models import SingleTaskGP
from botorch.models.model import Model
from botorch.models.transforms import Normalize
from botorch.optim import optimize_acqf
from botorch.sampling import SobolQMCNormalSampler
from gpytorch.kernels import MaternKernel, PeriodicKernel
from gpytorch.mlls import ExactMarginalLogLikelihood
from scipy.optimize import rosen
from scipy.signal import lfilter
from scipy.stats import special_ortho_group

import gibo
from gibo import GIBO, GradientInformation, Paper, Tunables, gradient_posterior

START, RANGES = {"kp": 0.1, "ki": 0.05, "kd": 0.02}, dict.fromkeys(("kp", "ki", "kd"), (1e-3, 100))


def loop(gains, dt=0.05):
    """A PID on two lags and a delay: the mean squared error, and the overshoot beyond 5%."""
    kp, ki, kd = gains["kp"], gains["ki"] * dt, gains["kd"] / dt
    forward = np.convolve([kp + ki + kd, -kp - 2 * kd, kd], [0, 0, 0, 0, 0.05 * 0.1])
    poles = np.pad(np.poly([1, 0.95, 0.9]), (0, 3))
    y = lfilter(forward, poles + forward, np.ones(200))
    return np.mean((1 - y) ** 2), {"overshoot": max(y.max() - 1, 0) - 0.05}


def disc(x):
    """The optimum is -1, where the unit ball meets the diagonal."""
    return -x.sum() / len(x) ** 0.5, {"radius": x @ x - 1, "idle": x[0] - 5}


@pytest.mark.parametrize("seed", range(3))
def test_timid_gains_are_tuned_within_an_overshoot_limit(seed):
    result = gibo.minimize(loop, START, 40, RANGES, seed)
    cost, limits = loop(result.x)
    assert limits["overshoot"] <= 0
    assert cost < 1.4 * 0.0264  # the best allowed, by differential evolution
    assert np.mean([not trial.allowed for trial in result.history]) <= 0.25
    assert all(1 / 2 < result.history[1].x[name] / START[name] < 2 for name in START)
    assert result.best_observation.allowed and result.best_observation.y == cost


@pytest.mark.parametrize(("d", "noise", "start"), [(2, 0, 0), (2, 0, 1.5), (3, 0.01, 0), (8, 0, 0)])
def test_the_answer_lies_just_inside_a_binding_limit(d, noise, start):
    rng = np.random.default_rng(0)

    def f(x):
        cost, limits = disc(x)
        errors = noise * rng.standard_normal(3)
        return cost + errors[0], dict(zip(limits, list(limits.values()) + errors[1:], strict=True))

    cost, limits = disc(gibo.minimize(f, [start] * d, 20 + 5 * d, (-2, 2)).x)
    assert limits["radius"] <= 0 and cost < -0.9


def test_a_limit_that_is_never_kept_is_an_error_that_keeps_the_history():
    with pytest.raises(gibo.Stopped, match=r"no evaluation kept.*heat") as caught:
        gibo.maximize(lambda x: (x[0], {"heat": 1 + x[0] ** 2}), [0.5], 8, (-1, 1))
    assert len(caught.value.result.history) == 8


def test_logged_trials_beyond_a_limit_attract_nothing():
    optimizer, logged = (
        GIBO([0, 0], (-2, 2), minimize=True),
        np.random.default_rng(0).uniform(-2, 2, (30, 2)),
    )
    costs, limits = zip(*map(disc, logged), strict=True)
    optimizer.tell(logged, costs, limits)
    for x in (optimizer.recommend(), optimizer.ask(), optimizer.best_observation.x):
        assert x @ x <= 1 and x.sum() > 0


@pytest.mark.parametrize(
    ("d", "options"), [(2, {"log": True}), (2, {"integer": True}), (6, {"log": True})]
)
@pytest.mark.parametrize("with_start", [False, True])
def test_gains_that_broke_a_limit_are_never_asked_or_recommended(d, options, with_start):
    start = np.full(d, 4.0)
    broken = [*(start + 2 + np.eye(d)[:2]), *([start] if with_start else [])]
    optimizer = GIBO(start, [(1, 20)] * d, **options)
    for x in broken:
        optimizer.tell(x, x.sum(), {"overshoot": x.mean() - 3.5})
    assert with_start or np.allclose([optimizer.recommend(), *copy.deepcopy(optimizer).ask(1)], 4)
    for _ in range(12):
        answer, x = optimizer.recommend(), optimizer.ask()
        assert not any(np.allclose(old, new, rtol=1e-3) for old in broken for new in (answer, x))
        optimizer.tell(x, x.sum(), {"overshoot": x.mean() - 3.5})
        broken += [x] if x.mean() > 3.5 else []
    assert optimizer.recommend().mean() <= 3.5


@pytest.mark.parametrize("overshoots", [(-0.1, 0.2), (0.2, -0.1)])
def test_one_broken_limit_outweighs_a_good_trial_of_the_same_gains(overshoots):
    optimizer = GIBO([1.0, 1.0], [(0, 5)] * 2)
    for overshoot in overshoots:
        optimizer.tell([2.0, 2.0], 9.0, {"overshoot": overshoot})
    assert not np.allclose(optimizer.recommend(), 2)
    optimizer.tell([1.0, 1.0], 3.0, {"overshoot": -0.1})
    assert np.allclose(optimizer.recommend(), 1) and not np.allclose(optimizer.ask(), 2)


def test_a_constrained_run_rebuilt_after_every_call_equals_an_unbroken_one():
    def rebuilt(old):
        buffer, new = io.BytesIO(), GIBO(START, RANGES, minimize=True)
        torch.save(old.state_dict(), buffer)
        new.load_state_dict(torch.load(io.BytesIO(buffer.getvalue()), weights_only=True))
        return new

    optimizer = GIBO(START, RANGES, minimize=True)
    for trial in gibo.minimize(loop, START, 16, RANGES).history:
        assert optimizer.ask() == trial.x
        optimizer = rebuilt(optimizer)
        optimizer.tell(trial.x, *loop(trial.x))
        optimizer = rebuilt(optimizer)


def test_several_rigs_and_failures_under_a_limit():
    optimizer = GIBO([0, 0], (-2, 2), minimize=True)
    for _ in range(12):
        batch = optimizer.ask(3)
        assert len(np.unique(batch, axis=0)) == 3
        for x in batch[::-1]:
            optimizer.tell(x, *((None,) if x @ x > 1.2 else disc(x)))
    assert -1 <= disc(optimizer.recommend())[0] < -0.85


@pytest.mark.parametrize(
    ("constraints", "message"),
    [
        (None, r"expected the constraints \['heat'\]"),
        ({"haet": -1}, "haet"),
        ({"heat": [1, 2]}, "1 values but 2"),
        ({"heat": "cold"}, "numbers"),
        ({"heat": True}, "at most 0"),
        (-1.0, "name: value"),
    ],
)
def test_bad_constraints_are_refused_and_change_nothing(constraints, message):
    optimizer = GIBO([0.0], (-1, 1))
    optimizer.tell([0.0], 1.0, {"heat": -1})
    with pytest.raises(ValueError, match=message):
        optimizer.tell([0.1], 2.0, constraints)
    assert optimizer.evaluations == 1 and optimizer.best_observation.y == 1


@pytest.mark.parametrize(
    ("bounds", "log"),
    [((1e-3, 1e3), None), ((0, None), True), (None, [0, 1]), ((1e-3, 1e3), [True, True])],
)
def test_log_scales_cross_decades_in_small_first_steps(bounds, log):
    def f(x):
        return np.square(np.log10(x / [100, 0.01])).sum()

    result = gibo.minimize(f, [0.1, 3], 40, bounds, log=log)
    np.testing.assert_allclose(result.x, [100, 0.01], rtol=0.05)
    assert (
        result.history[0].x.tolist() == [0.1, 3]
        and abs(np.log(result.history[1].x / [0.1, 3])).max() < 0.7
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"log": ["kq"]}, "kq"),
        ({"log": "kd"}, "'kd' needs a positive start"),
        ({"log": "kp", "bounds": {"kp": (-1, 2)}}, "'kp' needs"),
        ({"model": 3}, "function of"),
        ({"model": print, "preset": Paper()}, "own model"),
    ],
)
def test_bad_options_are_refused_by_name(options, message):
    with pytest.raises(ValueError, match=message):
        GIBO({"kp": 1.0, "kd": 0.0}, **options)


def test_bad_tunables_are_refused_by_name():
    with pytest.raises(ValueError, match="spacing"):
        Tunables(spacing=-1)


@pytest.mark.parametrize("seed", range(3))
def test_a_narrow_rotated_valley_is_followed_to_its_floor(seed):
    rotation = special_ortho_group.rvs(4, random_state=seed)

    def f(x):
        return np.square(rotation @ (x - 0.3) * [1, 5, 20, 100]).sum()

    result = gibo.minimize(f, [0.9, -0.5, 0.1, -0.7], 80, (-1, 1), seed)
    assert f(result.x) < 1e-8 * result.history[0].y


@pytest.mark.parametrize("budget", [1, 2, 3, 5, 8, 11, 40])
@pytest.mark.parametrize("f", [rosen, lambda x: np.abs(x).sum(), lambda x: np.floor(9 * x).var()])
def test_without_noise_the_answer_is_never_worse_than_a_trial(f, budget):
    result = gibo.minimize(f, [-1.2, 1.0, 0.4], budget, (-2, 2))
    assert f(result.x) <= min(trial.y for trial in result.history)


def test_equal_results_by_chance_are_found_out():
    rng, calls = np.random.default_rng(0), []

    def f(x):
        calls.append(x)
        return round(np.square(x - 1).sum() + (len(calls) > 8) * 0.3 * rng.standard_normal(), 1)

    result = gibo.minimize(f, [-2.0, -2.0], 60, (-3, 3))
    assert result.optimizer.noise_sd > 0.1 and np.abs(result.x - 1).max() < 0.4


@pytest.mark.parametrize("case", ["ascent", "exact", "log", "paper"])
def test_the_optimisers_model_is_a_botorch_model_in_the_users_units(case):
    rng, x0, units = np.random.default_rng(0), np.array([0.4, 7, 900.0]), np.array([1, 1, 1e3])
    bounds = ([1e-3 if case == "log" else 0, 7, 0], [1, 7, 2e3])

    def f(x):
        return (
            5 + np.square((x - x0) / units - 0.2).sum() + (case == "ascent") * 1e-3 * rng.normal()
        )

    result = gibo.minimize(f, x0, 14, bounds, preset=Paper() if case == "paper" else None)
    optimizer, last = result.optimizer, result.best_observation
    model, x = optimizer.model, torch.tensor(last.x)
    assert isinstance(model, Model)
    assert model.posterior(x[None]).mean.item() == pytest.approx(last.y, abs=0.03)
    steps = 1e-6 * torch.tensor(units).diag()
    joint = model.posterior(torch.cat([x + steps, x - steps])).mean[:, 0]
    differences = (joint[:3] - joint[3:]) / (2 * steps.diagonal())
    torch.testing.assert_close(gradient_posterior(model, x).mean, differences, rtol=1e-3, atol=1e-6)
    box = torch.stack([x - 1e4 * steps.diagonal(), x + 1e4 * steps.diagonal()])
    for acquisition in (GradientInformation(model, x), qLogExpectedImprovement(model, last.y)):
        with manual_seed(0):
            _, value = optimize_acqf(
                acquisition, box, 1, 1, 8, {"maxiter": 3}, retry_on_optimization_warning=False
            )
        assert value.isfinite()

    new = x[None] + 2e5 * steps.sum(0) * torch.tensor([1, 0, 1])
    before = model.posterior(new)
    told = before.mean.detach() + before.variance.detach().sqrt()
    after = model.condition_on_observations(new, told).posterior(new)
    assert before.mean < after.mean < told and after.variance < before.variance
    fantasies = model.fantasize(new, SobolQMCNormalSampler(torch.Size([4]), seed=0))
    torch.testing.assert_close(fantasies.posterior(new).variance[0], after.variance)
    assert qKnowledgeGradient(model, num_fantasies=2)(torch.cat([new, box])).isfinite()
    twin = pickle.loads(pickle.dumps(optimizer.model))
    twin.load_state_dict(model.state_dict())
    torch.testing.assert_close(twin.posterior(new).mean, before.mean)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(optimizer)).ask(), optimizer.ask())


def test_queries_come_from_the_acquisition_function(monkeypatch):
    monkeypatch.setattr(
        GradientInformation, "logarithm", lambda _, x: (x[:, :1], x * 0 + x.new_tensor([1, 0]))
    )
    optimizer = GIBO([0.0, 0.0], (-1, 1))
    optimizer.tell(optimizer.ask(), 0.0)
    x = optimizer.ask()
    assert x[0] > 10 * abs(x[1])


@pytest.mark.parametrize("case", ["plain", "log", "limit"])
def test_a_users_model_gets_the_users_data_and_steers_the_search(case):
    seen = []

    def factory(X, Y):
        kernel = MaternKernel(ard_num_dims=2)
        model = SingleTaskGP(X, Y, covar_module=kernel, input_transform=Normalize(2))
        mll = ExactMarginalLogLikelihood(model.likelihood, model)
        fit_gpytorch_mll(mll, optimizer_kwargs={"options": {"maxiter": 5}})
        seen.append((X, Y, model))
        return model

    def f(x):
        cost = (x[0] / 100 - 3) ** 2 + (x[1] - 1) ** 2
        return (cost, {"size": x[1] - 1.9}) if case == "limit" else cost

    log = [0] if case == "log" else None
    result = gibo.minimize(f, [100, 0.5], 22, ([10, 0], [500, 2]), model=factory, log=log)
    assert np.square(result.x / [100, 1] - [3, 1]).sum() < 0.05 * result.history[0].y
    X, Y, model = seen[-1]
    X[:, 0] = X[:, 0].exp() if log else X[:, 0]
    np.testing.assert_allclose(Y[:, 0], (X[:, 0] / 100 - 3) ** 2 + (X[:, 1] - 1) ** 2, atol=1e-9)
    assert log or result.optimizer.model is model


def test_a_users_model_converges_without_noise_though_its_own_noise_has_a_floor():
    def factory(X, Y):
        model = SingleTaskGP(X, Y)
        model.covar_module.lengthscale = 2.0
        return model

    def f(x):
        return np.square(x - [0.3, 0.6, 0.45]).sum()

    assert f(gibo.minimize(f, [0.5, 0.2, 0.8], 35, (0, 1), model=factory).x) < 1e-7


def test_a_users_model_that_is_not_supported_stops_the_run_by_name():
    def factory(X, Y):
        return SingleTaskGP(X, Y, covar_module=PeriodicKernel(), input_transform=Normalize(1))

    with pytest.raises(gibo.Stopped, match="PeriodicKernel") as caught:
        gibo.maximize(np.sum, [0.5], 20, (0, 1), model=factory)
    assert isinstance(caught.value.__cause__, UnsupportedError)
    assert len(caught.value.result.history) == 3
