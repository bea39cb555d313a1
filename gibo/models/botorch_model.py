"""The search's GP as a `SingleTaskGP` in the user's units."""

import torch
from botorch.models import SingleTaskGP
from botorch.models.transforms import Standardize
from botorch.models.transforms.input import InputTransform
from botorch.settings import validate_input_scaling
from gpytorch.constraints import Positive
from gpytorch.kernels import MaternKernel, RBFKernel, ScaleKernel
from gpytorch.likelihoods import GaussianLikelihood
from torch import Tensor

from gibo.coordinates import Coordinates
from gibo.frame import Frame
from gibo.models.kernels import rbf
from gibo.models.local_gp import LocalGP
from gibo.models.unit_gp import TINY


class LogAffine(InputTransform):
    """(x - origin) @ matrix, where a parameter on a log scale counts as log |x|."""

    logarithmic: Tensor
    origin: Tensor
    matrix: Tensor

    def __init__(self, logarithmic: Tensor, center: Tensor, matrix: Tensor) -> None:
        super().__init__()
        self.transform_on_train = self.transform_on_eval = self.transform_on_fantasize = True
        self.register_buffer("logarithmic", logarithmic)
        self.register_buffer("origin", self._logs(center))
        self.register_buffer("matrix", matrix)

    def _logs(self, X: Tensor) -> Tensor:
        sizes = X.where(self.logarithmic, 1.0).abs().clamp_min(TINY)
        return sizes.log().where(self.logarithmic, X)

    def transform(self, X: Tensor) -> Tensor:
        return (self._logs(X.to(self.origin)) - self.origin) @ self.matrix


@torch.inference_mode(False)
def single_task_gp(
    local: LocalGP, frame: Frame, coordinates: Coordinates, sign: float
) -> SingleTaskGP:
    """The posterior of `local`, which is over the offsets of `frame`, and has no trend."""
    gp, tuned = local.gp, coordinates.tuned
    X = coordinates.outward(frame.points(gp.points / local.slope))
    Y = sign * (local.level + local.amplitude * gp.values[:, None])
    matrix = X.new_zeros(len(tuned), len(tuned))  # a pinned parameter has no effect
    matrix[tuned] = coordinates.widen(frame.from_moves((1 / coordinates.units).diag()), 0.0)
    logarithmic = coordinates.widen(coordinates.logarithmic.double(), 0.0) > 0
    base = (RBFKernel if gp.profile is rbf else MaternKernel)(ard_num_dims=len(tuned))
    outcome = Standardize(1, min_stdv=TINY) if len(Y) else None
    with validate_input_scaling(False):
        model = SingleTaskGP(
            X,
            Y,
            likelihood=GaussianLikelihood(noise_constraint=Positive()),
            covar_module=ScaleKernel(base),
            outcome_transform=outcome,
            input_transform=LogAffine(logarithmic, coordinates.outward(frame.center), matrix),
        )
    shift, stretch = (0.0, 1.0) if outcome is None else (outcome.means[0, 0], outcome.stdvs[0, 0])
    variance = (X.new_tensor(local.amplitude) / stretch).square()
    base.lengthscale = coordinates.widen(torch.ones_like(frame.center) / local.slope, 1.0)
    model.covar_module.outputscale, model.likelihood.noise = variance, variance * local.noise
    model.mean_module.constant = (X.new_tensor(sign * local.level) - shift) / stretch
    return model.eval()
