"""The loop: learn a model from all the episodes, search on it, and plan the next trial."""

import logging
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch
from linear_operator.utils.errors import NanError, NotPSDError
from torch import Tensor

from nuqups.agents.base import Agent, Metrics, Trial
from nuqups.agents.exploration import first_trial, inherited_trial
from nuqups.agents.imitation import imitate_controller
from nuqups.agents.model_based.experience import Experience, seen_states
from nuqups.agents.model_based.incumbent import (
    Incumbent,
    Tried,
    as_tried,
    candidate,
    logged_controller,
    same,
)
from nuqups.agents.model_based.prediction import policy_metrics, trial_forecast
from nuqups.agents.model_based.track_record import TrackRecord
from nuqups.agents.model_based.trials import Planner, gentler
from nuqups.closed_loop import Candidate, ClosedLoop
from nuqups.errors import require
from nuqups.models.auto import AutoModel, warn_of_missing_memory
from nuqups.models.base import Dynamics, Model, Trajectory
from nuqups.models.diagnostics import prediction_errors
from nuqups.models.transitions import Transitions
from nuqups.policies.controller import Controller
from nuqups.policies.families import Policy
from nuqups.problem.arrays import draw_seed, stream
from nuqups.problem.episode import Episode
from nuqups.problem.rest import rest_action
from nuqups.problem.task import Task
from nuqups.problem.window import Window
from nuqups.problem.windowed import rate_limited
from nuqups.propagation.base import Propagator
from nuqups.propagation.particles import Particles
from nuqups.search.designers.scheduling import scheduled_policy
from nuqups.search.designers.tables import with_recovery
from nuqups.search.improve import Search, improve
from nuqups.search.problem import Problem
from nuqups.search.selection import Selection

