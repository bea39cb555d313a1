import io

import numpy as np
import pytest
import torch

from nuqups.errors import InputError
from nuqups.models.auto import AutoModel
from nuqups.models.mechanics.dictionary import PLANAR, Dictionary
from nuqups.models.mechanics.lagrangian import Lagrangian
from nuqups.models.mechanics.model import MechanicsModel
from nuqups.models.noise import Spectrum
from nuqups_envs.pendubot import Pendubot
from tests.systems import task_of, tensor

ANGLE = {"angles": ["x0"], "velocities": {"x0": "x1"}}


def pendulum(steps, delay=0, noise=(0.0, 0.0), feedback=0.0, dt=0.03, seed=0, substeps=100):
    """Hanging at π, and pushed at random."""
    rng, state = np.random.default_rng(seed), np.array([np.pi, 0.0])
    seen, actions = [], [0.0] * delay
    for step in range(steps + 1):
        seen.append(state + noise * rng.normal(size=2))
        push = 0.6 * np.sign(np.sin(step / 9)) + (0 if feedback else 0.4 * rng.uniform(-1, 1))
        actions.append(np.clip(push - feedback * seen[-1][1], -1, 1))
        for _ in range(substeps):
            state[1] += dt / substeps * (12 * np.sin(state[0]) + 5 * actions[step] - 0.2 * state[1])
            state[0] += dt / substeps * state[1]
    return tensor(seen), tensor(actions[delay:-1])[:, None]


@pytest.mark.parametrize("family", ["general", *PLANAR])
@pytest.mark.parametrize("is_angle", [(True,), (False, True), (True, True, False), (True,) * 4])
def test_the_dictionary_obeys_lagranges_equations(is_angle, family):
    rng, size = np.random.default_rng(0), len(is_angle)
    dictionary = Dictionary(is_angle, tuple(rng.uniform(0.3, 1, size)), pushes=1, family=family)
    terms = [term for term in dictionary.terms if term.kind in ("mass", "potential")]
    weights = 0.01 * rng.normal(size=len(terms))
    weights += [t.kind == "mass" and t.row == t.column and not t.function for t in terms]
    forces = torch.zeros(size, dictionary.factors, len(dictionary.basis), dtype=torch.float64)
    for term, weight in zip(terms, weights, strict=True):
        for place, value in dictionary.forces(term).items():
            forces[place] += weight * value

    def lagrangian(motion):
        q, v, total = motion[:size] * tensor(dictionary.units), motion[size:], 0
        for (kind, i, j, index), weight in zip(terms, weights, strict=True):
            k, sine, powers = dictionary.basis[index]
            value = (torch.sin if sine else torch.cos)(q @ tensor(k)) * q[list(powers)].prod()
            energy = -1 if kind == "potential" else v[i] * v[j] / (2 if i == j else 1)
            total = total + weight * value * energy
        return total

    motion = tensor(rng.normal(size=2 * size))
    slope = torch.autograd.functional.jacobian(lagrangian, motion)[:size]
    mixed, mass = torch.autograd.functional.hessian(lagrangian, motion)[size:].chunk(2, 1)
    forms = tensor(dictionary.affine_forms(range(len(dictionary.basis))))
    system = Lagrangian(forms, forces, tensor([[1.0]] * size), substeps=1)
    found = system.stage(motion[:, None], tensor([[0.0]])).acceleration[:, 0]
    torch.testing.assert_close(found, torch.linalg.solve(mass, slope - mixed @ motion[size:]))


def test_swings_near_the_bottom_tell_what_happens_at_the_top():
    observations, actions = pendulum(80, noise=(1e-3, 1e-2))
    assert (observations[:, 0] - np.pi).abs().max() < 2
    model = AutoModel().fit(task_of(2, **ANGLE), [(observations, actions)])
    mean, variance = model(tensor([0.2, 0.0]), tensor([0.5]))
    truth = 0.03 * (12 * np.sin(0.2) + 2.5)
    assert model.summary == "mechanics" and mean[1] == pytest.approx(truth, rel=0.1)
    assert abs(mean[1] - truth) < 3 * variance[1].sqrt()


