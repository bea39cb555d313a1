"""A model-based agent for a task without a start or a reward: it completes the task as it goes."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch

from nuqups.agents.base import Agent, Metrics, Trial
from nuqups.discovery.complete import Found, completed, discover
from nuqups.discovery.steps import strided
from nuqups.policies.controller import Controller
from nuqups.problem.episode import Episode
from nuqups.problem.rewards import FormulaReward
from nuqups.problem.starts import UniformStart
from nuqups.problem.task import Task

FIRST_LOOKAHEAD = 60  # steps, which set the length of the first episode's pushes
GENTLE_STEPS, GENTLEST = 25, 0.25  # the first pushes grow from this share: the system may fall
NEARLY_WHOLE = 0.9
INTERVAL = ("predicted_return_low", "predicted_return_high")
PREDICTIONS = ("predicted_return", "sampled_return", "expected_return", *INTERVAL)
KEPT = ("observations", "actions", "rewards", "ending", "failure")  # of each episode


class DiscoveringAgent(Agent):
    """Builds its planner anew after each episode, for the task as the data then show it.

    Args:
        task: As declared, from the settings `declared`.
        make: Builds the planner for a whole task.
        own_code: The user's policy or model reads the state, so that must stay as it is.
    """

    needs_trajectories = True

    def __init__(
        self,
        task: Task,
        declared: Mapping[str, Any],
        make: Callable[[Task], Agent],
        own_code: bool = False,
    ) -> None:
        self.declared, self.settings, self.make = task, declared, make
        self.own_code = own_code
        self.found, self.task = Found(), _provisional(task)
        self.planner = make(self.task)
        self.told: list[tuple[Episode, bool]] = []  # with whether each was a trial

    @property
    def dynamics(self) -> Any:
        return getattr(self.planner, "dynamics", None)

    @property
    def stride(self) -> int:
        """Decisions to each step of the model. The policy still acts at every one."""
        return self.task.action_repeat // self.declared.action_repeat

    def ask(self) -> Trial:
        trial = self.planner.ask()
        if trial.excitation is None:
            return trial
        excitation = trial.excitation.repeat(self.stride, 0)
        excitation = np.resize(excitation, (self.declared.horizon, excitation.shape[1]))
        if self.task.space.discrete or self.declared.limits or self.declared.controller:
            return replace(trial, excitation=excitation)
        growth = np.interp(np.arange(len(excitation)), [0, GENTLE_STEPS], [GENTLEST, 1])
        return replace(trial, excitation=excitation * growth[:, None])

    def observe(self, trial: Trial | None, episode: Episode) -> Metrics:
        self.told.append((episode, trial is not None))
        return self._passed_on(self.planner.observe, trial, episode)

    def tell(self, trial: Trial | None, episode: Episode) -> Metrics:
        told = (*self.told, (episode, trial is not None))
        episodes = [self._ended(*each) for each in told if len(_actions(each[0]))]
        found = discover(self.declared, self.settings, episodes, self.own_code)
        if not found.settings:
            return self.observe(trial, episode)
        old, before = self.planner, (self.task.space, self.stride)
        outline, seeking = _outline(self.task), self.found.seeking or found.seeking
        self._adopt(found)
        news: dict[str, Any] = {"settled": 0} if _outline(self.task) != outline else {}
        if seeking:  # what a policy has achieved was for another aim
            news = {"settled": 0, "proven": old.state_dict().get("inherited", False)}
        if (self.task.space, self.stride) == before:
            self.planner.load_state_dict(old.state_dict() | news)
        else:  # the old model and policies are of other states
            stand_in = Trial(self.planner.recommend())
            for earlier, asked in self.told:
                self.planner.observe(stand_in if asked else None, strided(earlier, self.stride))
            trial = trial and stand_in
        self.told.append((episode, trial is not None))
        return self._passed_on(self.planner.tell, trial, episode)

    def _ended(self, episode: Episode, asked: bool) -> Episode:
        """A log does not say how it ended, but a trial that stopped early was terminated."""
        early = asked and len(_actions(episode)) < NEARLY_WHOLE * self.declared.horizon
        if episode.ending is None and early and not episode.failure:
            return replace(episode, ending="terminated")
        return episode

    def _adopt(self, found: Found) -> None:
        self.found = found
        if found.settings:
            self.task = completed(self.settings, found.settings)
            self.planner = self.make(self.task)

    def _passed_on(
        self, take: Callable[..., Metrics], trial: Trial | None, episode: Episode
    ) -> Metrics:
        metrics = take(trial, strided(episode, self.stride))
        self.forecast = self.planner.forecast
        # The interval takes every episode to last, and one that arrives does not.
        unknown = PREDICTIONS if self.found.seeking else () if self.task.hold else INTERVAL
        # A formula may fall without bound where a model runs off, but the environment does not.
        paid = [episode.rewards for episode, _ in self.told if episode.rewards is not None]
        gains_only = self.declared.reward is None and not any((own < 0).any() for own in paid)
        return {
            name: max(value, 0.0) if gains_only and name in PREDICTIONS else value
            for name, value in metrics.items()
            if name not in unknown
        }

    def findings(self) -> dict[str, str]:
        found = {"found": "; ".join(self.found.notes), "advice": self.found.advice}
        return self.planner.findings() | (found if self.found.notes else {})

    def recommend(self) -> Controller:
        return self.planner.recommend()

    def state_dict(self) -> dict[str, Any]:
        told = [
            ({key: _stored(getattr(episode, key)) for key in KEPT}, asked)
            for episode, asked in self.told
        ]
        return self.planner.state_dict() | {"found": asdict(self.found), "whole_episodes": told}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._adopt(Found(**state["found"]))
        self.planner.load_state_dict(state)
        self.told = [
            (Episode(0.0, 0, **{key: _loaded(value) for key, value in values.items()}), asked)
            for values, asked in state["whole_episodes"]
        ]


def _provisional(task: Task) -> Task:
    """Enough to check the planner's settings, and to explore."""
    middles = {name: sum(pair) / 2 for name, pair in task.limits.items()}
    place = task.space.vector(middles, 0.0)
    return replace(
        task,
        start=task.start or UniformStart(place, place),
        reward=task.reward or FormulaReward(task.space, {}, "0"),
        lookahead=task.lookahead or FIRST_LOOKAHEAD,
    )


def _outline(task: Task) -> tuple[object, ...]:
    """What calls for a new search when it changes. Fitted numbers shift with every episode."""
    return task.velocities, task.hold, set(task.limits), set(task.stops)


def _actions(episode: Episode) -> np.ndarray:
    return np.empty(0) if episode.actions is None else episode.actions


def _stored(value: Any) -> Any:
    return torch.tensor(value, device="cpu") if isinstance(value, np.ndarray) else value


def _loaded(value: Any) -> Any:
    return value.numpy() if isinstance(value, torch.Tensor) else value
