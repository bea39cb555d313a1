"""What the studies share."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import torch
from matplotlib.figure import Figure
from torch import Tensor

from nuqups.agents.base import Agent
from nuqups.agents.model_based import ModelBasedAgent
from nuqups.agents.value_iteration import PVI
from nuqups.closed_loop import ClosedLoop
from nuqups.errors import InputError, require, require_count
from nuqups.problem.starts import GaussianStart
from nuqups.problem.task import Task
from nuqups.propagation.base import Propagator
from nuqups.runs.folder import write_atomically
from nuqups.runs.forecast_figure import encoded

Numbers = dict[str, Any]
MOMENTS = "moment matching"
BATCH = 4096  # particles at a time


@dataclass(frozen=True)
class Learned:
    """What a run leaves for a study."""

    loop: ClosedLoop
    parameters: Tensor
    seen: Tensor  # (N, D) real states
    seed: int


@dataclass(frozen=True)
class Study(ABC):
    rules: Mapping[str, Propagator]

    name: ClassVar[str]  # of its files
    planar: ClassVar[bool] = True  # it draws the state space
    counts: ClassVar[tuple[str, ...]] = ()  # settings that are whole numbers, or lists of them

    def __post_init__(self) -> None:
        require(self.rules, "study.rules must name a rule")
        for key in self.counts:
            value = getattr(self, key)
            for count in value if isinstance(value, list) and value else [value]:
                require_count(f"study.{key}", count)

    @abstractmethod
    def run(self, learned: Learned) -> tuple[Figure, Numbers]: ...

    def propagators(self, task: Task) -> list[Propagator]:
        return list(self.rules.values())

    def check(self, agent: Agent) -> ModelBasedAgent:
        """Refuse, before any training, an agent or a task that the study cannot use."""
        if not isinstance(agent, ModelBasedAgent) or isinstance(agent, PVI):
            raise InputError("this experiment needs agent=nuqups, pilco or particles")
        size = len(agent.task.space.states)
        require(size == 2 or not self.planar, f"this experiment needs 2 states, not {size}")
        for propagator in self.propagators(agent.task):
            propagator.check(agent.task, agent.policy, agent.device)
        return agent

    def save(self, agent: Agent, folder: Path) -> Path:
        """Write the figure and its numbers into the folder, and give the figure's path."""
        agent = self.check(agent)
        if agent.dynamics is None:
            raise InputError("the run learned no model, so there is nothing to study")
        seen = torch.cat([agent.task.space.state(path) for path, _ in agent.experience.episodes])
        loop = ClosedLoop(agent.task, agent.dynamics, agent.policy)
        figure, numbers = self.run(Learned(loop, agent.parameters, seen, agent.seed))
        path = folder / f"{self.name}.png"
        write_atomically(path.with_suffix(".json"), json.dumps(numbers, indent=1))
        write_atomically(path, encoded(figure, "png", dpi=90))
        return path


def started_at(loop: ClosedLoop, mean: Sequence[float], sd: float) -> ClosedLoop:
    start = GaussianStart(tuple(mean), (sd,) * len(mean))
    return replace(loop, task=replace(loop.task, start=start))


def batches(count: int) -> list[int]:
    return [min(BATCH, count - done) for done in range(0, count, BATCH)]
