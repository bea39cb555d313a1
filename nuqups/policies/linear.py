"""`policy=linear`."""

from collections.abc import Callable
from dataclasses import dataclass

from nuqups.policies.base import Parts, Policy
from nuqups.problem.arrays import Array, library


@dataclass(frozen=True)
class Linear(Policy):
    """A squashed linear law. Angles that are observed raw enter raw, as in the paper."""

    kind = "linear"
    embeds_angles = False
    follows_plans = False

    @property
    def basis_size(self) -> int:
        return self.inputs

    def basis(self, parts: Parts, features: Array) -> Array:
        return features

    def bind(self, parameters: Array) -> Callable[[Array], Array]:
        space, xp = self.space, library(parameters)
        plain = self.kind == "linear" and self.squash == "clip" and not any(self.embedded)
        if not plain or space.discrete or parameters.ndim > 1 or xp.__name__ != "numpy":
            return super().bind(parameters)
        # Black-box runs take millions of steps: fold normalisation and limits into one map.
        parts, (low, high) = self.unpack(parameters), xp.array([space.low, space.high], float)
        gain = parts["readout"] / parts["scale"][:, None] * space.action_radius
        offset = space.action(parts.get("bias", xp.zeros(self.outputs))) - parts["shift"] @ gain
        return lambda state: xp.minimum(xp.maximum(state.dot(gain) + offset, low), high)
