"""L-BFGS-B on tensors. It is SciPy's, which keeps bounds; torch.optim takes a second to load."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.optimize
import torch
from torch import Tensor

Bounds = Sequence[Sequence[float | None]]


def minimise(
    loss: Callable[[], Tensor],
    parameters: Sequence[Tensor],
    bounds: Bounds | None = None,
    **options: Any,
) -> None:
    """Leave `parameters` at the lowest `loss()` seen. `bounds` has a pair for each entry."""
    start = torch.nn.utils.parameters_to_vector(parameters).detach()
    best, lowest = start.cpu().numpy(), np.inf

    def assign(values: np.ndarray) -> None:
        torch.nn.utils.vector_to_parameters(start.new_tensor(values), parameters)

    def value_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal best, lowest
        assign(values)
        with torch.enable_grad():
            # The second term gives a loss without any slope a gradient of 0.
            value = loss() + 0 * sum(parameter.sum() for parameter in parameters)
            slopes = torch.cat(
                [slope.flatten() for slope in torch.autograd.grad(value, parameters)]
            )
        height = value.nan_to_num(torch.inf, torch.inf).item()
        if height < lowest:
            best, lowest = values.copy(), height
        return height, slopes.nan_to_num(0.0, 0.0, 0.0).cpu().numpy()

    scipy.optimize.minimize(
        value_and_gradient, best, jac=True, method="L-BFGS-B", bounds=bounds, options=options
    )
    assign(best)
