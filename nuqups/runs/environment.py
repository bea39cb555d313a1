"""Making an environment, and reading a task's facts off it."""

import math
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from numbers import Real
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

import nuqups_envs  # noqa: F401  (registers the ids)
from nuqups.errors import InputError, require
from nuqups.imports import imported, require_trust
from nuqups.problem.schema import MAX_STEPS, parse_task
from nuqups.problem.task import Task
from nuqups.runs.scoring import task_return

# It is built on `gibo`, which `nuqups_envs` must not need.
gymnasium.register("nuqups/Synthetic-v0", "nuqups.runs.synthetic:Synthetic", max_episode_steps=1)
SUITES = {"dm_control": "shimmy"}  # the package that registers each namespace's ids


@contextmanager
def open_environment(task: Mapping[str, Any]) -> Iterator[gymnasium.Env]:
    """The environment of a task's settings. The user's own instance is theirs to close."""
    env, options = task.get("env"), task.get("env_options") or {}
    require(
        env is not None,
        "the task names no environment in task.env; "
        "without one, use `nuqups init`, `nuqups ask` and `nuqups tell`",
    )
    settings = parse_task({**task, "reward": None, "controller": None})
    horizon, repeat = settings.horizon or 1, settings.action_repeat or 1
    if isinstance(env, gymnasium.Env):
        limit = time_limit(env)
        require(
            _fits(horizon, repeat, limit),
            f"task.horizon is {horizon}, but the environment stops after {limit} steps: "
            f"make it with max_episode_steps={horizon * repeat}",
        )
        yield flattened(env)
        return
    with closing(make_environment(env, options, horizon, repeat)) as made:
        yield flattened(made)


def flattened(env: gymnasium.Env) -> gymnasium.Env:
    """With a Dict observation as one vector, in the order of `gymnasium.spaces.flatten`."""
    seen = getattr(env, "observation_space", None)
    if isinstance(seen, Dict) and all(isinstance(part, Box) for part in seen.values()):
        return gymnasium.wrappers.FlattenObservation(env)
    return env


def make_environment(
    maker: Any, options: Mapping[str, Any], horizon: int = 1, repeat: int = 1
) -> gymnasium.Env:
    """From a class, `module:Class`, or a Gymnasium id, whose time limit yields to the horizon."""
    for key, value in options.items():  # an id may pass an option on to a loader of code
        if _names_file(value):
            require_trust(f"task.env_options.{key}", value)
    try:
        if isinstance(maker, str) and not (
            ":" in maker and maker.rpartition(":")[2].isidentifier()
        ):
            registered = _id_limit(maker)
            if not _fits(horizon, repeat, options.get("max_episode_steps") or registered):
                options = {**options, "max_episode_steps": horizon * repeat}
            return gymnasium.make(maker, disable_env_checker=True, **options)
        factory = imported("task.env", maker) if isinstance(maker, str) else maker
        env = factory(**options) if callable(factory) else None
        if not isinstance(env, gymnasium.Env):
            raise TypeError("it is not a gymnasium.Env")
        return env
    except (gymnasium.error.Error, ImportError, AttributeError, TypeError, ValueError) as error:
        raise InputError(f"cannot make the environment {maker!r}: {error}") from error


def _names_file(value: Any) -> bool:
    """Whether it could name a module or a file."""
    if isinstance(value, Mapping | list):
        return any(map(_names_file, value.values() if isinstance(value, Mapping) else value))
    return isinstance(value, str) and any(mark in value for mark in ":./\\")


def _id_limit(name: str) -> int | None:
    module, _, own = name.rpartition(":")
    suite = own.partition("/")[0]
    if module or suite in SUITES:
        imported("task.env", module or suite, None if module else SUITES)  # which registers the id
    spec = gymnasium.registry.get(own)
    return None if spec is None else spec.max_episode_steps


def time_limit(env: gymnasium.Env) -> int | None:
    if env.spec is not None and (env.spec.max_episode_steps or 0) > 0:
        return env.spec.max_episode_steps
    # A TimeLimit around an environment that has no id tells its limit only here.
    wrapped = env.has_wrapper_attr("_max_episode_steps")
    if wrapped:
        return env.get_wrapper_attr("_max_episode_steps")
    # dm_control tells it only here.
    steps = getattr(env.unwrapped, "_step_limit", math.inf) if _package(env) == "shimmy" else None
    return math.ceil(steps) if steps and math.isfinite(steps) else None


