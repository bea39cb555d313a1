"""Algorithm 1. nuQuPS, PILCO and particle search are this agent with different propagators."""

import logging
import math
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from linear_operator.utils.errors import NanError, NotPSDError
from torch import Tensor

from nuqups.agents.base import FORECAST_LEVELS, Agent, Forecast, Metrics, Trial
from nuqups.agents.caution import Planner
from nuqups.agents.evidence import Judge, ran, seen_states
from nuqups.agents.exploration import first_trial, inherited_trial
from nuqups.agents.imitation import imitate_controller, imitate_logs
from nuqups.agents.outlook import trial_paths
from nuqups.agents.tables import Found, improve_with_table, with_way_back
from nuqups.agents.track_record import TrackRecord
from nuqups.closed_loop import ClosedLoop
from nuqups.errors import require
from nuqups.models.auto import AutoModel, warn_of_missing_memory
from nuqups.models.base import Dynamics, Model, Trajectory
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
from nuqups.problem.starts import GaussianStart
from nuqups.problem.stops import clear_of_stops
from nuqups.problem.task import Task
from nuqups.problem.window import Window
from nuqups.problem.windowed import rate_limited
from nuqups.propagation.base import Propagator
from nuqups.propagation.failure import failure_chance
from nuqups.propagation.particles import Particles
from nuqups.search.improve import Search
from nuqups.search.regulation import regulating_window

