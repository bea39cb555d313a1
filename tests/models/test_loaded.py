import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from gpytorch import constraints, kernels, priors

import nuqups
from nuqups.models.fitted import FittedModel
from nuqups.models.traced import from_trace, trace_dynamics
from nuqups.runs.journal import Journal
from tests.systems import task_of, tensor

QUICK = {"task": "mountain_car", "policy": "linear", "episodes": 2, "eval_episodes": 0}
START, PUSHES = [[-0.5, 0.0]], np.ones((6, 1))
TASK = task_of(2)


class Drift(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.rate = torch.nn.Parameter(torch.tensor(0.1))

    def forward(self, state, action):
        following = state.clone()
        following[:, 0] += self.rate * state[:, 1]
        return following


class Leaky(nuqups.Dynamics):
    sensor_sd = torch.full((2,), 0.2, dtype=torch.float64)

    def __call__(self, state, action):
        return 0.9 * state + action, torch.full_like(state, 0.01)


def train(folder, **settings):
    quick = {"search": nuqups.Search(0.1), "rule": nuqups.Particles(16)}
    return nuqups.train(run_dir=folder, quiet=True, **QUICK | quick | settings).run_dir


def fitted(model):
    rng, states = np.random.default_rng(0), [np.zeros(2)]
    actions = rng.uniform(-1, 1, (30, 1))
    for (push,) in actions:
        x, v = states[-1]
        states.append(np.array([x + 0.3 * v, v + 0.3 * (push - np.sin(x))]))
    return model.fit(TASK, [(tensor(np.array(states)), tensor(actions))])


def test_a_forecast_of_a_linear_system_is_its_closed_form():
    mean, sd = FittedModel(TASK, Leaky()).forecast([[9, 9], [1, 2]], [9, 1, 0, 0])
    decay = 0.9 ** np.arange(1, 4)[:, None]
    np.testing.assert_allclose(mean, decay * [1, 2] + decay / 0.9, atol=1e-9)
    variance = 0.04 * decay**2 + 0.01 * (1 - decay**2) / (1 - 0.81) + 0.04
    np.testing.assert_allclose(sd, np.sqrt(variance).repeat(2, 1), rtol=0.1)


def test_a_forecast_has_the_columns_of_the_observations():
    names = {"observations": ["c", "junk", "s", "w"], "actions": ["u"], "low": [-1], "high": [1]}
    task = nuqups.make_task(**names, horizon=5, sine_cosine={"t": ["s", "c"]}, ignore=["junk"])
    [mean], _ = FittedModel(task, Leaky()).forecast([[0, 7, 1, 2]], [0])
    turned = 0.9 * np.pi / 2
    np.testing.assert_allclose(mean, [np.cos(turned), np.nan, np.sin(turned), 1.8], atol=0.06)


@pytest.mark.parametrize(
    ("observations", "actions"), [([[0, 0]] * 3, [0, 0]), ([[0, 0, 0]], [0]), ([[0, np.nan]], [0])]
)
def test_a_bad_history_is_refused(observations, actions):
    with pytest.raises(nuqups.InputError, match="observation"):
        FittedModel(TASK, Leaky()).forecast(observations, actions)


@pytest.mark.parametrize(
    "model",
    [
        nuqups.GPModel(prior=lambda x, u: x + 0.1 * u),
        nuqups.GPModel(kernels.RBFKernel()),
        nuqups.GPModel(kernels.MaternKernel(0.5, ard_num_dims=3), Drift()),
        nuqups.GPModel(kernels.PeriodicKernel(active_dims=[0]) + kernels.LinearKernel()),
    ],
)
def test_a_trace_and_its_gpytorch_model_predict_as_the_fit_does(model):
    dynamics = fitted(model)
    traced = from_trace(TASK.space, trace_dynamics(TASK.space, dynamics))
    state, action = tensor(np.random.default_rng(1).uniform(-1, 1, (4, 5, 3))).split([2, 1], -1)
    torch.testing.assert_close(traced(state, action), dynamics(state, action), atol=1e-6, rtol=0)
    inputs = dynamics.inputs(state, action)
    mean, variance = dynamics.gp(inputs)
    for version in (dynamics, traced):
        posterior = FittedModel(TASK, version).gp.posterior(inputs)
        torch.testing.assert_close(posterior.mean.T, mean, atol=2e-3, rtol=0)
        torch.testing.assert_close(posterior.variance.T, variance, atol=2e-3, rtol=0.02)


def test_each_episodes_model_is_the_one_that_the_run_had(tmp_path):
    short, long = train(tmp_path / "short", episodes=1), train(tmp_path / "long")
    early, late = (nuqups.load_model(long, n).forecast(START, PUSHES)[0] for n in (1, None))
    assert (early == nuqups.load_model(short).forecast(START, PUSHES)[0]).all()
    assert (early != late).any()
    episode = Journal(long).episode(2)
    mean, _ = nuqups.load_model(long).forecast(episode.observations[:3], episode.actions[:6])
    np.testing.assert_allclose(mean, episode.observations[3:7], atol=0.1)


def test_a_run_of_objects_opens_in_a_fresh_process_without_them(tmp_path):
    model = nuqups.GPModel(kernels.MaternKernel(ard_num_dims=3), Drift())
    policy = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.Tanh(), torch.nn.Linear(3, 1))
    folder = train(tmp_path / "run", model=model, policy=policy, episodes=1)
    code = f"""import nuqups
print(*nuqups.load_model('run').forecast({START}, {PUSHES.tolist()})[0][-1])
print(*nuqups.load_policy('run')({START})[0])"""
    fresh = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path).split()
    own = nuqups.load_model(folder, model=model)
    assert isinstance(own.gp.kernel.kernels[0].base_kernel, kernels.MaternKernel)
    expected = [*own.forecast(START, PUSHES)[0][-1], *nuqups.load_policy(folder)(START)[0]]
    assert list(map(float, fresh)) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("traceable", [True, False])
