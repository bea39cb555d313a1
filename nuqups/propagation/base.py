"""The seam between policy search and the ways to predict a policy's return."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from nuqups.closed_loop import ClosedLoop
from nuqups.policies.families import Policy
from nuqups.problem.task import Task


@dataclass(frozen=True)
class Distribution:
    """Weighted points. The weights sum to less than 1 once episodes end or mass is lost.

    Args:
        states: (N, D).
        weights: (N,). A rule of high degree makes some slightly negative.

    Example:
        >>> final = objective.distributions(parameters)[-1]
        >>> final.mean(), final.covariance()
    """

    states: Tensor
    weights: Tensor

    def mean(self) -> Tensor:
        return self.weights @ self.states / self.weights.sum()

    def covariance(self) -> Tensor:
        centred = self.states - self.mean()
        return (centred.T * self.weights) @ centred / self.weights.sum()


class Objective(ABC):
    """The expected return as a deterministic, differentiable function of the parameters.

    Example:
        >>> objective = nuqups.Lattice().objective(loop, parameters, seed=0)
        >>> objective(parameters.requires_grad_()).backward()
    """

    exact_gradient: bool = False  # smooth enough for a quasi-Newton method to trust

    @abstractmethod
    def __call__(self, parameters: Tensor) -> Tensor: ...

    @abstractmethod
    def distributions(self, parameters: Tensor) -> list[Distribution]:
        """Of the states x_0 to x_T."""

    @torch.no_grad()
    def report(self, parameters: Tensor) -> dict[str, float]:
        """The return, and how far to trust it."""
        return {"predicted_return": self(parameters).item()}

    def settle(self, before: Tensor, after: Tensor) -> Tensor:
        """The parameters to keep from a climb on this objective."""
        return after


class Propagator(ABC):
    """A way to predict a policy's return. A subclass needs only `objective`.

    Example:
        >>> class Few(nuqups.Propagator):
        ...     def objective(self, loop, around, seed):
        ...         return nuqups.Particles(16).objective(loop, around, seed)
        >>> nuqups.train(task="mountain_car", rule=Few())
    """

    takes_memory: ClassVar[bool] = False  # it works on a loop whose states are windows
    table = False  # the agent may also do dynamic programming on the whole state space

    @abstractmethod
    def objective(self, loop: ClosedLoop, around: Tensor, seed: int) -> Objective:
        """An objective that is accurate for parameters near `around`."""

    def for_search(self, loop: ClosedLoop) -> "Propagator":
        """As accurate as a climb needs, which is less than a reported return does."""
        return self

    def check(self, task: Task, policy: Policy, device: torch.device) -> None:  # noqa: B027
        """Raise an InputError now if this problem would not fit or is not supported."""
