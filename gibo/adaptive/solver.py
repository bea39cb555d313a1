"""A step within bounds, by SciPy's SLSQP."""

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from gibo.acquisition import Objective
from gibo.adaptive.trust_region import TrustRegion
from gibo.models.unit_gp import TINY

ITERATIONS = 10
SHARES = (1, 0.99, 0.9, 0.7, 0.4, 0.1)


def bounded_step(gain: Objective, start: Tensor, region: TrustRegion, radius: float) -> Tensor:
    """The most gain within `radius` and the allowed moves, searched from `start`."""
    walls, gaps = (part.numpy() for part in region.walls(radius))
    unit = abs(float(gain(start[None])[0])) + TINY

    def loss(x: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = gain(torch.tensor(x[None]))
        return -float(value) / unit, -gradient[0].numpy() / unit

    found = minimize(
        loss,
        start.numpy(),
        jac=True,
        method="SLSQP",
        constraints={
            "type": "ineq",
            "fun": lambda x: np.append(radius**2 - x @ x, gaps - walls @ x),
            "jac": lambda x: np.vstack([-2 * x, -walls]),
        },
        options={"maxiter": ITERATIONS, "ftol": 1e-3},
    )
    # The solver may stop early, so shorter steps compete with its answer.
    answer, shares = torch.from_numpy(found.x).nan_to_num(0.0), start.new_tensor(SHARES)[:, None]
    steps = region.projection(radius)(torch.cat([shares * answer, shares * start]))
    return steps[gain(steps)[0].argmax()]
