import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from scipy.stats import multivariate_normal

from gibo.local import LocalModel
from gibo.model import JITTER, Freedom, fit
from gibo.scales import Scales
from gibo.steps import cautious_gain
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


def test_the_cautious_gain_agrees_with_a_plain_posterior_and_with_autograd():
    generator = torch.Generator().manual_seed(0)
    points = torch.randn(14, 2, dtype=torch.float64, generator=generator)
    values = points.sum(-1).sin().where(points[:, 0] < 0.8, torch.nan)
    model = LocalModel(points, values, Scales(2).fitted)
    x = (0.7 * points[:6]).requires_grad_()
    value, gradient = cautious_gain(model, 1.3)(x)
    torch.testing.assert_close(gradient, torch.autograd.grad(value.sum(), x)[0])

    model.risk.gp, gp = None, model.gp
    everything = torch.cat([x[:1].detach(), 0 * points[:1], gp.points])
    prior = (-0.5 * torch.cdist(everything, everything) ** 2).exp()
    solved = prior[:2, 2:] @ (prior[2:, 2:] + gp.noise.diag()).inverse()
    difference = points.new_tensor([1, -1])
    variance = difference @ (prior[:2, :2] - solved @ prior[2:, :2]) @ difference
    expected = difference @ solved @ gp.values - 1.3 * variance.sqrt()
    torch.testing.assert_close(cautious_gain(model, 1.3)(x[:1])[0][0, 0], expected)
