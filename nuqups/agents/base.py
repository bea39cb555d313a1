"""The seam between learners and the run loop."""

from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from nuqups.policies.controller import Controller
from nuqups.policies.guard import Guard, Watch
from nuqups.problem.episode import Episode

Metrics = dict[str, float]
FORECAST_LEVELS = (0.05, 0.25, 0.5, 0.75, 0.95)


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
    """What to run next. Its set-point is the controller's default."""

    controller: Controller
    excitation: np.ndarray | None = None  # (horizon, F), added to the action before clipping
    guard: Guard | None = None
    outlook: Outlook | None = None  # where the agent has a model
    _watch: Watch | None = field(default=None, init=False, repr=False, compare=False)

    def act(self, observation: np.ndarray, step: int) -> np.ndarray:
        """The action to apply. Step 0 clears what the controller and the guard remember."""
        controller, space = self.controller, self.controller.space
        if step == 0:
            controller.reset()
        if self.excitation is None and self.guard is None:
            return controller.act(observation)
        state, guard = np.array(space.state(observation)), self.guard or Guard()
        watch = self._watch if step else None
        leeway, self._watch = guard.leeway(space, controller.rest, state, self.added(step), watch)
        return controller.act(observation, leeway=leeway)

    def added(self, step: int) -> np.ndarray:
        if self.excitation is None or step >= len(self.excitation):
            return np.zeros(len(self.controller.space.actions))
        return self.excitation[step]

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
        return self.controller.to_dict() | {
            "guard": self.guard and asdict(self.guard),
            "outlook": self.outlook and asdict(self.outlook),
            "excitation": None if self.excitation is None else self.excitation.tolist(),
        }

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "Trial":
        excitation, guard, outlook = map(values.get, ("excitation", "guard", "outlook"))
        return cls(
            Controller.from_dict(values),
            np.array(excitation) if excitation else None,
            Guard(**guard) if guard else None,
            Outlook(**outlook) if outlook else None,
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
    """

    # Without trajectories the run stores, and tells, only `Episode.summarised()`.
    needs_trajectories: bool = False
    takes_logs: bool = False  # from scores alone: it can use trials that it did not ask for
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
