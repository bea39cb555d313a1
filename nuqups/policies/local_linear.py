"""`policy=local_linear`."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from nuqups.policies.base import Parts, Route
from nuqups.policies.rbf import RBF
from nuqups.policies.squashes import SQUASHES
from nuqups.problem.arrays import Array, constant, detached, eye, library, softmax
from nuqups.problem.space import embed, embedded_spread

LOG2_E = math.log2(math.e)  # powers of 2 take a third of the time of a softmax
FAINTEST = -100.0  # of those powers: ones that underflow are many times slower
METRICS = 3  # ways to measure which point of a route is the nearest, tried for each route
BLEND = 0.4  # the gates' width along a route, relative to the gaps between their centres


@dataclass(frozen=True)
class LocalLinear(RBF):
    """A linear law at each centre, blended by normalised Gaussian bumps."""

    units: int = 40
    kind = "local_linear"
    keeps_plans = True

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
        xp = library(centres)
        pulls = centres * xp.exp(-2 * parts["log_widths"])
        slopes, own = pulls.mT * LOG2_E, 0.5 * LOG2_E * (centres * pulls).sum(-1)
        own = own[..., None, :] if batch else own
        laws = parts["readout"].reshape(*batch, self.units, -1)
        laws = xp.concatenate([laws, xp.ones_like(laws[..., :1])], -1)  # this adds up the bumps
        gained, faintest = self.inputs * self.outputs, constant((FAINTEST,), centres)

        def drive(features: Array) -> Array:
            closeness = features @ slopes - own
            behind = closeness - xp.amax(detached(closeness), -1)[..., None]
            law = xp.exp2(xp.maximum(behind, faintest)) @ laws
            gain = law[..., :gained].reshape(*law.shape[:-1], self.inputs, -1)
            return ((features[..., None] * gain).sum(-2) + law[..., gained:-1]) / law[..., -1:]

        return drive

    def hold(
        self, state: Tensor, drive: Tensor, gains: Tensor, scale: Tensor, rng: np.random.Generator
    ) -> Tensor:
        """Every unit has the same law, so that it holds exactly however the gates blend."""
        normal = scale.new_tensor(rng.normal(size=(4 * self.units, len(state))))
        parts, count = self.start(state + scale * normal, rng), len(gains)
        laws = self._laws(parts, Route(state.expand(count, -1), drive.expand(count, -1), gains))
        return torch.stack(
            [self.join(parts | {"readout": law.repeat(self.units, 1)}) for law in laws]
        )

    def track(self, route: Route, rng: np.random.Generator) -> Tensor:
        """The route's own laws, at evenly spaced points: the nearest of them acts."""
        parts = {name: route.states.new_zeros(shape) for name, shape in self.shapes.items()}
        raw, variants = embed(route.states, self.embedded), []
        parts["shift"], usual = raw.mean(0, keepdim=True), embedded_spread(raw, self.embedded)
        owners = [*range(len(self.embedded)), *np.flatnonzero(self.embedded)]
        for rank in range(METRICS):
            stretch = np.exp(rng.normal(0, 0.5 * bool(rank), len(self.embedded)))[owners]
            parts["scale"] = (usual * usual.new_tensor(stretch)).unsqueeze(0)
            variants.append(self._along(parts, route))
        return torch.stack(variants)

    def _along(self, parts: Parts, route: Route) -> Tensor:
        features, laws = self.features(parts, route.states), self._laws(parts, route)
        strides = features.diff(dim=0, prepend=features[:1]).norm(dim=-1) + 1e-9
        travelled = strides.cumsum(0)
        spacing = travelled[-1] / max(self.units - 1, 1)
        marks = travelled[-1] - spacing * torch.arange(self.units, device=features.device).flip(0)
        after = torch.searchsorted(travelled, marks).clamp(1, len(features) - 1)
        share = ((travelled[after] - marks) / strides[after]).clamp(0, 1).unsqueeze(-1)
        centres = features[after].lerp(features[after - 1], share)
        own = laws[after].lerp(laws[after - 1], share.unsqueeze(-1))
        widths = (BLEND * spacing).clamp_min(1e-3).log().expand(1, self.inputs)
        parts = parts | {"centres": centres, "log_widths": widths}
        # The offsets make up for the blending, on the route itself and above all at its end.
        gates = softmax(self.closeness(parts, features))
        affine = torch.cat([features, torch.ones_like(features[:, :1])], -1)
        missed = torch.einsum("ti,tif->tf", affine, laws - torch.einsum("tu,uif->tif", gates, own))
        free = gates[:, :-1]
        gram = free.T @ free + 0.01 * eye(self.units - 1, gates)
        own[:-1, -1] += torch.linalg.solve(gram, free.T @ missed)
        return self.join(parts | {"readout": own})

    def _laws(self, parts: Parts, route: Route) -> Tensor:
        """(T, inputs + 1, F). An angle's gap enters as its sine, linear in the features."""
        drives, slopes = SQUASHES[self.squash].from_tanh(route.drives)
        gains, angles = (route.gains * slopes.unsqueeze(-1)).mT, constant(self.embedded, drives) > 0
        states = route.states.unsqueeze(-1)
        on_sines = gains * states.cos().where(angles.unsqueeze(-1), 1.0)
        on_cosines = -(gains * states.sin())[:, np.flatnonzero(self.embedded)]
        weights = torch.cat([on_sines, on_cosines], 1) * parts["scale"].T
        offsets = drives - (self.features(parts, route.states).unsqueeze(-1) * weights).sum(1)
        return torch.cat([weights, offsets.unsqueeze(1)], 1)
