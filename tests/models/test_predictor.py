import gpytorch
import numpy as np
import pytest
import scipy.linalg
import torch
from scipy.spatial.distance import cdist

from nuqups.models import predictor
from nuqups.models.exact_gp import GaussianProcess
from nuqups.models.predictor import freeze
from tests.systems import task_of, tensor, transitions

QUERIES = tensor(np.random.default_rng(9).uniform(-1.2, 1.2, (50, 3)))


def wavy(states, actions):
    x, y = states.T
    return torch.stack([(3 * x).sin() + actions[:, 0], x * y], -1)


def fitted(count):
    data = transitions(wavy, count, 2, noise=0.05)
    inputs, rows = torch.cat([data.states, data.actions], -1), data.representative(task_of(2).space)
    model = GaussianProcess(inputs[rows], data.changes[rows]).fit()
    return model, freeze(model, inputs, data.changes), inputs, data.changes


@pytest.mark.parametrize("count", [1, 30, 120])
def test_it_equals_the_models_posterior(count, monkeypatch):
    monkeypatch.setattr(predictor, "CPU_CHUNK", 1000)
    model, frozen, _, _ = fitted(count)
    mean, variance = frozen(QUERIES)
    posterior = model.posterior(QUERIES)
    torch.testing.assert_close(mean, posterior.mean.T, atol=1e-8, rtol=0)
    torch.testing.assert_close(variance, posterior.variance.T, atol=1e-8, rtol=0)
    assert torch.equal(frozen.mean(QUERIES), mean)


@pytest.mark.parametrize("noise", [0.0, 1e-3, 0.05])
def test_pruning_changes_little_near_the_data_or_far_from_it(noise):
    data = transitions(lambda x, u: x.sin() + u, 250, 2, noise=noise)
    inputs = torch.cat([data.states, data.actions], -1)
    exact = freeze(GaussianProcess(inputs, data.changes).fit(), inputs, data.changes)
    pruned, points = exact.pruned(), torch.cat([inputs, QUERIES, 3 * QUERIES, 10 * QUERIES])
    (mean, variance), (near, near_variance) = exact(points), pruned(points)
    assert pruned.centres.shape[1] < 125
    assert ((near - mean).abs() < 0.1 * (variance + exact.noise).sqrt()).all()
    assert ((near_variance - variance).abs() < 0.03 * (variance + exact.noise)).all()


def test_its_slopes_are_the_finite_differences():
    _, frozen, _, _ = fitted(30)
    points = QUERIES[:4].clone().requires_grad_()
    assert torch.autograd.gradcheck(frozen, points) and torch.autograd.gradcheck(
        frozen.mean, points
    )


@pytest.mark.parametrize("count", [800, 801, 4097])
def test_inducing_points_match_a_plain_cholesky_solve(count):
    _, frozen, inputs, targets = fitted(count)
    mean, variance = (values.numpy() for values in frozen(QUERIES))
    for output, (scale, signal) in enumerate(
        zip(frozen.lengthscales, frozen.signal.numpy(), strict=True)
    ):
        x, z = (inputs / scale).numpy(), (QUERIES / scale).numpy()
        gram, cross = (signal * np.exp(-0.5 * cdist(x, b, "sqeuclidean")) for b in (x, z))
        gram[np.diag_indices(count)] += frozen.noise[output].item()
        solved = scipy.linalg.cho_solve(scipy.linalg.cho_factor(gram), cross)
        exact_variance = signal - (cross * solved).sum(0)
        error = abs(mean[:, output] - targets[:, output].numpy() @ solved)
        assert (error < 0.5 * np.sqrt(exact_variance)).all()
        slack = 0.01 * frozen.noise[output].item()
        np.testing.assert_allclose(variance[:, output], exact_variance, rtol=0.1, atol=slack)


def test_the_processs_solver_settings_change_nothing():
    """Importing BoTorch changes these two, for the whole process."""
    results = []
    for fast, size in [(True, 5), (False, 4096)]:
        settings = gpytorch.settings
        with settings.fast_computations(fast, fast, fast), settings.max_cholesky_size(size):
            results.append(fitted(60)[1](QUERIES))
    torch.testing.assert_close(*results, atol=0, rtol=0)
