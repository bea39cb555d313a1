"""Independent Gaussian processes, fitted with GPyTorch on inputs and targets of size 1."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import gpytorch
import torch
from gpytorch.distributions import MultivariateNormal
from gpytorch.kernels import Kernel, RBFKernel, ScaleKernel
from linear_operator.utils.cholesky import psd_safe_cholesky
from torch import Tensor

from nuqups.problem.lbfgs import minimise

# Log-normal priors as (median, sd of the log), then hard bounds. Mechanical systems are close to
# low-order polynomials, which an SE kernel imitates with long lengthscales and a large signal.
LENGTHSCALE = (6.0, 1.5), (0.05, 1e3)
SIGNAL_VARIANCE = (8.0, 2.0), (1e-3, 1e3)
NOISE_VARIANCE = (1e-3, 3.0), (1e-6, 2.0)
MAX_ITERATIONS = 60
RAW_REACH = 10.0  # keeps a softplus from 0, and the kernel matrix from being singular


@contextmanager
def exact_solves() -> Iterator[None]:
    """Cholesky at every size, whatever other libraries have set for the process."""
    with gpytorch.settings.fast_computations(False, False, False):
        yield


def _logarithmic() -> gpytorch.constraints.Positive:
    return gpytorch.constraints.Positive(transform=torch.exp, inv_transform=torch.log)


def _penalty(logarithm: Tensor, median: float, sd: float) -> Tensor:
    return 0.5 * ((logarithm - math.log(median)) / sd).square().sum()


class _Scaled(ScaleKernel):
    # GPyTorch's own broadcasts the shapes, for which torch imports SymPy: a tenth of a short run.
    batch_shape = ScaleKernel.batch_shape.getter(lambda self: self.base_kernel.batch_shape)


class KernelForEach(Kernel):
    """Copies of any kernel as one batch, each with its own hyperparameters and output scale."""

    def __init__(self, kernel: Kernel, outputs: int) -> None:
        super().__init__(batch_shape=torch.Size([outputs]))
        scaled = kernel if isinstance(kernel, ScaleKernel) else ScaleKernel(kernel)
        self.kernels = torch.nn.ModuleList(copy.deepcopy(scaled) for _ in range(outputs))

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **_: Any) -> Tensor:
        lefts, rights = (x.expand(len(self.kernels), -1, -1) for x in (x1, x2))
        with gpytorch.settings.lazily_evaluate_kernels(False):
            triples = zip(self.kernels, lefts, rights, strict=True)
            return torch.stack([kernel(a, b, diag=diag).to_dense() for kernel, a, b in triples])


class GaussianProcess(gpytorch.models.ExactGP):
    """One zero-mean GP for each column of `targets`, by default with an SE-ARD kernel."""

    def __init__(self, inputs: Tensor, targets: Tensor, kernel: Kernel | None = None) -> None:
        batch = torch.Size([targets.shape[1]])
        with torch.device(inputs.device):
            likelihood = gpytorch.likelihoods.GaussianLikelihood(
                batch_shape=batch, noise_constraint=_logarithmic()
            )
            super().__init__(inputs, targets.T, likelihood)
            # Our own raw parameters are logarithms. A user's kernel brings its own priors.
            self.log_priors = {"likelihood.noise_covar.raw_noise": NOISE_VARIANCE}
            if kernel is None:
                shape = RBFKernel(
                    ard_num_dims=inputs.shape[1],
                    batch_shape=batch,
                    lengthscale_constraint=_logarithmic(),
                )
                self.kernel = _Scaled(
                    shape, batch_shape=batch, outputscale_constraint=_logarithmic()
                )
                self.log_priors["kernel.raw_outputscale"] = SIGNAL_VARIANCE
                self.log_priors["kernel.base_kernel.raw_lengthscale"] = LENGTHSCALE
            else:
                self.kernel = KernelForEach(kernel, len(targets.T))
        self.to(inputs)
        for name, ((median, _), _) in self.log_priors.items():
            self.get_parameter(name).data.fill_(math.log(median))

    def forward(self, inputs: Tensor) -> MultivariateNormal:
        covariance = self.kernel(inputs)
        return MultivariateNormal(inputs.new_zeros(covariance.shape[:-1]), covariance)

    def posterior(self, inputs: Tensor) -> MultivariateNormal:
        """The latent functions at `inputs` (B, I), with batch shape (outputs,)."""
        with exact_solves(), torch.device(inputs.device):
            return self.eval()(inputs)

    def surprise(self, targets: Tensor) -> Tensor:
        """Minus the log marginal likelihood of (E, N) targets.

        Its gradient is in closed form, which takes half the time of GPyTorch's `log_prob`.
        """
        (inputs,) = self.train_inputs
        noise = self.likelihood.noise.expand_as(targets).diag_embed()
        covariance = self.kernel.forward(inputs, inputs).to_dense() + noise
        with torch.no_grad():
            factor = psd_safe_cholesky(covariance)
            precision = torch.cholesky_inverse(factor)
            weights = precision @ targets.unsqueeze(-1)
            slopes = 0.5 * precision.baddbmm(weights, weights.mT, alpha=-1)
        misfit = (weights.squeeze(-1) * targets).sum()
        tangent = misfit + (slopes * covariance).sum()
        spreads = math.sqrt(math.tau) * factor.diagonal(dim1=-2, dim2=-1)
        value = 0.5 * misfit + spreads.log().sum()
        return tangent + (value - tangent).detach()

    def fit(
        self, residuals: Callable[[], Tensor] | None = None, of_mean: Sequence[Tensor] = ()
    ) -> "GaussianProcess":
        """Maximise the marginal likelihood times the priors.

        A mean function is fitted too through `residuals`, which gives the (N, E) targets from its
        parameters `of_mean`. Those have a standard normal prior.
        """
        self.train()
        (inputs,) = self.train_inputs
        # A user's lengthscale with no prior gets ours, or it may shrink to fit the noise.
        given = self.kernel.modules() if isinstance(self.kernel, KernelForEach) else ()
        scaled = [kernel for kernel in given if getattr(kernel, "has_lengthscale", False)]
        without_prior = [kernel for kernel in scaled if not hasattr(kernel, "lengthscale_prior")]

        def loss() -> Tensor:
            targets = self.train_targets if residuals is None else residuals().T
            total = self.surprise(targets)
            for name, ((median, sd), _) in self.log_priors.items():
                total = total + _penalty(self.get_parameter(name), median, sd)
            for kernel in without_prior:
                total = total + _penalty(kernel.lengthscale.log(), *LENGTHSCALE[0])
            for _, module, prior, value, _ in self.named_priors():
                total = total - prior.log_prob(value(module)).sum()
            return total + sum(0.5 * parameter.square().sum() for parameter in of_mean)

        free = {name: p for name, p in self.named_parameters() if p.requires_grad}
        bounds = [self._bounds(name) for name, p in free.items() for _ in range(p.numel())]
        bounds += [(None, None)] * sum(parameter.numel() for parameter in of_mean)
        with exact_solves(), torch.device(inputs.device):
            parameters = [*free.values(), *of_mean]
            minimise(loss, parameters, bounds, maxiter=MAX_ITERATIONS, ftol=1e-4, maxcor=30)
        return self.eval()

    def _bounds(self, name: str) -> tuple[float | None, float | None]:
        if name in self.log_priors:
            low, high = self.log_priors[name][1]
            return math.log(low), math.log(high)
        constraint = self.constraint_for_parameter_name(name)
        if constraint is None:
            return None, None
        if constraint.enforced:
            # Open above: with every parameter in a box, L-BFGS-B's first step leaps to a corner.
            return -RAW_REACH, None
        return constraint.lower_bound.max().item(), constraint.upper_bound.min().item()
