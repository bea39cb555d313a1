"""What an agent is told about its job. The dynamics are never part of it."""

import math
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import torch
from torch import Tensor

from nuqups.errors import InputError, require, require_choice, require_count
from nuqups.problem.rewards import REWARDS, FunctionReward, GaussianReward, Reward
from nuqups.problem.space import Space
from nuqups.problem.starts import GaussianStart, Start, UniformStart

LIMIT_SOFTNESS = (
    0.02  # of a limit's distance from the start, so that the risk of ending has a gradient
)


@dataclass(frozen=True)
class Task:
    """A black-box agent reads only `space`, `alive_bonus` and `normalize`."""

    space: Space
    horizon: int  # decisions in an episode
    action_repeat: int = 1  # simulator steps for each decision
    start: Start | None = None
    reward: Reward | None = None
    target: Mapping[str, float] | None = None  # the state to hold; states left out are 0
    velocities: Mapping[str, str] = field(default_factory=dict)  # position: its velocity
    limits: Mapping[str, Sequence[float]] = field(default_factory=dict)  # it ends outside these
    lookahead: int | None = None  # steps to predict, where fewer than the horizon will do
    alive_bonus: float = 0.0  # the reward for each step survived, left out of a black-box score
    normalize: bool | None = None  # black-box state normalisation; on if actions have limits

    def __post_init__(self) -> None:
        require_count("horizon", self.horizon)
        require_count("action_repeat", self.action_repeat)
        require(math.isfinite(self.alive_bonus), "task.alive_bonus must be finite")
        require(self.normalize in (True, False, None), "task.normalize must be true or false")
        if self.lookahead is not None:
            require_count("lookahead", self.lookahead)
        for name in (*self.velocities, *self.velocities.values(), *self.limits):
            self.space.index(name)
        for name, value in (self.target or {}).items():
            self.space.index(name)
            require(math.isfinite(value), f"target.{name} must be finite")
        both = set(self.velocities) & set(self.velocities.values())
        require(not both, f"velocities: {sorted(both)} cannot be both position and velocity")
        for name, pair in self.limits.items():
            valid = len(pair) == 2 and -math.inf < pair[0] < pair[1] < math.inf
            require(valid, f"limits.{name} must be a finite [low, high], not {pair}")
            if self.start is not None:
                home = self.start.mean[self.space.index(name)]
                require(pair[0] < home < pair[1], f"the start, {home}, is not inside limits.{name}")

    @property
    def steps(self) -> int:
        """How far a model looks ahead."""
        return min(self.horizon, self.lookahead or self.horizon)

    def objective(self) -> tuple[Start, Reward]:
        """The start and reward, or an error that names what a model-based agent lacks."""
        require(self.space.bounded, "a model-based agent needs finite task.low and task.high")
        require(not self.space.discrete, "a model-based agent needs continuous actions")
        if self.start is None or self.reward is None:
            needs = {
                "task.start (mean and sd, or low and high)": self.start,
                "task.target with task.widths, or task.reward": self.reward,
            }
            missing = "; ".join(name for name, value in needs.items() if value is None)
            raise InputError(f"a model-based agent needs: {missing}")
        return self.start, self.reward

    def survival(self, state: Tensor) -> Tensor:
        """1 well inside the limits and 0 well outside them."""
        alive = torch.ones_like(state[..., 0])
        for name, (low, high) in self.limits.items():
            index = self.space.index(name)
            home = self.objective()[0].mean[index]
            margin = torch.minimum(
                (state[..., index] - low) / (home - low), (high - state[..., index]) / (high - home)
            )
            alive = alive * torch.sigmoid(margin / LIMIT_SOFTNESS)
        return alive


def make_task(
    *,
    start: Mapping[str, Any] | None = None,
    target: Mapping[str, float] | None = None,
    widths: Mapping[str, float] | None = None,
    reward: Mapping[str, Any] | str | Callable[[Tensor, Tensor], Tensor] | None = None,
    **settings: Any,
) -> Task:
    """A task from plain values, as in a task file. A reward given as text is imported."""
    space_keys = [entry.name for entry in fields(Space)]
    task_keys = [entry.name for entry in fields(Task) if entry.name != "space"]
    for key in settings:
        require_choice("task setting", key, [*space_keys, *task_keys, "widths"])
    for key in ("observations", "actions", "low", "high", "horizon"):
        require(key in settings, f"the task needs task.{key}")
    space = Space(**{key: settings.pop(key) for key in space_keys if key in settings})
    return Task(
        space,
        start=None if start is None else _make_start(space, start),
        reward=_make_reward(space, target or {}, widths, reward),
        target=target,
        **settings,
    )


def _make_start(space: Space, start: Mapping[str, Any]) -> Start:
    def vector(key: str) -> tuple[float, ...]:
        value = start[key]
        if isinstance(value, Mapping):
            return space.vector(value, 0.0)
        values = value if isinstance(value, Sequence) else [value] * len(space.states)
        require(len(values) == len(space.states), f"start.{key} needs one of each: {space.states}")
        return tuple(map(float, values))

    if set(start) == {"mean", "sd"}:
        return GaussianStart(vector("mean"), vector("sd"))
    require(set(start) == {"low", "high"}, "start needs mean and sd, or low and high")
    return UniformStart(vector("low"), vector("high"))


def _make_reward(
    space: Space, target: Mapping[str, float], widths: Mapping[str, float] | None, reward: Any
) -> Reward | None:
    if reward is None:
        return None if widths is None else GaussianReward(space, target, widths)
    require(widths is None, "give task.widths or task.reward, not both")
    if isinstance(reward, Mapping):
        options = dict(reward)
        kind = options.pop("kind", None)
        require_choice("reward.kind", kind, REWARDS)
        return REWARDS[kind](space, target, **options)
    if isinstance(reward, str):
        try:
            reward = pkgutil.resolve_name(reward)
        except (ImportError, AttributeError, ValueError) as error:
            raise InputError(f"cannot import task.reward {reward!r}: {error}") from error
    return reward if isinstance(reward, Reward) else FunctionReward(reward)
