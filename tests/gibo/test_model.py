import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from scipy.stats import multivariate_normal, norm

from gibo.adaptive.constraints import Constraints
from gibo.coordinates import Coordinates
from gibo.frame import Frame
from gibo.models.botorch_model import single_task_gp
from gibo.models.fitting import JITTER, Freedom, fit
from gibo.models.kernels import rbf
from gibo.models.local_gp import LocalGP
from gibo.models.selection import Candidates, drawn
from gibo.models.unit_gp import UnitGP
from gibo.parameters import Parameters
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


def gaussian(a, b):
    return (-0.5 * (a[:, None] - b).square().sum(-1)).exp()


@pytest.mark.parametrize("change", [False, True])
def test_predictions_agree_with_a_plain_posterior_and_with_autograd(change):
    points, values, x = normal(14, 3), normal(14, seed=1), normal(5, 3, seed=2).requires_grad_()
    support, heights = normal(6, 3, seed=3), normal(6, seed=4)
    gp = LocalGP(UnitGP(points, values, 0 * values + 0.01), 0.01).with_trend(support, heights).gp
    inverse = (gaussian(points, points) + 0.01 * torch.eye(14, dtype=torch.float64)).inverse()
    trend = (gaussian(support, support) + (0 * heights + 1e-8).diag()).inverse() @ heights

    def plain(x):
        pair, signs = torch.stack([x, 0 * x]), x.new_tensor([1, -change])
        cross = signs @ gaussian(pair, points)
        mean = cross @ inverse @ values + signs @ gaussian(pair, support) @ trend
        return mean, (signs @ gaussian(pair, pair) @ signs - cross @ inverse @ cross).sqrt()

    mean, sd = map(torch.stack, zip(*map(plain, x), strict=True))
    slopes = [torch.autograd.grad(part.sum(), x, retain_graph=True)[0] for part in (mean, sd)]
    expected = (mean[:, None], sd[:, None], *slopes)
    torch.testing.assert_close(tuple(gp.predict(x, change=change)), expected)
    hessian = torch.autograd.functional.hessian(lambda x: plain(x)[0], 0 * points[0])
    assert change or torch.allclose(gp.hessian_mean(), hessian)


def test_the_slope_of_the_evidence_agrees_with_autograd():
    points, values = normal(12, 3), normal(12, seed=1)
    change, noise = normal(3, 3).mul(0).requires_grad_(), 0 * values + 0.1
    moved = points @ (-(change + change.T) / 2).matrix_exp()
    prior = torch.distributions.MultivariateNormal(
        0 * values, gaussian(moved, moved) + noise.diag()
    )
    [expected] = torch.autograd.grad(prior.log_prob(values), change)
    torch.testing.assert_close(UnitGP(points, values, noise).evidence_slope(), expected)


def test_the_evidence_agrees_with_a_search_over_the_amplitude():
    """The level has a vague prior, and the amplitude's guess of 1 adds 1 to the squares."""
    points, values = normal(9, 2), normal(9, seed=1)
    slopes, noises = values.new_tensor([[0.5], [2]]), values.new_tensor([[0.01, 0.3]] * 2)
    found = Candidates(slopes, noises, rbf).log_evidence(points, values[None]).flatten()

    def evidence(slope, noise):
        gram = gaussian(slope * points, slope * points).numpy() + noise * np.eye(9)
        return max(
            multivariate_normal.logpdf(values, cov=v * (gram + 1e5)) - 0.5 / v
            for v in np.geomspace(0.1, 100, 150)
        )

    expected = np.array([evidence(slope, noise) for slope in (0.5, 2) for noise in (0.01, 0.3)])
    np.testing.assert_allclose(found - found[0], expected - expected[0], atol=0.01)


@pytest.mark.parametrize("sd", [0.0, 0.1])
def test_the_evidence_finds_the_noise(sd):
    points = normal(40, 2)
    values = points[:, 0].sin() + sd * normal(40, seed=1)
    model = drawn(2, 48, exact=False).likeliest(points, values)
    assert model.amplitude * model.noise**0.5 == pytest.approx(sd, abs=0.03)


def test_the_chance_of_keeping_two_limits_agrees_with_scipy_and_autograd():
    points, x = normal(10, 2), normal(6, 2, seed=1).requires_grad_()
    candidates = drawn(2, 48, exact=False)
    models = [candidates.likeliest(points, column.sin() - 0.3) for column in points.T]
    value, gradient = Constraints(models).log_chance(x)
    coordinates = Coordinates(Parameters([0, 0], None), None, None, guess_logs=False, plain=True)
    frame = Frame(0 * points[0], 0 * points[0] + 1)
    with torch.no_grad():
        posteriors = [single_task_gp(m, frame, coordinates, 1.0).posterior(x) for m in models]
        expected = sum(norm.logcdf(0, p.mean, p.variance.sqrt()) for p in posteriors)
    np.testing.assert_allclose(value.detach(), expected, rtol=1e-5, atol=1e-9)
    torch.testing.assert_close(gradient, torch.autograd.grad(value.sum(), x)[0])
