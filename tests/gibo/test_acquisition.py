import pytest
import torch
from botorch import manual_seed
from botorch.models import SingleTaskGP
from botorch.optim import optimize_acqf
from gpytorch.likelihoods import FixedNoiseGaussianLikelihood

from gibo import GradientInformation, gradient_posterior
from gibo.acquisition import ascend


def rand(*shape, seed=0):
    return torch.rand(*shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


def simple_model(n=15, d=4):
    return SingleTaskGP(rand(n, d), rand(n, d).sum(-1, keepdim=True).sin())


def trace(model, center):
    return gradient_posterior(model, center).covariance_matrix.trace()


@pytest.mark.parametrize("q", [1, 3])
def test_value_is_the_drop_in_trace_from_really_conditioning(model, q):
    center = model.raw_x.mean(0)
    x = center + 0.4 * (rand(q, 3) - 0.5)
    value = GradientInformation(model, center)(x[None])
    posterior = model.posterior(x)
    options = {}
    if isinstance(model.likelihood, FixedNoiseGaussianLikelihood):
        options["noise"] = model.likelihood.noise.mean().expand(q, 1)  # in standardised units
    conditioned = model.condition_on_observations(x, posterior.mean.detach() + 1, **options)
    expected = trace(model, center) - trace(conditioned, center)
    torch.testing.assert_close(value[0], expected, rtol=1e-6, atol=0)


def test_batches_and_pending_points():
    model, x, center = simple_model(), rand(5, 2, 3, 4, seed=1), rand(4, seed=2)
    acquisition = GradientInformation(model, center)
    values = acquisition(x)
    assert values.shape == (5, 2)
    waiting = GradientInformation(model, center, X_pending=x[3, 1, 1:])
    torch.testing.assert_close(waiting(x[3, 1, :1])[0], values[3, 1])
    assert (acquisition(x[..., :2, :]) <= values).all()
    assert (values < trace(model, center)).all()


def test_it_follows_a_model_that_changes():
    model, x, center = simple_model(), rand(3, 1, 4, seed=1), rand(4, seed=2)
    acquisition = GradientInformation(model, center)
    before = acquisition(x)
    model.covar_module.lengthscale = 0.4 * rand(4) + 0.2
    assert not torch.allclose(acquisition(x), before)
    torch.testing.assert_close(acquisition(x), GradientInformation(model, center)(x))


def test_autograd_is_right_even_at_the_centre_and_on_data(model):
    center = model.raw_x.mean(0)
    x = torch.stack([center, model.raw_x[0], center + 0.1])[None].requires_grad_()
    assert torch.autograd.gradcheck(GradientInformation(model, center), x, atol=1e-4)


@pytest.mark.parametrize(("q", "sequential"), [(1, False), (2, False), (2, True)])
def test_optimize_acqf_beats_random_search(q, sequential):
    acquisition = GradientInformation(simple_model(), torch.full((4,), 0.5))
    bounds = torch.tensor([[0.0] * 4, [1.0] * 4], dtype=torch.float64)
    with manual_seed(0):
        best, _ = optimize_acqf(acquisition, bounds, q, 3, 32, sequential=sequential)
    assert acquisition(best) > acquisition(rand(200, q, 4, seed=3)).max()


def test_the_fast_objective_is_the_logarithm_of_the_acquisition(model):
    center = model.raw_x.mean(0)
    acquisition, x = GradientInformation(model, center), center + 0.4 * (rand(7, 3) - 0.5)
    value, gradient = acquisition.logarithm(x)
    expected = acquisition(x.requires_grad_()[:, None]).log()
    torch.testing.assert_close(value[:, 0] - value[0], expected - expected[0])
    torch.testing.assert_close(gradient, torch.autograd.grad(expected.sum(), x)[0])


def test_the_fast_maximiser_comes_close_to_optimize_acqf():
    model, center = simple_model(40, 12), torch.full((12,), 0.5, dtype=torch.float64)
    acquisition = GradientInformation(model, center)
    with manual_seed(0):
        _, best = optimize_acqf(acquisition, torch.stack([0 * center, 2 * center]), 1, 5, 64)
    candidates = rand(32, 12, seed=4) - 0.5
    found = ascend(
        lambda x: acquisition.logarithm(center + x), candidates, lambda x: x.clamp(-0.5, 0.5)
    )
    assert acquisition((center + found)[None]) > 0.9 * best
