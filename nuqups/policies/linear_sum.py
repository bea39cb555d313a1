"""`policy=linear_sum`."""

from dataclasses import dataclass

from nuqups.errors import require
from nuqups.policies.base import Parts
from nuqups.policies.linear import Linear
from nuqups.problem.arrays import Array, softmax


@dataclass(frozen=True)
class LinearSum(Linear):
    """A weighted mean of squashed linear laws: with sines, a Fourier series."""

    units: int = 4
    kind = "linear_sum"

    def __post_init__(self) -> None:
        super().__post_init__()
        require(not self.space.discrete, "policy=linear_sum needs continuous actions")

    @property
    def outputs(self) -> int:
        return self.units * len(self.space.actions)

    def basis_shapes(self) -> dict[str, tuple[int, int]]:
        return {"mix": (1, self.units)}

    def squashed(self, parts: Parts, drive: Array) -> Array:
        terms = super().squashed(parts, drive).reshape(*drive.shape[:-1], self.units, -1)
        return (terms * softmax(parts["mix"])[..., None]).sum(-2)
