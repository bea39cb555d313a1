"""Sampled trajectories, with the same quasi-random numbers for every policy."""

from dataclasses import dataclass

import torch
from torch import Tensor

from nuqups.closed_loop import ClosedLoop
from nuqups.errors import require_count
from nuqups.policies.families import Policy
from nuqups.problem.arrays import standard_error
from nuqups.problem.task import Task
from nuqups.propagation.base import Distribution, Objective, Propagator
from nuqups.propagation.memory import require_memory
from nuqups.propagation.scenarios import Paths, Scenarios


class ParticleObjective(Objective):
    """Takes a batch (C, P) of parameter vectors too, and then gives (C,) returns."""

    def __init__(self, loop: ClosedLoop, count: int, seed: int) -> None:
        self.scenarios = Scenarios.sample(loop, count, seed)

    def paths(self, parameters: Tensor) -> Paths:
        return self.scenarios.paths(parameters)

    def __call__(self, parameters: Tensor) -> Tensor:
        return self.paths(parameters).rewards.sum(0).mean(-1)

    @torch.no_grad()
    def distributions(self, parameters: Tensor) -> list[Distribution]:
        paths = self.paths(parameters)
        pairs = zip(paths.states, paths.alive, strict=True)
        return [Distribution(states, alive / len(alive)) for states, alive in pairs]

    @torch.no_grad()
    def report(self, parameters: Tensor) -> dict[str, float]:
        returns = self.paths(parameters).rewards.sum(0)
        return {
            "predicted_return": returns.mean().item(),
            "predicted_return_error": standard_error(returns),
            "nodes": returns.numel() * self.scenarios.steps,
            "lost_mass": 0.0,
        }


@dataclass(frozen=True)
class Particles(Propagator):
    """Predicts with sampled trajectories.

    Args:
        count: How many.

    Example:
        >>> nuqups.train(task="cart_pole", rule=nuqups.Particles(256))
    """

    count: int = 128
    takes_memory = True

    def __post_init__(self) -> None:
        require_count("the particle count", self.count)

    def objective(self, loop: ClosedLoop, around: Tensor, seed: int) -> ParticleObjective:
        return ParticleObjective(loop, self.count, seed)

    def check(self, task: Task, policy: Policy, device: torch.device) -> None:
        needed = self.count * task.steps * bytes_for_gradient(task, policy)
        require_memory(f"a gradient with {self.count} particles", needed, device)


def bytes_for_gradient(task: Task, policy: Policy) -> int:
    """What autograd keeps for one prediction."""
    size = len(task.space.states)
    return 8 * (6 * size * (size + 10) + 3 * policy.basis_size)
