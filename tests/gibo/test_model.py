import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from scipy.stats import multivariate_normal, norm

from gibo.adaptive.constraints import Constraints
from gibo.models.fitting import JITTER, Freedom, fit
from gibo.models.kernels import multiscale, rbf
from gibo.models.selection import likeliest
from gibo.models.unit_gp import UnitGP
from gibo.synthetic import SyntheticFunction, typical_lengthscale


def test_the_fit_finds_the_maximum_that_scipy_finds():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (40, 2))
    y = 3 + np.sin(4 * x[:, 0]) + x[:, 1] + 0.1 * rng.standard_normal(40)

    def loss(h):
        distances = (((x[:, None] - x) / np.exp(h[3:])) ** 2).sum(-1)
        gram = np.exp(2 * h[1]) * (np.exp(-0.5 * distances) + JITTER * np.eye(40))
        gram += np.exp(2 * h[2]) * np.eye(40)
        return (h**2).sum() / 8 - multivariate_normal(np.full(40, h[0]), gram).logpdf(y)

    start = torch.zeros(5, dtype=torch.float64)
    freedom = Freedom(
        0.3 * (start + 1).diag(), start - 20, start + 20, lambda h: (h**2).sum() / 8, 60
    )
    found = fit(torch.tensor(x), torch.tensor(y), start, freedom)
    expected = minimize(loss, np.zeros(5), bounds=[(-4, 4)] * 5)
    assert loss(found.numpy()) == pytest.approx(expected.fun, abs=0.05)


def test_typical_lengthscales_are_the_papers():
    found = [typical_lengthscale(d) for d in (4, 8, 16, 36)]
    assert found == pytest.approx([0.292, 0.418, 0.595, 0.896], abs=1e-3)


def test_generated_functions_have_the_priors_variance_and_a_summit():
    function = SyntheticFunction.draw(30, seed=0)
    assert np.std([function(point) for point in function.points]) == pytest.approx(1, abs=0.15)
    assert function.local_maximum > function(np.full(30, 0.5))
    assert SyntheticFunction.draw(30, seed=0).local_maximum == function.local_maximum


def normal(*shape, seed=0):
    return torch.randn(*shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


def mixture(a, b):
    squares = (a[:, None] - b).square().sum(-1)
    return sum(8.0**i * (-0.5 * squares / 16**i).exp() for i in range(3)) / 73


@pytest.mark.parametrize("change", [False, True])
def test_predictions_agree_with_a_plain_posterior_and_with_autograd(change):
    points, values, x = normal(14, 3), normal(14, seed=1), normal(5, 3, seed=2).requires_grad_()
    gp = UnitGP(points, values, 0 * values + 0.01, multiscale(8.0), bowl=0.7)
    inverse = (mixture(points, points) + 0.01 * torch.eye(14, dtype=torch.float64)).inverse()

    def plain(x):
        pair, signs = torch.stack([x, 0 * x]), x.new_tensor([1, -change])
        cross = signs @ mixture(pair, points)
        mean = cross @ inverse @ (values - 0.7 * points.square().sum(-1)) + 0.7 * x @ x
        return mean, (signs @ mixture(pair, pair) @ signs - cross @ inverse @ cross).sqrt()

    mean, sd = map(torch.stack, zip(*map(plain, x), strict=True))
    slopes = [torch.autograd.grad(part.sum(), x, retain_graph=True)[0] for part in (mean, sd)]
    expected = (mean[:, None], sd[:, None], *slopes)
    torch.testing.assert_close(tuple(gp.predict(x, change=change)), expected)
    hessian = torch.autograd.functional.hessian(lambda x: plain(x)[0], 0 * points[0])
    assert change or torch.allclose(gp.hessian_mean(), hessian)


def test_a_bowl_is_recovered_exactly():
    points = normal(9, 4)
    values = 5 - 3 * points.square().sum(-1)
    gp, level, amplitude = UnitGP(points, values, 0 * values + 1e-6, rbf).standardised(bowl=True)
    assert (level, amplitude * gp.bowl) == pytest.approx((5, -3))


@pytest.mark.parametrize("sd", [0.0, 0.1])
def test_the_evidence_finds_the_noise(sd):
    points = normal(40, 2)
    model = likeliest(points, points[:, 0].sin() + sd * normal(40, seed=1), noise_free=False)
    assert model.amplitude * model.noise**0.5 == pytest.approx(sd, abs=0.03)


def test_the_chance_of_keeping_two_limits_agrees_with_scipy_and_autograd():
    points, x = normal(10, 2), normal(6, 2, seed=1).requires_grad_()
    models = [likeliest(points, column.sin() - 0.3, noise_free=False) for column in points.T]
    value, gradient = Constraints(models).log_chance(x)
    posteriors = [model.posterior(x.detach()) for model in models]
    expected = sum(norm.logcdf(0, p.mean, p.variance.sqrt()) for p in posteriors)
    np.testing.assert_allclose(value.detach(), expected, rtol=1e-5, atol=1e-9)
    torch.testing.assert_close(gradient, torch.autograd.grad(value.sum(), x)[0])
