"""Making an environment, and reading a task's facts off it."""

import math
import pkgutil
from collections.abc import Mapping
from typing import Any

import gymnasium
from gymnasium.spaces import Box, Discrete

import nuqups_envs  # noqa: F401  (registers the ids)
from nuqups.errors import InputError, require, require_count


def make_environment(name: str, options: Mapping[str, Any]) -> gymnasium.Env:
    """From a Gymnasium id, `module:id` or `module:Class`."""
    try:
        if ":" in name and name.rpartition(":")[2].isidentifier():
            return pkgutil.resolve_name(name)(**options)
        return gymnasium.make(name, disable_env_checker=True, **options)
    except (gymnasium.error.Error, ImportError, AttributeError, TypeError, ValueError) as error:
        raise InputError(f"cannot make the environment {name!r}: {error}") from error


def describe(env: gymnasium.Env, given: Mapping[str, Any]) -> dict[str, Any]:
    """The task settings `given`, completed by the environment's sizes, limits and length."""
    seen, accepted = env.observation_space, env.action_space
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
        require(len(given[key]) == count, f"task.{key} must have {count} names, as the environment")
    return facts | dict(given)
