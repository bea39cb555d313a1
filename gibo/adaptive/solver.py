"""The best step in an ellipsoid, under bounds and constraints, by SciPy's SLSQP."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor
from torch.nn.functional import pad

from gibo.acquisition import Objective
from gibo.adaptive.constraints import Constraints
from gibo.adaptive.trust_region import TrustRegion, within

ITERATIONS = 10
VIOLATION_COST = 1000.0  # in units of gain, for each unit of a constraint's score
SHARES = (1, 0.99, 0.9, 0.7, 0.4, 0.1)
RESOLUTION = 0.01  # of a constraint's score: beside exact results its GP is too sure of itself


@dataclass(frozen=True)
class StepProblem:
    """Maximise `gain`, which is of order 1, where ‖x @ metric‖ ≤ radius, within the limits."""

    gain: Objective
    region: TrustRegion
    metric: Tensor
    radius: float
    constraints: Constraints
    margin: float  # standard deviations inside each limit

    def limits(self, x: Tensor) -> tuple[Tensor, Tensor]:
        bounds, slopes = self.constraints.bounds(x, self.margin)
        return bounds + RESOLUTION * self.margin, slopes

    def solve(self, candidates: Tensor) -> Tensor:
        """From the best candidate. If no step keeps the limits, the one nearest to that."""
        start = self._best(candidates)
        # The solver may stop short of the limits, so shorter steps compete with its answer.
        shares = start.new_tensor(SHARES)[:, None]
        return self._best(torch.cat([shares * self._polish(start), shares * start]))

    def _excess(self, x: Tensor) -> Tensor:
        return pad(self.limits(x)[0], (0, 1)).amax(-1)

    def _best(self, x: Tensor) -> Tensor:
        x = within(x @ self.metric, self.radius) @ self.metric.inverse()
        x = self.region.projection(np.inf)(x)
        return x[(self.gain(x)[0][:, 0] - VIOLATION_COST * self._excess(x)).argmax()]

    def _polish(self, start: Tensor) -> Tensor:
        """The last variable is a slack, which pays for limits that are not met."""
        walls, gaps = self.region.walls(self.radius * float(self.metric.inverse().norm()))

        def loss(z: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = self.gain(torch.tensor(z[None, :-1]))
            return z[-1] - float(value), np.append(-gradient[0].numpy(), 1.0)

        @lru_cache(1)
        def spare(*z: float) -> tuple[np.ndarray, np.ndarray]:
            """What must stay positive, and its Jacobian."""
            x = start.new_tensor([z[:-1]])
            scaled, (bounds, slopes) = x @ self.metric, self.limits(x)
            inside = self.radius**2 - scaled.square().sum(-1)
            values = [inside, gaps - walls @ x[0], z[-1] / VIOLATION_COST - bounds[0]]
            jacobian = [
                pad(torch.cat([-2 * scaled @ self.metric.T, -walls]), (0, 1)),
                pad(-slopes[0], (0, 1), value=1 / VIOLATION_COST),
            ]
            return torch.cat(values).numpy(), torch.cat(jacobian).numpy()

        found = minimize(
            loss,
            np.append(start.numpy(), VIOLATION_COST * float(self._excess(start[None]))),
            jac=True,
            method="SLSQP",
            bounds=[(None, None)] * len(start) + [(0, None)],
            constraints={
                "type": "ineq",
                "fun": lambda z: spare(*z)[0],
                "jac": lambda z: spare(*z)[1],
            },
            options={"maxiter": ITERATIONS, "ftol": 1e-3},
        )
        return torch.from_numpy(found.x[:-1]).nan_to_num(0.0)
