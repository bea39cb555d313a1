"""What the search maximises: the task's reward on scenarios, less named penalties."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from nuqups.closed_loop import ClosedLoop
from nuqups.problem.arrays import constant, draw_seed
from nuqups.problem.rewards import SaturatingReward
from nuqups.problem.task import Task
from nuqups.problem.windowed import unwindowed
from nuqups.propagation.graphs import Graphed
from nuqups.propagation.scenarios import Paths, Scenarios
from nuqups.search.problem import Problem
from nuqups.search.robustness import Robustness
from nuqups.search.scenarios import draw, width

BATCH = 4096  # paths at a time, to bound the memory
NEGLIGIBLE = 5e-4  # of the best reward: a loss so small is no steady-state error
CLEARANCE = 0.25  # the share of the way to a limit that a step's cost keeps clear
BARRIER = 100.0  # the cost of the squared share by which it does not
SWING = 0.1  # of an action's range: an sd that shows a loop to be unstable
RESTS = 6  # scenarios at whose ends the margins for small signals are found
WORST = 2.0  # the most penalty for a step, which one after a limit or a runaway pays


@dataclass(frozen=True)
class Terms:
    """The weight of each, where the horizon's mean reward has 1."""

    steady_state: float = 1.0  # The reward in the overtime, judged by `steady_state`.
    cost: float = 0.0  # The reward's cost, which slopes where a narrow reward is flat.
    control_rate: float = 0.0  # The actions' mean move in a step, as a share of their range.
    chatter: float = 0.0  # The square of that in the overtime, where only noise moves them.
    effort: float = 0.0  # Their mean distance from rest, as a share of their range.
    margin: float = 0.0  # The margins that the loop lacks for small signals, where it ends.
    swing: float = 0.0  # The actions' swing where a margin is tested, and all else counts nothing.
    # In a selection, the most by which a runaway counts worse than the least reward, as a share of
    # its range. Where commands lead beyond the data, a few wild draws would outvote the rest.
    runaway: float = math.inf


MANOEUVRE = Terms()
HOLDING = Terms(steady_state=3.0)  # the task names the state to hold
FOLLOWING = Terms(
    steady_state=0.3,
    cost=0.03,
    control_rate=0.2,
    chatter=25.0,
    effort=0.02,
    margin=0.03,
    swing=0.3,
    runaway=0.1,
)


def terms_for(task: Task) -> Terms:
    return FOLLOWING if task.setpoints else MANOEUVRE if task.target is None else HOLDING


class Outcome(NamedTuple):
    """For each scenario."""

    value: Tensor
    steady_state: Tensor


def steady_state(task: Task, rewards: Tensor) -> Tensor:
    """The mean of (T, ...) late rewards, less about the distance from any target.

    A wide reward falls with the square of that distance, which hides an offset or a wobble.
    """
    mean = rewards.mean(0)
    if not isinstance(unwindowed(task).reward, SaturatingReward):
        return mean
    return mean - (1 - mean + NEGLIGIBLE).sqrt() + math.sqrt(NEGLIGIBLE)


def step_cost(loop: ClosedLoop, states: Tensor, actions: Tensor) -> Tensor:
    """What planners minimise at each step. Unlike a reward, it slopes far from the target too."""
    cost = loop.reward.cost(states, actions)
    for margin in loop.task.margins(states):
        cost = cost + BARRIER * (CLEARANCE - margin).relu().square()
    return cost


def penalties(loop: ClosedLoop, paths: Paths, terms: Terms) -> Tensor:
    """The mean over the steps of those on the cost, the control rate and the effort."""
    ended = paths.alive[2:].nan_to_num(0.0) < 0.5
    space = loop.task.space
    rest = constant(tuple(loop.task.rest.get(name, 0.0) for name in space.actions), paths.actions)
    shares = (paths.actions - rest) / (2 * constant(space.action_radius, rest))
    moves, effort = shares.diff(dim=0).abs().mean(-1), shares[1:].abs().mean(-1)
    cost = loop.reward.cost(paths.states[2:], paths.actions[1:])
    spent = terms.cost * cost + terms.control_rate * moves + terms.effort * effort
    spent = spent + terms.chatter * moves[loop.task.steps - 1 :].mean(0).square()
    return spent.nan_to_num(WORST).clamp_max(WORST).masked_fill(ended, WORST).mean(0)


