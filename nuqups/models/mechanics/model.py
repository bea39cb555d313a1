"""`model=mechanics`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from nuqups.errors import require
from nuqups.models.base import Model, Trajectory
from nuqups.models.learned import LearnedDynamics
from nuqups.models.mechanics.coordinates import coordinate_names
from nuqups.models.structures import Fits, load_dynamics, mechanical_structure
from nuqups.problem.task import Task

MAX_COORDINATES = 5


def is_mechanism(task: Task) -> bool:
    return 0 < len(coordinate_names(task)) <= MAX_COORDINATES


@dataclass(frozen=True)
class MechanicsModel(Model):
    """A sparse Bayesian Lagrangian as the mean, and Gaussian processes for what that misses.

    The coordinates are the positions in `task.velocities` and `task.positions`.

    Example:
        >>> nuqups.train(task="cart_pole", model=nuqups.MechanicsModel(), episodes=1)
    """

    def check(self, task: Task) -> None:
        require(
            is_mechanism(task),
            f"model=mechanics needs 1 to {MAX_COORDINATES} coordinates, named in task.velocities "
            f"or task.positions; this task has {len(coordinate_names(task))}",
        )

    def fit(self, task: Task, episodes: Sequence[Trajectory]) -> LearnedDynamics:
        fits = Fits(task, episodes)
        structure = mechanical_structure(fits)
        return fits.calibrated(replace(structure, with_gp=not fits.leaves_only_noise(structure)))

    def load(self, task: Task, state: dict[str, Any], device: torch.device) -> LearnedDynamics:
        return load_dynamics(task, state, device)