log = logging.getLogger(__name__)
MAX_STATES, MAX_ACTIONS = 20, 8
MAX_PREDICTIONS = 10_000  # states times steps; torch's Sobol points have 21,201 dimensions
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
        if not (policy.fits_a_window and propagator.takes_memory):
            self.task = replace(task, memory=0, delay=0)
        require(
            not task.setpoints or policy.kind in ("linear", "local_linear"),
            f"a policy for task.setpoints is linear, so it cannot be policy={policy.kind}",
        )
        self.model.check(task)
        propagator.check(task, policy, self.device)
        self.told = 0
        self.episodes: list[tuple[Tensor, Tensor]] = []
        self.asked: list[bool] = []  # for each episode, whether it is a trial from its start
        self.logged: list[Tensor] = []  # the actions of episodes that it did not ask for
        self.recommended = (
            imitate_controller(task, self.rest) if task.controller else self._resting()
        )
        self.planned: Trial | None = None  # the next trial, once there is a model
        self.inherited = bool(task.controller)  # the recommendation is the user's own
        self.proven = self.inherited  # the recommendation has worked on the real system
        self.new_logs: list[Episode] = []  # since it last learned
        self.track_record = TrackRecord()
        self.tried: list[tuple[Controller, Trajectory | None]] = []  # since it last learned
        self.dynamics: Dynamics | None = None

    @property
    def parameters(self) -> Tensor:
        return self._tensor(self.recommended.parameters)

    def _resting(self) -> Controller:
        window = rate_limited(self.task)
        policy = self._policy_for(window)
        return Controller(policy, policy.resting(self.rest), self.rest, window, self.task.commands)

    @property
    def rest(self) -> np.ndarray:
        return rest_action(self.task, [actions.cpu().numpy() for actions in self.logged])

    def ask(self) -> Trial:
        if self.planned is not None:
            return self.planned
        rng = stream(self.seed, self.told + 1, "exploration")
        if self.inherited:
            return inherited_trial(self.task, self.recommended, rng)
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
            self.recommended = self.recommended if self.inherited else self._resting()
            return {}
        window = self.dynamics.window
        data = Transitions.of(self.task.space, self.episodes[-1:], window, full=False)
        metrics = prediction_errors(self.dynamics, data)
        if trial is not None:
            metrics["expected_return"] = self._foresee(self.dynamics, trial, episode.observations)
        if trial is not None and self.task.hold and ran(trial, episode):
            whole = not episode.failure and episode.ending not in ("terminated", "limit")
            whole = whole and len(episode.actions) >= 0.9 * self.task.steps
            self.tried.append((trial.controller, self.episodes[-1] if whole else None))
        return metrics

    def _foresee(self, dynamics: Dynamics, trial: Trial, observations: np.ndarray) -> float:
        """Keep what the model says of a trial from its real start, and give its expected return."""
        space = self.task.space
        states = space.state(observations)
        states = np.where(space.is_angle, np.unwrap(states, axis=0), states)
        start = GaussianStart(tuple(states[0].tolist()), tuple(dynamics.sensor_sd.tolist()))
        loop = ClosedLoop(replace(self.task, start=start), dynamics.pruned(), self.policy)
        paths = trial_paths(loop, trial, self.seed)
        levels = self._tensor(np.array(FORECAST_LEVELS))
        quantiles = paths.states.quantile(levels, dim=1)
        self.forecast = Forecast(quantiles.cpu().numpy(), states)
        return self.task.action_repeat * paths.rewards.sum(0).mean().item()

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
            self.tried, self.new_logs = [], []

    def _learn(self, rng: np.random.Generator) -> Metrics:
        task, episodes = self.evidence()
        dynamics = self.model.fit(task, episodes)  # line 8
        warn_of_missing_memory(task, self.model, dynamics, episodes)
        loop = self._loop(task, dynamics)
        seen = seen_states(loop, episodes)
        found, optimistic = (self._controller(loop, *one) for one in self._found(loop, seen, rng))
        judge = Judge(loop, seen, draw_seed(rng))
        best, proven, inherited = self._choose(judge, found)
        best = best.with_setpoint(task.commands.default)  # a trial had its own
        if proven and not inherited and self._makes_tables and not self._has_proven(best):
            best = self._with_way_back(loop, best, seen, rng)
        # Fresh nodes judge the result, so the search cannot have fitted their errors.
        parameters = self._tensor(best.parameters)
        objective = self.propagator.objective(
            loop.with_controller(best), parameters, draw_seed(rng)
        )
        # The model pays once for a decision, and the environment at each of its steps.
        metrics = {
            name: value * task.action_repeat if "return" in name else value
            for name, value in objective.report(parameters).items()
        }
        if not math.isfinite(metrics["predicted_return"]):
            raise FloatingPointError("the predicted return is not finite")
        if task.limits:
            metrics["failure_chance"] = failure_chance(
                loop.with_controller(best), parameters, seed=self.seed
            )
        low, high = self.track_record.interval(judge.returns(best), task, proven)
        # Where the model knows nothing better than to rest, a trial of that would teach nothing.
        idle = np.array_equal(optimistic.parameters, loop.policy.resting(self.rest))
        self.planned = None if idle else Planner(loop, episodes, rng).trial([optimistic, best])
        self.dynamics, self.recommended = dynamics, best
        self.proven, self.inherited = proven, inherited
        return metrics | {"predicted_return_low": low, "predicted_return_high": high}

    def _controller(self, loop: ClosedLoop, policy: Policy, parameters: Tensor) -> Controller:
        values = parameters.cpu().numpy()
        return Controller(policy, values, self.rest, loop.window, self.task.commands)

    @property
    def _makes_tables(self) -> bool:
        suited = self.task.hold and not self.task.rounded
        return suited and self.propagator.table and self.search.takes_tables

    def _has_proven(self, controller: Controller) -> bool:
        return self.proven and np.array_equal(controller.parameters, self.recommended.parameters)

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

    def _choose(self, judge: Judge, found: Controller) -> tuple[Controller, bool, bool]:
        """What to recommend, whether that has worked, and whether it is the user's controller.

        The model alone never replaces the user's: another must first have lasted a real trial.
        """
        incumbent, inherited = self.recommended if self.proven else None, self.inherited
        if incumbent is None and (incumbent := self._logged_controller(judge, found)):
            inherited = True
        if incumbent is None or not inherited:
            return *judge.choose(found, incumbent, self.tried), False
        own = [
            (c, e) for c, e in self.tried if not np.array_equal(c.parameters, incumbent.parameters)
        ]
        if not any(episode for _, episode in own):
            return incumbent, True, True
        best, proven = judge.choose(found, incumbent, own)
        return best, proven, best is incumbent

    def _logged_controller(self, judge: Judge, found: Controller) -> Controller | None:
        """The controller behind the new logs, if it is linear and has done the task in them."""
        task = self.task
        if not self.new_logs or task.controller is False or task.memory == 0 or task.space.discrete:
            return None
        if (controller := imitate_logs(task, self.rest, self.new_logs)) is None:
            return None
        log = self.new_logs[-1]
        assert log.observations is not None and log.actions is not None
        ran = controller if log.setpoints is None else controller.with_setpoint(log.setpoints[-1])
        end = -self.task.horizon
        episode = self._tensor(log.observations[end - 1 :]), self._tensor(log.actions[end:])
        return controller if judge.has_worked(ran, episode, found) else None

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
        found = {"model": summary, "policy": "your controller" if self.inherited else ""}
        return {name: text for name, text in found.items() if text}

    def evidence(self) -> tuple[Task, list[tuple[Tensor, Tensor]]]:
        """The task with its real start, and the episodes without their glitches."""
        raw = [(x.cpu().numpy(), u.cpu().numpy()) for x, u in self.episodes]
        mended, asked = mended_episodes(self.task, raw, self.asked)
        task = with_real_start(self.task, [x for x, _ in mended], asked)
        task, mended = clear_of_stops(task, mended)
        return task, [(self._tensor(x), self._tensor(u)) for x, u in mended]

    def improve(
        self, loop: ClosedLoop, seen: Tensor, rng: np.random.Generator, share: float = 1.0
    ) -> tuple[Tensor, Tensor]:
        """Lines 9 to 12: the parameters to recommend, and those to try next."""
        previous, search = self.parameters[: loop.policy.length], self.search  # less any table
        if share < 1:
            search = replace(search, effort=share * search.effort)
        if self.inherited or self.recommended.window != loop.window:
            previous = self._tensor(loop.policy.resting(self.rest))
        return search.improve(loop, previous, seen, self.propagator, rng)

    def recommend(self) -> Controller:
        return self.recommended

    def state_dict(self) -> dict[str, Any]:
        return {
            "told": self.told,
            "episodes": list(self.episodes),
            "recommended": self.recommended.to_dict(),
            "planned": self.planned and self.planned.to_dict(),
            "proven": self.proven,
            "inherited": self.inherited,
            "track_record": asdict(self.track_record),
            "dynamics": None if self.dynamics is None else self.dynamics.state_dict(),
            "refit": self.dynamics is not None,  # where the model stores nothing
            "logged": list(self.logged),
            "asked": list(self.asked),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.told, self.proven = state["told"], state.get("proven", False)
        self.episodes = [(x.to(self.device), u.to(self.device)) for x, u in state["episodes"]]
        self.inherited = state.get("inherited", False)
        self.logged = list(state.get("logged", []))
        self.asked = list(state.get("asked", [False] * len(self.episodes)))
        self.track_record = TrackRecord(**state.get("track_record", {}))
        if "recommended" in state:
            self.recommended = Controller.from_dict(state["recommended"])
            self.planned = Trial.from_dict(state["planned"]) if state.get("planned") else None
        else:  # format 1
            self.recommended = self._resting().with_parameters(state["parameters"].numpy())
            exploratory = self.recommended.with_parameters(state["bold"].numpy())
            self.planned = Trial(exploratory) if state["dynamics"] else None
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
