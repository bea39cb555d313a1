"""Sampled trajectories, with the same quasi-random numbers for every policy."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from nuqups.closed_loop import ClosedLoop
from nuqups.errors import require_count
from nuqups.policies.families import Policy
from nuqups.problem.arrays import sobol
from nuqups.problem.task import Task
from nuqups.propagation.base import Distribution, Objective, Propagator
from nuqups.propagation.memory import require_memory


@dataclass(frozen=True)
class Paths:
    states: Tensor  # (T + 1, ..., particles, D)
    actions: Tensor  # (T, ..., particles, F)
    alive: Tensor  # (T + 1, ..., particles)
    rewards: Tensor  # (T, ..., particles), 0 after the end


class ParticleObjective(Objective):
    """Takes a batch (C, P) of parameter vectors too, and then gives (C,) returns.

    `persistence` is the correlation between a particle's model errors at successive steps. The
    propagators all take it as 0, as the paper does; but a wrong model stays wrong, so a search
    for robust policies raises it. A model with uncertain weights then draws them for each particle.
    """

    def __init__(self, loop: ClosedLoop, count: int, seed: int, persistence: float = 0.0) -> None:
        size, steps, own = loop.size, loop.task.steps, len(loop.dynamics.sensor_sd)
        levels = sobol(count, size + 2 * steps * own, seed, loop.device)
        self.starts = loop.start.quantile(levels[:, :size])
        normal = torch.special.ndtri(levels[:, size:]).view(count, steps, 2, own).transpose(0, 2)
        if persistence:
            rng = np.random.default_rng(seed)
            drawn = loop.dynamics.drawn(lambda n: levels.new_tensor(rng.normal(size=(count, n))))
            if drawn is loop.dynamics:
                _correlate(normal[1], loop, persistence)
            loop = replace(loop, dynamics=drawn)
        self.loop, (self.sensor, self.process) = loop, loop.noise(normal)

    def paths(self, parameters: Tensor) -> Paths:
        loop, law = self.loop, self.loop.law(parameters)
        states, actions = [self.starts.expand(*parameters.shape[:-1], -1, -1)], []
        for sensor, process in zip(self.sensor, self.process, strict=True):
            action, mean, variance = loop.step(law, states[-1], sensor)
            actions.append(action)
            states.append(mean.addcmul((variance + 1e-300).sqrt(), process))
        path, applied = torch.stack(states), torch.stack(actions)
        alive = loop.task.survival(path)
        alive = alive.cumprod(0) if loop.task.limits else alive
        return Paths(path, applied, alive, loop.reward(path[1:], applied) * alive[:-1])

    def __call__(self, parameters: Tensor) -> Tensor:
        return self.paths(parameters).rewards.sum(0).mean(-1)

    @torch.no_grad()
    def distributions(self, parameters: Tensor) -> list[Distribution]:
        paths = self.paths(parameters)
        pairs = zip(paths.states, paths.alive, strict=True)
        return [Distribution(states, alive / len(alive)) for states, alive in pairs]


def _correlate(normal: Tensor, loop: ClosedLoop, persistence: float) -> None:
    exact = loop.task.velocities  # a position follows its velocity without error
    kept = normal.new_tensor([persistence * (n not in exact) for n in loop.window.system.states])
    for before, after in pairwise(normal):
        after.mul_((1 - kept.square()).sqrt()).addcmul_(kept, before)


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
