"""A step under bounds and constraints, by SciPy's SLSQP."""

from functools import lru_cache

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor
from torch.nn.functional import pad

from gibo.acquisition import Objective
from gibo.adaptive.constraints import Constraints
from gibo.adaptive.trust_region import TrustRegion

ITERATIONS = 10
VIOLATION_COST = 100.0  # in units of gain, for each unit of a constraint's score


def polish(
    gain: Objective,
    unit: float,
    start: Tensor,
    region: TrustRegion,
    radius: float,
    constraints: Constraints,
    margin: float,
) -> Tensor:
    """Maximise gain / unit from `start`. A slack variable pays for limits that are not met."""
    walls, gaps = region.walls(radius)

    def loss(z: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = gain(torch.tensor(z[None, :-1]))
        slopes = np.append(-gradient[0].numpy() / unit, VIOLATION_COST)
        return VIOLATION_COST * z[-1] - float(value) / unit, slopes

    @lru_cache(1)
    def spare(*z: float) -> tuple[np.ndarray, np.ndarray]:
        """What must stay positive, and its Jacobian."""
        x = start.new_tensor(z[:-1])
        values = [radius**2 - x.square().sum()[None], gaps - walls @ x]
        jacobian = [pad(-2 * x[None], (0, 1)), pad(-walls, (0, 1))]
        if constraints:
            bounds, gradients = constraints.bounds(x[None], margin)
            values.append(z[-1] - bounds[0])
            jacobian.append(pad(-gradients[0], (0, 1), value=1.0))
        return torch.cat(values).numpy(), torch.cat(jacobian).numpy()

    found = minimize(
        loss,
        np.append(start.numpy(), float(constraints.excess(start[None], margin))),
        jac=True,
        method="SLSQP",
        bounds=[(None, None)] * len(start) + [(0, None)],
        constraints={"type": "ineq", "fun": lambda z: spare(*z)[0], "jac": lambda z: spare(*z)[1]},
        options={"maxiter": ITERATIONS, "ftol": 1e-3},
    )
    return torch.from_numpy(found.x[:-1]).nan_to_num(0.0)
