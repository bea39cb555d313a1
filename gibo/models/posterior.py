"""The posterior of the gradient of a BoTorch model."""

from typing import Any

import torch
from botorch.exceptions import UnsupportedError
from botorch.models.model import Model
from botorch.models.transforms import Normalize, Standardize
from botorch.models.transforms.input import AffineInputTransform, InputStandardize
from gpytorch.distributions import MultivariateNormal
from gpytorch.kernels import MaternKernel, RBFKernel, ScaleKernel
from gpytorch.likelihoods import FixedNoiseGaussianLikelihood, GaussianLikelihood
from gpytorch.means import ConstantMean, ZeroMean
from gpytorch.models import ExactGP
from linear_operator import to_linear_operator
from torch import Tensor

from gibo.models.botorch_model import LogAffine
from gibo.models.kernels import Profile, matern52, rbf
from gibo.models.local_gp import LocalGP
from gibo.models.unit_gp import UnitGP


def _require(part: Any, role: str, *supported: type) -> None:
    # Exact types: a subclass may compute something else.
    if type(part) not in supported:
        names = ", ".join(kind.__name__ for kind in supported if kind is not type(None))
        raise UnsupportedError(
            f"gibo does not support the {role} {type(part).__name__}: use {names}"
        )


def _read_kernel(kernel: Any) -> tuple[Profile, Tensor, Tensor | float]:
    if kernel.active_dims is not None:
        raise UnsupportedError(f"gibo does not support {type(kernel).__name__} with active_dims")
    if type(kernel) is ScaleKernel:
        profile, lengthscales, variance = _read_kernel(kernel.base_kernel)
        return profile, lengthscales, variance * kernel.outputscale.double().reshape(())
    _require(kernel, "kernel", RBFKernel, MaternKernel)
    if type(kernel) is MaternKernel and kernel.nu != 2.5:
        raise UnsupportedError(f"gibo does not support MaternKernel with nu={kernel.nu}: use 2.5")
    profile = rbf if type(kernel) is RBFKernel else matern52
    return profile, kernel.lengthscale.double().flatten(), 1.0


def _read_input_transform(transform: Any, like: Tensor) -> tuple[Tensor, Tensor]:
    """The slope and offset of the map from the user's inputs to the kernel's."""
    _require(
        transform, "input transform", Normalize, InputStandardize, AffineInputTransform, type(None)
    )
    slope, offset = torch.ones_like(like), torch.zeros_like(like)
    if transform is not None and transform.transform_on_eval:
        chosen = getattr(transform, "indices", slice(None))
        width, low = transform.coefficient.to(like).flatten(), transform.offset.to(like).flatten()
        slope[chosen], offset[chosen] = (
            (width, low) if transform.reverse else (1 / width, -low / width)
        )
    return slope, offset


def _require_plain_methods(model: Any) -> None:
    for method in ("posterior", "transform_inputs", "__call__"):
        if getattr(model, method).__module__.split(".")[0] not in ("botorch", "gpytorch"):
            raise UnsupportedError(
                f"gibo does not support {type(model).__name__}, which overrides `{method}`"
            )


def _require_plain_forward(model: Any, lengthscales: Tensor) -> None:
    """The closed forms read `mean_module` and `covar_module`, so `forward` may add nothing."""
    inputs = model.train_inputs[0]
    sample = (
        inputs[:: 1 + len(inputs) // 16] if len(inputs) else inputs.new_ones(1, inputs.shape[1])
    )
    shift = lengthscales.to(inputs)
    x = torch.cat([sample, sample + 0.7 * shift, sample - 1.3 * shift])
    prior = model.forward(x)
    same_mean = prior.mean.allclose(model.mean_module(x))
    if not (same_mean and prior.covariance_matrix.allclose(model.covar_module(x).to_dense())):
        raise UnsupportedError(
            f"gibo does not support {type(model).__name__}, whose `forward` does more than "
            "apply mean_module and covar_module to its input"
        )


@torch.no_grad()
def snapshot(model: Any) -> LocalGP:
    """The same posterior in float64 and in closed form, with the transforms undone."""
    if isinstance(model, LocalGP):
        return model
    name = type(model).__name__
    if not {Model, ExactGP} <= set(type(model).__mro__):
        raise UnsupportedError(
            f"gibo does not support {name}: use an exact GP such as SingleTaskGP"
        )
    if model.num_outputs != 1 or model.batch_shape:
        raise UnsupportedError(f"gibo does not support a {name} with several outputs or a batch")
    if not (hasattr(model, "mean_module") and hasattr(model, "covar_module")):
        raise UnsupportedError(f"gibo needs {name} to have a mean_module and a covar_module")
    _require_plain_methods(model)
    profile, lengthscales, variance = _read_kernel(model.covar_module)
    _require(model.mean_module, "mean", ConstantMean, ZeroMean)
    _require(model.likelihood, "likelihood", GaussianLikelihood, FixedNoiseGaussianLikelihood)
    outcome = getattr(model, "outcome_transform", None)
    _require(outcome, "outcome transform", Standardize, type(None))

    model.eval()  # as `model.posterior` does; only then are `train_inputs` transformed
    _require_plain_forward(model, lengthscales)
    inputs, targets = model.train_inputs[0].double(), model.train_targets.double()
    transform = getattr(model, "input_transform", None)
    ours = type(transform) is LogAffine
    slope, offset = _read_input_transform(None if ours else transform, inputs.sum(0))
    sd = targets.new_ones(()).mul(variance).sqrt()
    noise = model.likelihood.noise.double() / variance
    if not len(noise):
        raise UnsupportedError(f"a {name} with fixed noise needs at least one observation")
    constant = float(getattr(model.mean_module, "constant", 0.0))
    shift, stretch = (0, 1) if outcome is None else (outcome.means.item(), outcome.stdvs.item())
    scores = (targets - constant) / sd
    return LocalGP(
        UnitGP(inputs / lengthscales, scores, noise.expand(len(inputs)), profile),
        noise=float(noise.mean()),
        level=shift + stretch * constant,
        amplitude=stretch * float(sd),
        origin=-offset / slope,
        slope=slope / lengthscales,
        warp=transform.transform if transform is not None and ours else None,
    )


def gradient_posterior(model: Any, x: Tensor) -> MultivariateNormal:
    """The distribution of ∇f at x, in the units of the model's own training data.

    Args:
        model: `GIBO.model`, or an exact BoTorch GP with an RBF or Matérn-5/2 kernel.
        x: Points of shape (..., d).

    Example:
        >>> gradient = gradient_posterior(SingleTaskGP(X, Y), X[0])
        >>> gradient.mean, gradient.covariance_matrix
    """
    frozen = snapshot(model)
    x = frozen.checked(torch.as_tensor(x, dtype=torch.float64), "x")
    point, jacobian = frozen.to_unit(x), frozen.amplitude * frozen.jacobian(x)
    mean = (frozen.gp.gradient_mean(point)[..., None, :] @ jacobian)[..., 0, :]
    covariance = jacobian.mT @ frozen.gp.gradient_covariance(point) @ jacobian
    dtype = torch.float64 if frozen is model else model.train_targets.dtype
    return MultivariateNormal(mean.to(dtype), to_linear_operator(covariance.to(dtype)))
