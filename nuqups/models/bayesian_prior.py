"""A GP's mean that is itself learned, so that its weights have a posterior."""

from abc import abstractmethod
from typing import Any, ClassVar

import torch
from torch import Tensor

from nuqups.models.prior import Prior
from nuqups.problem.space import Space
from nuqups.problem.window import Window


class BayesianPrior(Prior):
    """Subclasses work on flat batches: (B, Z) windows and (B, F) actions."""

    kind: ClassVar[str]

    @property
    def space(self) -> Space:  # type: ignore[override]
        return self.window.system

    @property
    @abstractmethod
    def window(self) -> Window: ...

    @property
    @abstractmethod
    def delay(self) -> int: ...

    @property
    @abstractmethod
    def rank(self) -> int:
        """R: how many weights are uncertain."""

    @property
    def left_out(self) -> list[int]:
        """The system's states of which it says nothing."""
        return []

    @abstractmethod
    def flat_change(self, state: Tensor, action: Tensor) -> Tensor: ...

    @abstractmethod
    def flat_moments(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """The change, and its variance under the posterior."""

    def change(self, state: Tensor, action: Tensor) -> Tensor:
        return self.flat_change(*flat(state, action)).reshape(*state.shape[:-1], -1)

    def following(self, state: Tensor, action: Tensor) -> Tensor:
        """The system's next state."""
        return state[..., self.window.parts[0]] + self.change(state, action)

    def __call__(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        change, variance = self.flat_moments(*flat(state, action))
        return change.reshape(*state.shape[:-1], -1), variance.reshape(*state.shape[:-1], -1)


def flat(state: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
    return state.reshape(-1, state.shape[-1]), action.reshape(-1, action.shape[-1])


def tensors_to(values: dict[str, Any], device: torch.device) -> dict[str, Any]:
    return {k: v.to(device) if isinstance(v, Tensor) else v for k, v in values.items()}
