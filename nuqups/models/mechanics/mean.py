"""A fitted mechanism as a GP's mean, with the uncertainty of its weights."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from nuqups.models.bayesian_prior import BayesianPrior, flat, tensors_to
from nuqups.models.mechanics.coordinates import Coordinates
from nuqups.models.mechanics.lagrangian import MAX_SPEED, Lagrangian, Stage
from nuqups.models.prior import Prior
from nuqups.problem.arrays import eye
from nuqups.problem.window import Window


@dataclass(frozen=True)
class Mechanism(BayesianPrior):
    coordinates: Coordinates
    system: Lagrangian
    root: Tensor  # (n, R, G K): the change of `system.forces` along each axis of the posterior
    family: str = "general"  # of its dictionary

    kind = "mechanics"

    @property
    def window(self) -> Window:
        return self.coordinates.window

    @property
    def delay(self) -> int:
        return self.coordinates.lags[0]

    @property
    def rank(self) -> int:
        return self.root.shape[1]

    @property
    def noise_order(self) -> int:
        return 1 if self.coordinates.measured else 2

    @property
    def left_out(self) -> list[int]:
        states = range(len(self.window.system.states))
        return [index for index in states if index not in self.coordinates.predicted_columns]

    @cached_property
    def _maps(self) -> tuple[Tensor, Tensor]:
        """To the system's state: from the predicted changes, and from an acceleration."""
        own = self.coordinates
        place = eye(len(self.window.system.states), own.units)[own.predicted_columns]
        moves = place * own.units[: len(place)]
        return place, moves[: own.size] / 2 + moves[own.size :] if own.measured else moves

    def pruned(self) -> "Mechanism":
        return replace(self, system=self.system.single(), root=self.root.float())

    def _step(self, state: Tensor, action: Tensor) -> tuple[Tensor, list[Stage]]:
        # The operations are so small that autograd's bookkeeping is a fifth of their time.
        with nullcontext() if torch.is_grad_enabled() else torch.inference_mode():
            return self.coordinates.step(self.system, state, action)

    def flat_change(self, state: Tensor, action: Tensor) -> Tensor:
        return self._step(state, action)[0].T @ self._maps[0]

    def flat_moments(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        change, accelerations = self._deviations(state, action)
        return change, accelerations.square().sum(1).T.double() @ self._maps[1].square()

    def drawn(self, normal: Callable[[int], Tensor]) -> Prior:
        return _Drawn(self, normal(self.rank).T.contiguous())

    def flat_drawn(self, state: Tensor, action: Tensor, normal: Tensor) -> Tensor:
        """The change under weights (R, particles) sds from their mean. Particles vary fastest."""
        change, accelerations = self._deviations(state, action, normal)
        return change.addmm(accelerations[:, 0].T.double(), self._maps[1])

    def deviations(self, state: Tensor, action: Tensor) -> Tensor:
        """(B, R, D): how the change moves along each axis of the posterior, to one sd."""
        return self._deviations(state, action)[1].permute(2, 1, 0) @ self._maps[1]

    def _deviations(
        self, state: Tensor, action: Tensor, normal: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The change, and the (n, R, B) accelerations of the axes, or of each particle's mix."""
        change, stages = self._step(state, action)
        middle = stages[len(stages) // 2]
        forces = self.root @ middle.products()
        if normal is not None:
            each = forces.unflatten(-1, (-1, normal.shape[1])) * normal.to(forces).unsqueeze(1)
            forces = each.sum(1, keepdim=True).flatten(2)
        return change.T @ self._maps[0], middle.solve(forces).clamp(-MAX_SPEED, MAX_SPEED)

    def state_dict(self) -> dict[str, Any]:
        own, system = (
            {name: value for name, value in vars(part).items() if name[0] != "_"}
            for part in (self.coordinates, self.system)
        )
        del own["window"]
        return {"coordinates": own, "system": system, "root": self.root, "family": self.family}

    @classmethod
    def load(cls, window: Window, state: dict[str, Any], device: torch.device) -> "Mechanism":
        coordinates = Coordinates(window, **tensors_to(state["coordinates"], device))
        system = Lagrangian(**tensors_to(state["system"], device))
        return cls(coordinates, system, state["root"].to(device), state.get("family", cls.family))


@dataclass(frozen=True)
class _Drawn(Prior):
    mean: Mechanism
    normal: Tensor  # (R, particles)

    def change(self, state: Tensor, action: Tensor) -> Tensor:
        change = self.mean.flat_drawn(*flat(state, action), self.normal)
        return change.view(*state.shape[:-1], -1)
