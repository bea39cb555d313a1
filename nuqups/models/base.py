"""The seam between models and everything that predicts with them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from nuqups.problem.task import Task
from nuqups.problem.window import Window

Trajectory = tuple[Tensor, Tensor]  # (T + 1, observations) and (T, actions)


class Dynamics(ABC):
    """A fitted model. States are (..., D) and actions (..., F), in physical units and float64.

    A subclass gives `__call__`, and `sensor_sd`: the (D,) noise on what the policy sees, whose
    device is the model's.

    Example:
        >>> class Leaky(nuqups.Dynamics):
        ...     sensor_sd = torch.zeros(1, dtype=torch.float64)
        ...
        ...     def __call__(self, state, action):
        ...         return 0.9 * state + 0.1 * action, torch.full_like(state, 1e-4)
    """

    sensor_sd: Tensor
    window: Window | None = None  # with memory, the model takes windows for its states
    summary: str = ""  # what was chosen or found, for the user

    @abstractmethod
    def __call__(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and variance of the next state, whose axes are independent."""

    def mean(self, state: Tensor, action: Tensor) -> Tensor:
        return self(state, action)[0]

    def pruned(self) -> "Dynamics":
        """Nearly the same predictions, as cheaply as they can be had: what a search works on."""
        return self

    def drawn(self, normal: Callable[[int], Tensor]) -> "Dynamics":
        """A model for each particle, drawn from the posterior: a wrong model stays wrong.

        `normal(n)` gives (particles, n) values, and the result takes states (..., particles, D).
        """
        return self

    def state_dict(self) -> dict[str, Any] | None:
        """Tensors and plain values for `Model.load`, or None to be fitted again instead."""
        return None


class Model(ABC):
    """A way to learn dynamics from episodes. A subclass needs only `fit`.

    Example:
        >>> class Known(nuqups.Model):
        ...     def fit(self, task, episodes):
        ...         return Leaky()
        >>> nuqups.train(task="mountain_car", model=Known())
    """

    @abstractmethod
    def fit(self, task: Task, episodes: Sequence[Trajectory]) -> Dynamics:
        """Learn from (observations, actions) pairs, each with one more observation than actions."""

    def refit(self, task: Task, episodes: Sequence[Trajectory], previous: Dynamics) -> Dynamics:
        """`fit`, where `previous` has served well, so that its choices may be kept."""
        return self.fit(task, episodes)

    def load(self, task: Task, state: dict[str, Any], device: torch.device) -> Dynamics:
        """The dynamics that gave this `state_dict`."""
        raise NotImplementedError(f"{type(self).__name__} stores a state, but has no `load`")

    def check(self, task: Task) -> None:  # noqa: B027
        """Raise an InputError now if this task is not supported."""


class MeanDynamics(Dynamics):
    """A model taken at its word: its mean, with one (D,) variance everywhere. Much cheaper."""

    def __init__(self, model: Dynamics, variance: Tensor) -> None:
        self.model, self.variance, self.sensor_sd = model, variance, model.sensor_sd
        self.window = model.window

    def __call__(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        mean = self.model.mean(state, action)
        return mean, self.variance.expand_as(mean)
