"""Episodes as rows of (state, action, change of state)."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from nuqups.problem.arrays import farthest_points
from nuqups.problem.space import Space, embed

MAX_CENTRES = 300  # up to here the GP is exact; beyond, it has this many inducing points


@dataclass(frozen=True)
class Transitions:
    states: Tensor  # (N, D), in time order within each episode
    actions: Tensor  # (N, F)
    changes: Tensor  # (N, D)

    def __len__(self) -> int:
        return len(self.states)

    @classmethod
    def of(cls, space: Space, episodes: Sequence[tuple[Tensor, Tensor]]) -> "Transitions":
        """From (observations, actions) pairs with one more observation than actions."""
        paths = [space.state(observations) for observations, _ in episodes]
        return cls(
            torch.cat([path[:-1] for path in paths]),
            torch.cat([actions for _, actions in episodes]),
            torch.cat([space.difference(path[1:], path[:-1]) for path in paths]),
        )

    def select(self, rows: Tensor) -> "Transitions":
        return Transitions(self.states[rows], self.actions[rows], self.changes[rows])

    def representative(self, space: Space) -> Tensor:
        """At most MAX_CENTRES rows that cover all the others, however long the system sat still."""
        if len(self) <= MAX_CENTRES:
            return torch.arange(len(self), device=self.states.device)
        points = torch.cat([embed(self.states, space.is_angle), self.actions], -1)
        extent = (points.amax(0) - points.amin(0)).clamp_min(1e-100)
        return farthest_points(points / extent, MAX_CENTRES)[0].unique()
