"""The loop: fit a model to the logs, search the gains on it, and try as much as it vouches for."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nuqups.agents.base import Agent, Metrics, Outlook, Trial
from nuqups.agents.exploration import first_trial
from nuqups.agents.model_based.experience import Experience, seen_states
from nuqups.agents.own_gains.laws import PID, Law, OwnLaw, Values
from nuqups.agents.own_gains.loads import find_load
from nuqups.agents.own_gains.search import CHECKS, GainSearch, optimiser
from nuqups.closed_loop import ClosedLoop
from nuqups.models.auto import AutoModel
from nuqups.models.base import Dynamics, MeanDynamics, Model
from nuqups.policies.controller import Controller
from nuqups.policies.linear import Linear
from nuqups.problem.arrays import stream
from nuqups.problem.episode import Episode
from nuqups.problem.glitches import likely_readings
from nuqups.problem.rest import rest_action
from nuqups.problem.task import Task

# A trial's commands: when each begins, as a share of the horizon, and how far it is from the
# default towards an end of the range, as a share of the way.
STAIRS = (0.0, 0.0), (0.4, 0.7), (0.7, -0.7)
WORSE = 0.2  # of a return: so much less is no chance, though commands differ between trials
SAVED = "told", "failures", "setbacks", "values", "safe", "earned"
TAIL = 0.05  # of the predictions, outside each end of a range


class GainTuner(Agent):
    """For `task.controller` with `task.parameters`, or else for a PID."""

    needs_trajectories = True

    def __init__(
        self,
        task: Task,
        seed: int = 0,
        device: torch.device | str = "cpu",
        effort: float | None = None,
        model: Model | None = None,
    ) -> None:
        self.task, self.seed, self.effort = task, seed, 1.0 if effort is None else effort
        self.device, self.model = torch.device(device), model or AutoModel()
        task.objective()
        self.model.check(task)
        self.told, self.experience = 0, Experience(self.device)
        self.failures = 0  # of recent trials: each halves the next one's commands
        self.setbacks = 0  # trials in a row whose new gains did worse: each halves the next move
        self.values: Values = {name: one["start"] for name, one in task.parameters.items()}
        self.safe = self.values  # the last that lasted a trial, or those to start from
        self.earned = -math.inf  # by those
        self.planned: Trial | None = None
        self.dynamics: Dynamics | None = None
        law = self.law
        if self.values:
            optimiser(law.ranges, self.values, seed)  # which checks their bounds
        if isinstance(law, OwnLaw):
            law.check(self.values)

    @property
    def law(self) -> Law:
        if self.task.controller:
            return OwnLaw(self.task, rest_action(self.task))
        return PID(self.task, rest_action(self.task), self.period or 1.0)

    def recommend(self) -> Controller:
        return self.ask().controller

    def ask(self) -> Trial:
        if self.planned is None:
            controller = self.law.controller(self.values or dict.fromkeys(("kp", "ki", "kd"), 0.0))
            self.planned = Trial(controller, commands=self._commands())
            if not self.values:  # nothing says even which way the action works
                explored = first_trial(
                    self.task, controller, stream(self.seed, self.told, "exploration")
                )
                assert explored.excitation is not None
                self.planned = replace(explored, excitation=explored.excitation / 2**self.failures)
        return self.planned

    def _commands(self) -> np.ndarray | None:
        """The reference, or else steps both ways. After a failure they stay nearer to the start."""
        task, commands = self.task, self.task.commands
        if not commands.names:
            return None
        default, low, high = np.array([commands.default, commands.low, commands.high])
        wanted = np.tile(default, (task.horizon + 1, 1))
        for time, share in STAIRS:
            signs = share * (-1) ** (self.told + np.arange(len(default)))
            wanted[round(time * task.horizon) :] = default + abs(share) * (
                np.where(signs > 0, high, low) - default
            )
        if task.reference:
            wanted = np.array(task.reference)[
                np.arange(task.horizon + 1).clip(max=len(task.reference) - 1)
            ]
        start = np.array(task.objective()[0].mean)[list(map(task.space.index, commands.names))]
        return (start + (wanted - start) / 2**self.failures).clip(low, high)

    def tell(self, trial: Trial | None, episode: Episode) -> Metrics:
        return self.observe(trial, episode) | self._learn()

    def observe(self, trial: Trial | None, episode: Episode) -> Metrics:
        self.told += 1
        metrics, seen, actions = {}, episode.observations, episode.actions
        if seen is not None and actions is not None and len(actions):
            if load := find_load(
                self.task.space, likely_readings(self.task, seen, actions), actions
            ):
                actions, metrics = load.added(actions), {"load_onset": float(load.onset)}
            self.experience.add(seen, actions, asked=trial is not None)
        if trial is None or trial.controller.gains is None:
            return metrics
        values, failed = trial.controller.gains.values, bool(episode.failure or episode.limit)
        worse = failed or episode.total_reward < self.earned - WORSE * abs(self.earned)
        self.failures = self.failures + 1 if failed else max(self.failures - 1, 0)
        self.setbacks = self.setbacks + 1 if worse and values != self.safe else 0
        if any(values.values()) and not failed and (values == self.safe or not worse):
            self.safe, self.earned = values, episode.total_reward
        metrics |= {f"parameters/{name}": value for name, value in values.items()}
        return metrics | (
            {"expected_return": trial.outlook.expected_return} if trial.outlook else {}
        )

    def _learn(self) -> Metrics:
        self.planned = None
        if not self.experience.episodes:
            return {}
        task, episodes = self.experience.evidence(self.task)
        self.dynamics, law = self.model.fit(task, episodes), self.law
        window = (self.dynamics.window or law.window).joined(law.window)
        loop = ClosedLoop(task, self.dynamics.pruned(), Linear(window.space), len(episodes), window)
        search = GainSearch(
            law, loop, seen_states(loop, episodes), stream(self.seed, self.told, "search")
        )
        if self.safe:
            best = search.best([self.safe, self.values], self.effort)
            self.values = search.vouched(self.safe, best, reach=1 / 2**self.setbacks)
        else:
            # One step shows two levels of the action, so the draws differ wildly at any other.
            # As by hand, the first gains are those for the model's mean, with their margins.
            mean = MeanDynamics(loop.dynamics, 0 * loop.dynamics.sensor_sd)
            best = replace(search, loop=replace(loop, dynamics=mean)).best([], self.effort)
            self.values = {name: value / 2**self.setbacks for name, value in best.items()}
        outlook = self._outlook(search)
        self.planned = replace(self.ask(), outlook=outlook)
        metrics = {f"recommended/{name}": value for name, value in self.values.items()}
        metrics["predicted_return"] = outlook.expected_return
        return metrics | (
            {} if outlook.limit_chance is None else {"failure_chance": outlook.limit_chance}
        )

    def _outlook(self, search: GainSearch) -> Outlook:
        task, commands = self.task, self._commands()
        scenarios = replace(search.scenarios(CHECKS), steps=task.steps, actuator=None)
        if commands is not None:
            scenarios = replace(
                scenarios,
                commands=scenarios.starts.new_tensor(commands)[:, None].expand(-1, CHECKS, -1),
            )
        paths = search.paths(scenarios, [self.values])
        states, names = paths.states[:, 0, :, : len(task.space.states)], task.space.states
        return Outlook(
            task.action_repeat * paths.rewards.nan_to_num(0.0, 0.0, 0.0).sum(0).mean().item(),
            search.failed(paths).double().mean().item() if task.limits else None,
            dict(zip(names, _ranges(states), strict=True)),
            dict(zip(names, _ranges(states[-1:]), strict=True)),
            dict(zip(task.space.actions, _ranges(paths.actions[:, 0]), strict=True)),
        )

    def findings(self) -> dict[str, str]:
        found = {
            "gains": self.law.describe(self.values),
            "model": self.dynamics and self.dynamics.summary,
        }
        return {name: text for name, text in found.items() if text}

    def state_dict(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in SAVED}
        return (
            self.experience.state_dict()
            | own
            | {
                "planned": self.planned and self.planned.to_dict(),
                "dynamics": self.dynamics and self.dynamics.state_dict(),
                "refit": self.dynamics is not None,
            }
        )

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Without the model, which each episode fits anew."""
        for name in SAVED:
            setattr(self, name, state[name])
        self.experience = Experience.loaded(state, self.device)
        self.planned = state["planned"] and Trial.from_dict(state["planned"])


def _ranges(values: Tensor) -> list[list[float]]:
    low, high = values.amin(0).nanquantile(TAIL, 0), values.amax(0).nanquantile(1 - TAIL, 0)
    return torch.stack([low, high], -1).nan_to_num().tolist()
