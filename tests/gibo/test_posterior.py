import pytest
import torch
from botorch.exceptions import UnsupportedError
from botorch.models import ModelListGP, SingleTaskGP
from botorch.models.transforms import Log, Normalize, Warp
from gpytorch import kernels
from gpytorch.distributions import MultivariateNormal
from gpytorch.means import LinearMean

from gibo import GradientInformation, gradient_posterior
from gibo.models.kernels import matern52, rbf
from gibo.models.unit_gp import UnitGP

X = torch.rand(8, 2, dtype=torch.float64, generator=torch.Generator().manual_seed(1))
Y = X.sum(-1, keepdim=True).sin()


def finite_differences(model, x, step=1e-4):
    """The mean and covariance of central differences under BoTorch's own joint posterior."""
    eye = torch.eye(len(x), dtype=x.dtype)
    joint = model.posterior(torch.cat([x + step * eye, x - step * eye])).distribution
    stencil = torch.cat([eye, -eye], 1) / (2 * step)
    return stencil @ joint.mean, stencil @ joint.covariance_matrix @ stencil.T


@pytest.mark.parametrize("where", ["between", "on a training point"])
def test_gradient_agrees_with_finite_differences(model, where):
    x = model.raw_x[:3].mean(0) if where == "between" else model.raw_x[0]
    found, again = gradient_posterior(model, x), gradient_posterior(model, x)
    mean, covariance = finite_differences(model, x)
    torch.testing.assert_close(found.mean, mean, rtol=1e-4, atol=1e-4)
    assert (found.covariance_matrix - covariance).norm() < 1e-4 * covariance.norm()
    assert found.mean.equal(again.mean)


@pytest.mark.parametrize(
    ("profile", "oracle"), [(rbf, kernels.RBFKernelGrad), (matern52, kernels.Matern52KernelGrad)]
)
def test_closed_forms_agree_with_gpytorch_derivative_kernels(profile, oracle):
    kernel = oracle().double()
    kernel.lengthscale = torch.ones(1, dtype=torch.float64)
    x = torch.tensor([0.3, 0.6], dtype=torch.float64)
    joint = kernel(torch.cat([x[None], X])).to_dense().detach()
    cross, gram = joint[1:3, 3::3], joint[3::3, 3::3] + 0.1 * torch.eye(8)
    gp = UnitGP(X, Y[:, 0], torch.full_like(Y[:, 0], 0.1), profile)
    torch.testing.assert_close(gp.gradient_mean(x), cross @ gram.inverse() @ Y[:, 0])
    expected = joint[1:3, 1:3] - cross @ gram.inverse() @ cross.T
    torch.testing.assert_close(gp.gradient_covariance(x), expected)


def test_batches_of_points_equal_single_ones():
    model = SingleTaskGP(X, Y)
    batch = gradient_posterior(model, X[:6].reshape(2, 3, 2))
    single = gradient_posterior(model, X[4])
    torch.testing.assert_close(batch.mean[1, 1], single.mean)
    torch.testing.assert_close(batch.covariance_matrix[1, 1], single.covariance_matrix)


def test_normalising_only_some_inputs():
    x = X * torch.tensor([1.0, 50.0])
    model = SingleTaskGP(x, Y, input_transform=Normalize(2, indices=[1]))
    expected = finite_differences(model, x.mean(0))[0]
    torch.testing.assert_close(gradient_posterior(model, x.mean(0)).mean, expected)


def test_a_model_without_data_gives_the_prior():
    kernel = kernels.MaternKernel().double()
    model = SingleTaskGP(X[:0], Y[:0], covar_module=kernel, outcome_transform=None)
    expected = (5 / 3 / kernel.lengthscale[0].detach() ** 2).expand(2)
    torch.testing.assert_close(gradient_posterior(model, X[0]).variance, expected)
    assert GradientInformation(model, X[0])(X[1:2]) > 0


@pytest.mark.parametrize(
    ("name", "build"),
    [
        ("PeriodicKernel", lambda: SingleTaskGP(X, Y, covar_module=kernels.PeriodicKernel())),
        ("nu=1.5", lambda: SingleTaskGP(X, Y, covar_module=kernels.MaternKernel(nu=1.5))),
        (
            "active_dims",
            lambda: SingleTaskGP(X, Y, covar_module=kernels.RBFKernel(active_dims=[0])),
        ),
        ("LinearMean", lambda: SingleTaskGP(X, Y, mean_module=LinearMean(2))),
        ("Warp", lambda: SingleTaskGP(X, Y, input_transform=Warp(2, [0]))),
        ("Log", lambda: SingleTaskGP(X, Y, outcome_transform=Log())),
        ("several outputs", lambda: SingleTaskGP(X, torch.cat([Y, -Y], -1))),
        ("ModelListGP", lambda: ModelListGP(SingleTaskGP(X, Y))),
    ],
)
@pytest.mark.filterwarnings("ignore:Data")
def test_unsupported_models_are_refused_by_name(name, build):
    for use in (gradient_posterior, GradientInformation):
        with pytest.raises(UnsupportedError, match=name):
            use(build(), X[0])


def test_a_point_of_the_wrong_size_is_refused():
    with pytest.raises(ValueError, match="2 inputs"):
        gradient_posterior(SingleTaskGP(X, Y), torch.zeros(3))


class Warped(SingleTaskGP):
    def forward(self, x):
        return super().forward(x.square())


class Tilted(SingleTaskGP):
    def forward(self, x):
        return MultivariateNormal(self.mean_module(x) + x.sum(-1), self.covar_module(x))


class Doubled(SingleTaskGP):
    def posterior(self, X, **options):
        return super().posterior(2 * X, **options)


class Rewritten(SingleTaskGP):
    def forward(self, x):
        return MultivariateNormal(self.mean_module(x), self.covar_module(x))


@pytest.mark.parametrize("kind", [Warped, Tilted, Doubled])
def test_a_model_that_computes_something_else_is_refused_by_name(kind):
    for use in (gradient_posterior, GradientInformation):
        with pytest.raises(UnsupportedError, match=kind.__name__):
            use(kind(X, Y), X[0])


def test_a_forward_that_changes_nothing_is_taken():
    model = Rewritten(X, Y)
    expected = finite_differences(model, X[0])[0]
    torch.testing.assert_close(gradient_posterior(model, X[0]).mean, expected)
