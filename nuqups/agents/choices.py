"""Discrete actions for a model-based agent, which plans as if any value between them would do."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from nuqups.agents.base import Agent, Metrics, Trial
from nuqups.errors import require
from nuqups.policies.controller import Controller
from nuqups.policies.squashes import SQUASHES
from nuqups.problem.arrays import stream
from nuqups.problem.episode import Episode
from nuqups.problem.task import Task

FAMILIES = ("linear", "local_linear", "mlp", "rbf")
MOST_CHOICES = 100


class ChoosingAgent(Agent):
    """Runs the nearest choice to each action of the agent that `make` builds."""

    needs_trajectories = True

    def __init__(self, task: Task, make: Callable[[Task], Agent], seed: int) -> None:
        space, self.seed, self.told = task.space, seed, 0
        require(
            not task.needs_memory,
            "discrete actions cannot go with task.positions, memory or delay",
        )
        many = space.high[0] - space.low[0] >= MOST_CHOICES
        require(not many, f"a model-based agent takes at most {MOST_CHOICES} discrete actions")
        rest = task.rest or {space.actions[0]: space.action_centre[0]}
        relaxed = replace(task, space=replace(space, discrete=False), rest=rest, memory=0, delay=0)
        self.planner = make(replace(relaxed, rounded=True))
        policy = self.planner.recommend().policy
        require(
            policy.kind in FAMILIES and policy.bias and policy.squash in ("tanh", "clip"),
            f"for discrete actions a model-based agent takes policy={', '.join(FAMILIES)}, with a "
            "bias, and squash=tanh or clip",
        )

    @property
    def dynamics(self) -> Any:
        return getattr(self.planner, "dynamics", None)

    def ask(self) -> Trial:
        trial = self.planner.ask()
        chooser = rounding(trial.controller)
        if trial.excitation is None:
            return Trial(chooser, outlook=trial.outlook)
        # Rounding at random keeps the mean of a gentle signal.
        anywhere = np.zeros(len(chooser.space.observations))
        wanted = trial.controller.act(anywhere) + trial.excitation
        dither = stream(self.seed, self.told + 1, "rounding").uniform(size=wanted.shape)
        return Trial(chooser, np.floor(wanted + dither) - chooser.act(anywhere))

    def tell(self, trial: Trial | None, episode: Episode) -> Metrics:
        return self._passed_on(self.planner.tell, trial, episode)

    def observe(self, trial: Trial | None, episode: Episode) -> Metrics:
        return self._passed_on(self.planner.observe, trial, episode)

    def _passed_on(
        self, take: Callable[..., Metrics], trial: Trial | None, episode: Episode
    ) -> Metrics:
        metrics = take(trial and self.planner.ask(), episode)
        self.told, self.forecast = self.told + 1, self.planner.forecast
        return metrics

    def findings(self) -> dict[str, str]:
        return self.planner.findings()

    def recommend(self) -> Controller:
        return rounding(self.planner.recommend())

    def state_dict(self) -> dict[str, Any]:
        return self.planner.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.planner.load_state_dict(state)
        self.told = state["told"]


def rounding(controller: Controller) -> Controller:
    """The controller of the same family that gives the nearest whole number to this one's action.

    Choice k scores k times the drive, less the drives at which each lower choice gives way.
    """
    policy, space = controller.policy, controller.space
    chooser = replace(policy, space=replace(space, discrete=True))
    parts = policy.unpack(controller.parameters)
    if chooser.outputs > 1:
        ranks = np.arange(chooser.outputs)
        edges = SQUASHES[policy.squash].inverse(space.unit_action(space.low[0] + ranks[1:] - 0.5))
        parts["readout"] = parts["readout"] * ranks
        parts["bias"] = parts["bias"] * ranks - np.r_[0, edges.cumsum()]
    rest, fault = np.rint([controller.rest, controller.fault])
    return Controller(chooser, chooser.join(parts), rest, fault=fault, credible=controller.credible)