def test_feedback_on_a_noisy_sensor_is_not_taken_for_the_actions_effect():
    episode = pendulum(400, noise=(1e-3, 0.3), feedback=0.4)
    model = MechanicsModel().fit(task_of(2, **ANGLE), [episode])
    assert model.window.plain
    assert model.mean(tensor([np.pi, 0]), tensor([1.0]))[1] == pytest.approx(0.15, rel=0.3)


@pytest.mark.parametrize("delay", [0, 1, 3])
@pytest.mark.parametrize("encoder", [False, True])
def test_the_delay_is_found_with_and_without_velocities(delay, encoder):
    observations, actions = pendulum(120, delay, noise=(2e-4, 1e-2))
    task = task_of(1, angles=["x0"], positions=["x0"]) if encoder else task_of(2, **ANGLE)
    model = MechanicsModel().fit(task, [(observations[:, : 2 - encoder], actions)])
    assert model.prior.delay == delay and model.window.actions == delay + encoder


def test_drawn_models_differ_as_the_variance_says_and_a_stored_one_is_the_same():
    task, rng = task_of(2, **ANGLE), np.random.default_rng(0)
    model, stored = MechanicsModel().fit(task, [pendulum(40, noise=(1e-2, 0.05))]), io.BytesIO()
    point = tensor([[0.5, 1.0]] * 4000), tensor([[0.3]] * 4000)
    drawn = model.drawn(lambda count: tensor(rng.normal(size=(4000, count))))
    expected = model.prior(*point)[1][0]
    torch.testing.assert_close(drawn.mean(*point).var(0), expected, rtol=0.1, atol=0)
    torch.save(model.state_dict(), stored)
    state = torch.load(io.BytesIO(stored.getvalue()), weights_only=True)
    torch.testing.assert_close(MechanicsModel().load(task, state, "cpu")(*point), model(*point))


def test_a_task_without_coordinates_is_refused():
    with pytest.raises(InputError, match=r"task\.velocities"):
        MechanicsModel().check(task_of(2))


@pytest.mark.parametrize("order", [1, 2])
def test_the_spectrum_finds_the_sensors_noise(order):
    rng = np.random.default_rng(0)
    errors = np.diff(0.1 * rng.normal(size=600 + order), order) + 0.02 * rng.normal(size=600)
    spectrum = Spectrum([150] * 4, order, torch.device("cpu"))
    cleaned, variance = spectrum.without_sensor(tensor(errors)[:, None])
    assert variance.sqrt().item() == pytest.approx(0.1, rel=0.12) and cleaned.std() < 0.04