def test_plots_use_the_runs_own_model_or_say_that_they_need_it(traceable, tmp_path, capsys):
    class Opaque(Leaky):
        def __call__(self, state, action):
            return super().__call__(state if state.sum() < 1e99 else 0 * state, action)

    class Known(nuqups.Model):
        def fit(self, task, episodes):
            return Leaky() if traceable else Opaque()

    folder, given = train(tmp_path / "run", model=Known()), {}
    if not traceable:
        with pytest.raises(nuqups.InputError, match=r"cannot be traced: it branches.*model="):
            nuqups.load_model(folder)
        assert "success" not in [path.stem for path in nuqups.plot(folder)]
        assert "no success.png" in capsys.readouterr().err
        given = {"model": Known()}
    assert {"calibration", "success"} <= {path.stem for path in nuqups.plot(folder, **given)}
    [mean], _ = nuqups.load_model(folder, **given).forecast([[1, 2]], [1])
    assert mean == pytest.approx([1.9, 2.8])


def test_a_new_target_is_learned_on_the_runs_own_model(tmp_path):
    model = nuqups.GPModel(prior=Drift())
    settings = {"task": "mountain_car", "policy": "linear", "agent": "particles", "episodes": 1}
    old = nuqups.train(
        "agent.effort=0.1", model=model, run_dir=tmp_path / "old", **settings
    ).run_dir
    with pytest.raises(nuqups.InputError, match="model="):
        nuqups.retarget(old, tmp_path / "new", target={"position": 0.3})
    new = nuqups.retarget(old, tmp_path / "new", target={"position": 0.3}, model=model).run_dir
    before, after = (nuqups.load_model(folder).forecast(START, PUSHES) for folder in (old, new))
    np.testing.assert_allclose(after, before)


def test_a_folder_of_format_1_gives_its_model(tmp_path):
    sample = Path(__file__).parents[1] / "cli" / "samples" / "1" / "model_based"
    folder = shutil.copytree(sample, tmp_path / "run")
    episode, model = Journal(folder).episode(1), nuqups.load_model(folder, 1)
    mean, _ = model.forecast(episode.observations[:1], episode.actions[:2])
    np.testing.assert_allclose(mean, episode.observations[1:3], atol=0.1)
    assert len(model.gp.train_inputs[0]) == len(episode.actions)


def test_a_kernel_that_draws_its_features_when_first_called_reloads():
    dynamics = fitted(nuqups.GPModel(kernels.RFFKernel(8)))
    loaded = nuqups.GPModel(kernels.RFFKernel(8)).load(TASK, dynamics.state_dict(), "cpu")
    point = tensor([[0.1, 0.2]]), tensor([[0.5]])
    torch.testing.assert_close(loaded(*point), dynamics(*point))


def test_a_uniform_prior_needs_its_interval():
    prior, inside = priors.UniformPrior(1.0, 3.0), constraints.Interval(1.0, 3.0)
    with pytest.raises(nuqups.InputError, match=r"lengthscale_constraint=.*Interval\(1, 3\)"):
        nuqups.GPModel(kernels.RBFKernel(lengthscale_prior=prior)).check(TASK)
    for given in ({}, {"lengthscale_prior": prior}):
        model = nuqups.GPModel(kernels.RBFKernel(lengthscale_constraint=inside, **given))
        model.check(TASK)
        assert 1 <= fitted(model).gp.kernel.kernels[0].base_kernel.lengthscale <= 3
