"""`policy=mlp`."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from nuqups.policies.base import Parts, Policy
from nuqups.problem.arrays import Array, library


@dataclass(frozen=True)
class MLP(Policy):
    """One hidden layer of tanh units."""

    units: int = 8
    kind = "mlp"

    @property
    def basis_size(self) -> int:
        return self.units

    def basis_shapes(self) -> dict[str, tuple[int, int]]:
        return {"hidden": (self.inputs, self.units), "hidden_bias": (1, self.units)}

    def basis(self, parts: Parts, features: Array) -> Array:
        return library(features).tanh(features @ parts["hidden"] + parts["hidden_bias"])

    def start(self, states: Tensor, rng: np.random.Generator) -> Parts:
        parts = super().start(states, rng)
        for name, shape in self.basis_shapes().items():
            parts[name] += states.new_tensor(rng.normal(size=shape) / self.inputs**0.5)
        return parts