log = logging.getLogger(__name__)
MAX_STATES, MAX_ACTIONS = 20, 8
MAX_PREDICTIONS = 10_000  # states times steps, which bounds a search's time and memory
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
        self.device, self.model = torch.device(device), model or AutoModel()
        self.search = search or (Search() if effort is None else Search(effort))
        _check(task, policy, propagator)
        if not (policy.fits_a_window and propagator.takes_memory):
            self.task = replace(task, memory=0, delay=0)
        self.model.check(task)
        propagator.check(task, policy, self.device)
        self.told, self.experience = 0, Experience(self.device)
        self.best = Incumbent(self._resting())
        if task.controller:
            self.best = Incumbent(imitate_controller(task, self.rest), True, True)
        self.planned: Trial | None = None  # the next trial, once there is a model
        self.settled = 0  # the steps of data behind the last search, if that gained nothing
        self.setbacks = 0  # recent trials that broke off, for a cause that no model knows
        self.new_logs: list[Episode] = []  # since it last learned
        self.track_record = TrackRecord()
        self.tried: list[Tried] = []  # since it last learned
        self.surprised = False  # a trial has fallen short of its forecast, since it last learned
        self.failed = False  # an episode has broken off or reached a limit, since then
        self.dynamics: Dynamics | None = None

    @property
    def parameters(self) -> Tensor:
        return self.experience.tensor(self.best.controller.parameters)

    def _resting(self) -> Controller:
        window = rate_limited(self.task)
        policy = self._policy_for(window)
        return Controller.for_task(self.task, policy, policy.resting(self.rest), self.rest, window)

    @property
    def rest(self) -> np.ndarray:
        return rest_action(self.task, [actions.cpu().numpy() for actions in self.experience.logged])

    def ask(self) -> Trial:
        if self.planned is not None:
            return self.planned
        rng = stream(self.seed, self.told + 1, "exploration")
        if self.best.inherited:
            return gentler(inherited_trial(self.task, self.best.controller, rng), self.setbacks)
        return gentler(first_trial(self.task, self._resting(), rng), self.setbacks)

    def tell(self, trial: Trial | None, episode: Episode) -> Metrics:
        return self.observe(trial, episode) | self.learn()

    def observe(self, trial: Trial | None, episode: Episode) -> Metrics:
        """Add an episode to the data, and say how well the model had predicted it."""
        self.told, self.forecast = self.told + 1, None
        self.failed |= bool(episode.failure or episode.ending == "limit")
        if trial is not None:
            unexplained = episode.failure and episode.ending != "limit"
            self.setbacks = self.setbacks + 1 if unexplained else max(self.setbacks - 1, 0)
        if trial is not None and self.dynamics is not None and self.task.hold:
            self.tried += filter(None, [as_tried(self.task, trial, episode)])
        if episode.observations is None or episode.actions is None or not len(episode.actions):
            return {}
        self.experience.add(episode.observations, episode.actions, asked=trial is not None)
        if trial is None:
            self.new_logs.append(episode)
        if episode.rewards is not None:
            self.track_record.add_rewards(self.task, episode)
        if self.dynamics is None:
            self.best = self.best if self.best.inherited else Incumbent(self._resting())
            return {}
        window = self.dynamics.window
        data = Transitions.of(self.task.space, self.experience.episodes[-1:], window, full=False)
        metrics = prediction_errors(self.dynamics, data.holding(self.task))
        if trial is not None:
            self.forecast, metrics["expected_return"], fell_short = trial_forecast(
                self.task, self.dynamics, trial, self.experience.episodes[-1], self.seed
            )
            self.surprised |= fell_short
        return metrics

    def learn(self) -> Metrics:
        """Refit the model and improve the policy. A failure keeps the data and the last policy."""
        if not self.experience.episodes:
            return {}
        try:
            return self._learn(stream(self.seed, self.told, "search"))
        except NUMERICAL_FAILURES as error:
            log.warning("Learning failed, so the last policy stays. %s", error)
            return {"learning_failed": 1.0}
        finally:
            self.tried, self.new_logs, self.surprised, self.failed = [], [], False, False

    def _learn(self, rng: np.random.Generator) -> Metrics:
        # No one model may hold for a runaway too, but that is no change of the plant.
        previous = None if self.failed else self.dynamics
        if self.experience.drop_outdated(self.task, self.model, previous):
            log.warning("The plant has changed: the model now leaves out the earlier episodes.")
            self.surprised = True
        task, episodes = self.evidence()
        # After a search that gained nothing, the next waits for a surprise or twice the data.
        waiting = self._as_expected and self.experience.steps <= 2 * self.settled
        served = self._as_expected and self.best.proven and not (self.settled or task.setpoints)
        if self.dynamics is not None and (waiting or (served and not self.best.inherited)):
            dynamics = self.model.refit(task, episodes, self.dynamics)
        else:
            dynamics = self.model.fit(task, episodes)  # line 8
        warn_of_missing_memory(task, self.model, dynamics, episodes)
        loop = self._loop(task, dynamics)
        problem = self._problem(loop, seen_states(loop, episodes), rng)
        best, promising, settled = self.best, self.best.controller, self.settled
        if not (waiting and best.confirmed(problem, self.tried)):
            best, promising, settled = self._searched(problem)
        recommended, seed = candidate(problem, best.controller), draw_seed(rng)
        metrics = policy_metrics(problem, recommended, seed)
        metrics |= self.track_record.interval(loop, recommended, problem.seen, best.proven, seed)
        # Where the model knows nothing better than to rest, a trial of that would teach nothing.
        idle = loop.policy.resting(self.rest)
        options = [
            c for c in (promising, best.controller) if not np.array_equal(c.parameters, idle)
        ]
        planner = Planner(loop, episodes, rng, self.setbacks)
        self.planned = planner.trial(options) if options else None
        self.dynamics, self.best, self.settled = dynamics, best, settled
        return metrics

    @property
    def _as_expected(self) -> bool:
        """Whether all that is new are whole trials that earned what the model foresaw."""
        lasted = bool(self.tried) and all(episode for _, episode in self.tried)
        return lasted and not (self.surprised or self.new_logs)

    def _problem(self, loop: ClosedLoop, seen: Tensor, rng: np.random.Generator) -> Problem:
        previous = self.parameters[: loop.policy.length]  # less any table
        if self.best.inherited or self.best.controller.window != loop.window:
            previous = seen.new_tensor(loop.policy.resting(self.rest))
        incumbent = Candidate(
            self.best.controller.policy, self.parameters, self.best.controller.window
        )
        return Problem(loop, previous, seen, self.propagator, self.search, rng, incumbent)

    def improve(self, problem: Problem) -> tuple[Candidate, Candidate]:
        """Lines 9 to 12: the policy to recommend, and the one to try next."""
        if self.search.built_in:
            return improve(problem, self.search.designers)
        given = problem.given_loop, problem.previous, problem.seen, self.propagator, problem.rng
        best, promising = map(problem.candidate, self.search.improve(*given))
        return best, promising

    def _searched(self, problem: Problem) -> tuple[Incumbent, Controller, int]:
        """What to recommend, what to try next, and `settled`."""
        found, promising = map(self._controller, self.improve(problem))
        best = self.best
        if not best.proven:
            best = logged_controller(problem, self.task, self.rest, self.new_logs, found) or best
        best = best.revised(problem, found, self.tried, self.failed)
        controller = best.controller.with_setpoint(self.task.commands.default)  # not the trial's
        if not best.proven or best.inherited or not self.search.built_in:
            return replace(best, controller=controller), promising, 0
        selection, own = problem.once(Selection), candidate(problem, controller)
        # Trials of a set-point task go on widening.
        done = not self.task.setpoints and same(found, promising) and selection.reliable(own)
        done = done and not selection.beats(candidate(problem, found), own)
        if not (self.best.proven and same(controller, self.recommend())):
            controller = self._controller(with_recovery(problem, own))
        best = replace(best, controller=controller)
        return (best, controller, self.experience.steps) if done else (best, promising, 0)

    def _controller(self, found: Candidate) -> Controller:
        values = found.parameters.cpu().numpy()
        return Controller.for_task(self.task, found.policy, values, self.rest, found.window)

    def _loop(self, task: Task, dynamics: Dynamics) -> ClosedLoop:
        """With a policy that remembers what the model does, and what the task calls for."""
        window = dynamics.window or Window(task.space)
        task = replace(task, rest=dict(zip(task.space.actions, self.rest.tolist(), strict=True)))
        if task.setpoints:
            policy: Policy = (scheduled := scheduled_policy(task, window))
            window = scheduled.window
        else:
            window = window.joined(rate_limited(task))
            policy = self._policy_for(window)
        return ClosedLoop(task, dynamics.pruned(), policy, len(self.experience.episodes), window)

    def _policy_for(self, window: Window) -> Policy:
        return self.policy if window.plain else replace(self.policy, space=window.space)

    def findings(self) -> dict[str, str]:
        summary = self.dynamics.summary if self.dynamics else ""
        found = {"model": summary, "policy": "your controller" if self.best.inherited else ""}
        return {name: text for name, text in found.items() if text}

    def evidence(self) -> tuple[Task, list[Trajectory]]:
        return self.experience.evidence(self.task)

    def recommend(self) -> Controller:
        return self.best.controller

    def state_dict(self) -> dict[str, Any]:
        return self.experience.state_dict() | {
            "told": self.told,
            "setbacks": self.setbacks,
            "recommended": self.best.controller.to_dict(),
            "planned": self.planned and self.planned.to_dict(),
            "proven": self.best.proven,
            "settled": self.settled,
            "inherited": self.best.inherited,
            "track_record": asdict(self.track_record),
            "dynamics": None if self.dynamics is None else self.dynamics.state_dict(),
            "refit": self.dynamics is not None,  # where the model stores nothing
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.told, self.settled = state["told"], state.get("settled", 0)
        self.experience, self.setbacks = (
            Experience.loaded(state, self.device),
            state.get("setbacks", 0),
        )
        if "track_record" in state:
            self.track_record = TrackRecord(state["track_record"]["moments"])
        if "recommended" in state:
            controller = Controller.from_dict(state["recommended"])
            self.best = Incumbent(controller, state["proven"], state["inherited"])
            self.planned = Trial.from_dict(state["planned"]) if state.get("planned") else None
        else:  # format 1
            controller = self._resting().with_parameters(state["parameters"].numpy())
            self.best = Incumbent(controller)
            exploratory = controller.with_parameters(state["bold"].numpy())
            self.planned = Trial(exploratory) if state["dynamics"] else None
        self.dynamics = None
        if state["dynamics"]:
            self.dynamics = self.model.load(self.task, state["dynamics"], self.device)
        elif state.get("refit"):
            self.dynamics = self.model.fit(*self.evidence())


def _check(task: Task, policy: Policy, propagator: Propagator) -> None:
    task.objective()
    require(
        len(task.space.states) <= MAX_STATES and len(task.space.actions) <= MAX_ACTIONS,
        f"a model-based agent takes at most {MAX_STATES} states and {MAX_ACTIONS} actions: "
        "use agent=gibo",
    )
    most = MAX_PREDICTIONS // len(task.space.states)
    require(
        task.steps <= most,
        f"a model of this size predicts at most {most} steps: set task.lookahead",
    )
    if not (policy.takes_memory and propagator.takes_memory):
        part = type(propagator if policy.takes_memory else policy).__name__
        require(
            not (task.needs_memory or task.setpoints or task.max_change or task.controller),
            f"{part} sees the present state alone, so it cannot go with task.positions, "
            "memory, delay, setpoints, max_change or controller",
        )
    require(
        not task.setpoints or policy.kind in ("linear", "local_linear"),
        f"task.setpoints brings its own gain-scheduled policy: leave out policy={policy.kind}",
    )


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
