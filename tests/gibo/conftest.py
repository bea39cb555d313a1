import itertools

import pytest
import torch
from botorch.models import SingleTaskGP
from botorch.models.transforms import Normalize, Standardize
from botorch.settings import validate_input_scaling
from gpytorch.kernels import MaternKernel, RBFKernel, ScaleKernel

OPTIONS = (
    ("rbf", "matern"),
    ("scaled", "unscaled"),
    ("learned_noise", "fixed_noise"),
    ("normalize", "raw_x"),
    ("standardize", "raw_y"),
)


@pytest.fixture(params=itertools.product(*OPTIONS), ids="-".join)
def model(request):
    """Every supported kind of model, with hyperparameters and units that are far from 1."""
    options, generator = request.param, torch.Generator().manual_seed(0)

    def rand(*shape):
        return torch.rand(*shape, generator=generator, dtype=torch.float64)

    widths = torch.tensor([3.0, 0.5, 1.0], dtype=torch.float64)
    x = rand(12, 3) * widths + 2 if "normalize" in options else rand(12, 3)
    y = 7 * (2 * x).sin().sum(-1, keepdim=True) + 40
    kernel = (RBFKernel if "rbf" in options else MaternKernel)(ard_num_dims=3).double()
    kernel.lengthscale = 0.3 + rand(3)
    if "scaled" in options:
        kernel = ScaleKernel(kernel).double()
        kernel.outputscale = 2 + rand(1)[0]
    with validate_input_scaling(False):
        built = SingleTaskGP(
            x,
            y,
            0.02 + 0.1 * rand(12, 1) if "fixed_noise" in options else None,
            covar_module=kernel,
            input_transform=Normalize(3) if "normalize" in options else None,
            outcome_transform=Standardize(1) if "standardize" in options else None,
        )
    built.mean_module.constant = 0.5 + rand(1)[0]
    built.raw_x = x
    return built


@pytest.fixture(autouse=True)
def one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)
