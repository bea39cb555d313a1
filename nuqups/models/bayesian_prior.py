"""A GP's mean that is itself learned, so that its weights have a posterior."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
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
    def flat_deviations(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """The change, and (B, R, D) how it moves along each axis of the posterior, to one sd."""

    def change(self, state: Tensor, action: Tensor) -> Tensor:
        return self.flat_change(*_flat(state, action)).view(*state.shape[:-1], -1)

    def deviations(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        change, deviations = self.flat_deviations(*_flat(state, action))
        batch = state.shape[:-1]
        return change.view(*batch, -1), deviations.view(*batch, *deviations.shape[1:])

    def __call__(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        change, deviations = self.deviations(state, action)
        return change, deviations.square().sum(-2)

    def drawn(self, normal: Callable[[int], Tensor]) -> Prior:
        return _Drawn(self, normal(self.rank).unsqueeze(-1))


@dataclass(frozen=True)
class _Drawn(Prior):
    prior: BayesianPrior
    normal: Tensor  # (particles, R, 1)

    def change(self, state: Tensor, action: Tensor) -> Tensor:
        change, deviations = self.prior.deviations(state, action)
        return change + (deviations * self.normal).sum(-2)


def _flat(state: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
    return state.reshape(-1, state.shape[-1]), action.reshape(-1, action.shape[-1])


def tensors_to(values: dict[str, Any], device: torch.device) -> dict[str, Any]:
    return {k: v.to(device) if isinstance(v, Tensor) else v for k, v in values.items()}
