"""What an agent is told about its job. The dynamics are never part of it."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from nuqups.errors import InputError, require, require_choice
from nuqups.imports import imported, trusting
from nuqups.problem.arrays import wrap
from nuqups.problem.columns import parse_columns
from nuqups.problem.rewards import REWARDS, FunctionReward, GaussianReward, Reward
from nuqups.problem.setpoints import ROUNDING, Setpoints
from nuqups.problem.space import Space
from nuqups.problem.starts import GaussianStart, Start, UniformStart

NEARLY_A_TURN, WHOLE_TURN = 6.26, 6.3  # 2π, as people round it; 0 to 359° is a turn too
LIMIT_SOFTNESS = (
    0.02  # of a limit's distance from the start, so that the risk of ending has a gradient
)

Ranges = Mapping[str, Sequence[float]]  # [low, high] by state
Working = Callable[..., Any] | Literal[False] | None


class Incomplete(InputError):
    """The task has no start or no reward, which a run can find from its episodes."""


class NeedsContinuous(InputError):
    """The task has discrete actions, which a run can relax."""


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
    limits: Ranges = field(default_factory=dict)  # it ends outside these
    stops: Ranges = field(default_factory=dict)  # where a position runs into something
    hold: bool = True  # false where an episode ends on arrival at a high reward
    rounded: bool = False  # the system gets the nearest whole number to each action
    lookahead: int | None = None  # steps to predict, where fewer than the horizon will do
    alive_bonus: float = 0.0  # the reward for each step survived, left out of a black-box score
    normalize: bool | None = None  # black-box state normalisation; on if actions have limits
    positions: Sequence[str] = ()  # a mechanism's coordinates whose velocities are not measured
    memory: int | None = None  # past steps that the model and the policy see; by default found
    delay: int | None = None  # steps before an action takes effect; by default found
    setpoints: Ranges = field(default_factory=dict)  # what may be commanded at run time
    preview: int = 0  # how many coming set-points the policy may be told
    reference: tuple[tuple[float, ...], ...] = ()  # (T, S): an example of what will be commanded
    disturbances: Sequence[str] = ()  # states that no action affects
    goals: Sequence[str] = ()  # states that are fixed within an episode, but for errors of reading
    max_change: Mapping[str, float] = field(default_factory=dict)  # action: the most in a step
    controller: Working = None  # the user's own; if false, none is sought in logs either
    parameters: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # its gains
    rest: Mapping[str, float] = field(default_factory=dict)  # the action that leaves it at ease
    fault: Mapping[str, float] = field(default_factory=dict)  # the action once a sensor has failed
    dt: float | None = None  # seconds between decisions
    time: str | bool | None = None  # the header of a log's time column; false for none
    columns: Mapping[str, Any] = field(default_factory=dict)  # as `parse_columns` takes them

    def __post_init__(self) -> None:
        for name in (
            *self.velocities,
            *self.velocities.values(),
            *self.limits,
            *self.stops,
            *self.goals,
            *(self.target or ()),
        ):
            self.space.index(name)
        for key, actions in ("rest", self.rest), ("fault", self.fault):
            for name, value in actions.items():
                require_choice(f"action in task.{key}", name, self.space.actions)
                index = self.space.actions.index(name)
                low, high = self.space.low[index], self.space.high[index]
                require(low <= value <= high, f"task.{key}.{name} must be from {low} to {high}")
        require(self.setpoints or not self.preview, "task.preview needs task.setpoints")
        for name in self.disturbances:
            require_choice("state in task.disturbances", name, self.space.states)
            require(self.disturbances.count(name) == 1, f"task.disturbances names {name} twice")
            require(
                name not in {*self.setpoints, *self.positions},
                f"task.disturbances is for what no action affects, but {name} is controlled",
            )
        everything = len(self.disturbances) == len(self.space.states)
        require(not everything, "task.disturbances leaves no state to control")
        for name in self.max_change:
            require_choice("action in task.max_change", name, self.space.actions)
            require(not self.space.discrete, "task.max_change needs continuous actions")
        parse_columns(self.columns, self.space.observations, self.space.actions)
        for name in self.positions:
            require_choice("state in task.positions", name, self.space.states)
            require(self.positions.count(name) == 1, f"task.positions names {name} twice")
            require(
                name not in {*self.velocities, *self.velocities.values()},
                f"task.positions is for coordinates without a measured velocity, but {name} is "
                "in task.velocities too",
            )
        require(
            not self.positions or self.memory != 0,
            "task.positions needs a task.memory of at least 1, to find the velocities",
        )
        both = set(self.velocities) & set(self.velocities.values())
        require(not both, f"velocities: {sorted(both)} cannot be both position and velocity")
        for name, pair in self.limits.items():
            if self.start is not None:
                home = self.start.mean[self.space.index(name)]
                require(pair[0] < home < pair[1], f"the start, {home}, is not inside limits.{name}")

    @property
    def steps(self) -> int:
        """How far a model looks ahead."""
        return min(self.horizon, self.lookahead or self.horizon)

    @property
    def needs_memory(self) -> bool:
        """Whether it declares that the present observation is not the whole state."""
        return bool(self.positions or self.memory or self.delay)

    @property
    def commands(self) -> Setpoints:
        """`setpoints` with their defaults, as a controller keeps them."""
        if not self.setpoints:
            return Setpoints()
        low, high = zip(*self.setpoints.values(), strict=True)
        middles, target = _middles(self.setpoints), dict(self.target or {})
        default = tuple(float(target.get(name, middle)) for name, middle in middles.items())
        home = self.space.vector(target | middles, 0.0)
        return Setpoints(tuple(self.setpoints), low, high, default, home)

    @property
    def circular(self) -> tuple[str, ...]:
        """The set-point angles whose range is a whole turn, and that nothing keeps from turning."""
        return tuple(
            name
            for name, (low, high) in self.setpoints.items()
            if self.space.is_angle[self.space.index(name)]
            and high - low >= NEARLY_A_TURN
            and name not in {*self.limits, *self.stops}
        )

    def objective(self) -> tuple[Start, Reward]:
        """The start and reward, or an error that names what a model-based agent lacks."""
        unlimited = "a model-based agent needs finite task.low and task.high; agent=gibo does not"
        require(self.space.bounded, unlimited)
        if self.start is None or self.reward is None:
            needs = {
                "task.start (mean and sd, or low and high)": self.start,
                "task.target with task.widths, or task.reward": self.reward,
            }
            missing = "; ".join(name for name, value in needs.items() if value is None)
            raise Incomplete(f"a model-based agent needs: {missing}")
        if self.space.discrete:
            raise NeedsContinuous("a model-based agent needs continuous actions")
        return self.start, self.reward

    def beyond(self, observations: np.ndarray) -> dict[str, np.ndarray]:
        """For each limited state, which of the (..., D) observations are past its limits."""
        states, past = self.space.state(observations), {}
        for name, (low, high) in self.limits.items():
            index = self.space.states.index(name)
            values = states[..., index]
            if self.space.is_angle[index] and high - low < math.tau:  # a sensor may wrap it
                values = (low + high) / 2 + wrap(values - (low + high) / 2)
            past[name] = (values < low) | (values > high)
        return past

    def outside(self, observation: np.ndarray) -> str | None:
        """The first state that is beyond its limits, if there is one."""
        return next((name for name, past in self.beyond(observation).items() if past), None)

    def margins(self, state: Tensor) -> list[Tensor]:
        """For each limited state, the share of the way from the start to a limit that is left."""
        margins = []
        for name, (low, high) in self.limits.items():
            index = self.space.index(name)
            home, value = self.objective()[0].mean[index], state[..., index]
            margins.append(((value - low) / (home - low)).minimum((high - value) / (high - home)))
        return margins

    def survival(self, state: Tensor) -> Tensor:
        """1 well inside the limits and 0 well outside them."""
        alive = torch.ones_like(state[..., 0])
        for margin in self.margins(state):
            alive = alive * torch.sigmoid(margin / LIMIT_SOFTNESS)
        return alive


def make_task(**settings: Any) -> Task:
    """A task, for using a model or a propagator without a run.

    Args:
        settings: Those of a task file. `observations`, `actions`, `low`, `high` and `horizon` are
            needed. A reward is a function, or `module:name`, which is imported.

    Example:
        >>> nuqups.make_task(observations=["x"], actions=["u"], low=[-1], high=[1], horizon=9)
    """
    with trusting():
        return build_task(settings)


def build_task(settings: Mapping[str, Any]) -> Task:
    """`make_task` for settings from a file, whose names are imported only under trust."""
    from nuqups.problem.schema import parse_task  # the numerical core runs without pydantic

    values = parse_task(settings).model_dump(
        exclude_none=True, exclude={"env", "env_options", "reward", "controller"}
    )
    for key in ("observations", "actions", "low", "high", "horizon"):
        require(key in values, f"the task needs task.{key}")
    space = Space(**_fields_of(Space, values))
    for name in values.get("tolerance", ()):
        space.index(name)
    if "start" in values:
        values["start"] = _make_start(space, values["start"])
    if values.get("setpoints"):
        given = values["setpoints"].keys() <= values.get("target", {}).keys()
        require(
            given or isinstance(settings.get("reward"), Mapping | None),
            "with task.setpoints, task.target must say where the function task.reward aims",
        )
        values["target"] = _middles(values["setpoints"]) | values.get("target", {})
        _check_setpoints(space, values["setpoints"], values["target"], values.get("limits", {}))
    if "reference" in values:
        values["reference"] = _make_reference(values)
    values["controller"] = _make_controller(settings.get("controller"))
    target, widths = values.get("target", {}), values.get("widths")
    values["reward"] = _make_reward(space, target, widths, settings.get("reward"))
    return Task(space, **_fields_of(Task, values))


def require_radians(task: Task) -> None:
    """A target or start beyond a whole turn is in degrees."""
    space, start = task.space, {} if task.start is None else vars(task.start)
    vectors = {f"start.{key}": vector for key, vector in start.items()}
    vectors["target"] = space.vector(task.target or {}, 0.0)
    for key, vector in vectors.items():
        for name, is_angle, value in zip(space.states, space.is_angle, vector, strict=True):
            require(
                not is_angle or abs(value) <= WHOLE_TURN,
                f"task.{key} gives {name} as {value:g}, but angles are in radians: write "
                f"{math.radians(value):.4g}. If your logs are in degrees, say so with "
                f"columns: {{{name}: {{unit: deg}}}}",
            )


def _middles(ranges: Ranges) -> dict[str, float]:
    return {name: (low + high) / 2 for name, (low, high) in ranges.items()}


def _check_setpoints(
    space: Space, setpoints: Ranges, target: Mapping[str, float], limits: Ranges
) -> None:
    require(not space.discrete, "task.setpoints needs continuous actions")
    for name, (low, high) in setpoints.items():
        require_choice("state in task.setpoints", name, space.states)
        require(
            low <= target[name] <= high,
            f"task.target.{name} is the default command, so it must be inside "
            f"task.setpoints.{name}, {low:g} to {high:g}, not {target[name]:g}",
        )
        least, most = limits.get(name, (-math.inf, math.inf))
        require(
            least < low and high < most,
            f"task.setpoints.{name} must lie inside task.limits.{name}, {least:g} to {most:g}",
        )
        require(
            not space.is_angle[space.index(name)] or high - low <= WHOLE_TURN,
            f"task.setpoints.{name} spans more than a turn. Angles are in radians; and if whole "
            f"turns count, take {name} out of task.angles",
        )


def _make_reference(values: Mapping[str, Any]) -> tuple[tuple[float, ...], ...]:
    """A set-point that it leaves out stays at its default."""
    reference, setpoints = values["reference"], values.get("setpoints")
    require(setpoints, "task.reference needs task.setpoints")
    require(
        isinstance(reference, Mapping),
        "outside a run, task.reference must hold its values by name, like {x: [0, 0.1, 0.3]}",
    )
    lengths = {len(series) for series in reference.values()}
    require(len(lengths) == 1, "task.reference needs as many values for each set-point")
    for name, series in reference.items():
        require_choice("set-point in task.reference", name, values["setpoints"])
        low, high = values["setpoints"][name]
        slack = ROUNDING * (high - low)
        for step, value in enumerate(series):
            require(
                low - slack <= value <= high + slack,
                f"task.reference.{name} is {value:g} at step {step}, which is outside "
                f"task.setpoints.{name}, {low:g} to {high:g}",
            )
    [steps] = lengths
    columns = (reference.get(n, [values["target"][n]] * steps) for n in values["setpoints"])
    return tuple(zip(*columns, strict=True))


def _make_controller(controller: Any) -> Working:
    if isinstance(controller, str):
        controller = imported("task.controller", controller)
        require(callable(controller), f"task.controller must be a function, not {controller!r:.80}")
    return controller


def _fields_of(record: type, values: Mapping[str, Any]) -> dict[str, Any]:
    return {entry.name: values[entry.name] for entry in fields(record) if entry.name in values}


def _make_start(space: Space, start: Mapping[str, Any]) -> Start:
    def vector(key: str) -> tuple[float, ...]:
        value = start[key]
        if isinstance(value, Mapping):
            return space.vector(value, 0.0)
        values = value if isinstance(value, Sequence) else [value] * len(space.states)
        require(len(values) == len(space.states), f"start.{key} needs one of each: {space.states}")
        return tuple(map(float, values))

    if "mean" in start:
        return GaussianStart(vector("mean"), vector("sd"))
    return UniformStart(vector("low"), vector("high"))


def _make_reward(
    space: Space, target: Mapping[str, float], widths: Mapping[str, float] | None, reward: Any
) -> Reward | None:
    if reward is None:
        return None if widths is None else GaussianReward(space, target, widths)
    require(widths is None, "give task.widths or task.reward, not both")
    if isinstance(reward, Mapping):
        from nuqups.problem.schema import plain

        options = plain(reward)
        return REWARDS[options.pop("kind")](space, target, **options)
    if isinstance(reward, str):
        reward = imported("task.reward", reward)
    require(callable(reward), f"task.reward must be a function, not {reward!r:.80}")
    return reward if isinstance(reward, Reward) else FunctionReward(reward)