def swing(loop: ClosedLoop, paths: Paths) -> Tensor:
    """From 0 for actions at rest in the overtime, to 1 for any clear oscillation or runaway."""
    late = paths.actions[loop.task.steps :].nan_to_num(0.0)
    shares = (late - late.mean(0)) / (2 * SWING * constant(loop.task.space.action_radius, late))
    return shares.square().mean((0, -1)).tanh().where(paths.alive[-1] > 0.5, 1.0)


@dataclass(frozen=True)
class ScenarioObjective:
    """Takes one parameter vector or a batch (C, P), and gives the mean value of each."""

    scenarios: Scenarios
    robustness: Robustness | None = None
    floor: float = -math.inf  # of a scenario's value

    @classmethod
    def on(cls, problem: Problem, scenarios: Scenarios) -> "ScenarioObjective":
        """With the margins of the problem's own model, where the task's terms ask for them."""
        if not terms_for(problem.loop.task).margin:
            return cls(scenarios)
        loop = replace(scenarios.loop, dynamics=problem.loop.dynamics)
        return cls(scenarios, Robustness(loop, problem.scale))

    @classmethod
    def drawn(
        cls, problem: Problem, count: int, loop: ClosedLoop | None = None
    ) -> "ScenarioObjective":
        """On fresh scenarios. `loop` may have another policy or model than the problem's."""
        scenarios = draw(loop or problem.loop, problem.seen, count, draw_seed(problem.rng))
        return cls.on(problem, scenarios)

    @classmethod
    def optimistic(
        cls, problem: Problem, count: int, loop: ClosedLoop | None = None
    ) -> "ScenarioObjective":
        """As if the model were right everywhere. An actuator still errs."""
        trusted = replace(loop or problem.loop, dynamics=problem.optimistic)
        return cls.on(problem, draw(trusted, problem.seen, count, draw_seed(problem.rng), 0.0))

    def outcome(self, parameters: Tensor) -> Outcome:
        task, paths = self.scenarios.loop.task, self.scenarios.paths(parameters)
        # Where a wild model ran off, the rewards are the worst of the others.
        worst = paths.rewards.detach().nan_to_num(0.0, 0.0, 0.0).min().clamp_max(0)
        rewards, terms = paths.rewards.where(paths.rewards.isfinite(), worst), terms_for(task)
        if not task.hold:  # it ends on arrival, so what it has reached stays reached
            rewards = rewards.cummax(0).values
        steady = steady_state(task, rewards[task.steps :])
        value = rewards[: task.steps].mean(0) + terms.steady_state * steady
        if terms.cost or terms.control_rate:
            value = value - penalties(self.scenarios.loop, paths, terms)
        value = value.clamp_min(self.floor)
        if (actuator := self.scenarios.actuator) is not None:
            value = value.where(~actuator.extreme, -terms.swing * swing(self.scenarios.loop, paths))
        if self.robustness is not None:
            first, last = (paths.states[end, ..., :RESTS, :].detach() for end in (0, -1))
            ends = last.where(paths.alive[-1, ..., :RESTS, None] > 0.5, first)
            value = value - terms.margin * self.robustness.shortfall(parameters, ends)[..., None]
        return Outcome(value, steady)

    def __call__(self, parameters: Tensor) -> Tensor:
        return self.outcome(parameters).value.mean(-1)

    @torch.no_grad()
    def scores(self, candidates: Tensor) -> Tensor:
        """For any number of candidates, without gradients."""
        paths = BATCH * width(self.scenarios.loop) ** 2
        batches = candidates.split(max(1, paths // len(self.scenarios)))
        return torch.cat(list(map(self._graphed, batches))).nan_to_num(-torch.inf)

    @cached_property
    def _graphed(self) -> Graphed[Tensor]:
        return Graphed(replace(self))  # on a copy, or the cycle would keep its memory
