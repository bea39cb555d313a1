"""Episodes as rows of (state, action, change of state)."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from nuqups.problem.space import Space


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
