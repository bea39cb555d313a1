"""Algorithm 1. nuQuPS, PILCO and particle search are this agent with different propagators."""

import logging
import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from linear_operator.utils.errors import NanError, NotPSDError
from torch import Tensor

from nuqups.agents.base import FORECAST_LEVELS, Agent, Forecast, Metrics, Trial
from nuqups.agents.exploration import first_excitation
from nuqups.closed_loop import ClosedLoop
from nuqups.errors import require
from nuqups.models.base import Dynamics, Model
from nuqups.models.diagnostics import prediction_errors
from nuqups.models.gp import GPModel
from nuqups.models.transitions import Transitions
from nuqups.policies.controller import Controller
from nuqups.policies.families import Policy
from nuqups.problem.arrays import draw_seed, stream
from nuqups.problem.episode import Episode
from nuqups.problem.glitches import mended_episodes
from nuqups.problem.real_starts import with_real_start
from nuqups.problem.rest import rest_action
from nuqups.problem.starts import GaussianStart
from nuqups.problem.task import Task
from nuqups.propagation.base import Propagator
from nuqups.propagation.particles import ParticleObjective, Particles
from nuqups.search.improve import Search

log = logging.getLogger(__name__)
MAX_STATES, MAX_ACTIONS = 20, 8
MAX_PREDICTIONS = 10_000  # states times steps; torch's Sobol points have 21,201 dimensions
FORECAST_PARTICLES = 128
NUMERICAL_FAILURES = (torch.linalg.LinAlgError, NanError, NotPSDError, FloatingPointError)


