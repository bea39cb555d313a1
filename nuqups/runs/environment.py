"""Making an environment, and reading a task's facts off it."""

import math
import pkgutil
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

import nuqups_envs  # noqa: F401  (registers the ids)
from nuqups.errors import InputError, require, require_count
from nuqups.problem.task import Task
from nuqups.runs.logs import task_return

# It is built on `gibo`, which `nuqups_envs` must not need.
gymnasium.register("nuqups/Synthetic-v0", "nuqups.runs.synthetic:Synthetic", max_episode_steps=1)


def make_environment(name: str, options: Mapping[str, Any]) -> gymnasium.Env:
    """From a Gymnasium id, `module:id` or `module:Class`."""
    try:
        if ":" in name and name.rpartition(":")[2].isidentifier():
            env = pkgutil.resolve_name(name)(**options)
            require(isinstance(env, gymnasium.Env), "it is not a gymnasium.Env")
            return env
        return gymnasium.make(name, disable_env_checker=True, **options)
    except (gymnasium.error.Error, ImportError, AttributeError, TypeError, ValueError) as error:
        raise InputError(f"cannot make the environment {name!r}: {error}") from error


def is_simulator(env: gymnasium.Env) -> bool:
    """Any other environment may drive a real rig, where nobody wants unasked test episodes."""
    package = type(env.unwrapped).__module__.partition(".")[0]
    return package in ("gymnasium", "nuqups", "nuqups_envs")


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
        info = {key: value for key, value in info.items() if key != "is_success"}
        return observation, reward / self.task.action_repeat, terminated, truncated, info


def describe(env: gymnasium.Env, given: Mapping[str, Any]) -> dict[str, Any]:
    """The task settings `given`, completed by the environment's sizes, limits and length."""
    seen, accepted = (getattr(env, f"{kind}_space", None) for kind in ("observation", "action"))
    if not isinstance(seen, Box) or len(seen.shape) != 1:
        raise InputError(f"observations must be a vector of numbers, not {seen}")
    facts: dict[str, Any] = {"observations": [f"x{i}" for i in range(seen.shape[0])]}
    if isinstance(accepted, Discrete):
        first = int(accepted.start)
        facts |= {"low": [first], "high": [first + int(accepted.n) - 1], "discrete": True}
    elif isinstance(accepted, Box) and len(accepted.shape) == 1:
        facts |= {"low": accepted.low.tolist(), "high": accepted.high.tolist()}
    else:
        raise InputError(f"actions must be a vector of numbers or one choice, not {accepted}")
    facts["actions"] = [f"u{i}" for i in range(len(facts["low"]))]
    if env.spec is not None and env.spec.max_episode_steps:
        repeat = given.get("action_repeat", 1)
        require_count("action_repeat", repeat)
        facts["horizon"] = math.ceil(env.spec.max_episode_steps / repeat)
    for key in {"observations", "actions"} & set(given):
        count = len(facts[key])
        valid = isinstance(given[key], list) and len(given[key]) == count
        require(valid, f"task.{key} must list {count} names, since the environment has {count}")
    return facts | dict(given)
