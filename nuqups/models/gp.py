"""Independent SE-ARD Gaussian processes, fitted with GPyTorch on inputs and targets of size 1."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import gpytorch
import numpy as np
import scipy.optimize
import torch
from gpytorch.distributions import MultivariateNormal
from torch import Tensor

# Log-normal priors as (median, sd of the log), then hard bounds. Mechanical systems are close to
# low-order polynomials, which an SE kernel imitates with long lengthscales and a large signal.
LENGTHSCALE = (6.0, 1.5), (0.05, 1e3)
SIGNAL_VARIANCE = (8.0, 2.0), (1e-3, 1e3)
NOISE_VARIANCE = (1e-3, 3.0), (1e-6, 2.0)
MAX_ITERATIONS = 60


@contextmanager
def exact_solves() -> Iterator[None]:
    """Cholesky at every size, whatever other libraries have set for the process."""
    with gpytorch.settings.fast_computations(False, False, False):
        yield


class GaussianProcess(gpytorch.models.ExactGP):
    """One zero-mean GP for each column of `targets`. Raw parameters are logarithms."""

    def __init__(self, inputs: Tensor, targets: Tensor) -> None:
        batch = torch.Size([targets.shape[1]])

        def logarithmic() -> gpytorch.constraints.Positive:
            return gpytorch.constraints.Positive(transform=torch.exp, inv_transform=torch.log)

        with torch.device(inputs.device):
            likelihood = gpytorch.likelihoods.GaussianLikelihood(
                batch_shape=batch, noise_constraint=logarithmic()
            )
            super().__init__(inputs, targets.T, likelihood)
            shape = gpytorch.kernels.RBFKernel(
                ard_num_dims=inputs.shape[1],
                batch_shape=batch,
                lengthscale_constraint=logarithmic(),
            )
            self.kernel = gpytorch.kernels.ScaleKernel(
                shape, batch_shape=batch, outputscale_constraint=logarithmic()
            )
        self.to(inputs)
        for parameter, ((median, _), _) in self.hyperparameters():
            parameter.data.fill_(math.log(median))

    def hyperparameters(self) -> list[tuple[Tensor, tuple[tuple[float, float], ...]]]:
        return [
            (self.kernel.base_kernel.raw_lengthscale, LENGTHSCALE),
            (self.kernel.raw_outputscale, SIGNAL_VARIANCE),
            (self.likelihood.raw_noise, NOISE_VARIANCE),
        ]

    def forward(self, inputs: Tensor) -> MultivariateNormal:
        covariance = self.kernel(inputs)
        return MultivariateNormal(inputs.new_zeros(covariance.shape[:-1]), covariance)

    def posterior(self, inputs: Tensor) -> MultivariateNormal:
        """The latent functions at `inputs` (B, I), with batch shape (outputs,)."""
        with exact_solves(), torch.device(inputs.device):
            return self.eval()(inputs)

    def fit(self) -> "GaussianProcess":
        """Maximise the marginal likelihood times the priors."""
        self.train()
        parameters = [parameter for parameter, _ in self.hyperparameters()]
        (inputs,), targets = self.train_inputs, self.train_targets

        def assign(values: np.ndarray) -> None:
            torch.nn.utils.vector_to_parameters(inputs.new_tensor(values), parameters)

        def loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
            assign(values)
            loss = -self.likelihood(self(inputs)).log_prob(targets).sum()
            for parameter, ((median, sd), _) in self.hyperparameters():
                loss = loss + 0.5 * ((parameter - math.log(median)) / sd).square().sum()
            slopes = torch.cat([g.flatten() for g in torch.autograd.grad(loss, parameters)])
            return loss.item(), slopes.cpu().numpy()

        bounds = [np.log(b) for p, (_, b) in self.hyperparameters() for _ in range(p.numel())]
        start = torch.nn.utils.parameters_to_vector(parameters).detach().cpu().numpy()
        # SciPy's L-BFGS-B keeps the bounds, and spares the second that torch.optim takes to load.
        with exact_solves(), torch.enable_grad(), torch.device(inputs.device):
            result = scipy.optimize.minimize(
                loss_and_gradient,
                start,
                jac=True,
                method="L-BFGS-B",
                bounds=bounds,
                options={"maxiter": MAX_ITERATIONS, "ftol": 1e-4, "maxcor": 30},
            )
        assign(result.x)
        return self.eval()
