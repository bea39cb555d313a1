"""The propagator of `agent=pilco`."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from nuqups.closed_loop import ClosedLoop
from nuqups.errors import InputError, require, require_count
from nuqups.models.learned import LearnedDynamics
from nuqups.models.transitions import MAX_CENTRES
from nuqups.policies.families import Policy
from nuqups.problem.arrays import sobol
from nuqups.problem.starts import Start, UniformStart
from nuqups.problem.task import Task
from nuqups.propagation.base import Distribution, Objective, Propagator
from nuqups.propagation.checked import CrossChecked
from nuqups.propagation.memory import require_memory
from nuqups.propagation.moments.gaussian import Gaussian
from nuqups.propagation.moments.reward import chance_inside, expected_reward
from nuqups.propagation.moments.step import Step

STARTS = 10  # for a uniform start, as in the nuQuPS paper


def start_gaussians(start: Start, count: int, like: Tensor) -> Gaussian:
    """Cut a uniform start into `count` equal boxes, and give each box's moments."""
    mean, sd = like.new_tensor([start.mean]), like.new_tensor(start.sd)
    while (left := count // len(mean)) > 1:
        parts = next(factor for factor in range(2, left + 1) if left % factor == 0)
        axis = sd.argmax()
        sd[axis] /= parts
        shifts = like.new_zeros(parts, 1, len(sd))
        shifts[:, 0, axis] = (
            (torch.arange(parts).to(sd) - (parts - 1) / 2) * math.sqrt(12) * sd[axis]
        )
        mean = (mean + shifts).flatten(0, 1)
    return Gaussian(mean, sd.square().diag().expand(count, -1, -1))


class MomentObjective(CrossChecked):
    """The mean return over the start points."""

    exact_gradient = True

    def __init__(self, loop: ClosedLoop, starts: int, points: int, seed: int) -> None:
        dynamics = loop.dynamics
        if not isinstance(dynamics, LearnedDynamics) or dynamics.prior is not None:
            raise InputError("moment matching needs a GP model without a prior")
        self.loop, self.points, self.seed, self.name = loop, points, seed, "moment matching"
        self.step = Step(dynamics, loop.policy)
        self.start = start_gaussians(loop.start, starts, loop.dynamics.sensor_sd)

    def _solve(self, parameters: Tensor) -> tuple[Tensor, list[Gaussian], Tensor]:
        """The return, the T + 1 states, and their (T + 1, B) chances that the episode runs."""
        step, size, task = self.step.bind(parameters), self.loop.size, self.loop.task
        states, results = [self.start], []
        for _ in range(task.steps):
            results.append(result := step(states[-1]))
            states.append(Gaussian(result.mean[:, :size], result.covariance[:, :size, :size]))
        means, variances = zip(*((x.mean, x.variance) for x in states), strict=True)
        # A Gaussian cannot shed the mass that fell, so a product would count that mass again.
        alive = chance_inside(task, torch.stack(means), torch.stack(variances)).cummin(0).values
        every = Gaussian(
            *map(torch.cat, zip(*((x.mean, x.covariance) for x in results), strict=True))
        )
        rewards = expected_reward(self.loop.reward, every, size).view_as(alive[1:])
        return (rewards * alive[:-1]).sum(0).mean(), states, alive

    def __call__(self, parameters: Tensor) -> Tensor:
        return self._solve(parameters)[0]

    @torch.no_grad()
    def distributions(self, parameters: Tensor) -> list[Distribution]:
        _, states, alive = self._solve(parameters)
        each = math.ceil(self.points / alive.shape[1])
        normal = torch.special.ndtri(sobol(each, self.loop.size, self.seed, self.loop.device))
        return [
            Distribution(
                (x.mean.unsqueeze(1) + normal @ x.root().mT).flatten(0, 1),
                chance.repeat_interleave(each) / (each * len(chance)),
            )
            for x, chance in zip(states, alive, strict=True)
        ]


@dataclass(frozen=True)
class MomentMatching(Propagator):
    """PILCO's propagator: a Gaussian with the exact moments at each step, under the SE kernel.

    Args:
        starts: The Gaussians that the start is cut into; by default several for a uniform one.
        points: The points that stand for the Gaussians in `distributions`.

    Example:
        >>> objective = nuqups.MomentMatching().objective(loop, parameters, seed=0)
    """

    starts: int | None = None
    points: int = 1024

    def __post_init__(self) -> None:
        require_count("points", self.points)
        if self.starts is not None:
            require_count("agent.starts", self.starts)

    def _start_count(self, task: Task) -> int:
        if isinstance(task.start, UniformStart):
            return self.starts or STARTS
        require(self.starts in (None, 1), "agent.starts above 1 needs a uniform task.start")
        return 1

    def objective(self, loop: ClosedLoop, around: Tensor, seed: int) -> Objective:
        return MomentObjective(loop, self._start_count(loop.task), self.points, seed)

    def check(self, task: Task, policy: Policy, device: torch.device) -> None:
        outputs, starts = len(task.space.states), self._start_count(task)
        pairs, inputs = math.comb(outputs + 1, 2), 2 * len(task.space.states) + 4
        bumps = math.comb(policy.outputs + 1, 2) * getattr(policy, "units", 0) ** 2
        each = task.steps * (8 * pairs * MAX_CENTRES * inputs + bumps) + MAX_CENTRES**2
        needed = 8 * (starts * each + pairs * MAX_CENTRES**2)
        require_memory(f"moment matching from {starts} start points", needed, device)