def heater(steps, hidden, seed):
    """With `hidden`, the reading lags behind a core that is not measured."""
    rng, core, reading = np.random.default_rng(seed), 0.0, 0.0
    actions, seen = np.repeat(rng.uniform(-1, 1, steps // 4), 4), []
    for power in [0.0, 0.0, *actions[:-1]] if hidden else [*actions, 0.0]:
        seen.append(reading + 0.002 * rng.normal())
        core += 0.08 * (power - core - (0 if hidden else 8 * core**3))
        reading = reading + 0.25 * (core - reading) if hidden else core
    return tensor(seen)[:, None], tensor(actions)[:, None]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("hidden", [False, True])
def test_memory_is_chosen_only_where_a_state_is_hidden(hidden, seed):
    model = AutoModel().fit(task_of(1), [heater(120, hidden, seed)])
    assert ("memory" in model.summary) == hidden
    assert not hidden or model.prior.delay == 2


def test_one_knock_against_an_end_stop_spoils_neither_the_fit_nor_the_noise():
    observations, actions = pendulum(40, noise=(1e-4, 1e-3))
    observations[-1, 1] -= 30
    model = MechanicsModel().fit(task_of(2, **ANGLE), [(observations, actions)])
    mean, variance = model(tensor([np.pi, 0]), tensor([1.0]))
    assert mean[1] == pytest.approx(0.15, rel=0.03) and variance[1].sqrt() < 0.01


def test_a_velocity_beside_unmeasured_ones_is_learned_from_a_short_episode():
    task = task_of(3, positions=["x0"], velocities={"x1": "x2"})
    actions = tensor(np.random.default_rng(0).uniform(-1, 1, (18, 1)))
    speeds = torch.cat([tensor([[0.0]]), 0.1 * actions.cumsum(0)])
    places = 0.1 * speeds.cumsum(0)
    states = torch.cat([2 * places, places, speeds], -1)
    dynamics = AutoModel().fit(task, [(states, actions)])
    predicted = dynamics.mean(dynamics.window.along(states, actions)[:-1], actions)
    assert (predicted - states[1:])[1:, 2].abs().max() < 0.005


def test_a_quick_state_that_is_no_coordinate_is_not_taken_for_sensor_noise():
    states, actions = pendulum(80)
    actions = actions + tensor(np.random.default_rng(1).uniform(-0.1, 0.1, actions.shape))
    currents = [0.0]
    for action in actions[:, 0].tolist():
        currents.append(0.4 * currents[-1] + 0.6 * action)
    states = torch.cat([states, tensor(currents)[:, None]], -1)
    dynamics = MechanicsModel().fit(task_of(3, **ANGLE), [(states, actions)])
    missed = dynamics.pruned().mean(states[:-1], actions) - states[1:]
    assert missed[:, 2].norm() < 0.02 * states[:, 2].diff().norm()
    assert dynamics.sensor_sd[2] < 0.005


def test_two_links_from_one_episode_get_the_planar_terms_and_are_right_when_upright():
    plant, rng = Pendubot(), np.random.default_rng(0)
    actions = rng.uniform(-2.5, 2.5, (15, 1)).repeat(5, 0)
    states = [plant.reset(seed=0)[0], *(plant.step(action)[0] for action in actions)]
    task = task_of(4, limit=4.0, angles=["x0", "x2"], velocities={"x0": "x1", "x2": "x3"})
    model = MechanicsModel().fit(task, [(tensor(np.array(states)), tensor(actions))])
    plant.reset(options={"state": (near_top := [0.1, 0.5, -0.2, -0.5])})
    change = tensor(plant.step(np.ones(1))[-1]["state"]) - tensor(near_top)
    missed = model.mean(tensor(near_top), tensor([1.0])) - tensor(near_top) - change
    assert model.prior.family == "relative" and missed.norm() < 0.05 * change.norm()


def test_the_positions_of_a_simulator_that_takes_euler_steps_are_predicted():
    states, actions = pendulum(80, dt=0.05, substeps=1)
    model = MechanicsModel().fit(task_of(2, **ANGLE), [(states, actions)])
    missed = model.prior.change(states[:-1], actions) - states.diff(dim=0)
    assert missed[:, 0].norm() < 0.01 * states[:, 0].diff().norm()


@pytest.mark.parametrize(("dt", "order"), [(0.004, 2), (0.15, 4)])
def test_the_searchs_cheaper_model_agrees_with_the_plant(dt, order):
    states, actions = pendulum(200, noise=(dt * 1e-3, dt * 1e-2), dt=dt)
    model = MechanicsModel().fit(task_of(2, **ANGLE), [(states, actions)])
    truth = pendulum(200, dt=dt)[0]
    missed = model.pruned().mean(truth[:-1], actions) - truth[1:]
    assert model.prior.system.order == order
    assert (missed.norm(dim=0) < 0.02 * truth.diff(dim=0).norm(dim=0)).all()


def test_drawn_linear_means_differ_as_their_variance_says():
    model, rng = AutoModel().fit(task_of(1), [heater(120, True, 0)]), np.random.default_rng(0)
    states = tensor(rng.normal(size=(2, 1, len(model.window.space.states)))).repeat(1, 4000, 1)
    drawn = model.prior.drawn(lambda count: tensor(rng.normal(size=(4000, count))))
    changes, (mean, variance) = (
        f(states, states[..., :1]) for f in (drawn.change, model.prior.__call__)
    )
    torch.testing.assert_close(changes.var(1), variance[:, 0], rtol=0.1, atol=0)
    assert ((changes.mean(1) - mean[:, 0]).abs() < 0.1 * variance[:, 0].sqrt()).all()
