"""What one search is given, and the facts that its parts share."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from nuqups.closed_loop import Candidate, ClosedLoop
from nuqups.models.base import MeanDynamics
from nuqups.problem.arrays import constant, spread
from nuqups.problem.rewards import SaturatingReward
from nuqups.problem.windowed import unwindowed
from nuqups.propagation.base import Propagator
from nuqups.search.conditioning import conditioned
from nuqups.search.equilibrium import Equilibrium, find_equilibrium
from nuqups.search.knowledge import with_known_setpoints
from nuqups.search.settings import Settings

WIDE = 0.15  # of a state's scale: starts with a larger sd need more than one plan
CONSTANT = 1e-6  # of its sd at the start: a state that changes less in a step never changes
MOST_ANGLE = 2.0  # radians: the largest scale of an angle
BEST_KNOWN = 0.1  # the share of the real states whose variance an optimistic model has everywhere

Fact = TypeVar("Fact")


class Problem:
    """What a designer works from.

    Args:
        loop: The task, the model and the policy's structure.
        previous: The parameters that were recommended last.
        seen: (N, D) real states.
        propagator: The agent's.
        settings: How much work to do.
        rng: For all that is random.
        incumbent: The whole policy that was recommended last, where it may be of another family.

    Example:
        >>> guesses = problem.loop.policy.random(problem.seen, 200, problem.rng)
    """

    def __init__(
        self,
        loop: ClosedLoop,
        previous: Tensor,
        seen: Tensor,
        propagator: Propagator,
        settings: Settings,
        rng: np.random.Generator,
        incumbent: Candidate | None = None,
    ) -> None:
        self.given_loop = loop  # with the task's own reward, and all its set-points
        self.loop = conditioned(with_known_setpoints(loop, seen), seen)
        self.previous, self.seen, self.incumbent = previous, seen, incumbent
        self.propagator, self.settings, self.rng = propagator, settings, rng
        self._facts: dict[Callable[..., Any], Any] = {}

    def once(self, compute: Callable[["Problem"], Fact]) -> Fact:
        """A result that several designers need."""
        if compute not in self._facts:
            self._facts[compute] = compute(self)
        return self._facts[compute]

    def candidate(self, parameters: Tensor) -> Candidate:
        return Candidate(self.loop.policy, parameters, self.loop.window)

    @cached_property
    def goal(self) -> Equilibrium | None:
        """The one state to hold. There is none where it is commanded, or differs between starts."""
        task = self.loop.task
        if task.setpoints or not task.hold or (task.target is None and self._has_constants):
            return None
        return find_equilibrium(self.loop, self.seen, self._scale_towards(None), self.rng)

    @cached_property
    def scale(self) -> Tensor:
        """(D,): how large each state's motions are, so that units do not matter."""
        return self._scale_towards(None if self.goal is None else self.goal.state)

    @cached_property
    def varied(self) -> bool:
        """Whether episodes clearly differ in their starts or commands."""
        spreads = self.seen.new_tensor(self.loop.start.sd) / self._scale_towards(None)
        return bool(self.loop.task.setpoints or self._has_constants or (spreads > WIDE).any())

    @cached_property
    def optimistic(self) -> MeanDynamics:
        """The model, as if it knew every place as well as its best-known ones."""
        variance = self._idle_step[1].quantile(BEST_KNOWN, dim=0)[self.loop.window.parts[0]]
        return MeanDynamics(self.loop.dynamics, variance)

    @cached_property
    def rewards(self) -> tuple[float, float]:
        """The least and the most: over the real states, a little beyond, and at any target."""
        loop, seen, task = self.loop, self.seen, self.loop.task
        if isinstance(unwindowed(task).reward, SaturatingReward):
            return 0.0, 1.0
        own = loop.window.parts[0]
        beyond = seen.clone()
        beyond[:, own] = 2 * seen[:, own] - seen[:, own].mean(0)
        places = [seen, beyond]
        if task.target is not None and not task.setpoints:
            places.append(seen.new_tensor([task.space.vector(task.target, 0.0)]))
        states = torch.cat(places)
        rewards = loop.reward(states, self._idle(states)).nan_to_num(0.0, 0.0, 0.0)
        ended = 0.0 if task.limits else math.inf  # what a step earns after the end
        least, most = rewards.min().item(), rewards.max().item()
        return min(least, ended), max(most, least + self.loop.reward.height)

    @property
    def reward_range(self) -> float:
        return self.rewards[1] - self.rewards[0]

    def _idle(self, states: Tensor) -> Tensor:
        space = self.loop.task.space
        return space.action(states.new_zeros(len(states), len(space.actions)))

    @cached_property
    def _idle_step(self) -> tuple[Tensor, Tensor]:
        return self.loop.apply(self._idle(self.seen), self.seen)[1:]

    @cached_property
    def _has_constants(self) -> bool:
        """Whether a state differs between starts and then never changes, as a goal's place does."""
        changes = (self._idle_step[0] - self.seen).abs().amax(0)
        return bool((changes < CONSTANT * self.seen.new_tensor(self.loop.start.sd)).any())

    def _scale_towards(self, target: Tensor | None) -> Tensor:
        """In the proportions of the real states, and large enough to reach the target."""
        loop, seen, space = self.loop, self.seen, self.loop.task.space
        home = seen.new_tensor(loop.start.mean)
        scale = spread(space.difference(seen, home))
        if target is None:
            target = seen.new_tensor(space.vector(loop.task.target or {}, math.nan))
        reach = (space.difference(target, home).abs() / (2 * scale)).nan_to_num(0.0)
        scale = scale * reach[loop.window.parts[0]].max().clamp_min(1)
        most = {name: (high - low) / 2 for name, (low, high) in loop.task.limits.items()}
        scale = scale.minimum(constant(space.vector(most, math.inf), scale))
        scale = scale.clamp_max(MOST_ANGLE).where(constant(space.is_angle, scale) > 0, scale)
        scale[loop.window.parts[2]] = scale.new_tensor(space.action_radius * loop.window.actions)
        return scale
