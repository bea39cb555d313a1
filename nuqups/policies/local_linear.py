"""`policy=local_linear`."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nuqups.policies.base import Parts
from nuqups.policies.graph import Graph, Value
from nuqups.policies.rbf import RBF
from nuqups.problem.arrays import Array, library, softmax


@dataclass(frozen=True)
class LocalLinear(RBF):
    """A linear law at each centre, blended by normalised Gaussian bumps."""

    units: int = 20
    kind = "local_linear"

    @property
    def basis_size(self) -> int:
        return self.units * (self.inputs + 1)

    def basis(self, parts: Parts, features: Array) -> Array:
        xp = library(features)
        gates = softmax(self.closeness(parts, features))
        affine = xp.concatenate([features, xp.ones_like(features[..., :1])], -1)
        return (gates[..., None] * affine[..., None, :]).reshape(*gates.shape[:-1], -1)

    def readout(self, parts: Parts) -> Callable[[Array], Array]:
        """Blends the laws first, which spares the basis. A softmax needs no |features|² term."""
        centres, batch = parts["centres"], parts["centres"].shape[:-2]
        pulls = centres * library(centres).exp(-2 * parts["log_widths"])
        slopes, own = pulls.mT, 0.5 * (centres * pulls).sum(-1)
        own = own[..., None, :] if batch else own
        laws = parts["readout"].reshape(*batch, self.units, self.inputs + 1, -1)
        gains, offsets = laws[..., :-1, :].reshape(*batch, self.units, -1), laws[..., -1, :]

        def drive(features: Array) -> Array:
            gates = softmax(features @ slopes - own)
            gain = (gates @ gains).reshape(*gates.shape[:-1], self.inputs, -1)
            return (features[..., None] * gain).sum(-2) + gates @ offsets

        return drive

    def export_basis(self, graph: Graph, parts: Parts, features: Value) -> Value:
        gates = graph.add("softmax", self.export_closeness(graph, parts, features))
        size = features.size
        affine = graph.affine(features, np.eye(size, size + 1), np.eye(size + 1)[-1])
        return graph.add("outer", gates, affine, size=self.basis_size)