class ModelBasedAgent(Agent):
    needs_trajectories = True

    def __init__(
        self,
        task: Task,
        policy: Policy,
        propagator: Propagator,
        seed: int = 0,
        device: torch.device | str = "cpu",
        effort: float | None = None,
        model: Model | None = None,
        search: Search | None = None,
    ) -> None:
        self.task, self.policy, self.propagator, self.seed = task, policy, propagator, seed
        require(effort is None or search is None, "give agent.effort or search, not both")
        self.device, self.model = torch.device(device), model or GPModel()
        self.search = search or (Search() if effort is None else Search(effort))
        task.objective()
        require(
            len(task.space.states) <= MAX_STATES and len(task.space.actions) <= MAX_ACTIONS,
            f"a model-based agent takes at most {MAX_STATES} states and {MAX_ACTIONS} actions",
        )
        most = MAX_PREDICTIONS // len(task.space.states)
        require(
            task.steps <= most,
            f"a model of this size predicts at most {most} steps: set task.lookahead",
        )
        self.model.check(task)
        propagator.check(task, policy, self.device)
        self.told = 0
        self.episodes: list[tuple[Tensor, Tensor]] = []
        self.asked: list[bool] = []  # for each episode, whether it is a trial from its start
        self.logged: list[Tensor] = []  # the actions of episodes that it did not ask for
        self.parameters = self._tensor(policy.resting(self.rest))
        self.bold = self.parameters  # for the next trial; mostly the recommendation itself
        self.dynamics: Dynamics | None = None

    @property
    def rest(self) -> np.ndarray:
        return rest_action(self.task, [actions.cpu().numpy() for actions in self.logged])

    def ask(self) -> Trial:
        if self.dynamics is not None:
            return Trial(Controller(self.policy, self.bold.cpu().numpy(), self.rest))
        rng = stream(self.seed, self.told + 1, "exploration")
        idle = self.recommend()
        return Trial(idle, first_excitation(self.task, idle, rng))

    def tell(self, trial: Trial | None, episode: Episode) -> Metrics:
        return self.observe(trial, episode) | self.learn()

    def observe(self, trial: Trial | None, episode: Episode) -> Metrics:
        """Add an episode to the data, and say how well the model had predicted it."""
        self.told, self.forecast = self.told + 1, None
        if episode.observations is None or episode.actions is None or not len(episode.actions):
            return {}
        self.episodes.append((self._tensor(episode.observations), self._tensor(episode.actions)))
        self.asked.append(trial is not None)
        if trial is None:
            self.logged.append(self._tensor(episode.actions))
        if self.dynamics is None:
            self.parameters = self.bold = self._tensor(self.policy.resting(self.rest))
            return {}
        metrics = prediction_errors(
            self.dynamics, Transitions.of(self.task.space, self.episodes[-1:])
        )
        if trial is not None:
            metrics["expected_return"] = self._foresee(self.dynamics, trial, episode.observations)
        return metrics

    def _foresee(self, dynamics: Dynamics, trial: Trial, observations: np.ndarray) -> float:
        """Keep what the model says of a trial from its real start, and give its expected return."""
        space = self.task.space
        states = space.state(observations)
        states = np.where(space.is_angle, np.unwrap(states, axis=0), states)
        start = GaussianStart(tuple(states[0].tolist()), tuple(dynamics.sensor_sd.tolist()))
        loop = ClosedLoop(replace(self.task, start=start), dynamics, self.policy)
        sampled = ParticleObjective(loop, FORECAST_PARTICLES, self.seed)
        paths = sampled.paths(self._tensor(trial.controller.parameters))
        quantiles = paths.states.quantile(self._tensor(np.array(FORECAST_LEVELS)), dim=1)
        self.forecast = Forecast(quantiles.cpu().numpy(), states)
        return self.task.action_repeat * paths.rewards.sum(0).mean().item()

    def learn(self) -> Metrics:
        """Refit the model and improve the policy. A failure keeps the data and the last policy."""
        if not self.episodes:
            return {}
        rng = stream(self.seed, self.told, "search")
        task, episodes = self.evidence()
        data = Transitions.of(task.space, episodes)
        rows = data.representative(self.task.space)
        try:
            dynamics = self.model.fit(task, episodes)  # line 8
            loop = ClosedLoop(task, dynamics.pruned(), self.policy, len(self.episodes))
            found, bold = self.improve(loop, data.states[rows], rng)
            # Fresh nodes judge the result, so the search cannot have fitted their errors.
            objective = self.propagator.objective(loop, found, draw_seed(rng))
            metrics = objective.report(found)
            if not math.isfinite(metrics["predicted_return"]):
                raise FloatingPointError("the predicted return is not finite")
        except NUMERICAL_FAILURES as error:
            log.warning("Learning failed, so the last policy stays. %s", error)
            return {"learning_failed": 1.0}
        self.dynamics, self.parameters, self.bold = dynamics, found, bold
        # The model pays once for a decision, and the environment at each of its steps.
        repeat = self.task.action_repeat
        return {
            name: value * repeat if "return" in name else value for name, value in metrics.items()
        }

    def evidence(self) -> tuple[Task, list[tuple[Tensor, Tensor]]]:
        """The task with its real start, and the episodes without their glitches."""
        raw = [(x.cpu().numpy(), u.cpu().numpy()) for x, u in self.episodes]
        mended, asked = mended_episodes(self.task, raw, self.asked)
        task = with_real_start(self.task, [x for x, _ in mended], asked)
        return task, [(self._tensor(x), self._tensor(u)) for x, u in mended]

    def improve(
        self, loop: ClosedLoop, seen: Tensor, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        """Lines 9 to 12: the parameters to recommend, and those to try next."""
        return self.search.improve(loop, self.parameters, seen, self.propagator, rng)

    def recommend(self) -> Controller:
        return Controller(self.policy, self.parameters.cpu().numpy(), self.rest)

    def state_dict(self) -> dict[str, Any]:
        return {
            "told": self.told,
            "episodes": list(self.episodes),
            "parameters": self.parameters,
            "dynamics": None if self.dynamics is None else self.dynamics.state_dict(),
            "refit": self.dynamics is not None,  # where the model stores nothing
            "bold": self.bold,
            "logged": list(self.logged),
            "asked": list(self.asked),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.told, self.bold = state["told"], state["bold"].to(self.device)
        self.episodes = [(x.to(self.device), u.to(self.device)) for x, u in state["episodes"]]
        self.logged = list(state.get("logged", []))
        self.asked = list(state.get("asked", [False] * len(self.episodes)))
        self.parameters = state["parameters"].to(self.device)
        self.dynamics = None
        if state["dynamics"]:
            self.dynamics = self.model.load(self.task, state["dynamics"], self.device)
        elif state.get("refit"):
            self.dynamics = self.model.fit(*self.evidence())

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.tensor(values, dtype=torch.float64, device=self.device)


def nuqups(
    task: Task,
    policy: Policy,
    rule: Propagator,
    seed: int = 0,
    device: torch.device | str = "cpu",
    effort: float | None = None,
    model: Model | None = None,
    search: Search | None = None,
) -> ModelBasedAgent:
    return ModelBasedAgent(task, policy, rule, seed, device, effort, model, search)


def particles(
    task: Task,
    policy: Policy,
    count: int = Particles.count,
    seed: int = 0,
    device: torch.device | str = "cpu",
    effort: float | None = None,
    model: Model | None = None,
    search: Search | None = None,
) -> ModelBasedAgent:
    return ModelBasedAgent(task, policy, Particles(count), seed, device, effort, model, search)
