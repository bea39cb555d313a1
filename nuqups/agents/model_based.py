"""Algorithm 1. nuQuPS, PILCO and particle search are this agent with different propagators."""

import logging
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from linear_operator.utils.errors import NanError, NotPSDError
from torch import Tensor

from nuqups.agents.base import Agent, Metrics, Trial
from nuqups.agents.caution import Planner
from nuqups.agents.evidence import Judge, Tried, ran, same, seen_states
from nuqups.agents.exploration import first_trial, inherited_trial
from nuqups.agents.imitation import imitate_controller
from nuqups.agents.prediction import policy_metrics, trial_forecast, with_risk
from nuqups.agents.recommendation import Recommendation, logged_controller
from nuqups.agents.tables import Found, improve_with_table, with_way_back
from nuqups.agents.track_record import TrackRecord
from nuqups.closed_loop import ClosedLoop
from nuqups.discovery.contacts import with_found_stops
from nuqups.errors import require
from nuqups.models.auto import AutoModel, warn_of_missing_memory
from nuqups.models.base import Dynamics, Model
from nuqups.models.diagnostics import prediction_errors
from nuqups.models.transitions import Transitions
from nuqups.policies.controller import Controller
from nuqups.policies.families import Policy
from nuqups.policies.linear import Linear
from nuqups.problem.arrays import draw_seed, stream
from nuqups.problem.episode import Episode
from nuqups.problem.glitches import mended_episodes
from nuqups.problem.real_starts import with_real_start
from nuqups.problem.rest import rest_action
from nuqups.problem.stops import clear_of_stops
from nuqups.problem.task import Task
from nuqups.problem.window import Window
from nuqups.problem.windowed import rate_limited
from nuqups.propagation.base import Propagator
from nuqups.propagation.particles import Particles
from nuqups.search.improve import Search
from nuqups.search.regulation import regulating_window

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
        self.told = 0
        self.episodes: list[tuple[Tensor, Tensor]] = []
        self.asked: list[bool] = []  # for each episode, whether it is a trial from its start
        self.logged: list[Tensor] = []  # the actions of episodes that it did not ask for
        self.best = Recommendation(self._resting())
        if task.controller:
            self.best = Recommendation(imitate_controller(task, self.rest), True, True)
        self.planned: Trial | None = None  # the next trial, once there is a model
        self.settled = 0  # the steps of data behind the last search, if that gained nothing
        self.new_logs: list[Episode] = []  # since it last learned
        self.track_record = TrackRecord()
        self.tried: list[Tried] = []  # since it last learned
        self.surprised = False  # a trial has fallen short of its forecast, since it last learned
        self.dynamics: Dynamics | None = None

    @property
    def parameters(self) -> Tensor:
        return self._tensor(self.best.controller.parameters)

    def _resting(self) -> Controller:
        window = rate_limited(self.task)
        policy = self._policy_for(window)
        return Controller.for_task(self.task, policy, policy.resting(self.rest), self.rest, window)

    @property
    def rest(self) -> np.ndarray:
        return rest_action(self.task, [actions.cpu().numpy() for actions in self.logged])

    def ask(self) -> Trial:
        if self.planned is not None:
            return self.planned
        rng = stream(self.seed, self.told + 1, "exploration")
        if self.best.inherited:
            return inherited_trial(self.task, self.best.controller, rng)
        return first_trial(self.task, self._resting(), rng)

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
            self.new_logs.append(episode)
        if episode.rewards is not None:
            self.track_record.add_rewards(self.task, episode)
        if self.dynamics is None:
            self.best = self.best if self.best.inherited else Recommendation(self._resting())
            return {}
        window = self.dynamics.window
        data = Transitions.of(self.task.space, self.episodes[-1:], window, full=False)
        metrics = prediction_errors(self.dynamics, data)
        if trial is not None:
            self.forecast, metrics["expected_return"], fell_short = trial_forecast(
                self.task, self.dynamics, trial, self.episodes[-1], self.seed
            )
            self.surprised |= fell_short
        if trial is not None and self.task.hold and ran(self.task, trial, episode):
            whole = not episode.failure and episode.ending not in ("terminated", "limit")
            whole = whole and len(episode.actions) >= 0.9 * self.task.steps
            self.tried.append((trial.controller, self.episodes[-1] if whole else None))
        return metrics

    def learn(self) -> Metrics:
        """Refit the model and improve the policy. A failure keeps the data and the last policy."""
        if not self.episodes:
            return {}
        try:
            return self._learn(stream(self.seed, self.told, "search"))
        except NUMERICAL_FAILURES as error:
            log.warning("Learning failed, so the last policy stays. %s", error)
            return {"learning_failed": 1.0}
        finally:
            self.tried, self.new_logs, self.surprised = [], [], False

    def _learn(self, rng: np.random.Generator) -> Metrics:
        task, episodes = self.evidence()
        # After a search that gained nothing, the next waits for a surprise or twice the data.
        waiting = self._as_expected and self._steps <= 2 * self.settled
        served = self._as_expected and self.best.proven and not (self.settled or task.setpoints)
        if self.dynamics is not None and (waiting or (served and not self.best.inherited)):
            dynamics = self.model.refit(task, episodes, self.dynamics)
        else:
            dynamics = self.model.fit(task, episodes)  # line 8
        warn_of_missing_memory(task, self.model, dynamics, episodes)
        loop = self._loop(task, dynamics)
        judge = Judge(loop, seen_states(loop, episodes), draw_seed(rng))
        best, promising, settled = self.best, self.best.controller, self.settled
        if not (waiting and best.confirmed(judge, self.tried)):
            best, promising, settled = self._searched(judge, rng)
        # A policy that has worked stays as it is, and so does the form of one for set-points.
        free = self.search.built_in and not (best.proven or task.setpoints)
        safe, risk = with_risk(judge, best.controller, lower=free)
        promising = safe if same(promising, best.controller) else promising
        best = replace(best, controller=safe)
        metrics = policy_metrics(loop, safe, self.propagator, draw_seed(rng)) | risk
        low, high = self.track_record.interval(judge.returns(best.controller), task, best.proven)
        # Where the model knows nothing better than to rest, a trial of that would teach nothing.
        idle = np.array_equal(promising.parameters, loop.policy.resting(self.rest))
        planner = Planner(loop, episodes, rng)
        self.planned = None if idle else planner.trial([promising, best.controller])
        self.dynamics, self.best, self.settled = dynamics, best, settled
        return metrics | {"predicted_return_low": low, "predicted_return_high": high}

    @property
    def _as_expected(self) -> bool:
        """Whether all that is new are whole trials that earned what the model foresaw."""
        lasted = bool(self.tried) and all(episode for _, episode in self.tried)
        return lasted and not (self.surprised or self.new_logs)

    @property
    def _steps(self) -> int:
        return sum(len(actions) for _, actions in self.episodes)

    def _searched(
        self, judge: Judge, rng: np.random.Generator
    ) -> tuple[Recommendation, Controller, int]:
        """What to recommend, what to try next, and `settled`."""
        loop, seen, best = judge.loop, judge.seen, self.best
        found, promising = (self._controller(loop, *one) for one in self._found(loop, seen, rng))
        if not best.proven:
            best = logged_controller(self.task, self.rest, self.new_logs, judge, found) or best
        best = best.revised(judge, found, self.tried)
        controller = best.controller.with_setpoint(self.task.commands.default)  # not the trial's
        if not best.proven or best.inherited:
            return replace(best, controller=controller), promising, 0
        # Trials of a set-point task go on widening, and a search of your own has the last word.
        done = self.search.built_in and not self.task.setpoints and same(found, promising)
        done = done and judge.reliable(judge.prospect(controller))
        done = done and not judge.worth_trying(found, controller)
        if self._makes_tables and not (self.best.proven and same(controller, self.recommend())):
            controller = self._with_way_back(loop, controller, seen, rng)
        best = replace(best, controller=controller)
        return (best, controller, self._steps) if done else (best, promising, 0)

    def _controller(self, loop: ClosedLoop, policy: Policy, parameters: Tensor) -> Controller:
        values = parameters.cpu().numpy()
        return Controller.for_task(self.task, policy, values, self.rest, loop.window)

    @property
    def _makes_tables(self) -> bool:
        suited = self.task.hold and not self.task.rounded
        return suited and self.propagator.table and self.search.built_in

    def _found(self, loop: ClosedLoop, seen: Tensor, rng: np.random.Generator) -> list[Found]:
        """What to recommend, and what to try next."""
        improve = partial(self.improve, loop, seen, rng)
        if self._makes_tables:
            return improve_with_table(loop, seen, self.search.effort, improve, rng)
        return [(loop.policy, parameters) for parameters in improve()]

    def _with_way_back(
        self, loop: ClosedLoop, proven: Controller, seen: Tensor, rng: np.random.Generator
    ) -> Controller:
        if (proven.policy, proven.window) != (loop.policy, loop.window):
            return proven
        found = with_way_back(loop, self._tensor(proven.parameters), seen, self.search.effort, rng)
        return proven if found is None else self._controller(loop, *found)

    def _loop(self, task: Task, dynamics: Dynamics) -> ClosedLoop:
        """With a policy that remembers what the model does, and what the task calls for."""
        window = dynamics.window or Window(task.space)
        if task.setpoints:
            window = regulating_window(window, task.commands.names)
        window = window.joined(rate_limited(task))
        task = replace(task, rest=dict(zip(task.space.actions, self.rest.tolist(), strict=True)))
        policy = self._policy_for(window)
        return ClosedLoop(task, dynamics.pruned(), policy, len(self.episodes), window)

    def _policy_for(self, window: Window) -> Policy:
        if window.setpoints:
            return Linear(window.space, squash="clip")
        return self.policy if window.plain else replace(self.policy, space=window.space)

    def findings(self) -> dict[str, str]:
        summary = self.dynamics.summary if self.dynamics else ""
        found = {"model": summary, "policy": "your controller" if self.best.inherited else ""}
        return {name: text for name, text in found.items() if text}

    def evidence(self) -> tuple[Task, list[tuple[Tensor, Tensor]]]:
        """The task with its real start, and the episodes without their glitches and contacts."""
        raw = [(x.cpu().numpy(), u.cpu().numpy()) for x, u in self.episodes]
        mended, asked = mended_episodes(self.task, raw, self.asked)
        task = with_real_start(self.task, [x for x, _ in mended], asked)
        task, mended = clear_of_stops(with_found_stops(task, mended, asked), mended)
        return task, [(self._tensor(x), self._tensor(u)) for x, u in mended]

    def improve(
        self, loop: ClosedLoop, seen: Tensor, rng: np.random.Generator, share: float = 1.0
    ) -> tuple[Tensor, Tensor]:
        """Lines 9 to 12: the parameters to recommend, and those to try next."""
        previous, search = self.parameters[: loop.policy.length], self.search  # less any table
        if share < 1:
            search = replace(search, effort=share * search.effort)
        if self.best.inherited or self.best.controller.window != loop.window:
            previous = self._tensor(loop.policy.resting(self.rest))
        return search.improve(loop, previous, seen, self.propagator, rng)

    def recommend(self) -> Controller:
        return self.best.controller

    def state_dict(self) -> dict[str, Any]:
        return {
            "told": self.told,
            "episodes": list(self.episodes),
            "recommended": self.best.controller.to_dict(),
            "planned": self.planned and self.planned.to_dict(),
            "proven": self.best.proven,
            "settled": self.settled,
            "inherited": self.best.inherited,
            "track_record": asdict(self.track_record),
            "dynamics": None if self.dynamics is None else self.dynamics.state_dict(),
            "refit": self.dynamics is not None,  # where the model stores nothing
            "logged": list(self.logged),
            "asked": list(self.asked),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.told, self.settled = state["told"], state.get("settled", 0)
        self.episodes = [(x.to(self.device), u.to(self.device)) for x, u in state["episodes"]]
        self.logged = list(state.get("logged", []))
        self.asked = list(state.get("asked", [False] * len(self.episodes)))
        self.track_record = TrackRecord(**state.get("track_record", {}))
        if "recommended" in state:
            controller = Controller.from_dict(state["recommended"])
            self.best = Recommendation(controller, state["proven"], state["inherited"])
            self.planned = Trial.from_dict(state["planned"]) if state.get("planned") else None
        else:  # format 1
            controller = self._resting().with_parameters(state["parameters"].numpy())
            self.best = Recommendation(controller)
            exploratory = controller.with_parameters(state["bold"].numpy())
            self.planned = Trial(exploratory) if state["dynamics"] else None
        self.dynamics = None
        if state["dynamics"]:
            self.dynamics = self.model.load(self.task, state["dynamics"], self.device)
        elif state.get("refit"):
            self.dynamics = self.model.fit(*self.evidence())

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.tensor(values, dtype=torch.float64, device=self.device)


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
        f"a policy for task.setpoints is linear, so it cannot be policy={policy.kind}",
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
