import io
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import sympy
import torch
from scipy.signal import butter, lfilter

from nuqups.agents.model_based.experience import Experience
from nuqups.models.auto import AutoModel
from nuqups.models.calibration import Calibration
from nuqups.models.equations import equations
from nuqups.models.filtering import Filter
from nuqups.models.fitted import FittedModel
from nuqups.models.forecasts import Forecasts
from nuqups.models.mechanics.model import MechanicsModel
from nuqups.models.polynomial.selection import fit_polynomial
from nuqups.models.structures import Fits, Structure
from nuqups.models.transitions import Transitions
from nuqups.problem.window import Window
from nuqups_envs.cart_pole import CartPole
from tests.rigs import read
from tests.systems import task_of, tensor


def rates(x, u):
    return np.array([x[1], 1.5 * u - x[0] - 0.3 * x[1] - 0.8 * x[0] ** 3])


def spring(steps, seed=0, noise=0.002, dt=0.1):
    """One that stiffens."""
    rng, states = np.random.default_rng(seed), [np.zeros(2)]
    pushes = rng.uniform(-1, 1, steps // 8).repeat(8)
    for push in pushes:
        x = states[-1]
        for _ in range(5):
            x = x + dt / 5 * rates(x + dt / 10 * rates(x, push), push)
        states.append(x)
    return tensor(states + rng.normal(0, noise, (steps + 1, 2))), tensor(pushes)[:, None]


@pytest.fixture(scope="module")
def model():
    return AutoModel().fit(task_of(2, setpoints={"x0": [-1, 1]}), [spring(200)])


def test_the_true_terms_are_found_and_printed(model):
    x, v, u = sympy.symbols("x0 x1 u0")
    equation = equations(model, period=0.1)[1]
    found = {term: (coefficient, sd) for coefficient, sd, term in equation.right}
    assert model.summary == "polynomial" and str(equation.to_sympy().lhs) == "dx1/dt"
    for term, true in {x: -1, v: -0.3, x**3: -0.8, u: 1.5}.items():
        coefficient, sd = found.pop(term)
        assert coefficient == pytest.approx(true, rel=0.03) and 0 < sd < 0.05
    assert all(abs(coefficient) < 0.03 for coefficient, _ in found.values())


def test_the_variance_grows_beyond_the_data_and_nothing_overflows(model):
    states, action = tensor([[0.3, 0], [4, 0], [1e200, -1e200]]), tensor([[0.0]] * 3)
    for version in (model, model.pruned()):
        variance = version(states[:2], action[:2])[1]
        assert variance[1, 1] > 100 * variance[0, 1]
    assert model.pruned().mean(states, action).isfinite().all()


@pytest.mark.parametrize(("widening", "narrowed"), [(1, False), (3000, True)])
def test_a_forecasts_draws_are_narrowed_only_if_they_run_off(model, widening, narrowed):
    forecasts = Forecasts(task_of(2), [spring(200)], model.window, 1.0)
    wide = replace(model, prior=replace(model.prior, roots=widening * model.prior.roots)).pruned()
    calibration = model.calibration.without_runaways(wide, forecasts, forecasts.filtered(wide)[1])
    assert (calibration.draw_share < 1) == narrowed
    assert Calibration.load(model.window, calibration.state_dict(), "cpu").draw_share == (
        calibration.draw_share
    )


def test_particles_that_run_off_while_readings_come_in_do_not_widen_the_band(model):
    wide = replace(model, prior=replace(model.prior, roots=3000 * model.prior.roots))
    seen, pushes = spring(48, seed=1)
    forecast = FittedModel(task_of(2), wide).forecast
    led, alone = (forecast(seen[n:40].numpy(), pushes[n:40].numpy())[1] for n in (0, 39))
    assert (led < 1.5 * alone).all()


def test_a_stored_model_forecasts_the_same(model):
    torch.save(model.state_dict(), stored := io.BytesIO())
    state, task = torch.load(io.BytesIO(stored.getvalue()), weights_only=True), task_of(2)
    seen, pushes = spring(16, seed=1)
    before, after = (
        FittedModel(task, each).forecast(seen[:8].numpy(), pushes.numpy())
        for each in (model, AutoModel().load(task, state, "cpu"))
    )
    np.testing.assert_array_equal(before, after)


def test_a_linear_mean_of_format_2_predicts_as_it_did():
    sample = torch.load(Path(__file__).with_name("linear_mean.pt"), weights_only=True)
    loaded = AutoModel().load(task_of(2, angles=["x1"]), sample["state"], "cpu")
    drawn = loaded.drawn(lambda count: sample["normal"][:, :count])
    torch.testing.assert_close(loaded(*sample["point"]), sample["moments"])
    torch.testing.assert_close(drawn.mean(*sample["point"]), sample["drawn"])


def test_the_midpoint_step_is_exact_for_a_stiff_linear_system():
    pushes = np.random.default_rng(0).uniform(-1, 1, 60)
    episode = tensor(lfilter([0, 0.9], [1, -0.05], [*pushes, 0]))[:, None], tensor(pushes)[:, None]
    task = task_of(1)
    data = Transitions.of(task.space, [episode])
    mean = fit_polynomial(task, data, Window(task.space), 0, 3, midway=True)
    assert mean.following(tensor([0.5]), tensor([1.0])).item() == pytest.approx(0.925, abs=1e-4)


def test_a_long_memory_is_found_and_its_bands_hold():
    rng = np.random.default_rng(0)
    u = rng.normal(0, 0.3, 700)
    modes = (0.99, 0.4, 0.05), (0.98, 1.3, -0.1), (0.98, 2.2, 0.1)
    y = sum(lfilter([0, b], [1, -2 * r * np.cos(w), r * r], u) for r, w, b in modes)
    y, task = y + rng.normal(0, 1e-3, 700), task_of(1, limit=2.0)
    dynamics = AutoModel().fit(task, [(tensor(y[:401, None]), tensor(u[:400, None]))])
    starts, model = range(440, 700, 65), FittedModel(task, dynamics)
    mean, sd = np.hstack([model.forecast(y[s - 40 : s], u[s - 40 : s + 64]) for s in starts])
    errors = mean[:, 0] - y[440:]
    assert dynamics.window.changes >= 5 and errors.std() < 1.5e-3
    assert (abs(errors) < 2 * sd[:, 0]).mean() > 0.85 and sd.mean() < 2.5 * errors.std()


def test_a_disturbance_is_an_input_and_is_not_forecast():
    rng = np.random.default_rng(0)
    u, outdoor = rng.uniform(-1, 1, 81), 3 * np.sin(np.arange(81) / 5)
    y = lfilter([0, 1], [1, -0.9], 0.2 * u + 0.05 * outdoor) + rng.normal(0, 1e-3, 81)
    episode = tensor(np.c_[y, outdoor]), tensor(u[:-1, None])
    task = task_of(2, disturbances=["x1"], memory=0, setpoints={"x0": [-1, 1]})
    dynamics = AutoModel().fit(task, [episode])
    mean, variance = dynamics(tensor([0.0, 2.0]), tensor([0.0]))
    assert mean.tolist() == [pytest.approx(0.1, abs=0.003), 2.0] and variance[1] < 1e-20
    told = FittedModel(task, dynamics).forecast([[y[0], outdoor[0]]], u[:30], outdoor[1:31])[0]
    np.testing.assert_allclose(told, np.c_[y, outdoor][1:31], atol=0.01)


def test_the_filters_gain_settles_at_the_riccati_solution():
    a, q, r = 0.9, 0.01, 0.25
    gains = Filter(Window(task_of(1).space), tensor([[a]]), tensor([q]), tensor([r])).gains(60)
    predicted = max(np.roots([1, r - a * a * r - q, -q * r]))
    assert gains[-1].item() == pytest.approx(predicted / (predicted + r))


def test_a_cart_poles_equations_are_in_newtons_and_kilograms():
    plant, pushes = CartPole(), np.random.default_rng(0).uniform(-8, 8, (30, 1)).repeat(4, 0)
    states = [plant.reset(seed=0)[0], *(plant.step(push)[0] for push in pushes)]
    task = task_of(4, limit=10.0, angles=["x2"], velocities={"x0": "x1", "x2": "x3"})
    cart, pole = equations(MechanicsModel().fit(task, [(tensor(states), tensor(pushes))]))
    a, alpha, angle = sympy.Symbol("dx1/dt"), sympy.Symbol("dx3/dt"), sympy.Symbol("x2")
    first, second = ({term: c for c, _, term in each.left} for each in (cart, pole))
    assert str(cart.to_sympy().rhs) == "u0"
    found = first[a], first[alpha * sympy.cos(angle)], second[alpha], second[sympy.sin(angle)]
    assert found == pytest.approx((1.0, -0.125, 0.5 * 0.25 / 3, -0.125 * 9.82), rel=0.05)


@pytest.mark.parametrize("gain", [1.0, 0.6])
def test_earlier_episodes_are_dropped_only_if_the_plant_has_changed(model, gain):
    task, experience = task_of(2, limit=2.0), Experience(torch.device("cpu"))
    (seen, pushes), (later, more) = spring(200), spring(80, seed=1)
    experience.add(seen.numpy(), pushes.numpy(), asked=True)
    assert not experience.drop_outdated(task, AutoModel(), None)
    experience.add(later.numpy(), more.numpy() / gain, asked=True)
    assert experience.drop_outdated(task, AutoModel(), model) == (gain < 1)
    reloaded = Experience.loaded(experience.state_dict(), experience.device)
    assert len(reloaded.evidence(task)[1]) == (1 if gain < 1 else 2)


def test_one_sine_is_pointed_out_and_leaves_the_bands_wide():
    plant, task, rng = ([0, 0.1], [1, -1.8, 0.9]), task_of(1), np.random.default_rng(0)
    u = np.sin(0.13 * np.arange(500))
    y = (lfilter(*plant, u) + rng.normal(0, 0.003, 500))[200:, None]
    log = {"observations": y, "actions": u[200:-1, None]}
    assert "single sine" in read(log, replace(task, start=None)).findings[0]
    dynamics = AutoModel().fit(task, [(tensor(y), tensor(log["actions"]))])
    mean, sd = FittedModel(task, dynamics).forecast([0.0], np.full(30, 0.5))
    assert (abs(mean - lfilter(*plant, np.full(31, 0.5))[1:, None]) < 2 * sd).mean() > 0.85
    log["actions"] = log["actions"] * rng.uniform(0.5, 1, (299, 1))
    assert not any("sine" in finding for finding in read(log, task).findings)


def test_bands_widen_after_readings_that_lean_to_one_side(model):
    logs = [[part.numpy() for part in spring(56, seed)] for seed in (1, 2, 3)]
    usual, loaded = (
        np.mean([FittedModel(task_of(2), model).forecast(x[:31], u + load)[1] for x, u in logs], 0)
        for load in (0, 0.1)
    )
    assert (loaded[-1] > 1.5 * usual[-1]).all()


@pytest.mark.parametrize("steps", [1, 3, 22])
@pytest.mark.parametrize("settings", [{}, {"memory": 2, "delay": 1}, {"setpoints": {"x0": [0, 1]}}])
def test_scant_exact_or_constant_data_give_finite_forecasts(steps, settings):
    pushes = np.random.default_rng(0).uniform(-1, 1, steps + 1)
    seen = np.c_[lfilter([0, 0.1], [1, -0.9], pushes), np.full(steps + 1, 1e6)]
    task = task_of(2, **settings)
    dynamics = AutoModel().fit(task, [(tensor(seen), tensor(pushes[:-1, None]))] * 2)
    mean, sd = FittedModel(task, dynamics).forecast(seen, np.append(pushes, [1, 1]))
    assert np.isfinite(sd).all() and mean[:, 1] == pytest.approx(1e6)


def test_an_actuators_curve_does_not_turn_round_beyond_the_data():
    valves = np.random.default_rng(0).uniform(0.2, 0.8, 200)
    levels = np.r_[0, lfilter([0.1], [1, -0.8], np.exp(3 * valves))]
    found = AutoModel().fit(
        task_of(1, setpoints={"x0": [0, 3]}), [(tensor(levels)[:, None], tensor(valves)[:, None])]
    )
    states = tensor([[2.0] + [0.0] * (len(found.window.space.states) - 1)] * 2)
    shut, least = found.pruned().mean(states, tensor([[-1.0], [0.2]]))[:, 0]
    assert shut < least


def test_the_bands_of_a_finely_sampled_plant_are_near_its_errors():
    rng = np.random.default_rng(0)
    u = lfilter(*butter(6, 0.2), rng.normal(0, 1, 500))
    y = lfilter(*butter(6, 0.12), [0, *u[:-1]]) + rng.normal(0, 1e-7, 500)
    task = task_of(1, limit=2.0)
    fits = Fits(task, [(tensor(y[:301, None]), tensor(u[:300, None]))])
    dynamics = fits.calibrated(Structure("polynomial", Window(task.space, 8, 8), with_gp=False))
    model, starts = FittedModel(task, dynamics), range(340, 500, 10)
    mean, sd = np.hstack([model.forecast(y[s - 40 : s], u[s - 40 : s]) for s in starts])[..., 0]
    assert sd.mean() < 2.5 * (mean - y[starts]).std()