def environment_facts(env: gymnasium.Env, task: Task, *, spaces: bool) -> dict[str, Any]:
    """What a run stores of its simulator beside the task: `FROM_ENVIRONMENT`, as far as known."""
    inner, facts = env.unwrapped, dict[str, Any]()
    classic = getattr(inner, "tau", None) if _package(env) == "gymnasium" else None
    if isinstance(seconds := getattr(inner, "dt", classic), Real) and 0 < float(seconds) < math.inf:
        facts["period"] = float(seconds) * task.action_repeat
    if spaces and isinstance(seen := env.observation_space, Box):
        types = {"observations": str(seen.dtype), "actions": str(env.action_space.dtype)}
        facts["spaces"] = types | {"low": seen.low.tolist(), "high": seen.high.tolist()}
    return facts


def _package(env: gymnasium.Env) -> str:
    return type(env.unwrapped).__module__.partition(".")[0]


def _fits(horizon: int, repeat: int, limit: int | None) -> bool:
    """To Gymnasium, a limit of -1 is none."""
    return not limit or limit == -1 or horizon <= math.ceil(limit / repeat)


def is_simulator(env: gymnasium.Env) -> bool:
    """Any other environment may drive a real rig, where nobody wants unasked test episodes."""
    suite = env.spec is not None and env.spec.namespace == "dm_control"
    return suite or _package(env) in ("gymnasium", "nuqups", "nuqups_envs")


class TaskPays(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Pays the task's reward of each observation, where the environment's own is another."""

    def __init__(self, env: gymnasium.Env, task: Task) -> None:
        require(task.reward is not None, "task.env_reward=false needs task.widths or task.reward")
        super().__init__(env)
        self.task = task

    def step(self, action: Any) -> Any:
        observation, _, terminated, truncated, info = self.env.step(action)
        reached = np.array([observation], dtype=np.float64)
        reward = task_return(self.task, reached, np.array(action, dtype=np.float64).reshape(1, -1))
        info = {key: value for key, value in (info or {}).items() if key != "is_success"}
        return observation, reward / self.task.action_repeat, terminated, truncated, info


def _names(env: gymnasium.Env, count: int) -> list[str]:
    """After a Dict's keys, where the observation was one."""
    inner = env.env if isinstance(env, gymnasium.wrappers.FlattenObservation) else env
    if not isinstance(seen := inner.observation_space, Dict):
        return [f"x{i}" for i in range(count)]
    sizes = {str(key): gymnasium.spaces.flatdim(part) for key, part in seen.items()}
    return [key if size == 1 else f"{key}_{i}" for key, size in sizes.items() for i in range(size)]


def describe(env: gymnasium.Env, given: Mapping[str, Any]) -> dict[str, Any]:
    """The task settings `given`, completed by the environment's sizes, limits and length."""
    seen, accepted = (getattr(env, f"{kind}_space", None) for kind in ("observation", "action"))
    if not isinstance(seen, Box) or len(seen.shape) != 1:
        raise InputError(f"observations must be a vector of numbers, not {seen}")
    facts: dict[str, Any] = {"observations": _names(env, seen.shape[0])}
    if isinstance(accepted, Discrete):
        first = int(accepted.start)
        facts |= {"low": [first], "high": [first + int(accepted.n) - 1], "discrete": True}
    elif isinstance(accepted, Box) and len(accepted.shape) == 1:
        facts |= {"low": accepted.low.tolist(), "high": accepted.high.tolist()}
    else:
        raise InputError(f"actions must be a vector of numbers or one choice, not {accepted}")
    facts["actions"] = [f"u{i}" for i in range(len(facts["low"]))]
    if limit := time_limit(env):
        facts["horizon"] = min(math.ceil(limit / given.get("action_repeat", 1)), MAX_STEPS)
    for key in {"observations", "actions"} & set(given):
        count = len(facts[key])
        valid = isinstance(given[key], list) and len(given[key]) == count
        require(valid, f"task.{key} must list {count} names, since the environment has {count}")
    return facts | dict(given)
