"""A nominal model as the GP's mean: what is known of a system before its data."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from gpytorch.kernels import Kernel
from torch import Tensor

from nuqups.models.exact_gp import GaussianProcess
from nuqups.models.transitions import Transitions
from nuqups.problem.lbfgs import minimise
from nuqups.problem.space import Space

NextState = Callable[[Tensor, Tensor], Tensor]


class Prior(ABC):
    space: Space

    @property
    def noise_order(self) -> int:
        """How many times a sensor's error is differenced in the residuals."""
        return 1

    @abstractmethod
    def change(self, state: Tensor, action: Tensor) -> Tensor:
        """Of the state, in one step."""

    def __call__(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor | float]:
        """The change and its variance."""
        return self.change(state, action), 0.0

    def residuals(self, data: Transitions) -> Tensor:
        return self.space.difference(data.changes, self.change(data.states, data.actions))

    def fitted(self, data: Transitions, inputs: Tensor, kernel: Kernel | None) -> "Prior":
        """With its parameters fitted beside a GP on `inputs`."""
        return self

    def pruned(self) -> "Prior":
        """As `Dynamics.pruned`."""
        return self

    def drawn(self, normal: Callable[[int], Tensor]) -> "Prior":
        """See `Dynamics.drawn`."""
        return self

    def state_dict(self) -> dict[str, Any]:
        return {}


@dataclass(frozen=True)
class NominalModel(Prior):
    """The user's function from (B, D) states and (B, F) actions to the next states."""

    space: Space
    function: NextState
    parameters: dict[str, Tensor] = field(default_factory=dict)  # in place of a module's own

    @classmethod
    def of(cls, space: Space, function: NextState, device: torch.device) -> "NominalModel":
        """A module is copied, so the user's own stays as it is."""
        if not isinstance(function, torch.nn.Module):
            return cls(space, function)
        module = copy.deepcopy(function).to(device, torch.float64).eval()
        free = {name: p.detach() for name, p in module.named_parameters() if p.requires_grad}
        return cls(space, module.requires_grad_(False), free)

    def next_state(self, state: Tensor, action: Tensor) -> Tensor:
        if isinstance(self.function, torch.nn.Module):
            return torch.func.functional_call(self.function, self.parameters, (state, action))
        return self.function(state, action)

    def change(self, state: Tensor, action: Tensor) -> Tensor:
        flat = state.reshape(-1, state.shape[-1])
        following = self.next_state(flat, action.reshape(len(flat), -1))
        return self.space.difference(following, flat).view(state.shape)

    def fitted(self, data: Transitions, inputs: Tensor, kernel: Kernel | None) -> "NominalModel":
        if not self.parameters:
            return self
        # Each parameter moves in units of its own size, which is also its prior's sd.
        start = self.parameters
        units = {name: torch.where(p == 0, 1.0, p.abs()) for name, p in start.items()}
        moves = {name: torch.zeros_like(p, requires_grad=True) for name, p in start.items()}

        def moved() -> "NominalModel":
            return replace(self, parameters={n: start[n] + units[n] * moves[n] for n in start})

        def mean_squares() -> Tensor:
            floor = 1e-12 * data.changes.square().mean(0) + 1e-200
            return moved().residuals(data).square().mean(0) + floor

        def misfit() -> Tensor:
            drift = sum(move.square().sum() for move in moves.values())
            return 0.5 * (len(data) * mean_squares().log().sum() + drift)

        # Least squares comes first, or the GP would take over what the parameters can explain.
        minimise(misfit, list(moves.values()), maxiter=30)
        size = mean_squares().sqrt().detach()
        gp = GaussianProcess(inputs, moved().residuals(data).detach() / size, kernel)
        gp.fit(lambda: moved().residuals(data) / size, list(moves.values()))
        return replace(self, parameters={n: p.detach() for n, p in moved().parameters.items()})

    def state_dict(self) -> dict[str, Any]:
        return dict(self.parameters)
