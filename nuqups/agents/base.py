"""The seam between learners and the run loop."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from nuqups.policies.controller import Controller
from nuqups.policies.guard import Guard, Watch
from nuqups.policies.step import Memory
from nuqups.problem.arrays import Array
from nuqups.problem.episode import Episode

Metrics = dict[str, float]
FORECAST_LEVELS = (0.05, 0.25, 0.5, 0.75, 0.95)
RETREAT = 0.05  # of the way back to its first command, which a stopped trial goes in each step
ARRAYS = ("excitation", "commands", "expected")


@dataclass(frozen=True)
class Outlook:
    """What a model expects of a trial. Each end of a range leaves 5% of the predictions out."""

    expected_return: float
    limit_chance: float | None  # None for a task without limits
    states: dict[str, list[float]]  # the least and the most that each reaches
    ends: dict[str, list[float]]  # where each ends
    actions: dict[str, list[float]]


@dataclass
class Trial:
    """What to run next. Without `commands`, it holds the controller's default set-points.

    Once the guard has stopped it, it has no excitation, and its command goes back to the first.

    Args:
        controller: The feedback law.
        excitation: (horizon, F), added to the action before clipping.
        guard: What takes over near a limit.
        outlook: What a model expects of the trial.
        commands: (horizon + 1, S): the set-points of each step.
        expected: (horizon + 1, 2, D): where a model puts the states, and how far off they may be.
        inherited: Whether the controller is a copy of the user's own.

    Example:
        >>> nuqups.Trial(controller, excitation=rng.normal(size=(task.horizon, 1)))
    """

    controller: Controller
    excitation: np.ndarray | None = None
    guard: Guard | None = None
    outlook: Outlook | None = None
    commands: np.ndarray | None = None
    expected: np.ndarray | None = None
    inherited: bool = False
    _watch: Watch | None = field(default=None, init=False, repr=False, compare=False)

    @property
    def stopped(self) -> bool:
        """Whether the guard has ended it."""
        return self._watch is not None and bool(self._watch.stopped.any())

    def act(self, observation: np.ndarray, step: int) -> np.ndarray:
        """The action to apply. Step 0 clears what the controller and the guard remember."""
        controller, space = self.controller, self.controller.space
        if step == 0:
            controller.reset()
        if all(
            part is None for part in (self.excitation, self.guard, self.commands, self.expected)
        ):
            return controller.act(observation)
        if step == 0 or self._watch is None:
            batch = observation.shape[:-1]
            self._watch = Watch(*(np.zeros((*batch, size)) for size in Watch.sizes(space)))
        memory, rows = controller.recall(observation), self.rows(step)
        with np.errstate(all="ignore"):
            state = np.array(space.state(observation))
            memory, self._watch = self.step(memory, self._watch, state, **rows)
        return controller.keep(memory)

    def on_simulator(self) -> Callable[[np.ndarray, int], np.ndarray]:
        """`act`, for sound readings. Black-box runs take millions of steps of a bare law."""
        controller = self.controller
        if self.excitation is not None or self.guard or not controller.window.plain:
            return self.act
        law, state = controller.step.law, controller.space.state
        return lambda observation, _: law(state(observation))

    def step(
        self,
        memory: Memory,
        watch: Watch,
        state: Array,
        excitation: Array,
        commands: Array = None,
        expected: Array = None,
    ) -> tuple[Memory, Watch]:
        """One period as a pure function, given its `rows`. A trial's C header is its trace."""
        own, space, strayed = self.controller.step, self.controller.space, False
        setpoint, upcoming = np.array(own.setpoints.default), None
        if commands is not None:
            commands = np.where(watch.stopped[..., None], self._retreat(memory), commands)
            setpoint, upcoming = commands[..., 0, :], commands[..., 1:, :]
        if expected is not None:
            gaps = abs(space.difference(state, expected[0, 0]))
            strayed = (gaps > expected[0, 1]).any(-1, keepdims=True)
        decision = own.decide(memory, state, setpoint, upcoming)
        action, watched = (self.guard or Guard()).apply(
            space, own.rest, state, decision.action, excitation[0], watch, strayed
        )
        memory = own.commit(memory, decision._replace(action=action))
        # The rate limit has the last word, and a bad reading leaves no mark.
        watched = watched._replace(action=memory.action, move=watched.move + memory.action - action)
        pairs = zip(watched, watch, strict=True)
        watch = Watch(*(np.where(decision.sound, new, old) for new, old in pairs))
        return memory, watch._replace(action=memory.action)

    def _retreat(self, memory: Memory) -> Array:
        """The present and coming set-points, on the way from the last ones to the first."""
        window, first = self.controller.window, self.tables["commands"][0]
        last = memory.window[..., None, window.parts[3]]
        left = (1 - RETREAT) ** np.arange(1, window.preview + 2)[:, None]
        return first + left * (last - first)

    @cached_property
    def tables(self) -> dict[str, np.ndarray]:
        """What it has for each step, padded for the steps after its end and for the preview."""
        window, none = self.controller.window, np.zeros((1, len(self.controller.rest)))
        tables = {"excitation": none if self.excitation is None else np.r_[self.excitation, none]}
        if self.commands is not None and window.setpoints:
            tables["commands"] = np.pad(self.commands, ((0, window.preview), (0, 0)), "edge")
        if self.expected is not None:
            tables["expected"] = self.expected
        return tables

    def rows(self, step: int) -> dict[str, np.ndarray]:
        """A step's row of each table, and those of the commands in its preview."""
        rows = {}
        for name, table in self.tables.items():
            count = 1 + self.controller.window.preview * (name == "commands")
            rows[name] = table[min(step, len(table) - count) :][:count]
        return rows

    def added(self, step: int) -> np.ndarray:
        return self.rows(step)["excitation"][0]

    def commanded(self, steps: int, default: tuple[float, ...] = ()) -> np.ndarray:
        """(steps + 1, S): `commands`, else the controller's default command, else `default`."""
        held = self.controller.setpoints.default or default
        own = np.array([held]) if self.commands is None else self.commands
        return own[np.arange(steps + 1).clip(max=len(own) - 1)]

    def replayed(self, observations: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """What it would have done at each step of a log, after the log's own actions."""
        own = []
        for step, (observation, action) in enumerate(zip(observations, actions, strict=False)):
            own.append(self.act(observation, step))
            self.controller.applied(action)
        self.controller.reset()
        return np.array(own)

    def to_dict(self) -> dict[str, Any]:
        """Plain values that survive JSON."""
        arrays = {name: getattr(self, name) for name in ARRAYS}
        return self.controller.to_dict() | {
            "guard": self.guard and asdict(self.guard),
            "outlook": self.outlook and asdict(self.outlook),
            "inherited": self.inherited,
            **{name: None if own is None else own.tolist() for name, own in arrays.items()},
        }

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "Trial":
        guard, outlook = map(values.get, ("guard", "outlook"))
        return cls(
            Controller.from_dict(values),
            guard=Guard(**guard) if guard else None,
            outlook=Outlook(**outlook) if outlook else None,
            inherited=values.get("inherited", False),
            **{name: np.array(values[name], dtype=float) for name in ARRAYS if values.get(name)},
        )


@dataclass(frozen=True)
class Forecast:
    """What a model expected of an episode before learning from it, and what happened."""

    quantiles: np.ndarray  # (FORECAST_LEVELS, steps + 1, D)
    states: np.ndarray  # (T + 1, D)


class Agent(ABC):
    """Built as `Agent(task, policy, seed=..., device=..., **settings)`; holds no environment.

    The state is saved after each `tell` and never between `ask` and `tell`. So an agent that is
    rebuilt from its `state_dict` must ask for the same trial and learn the same from it.

    Example:
        >>> nuqups.train(task="mountain_car", agent=HillClimber, policy="linear", episodes=50)
    """

    # Without trajectories the run stores, and tells, only `Episode.summarised()`.
    needs_trajectories: bool = False
    takes_logs: bool = False  # from scores alone: it can use trials that it did not ask for
    period: float | None = None  # the seconds between decisions, once the run knows them
    forecast: Forecast | None = None  # for the episode told last, where the agent has a model

    @abstractmethod
    def ask(self) -> Trial:
        """The next trial; the same one until it is told."""

    @abstractmethod
    def tell(self, trial: Trial | None, episode: Episode) -> Metrics:
        """Learn from an episode, which may have failed. A log has no trial."""

    def observe(self, trial: Trial | None, episode: Episode) -> Metrics:
        """`tell`, where more episodes follow at once: costly learning may wait for the last."""
        return self.tell(trial, episode)

    def findings(self) -> dict[str, str]:
        """What it has chosen or found out so far, in words."""
        return {}

    @abstractmethod
    def recommend(self) -> Controller:
        """The best policy so far, never a probe."""

    @abstractmethod
    def state_dict(self) -> dict[str, Any]:
        """Tensors and plain values only, so that it loads with `weights_only=True`."""

    @abstractmethod
    def load_state_dict(self, state: dict[str, Any]) -> None: ...
