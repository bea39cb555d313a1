"""Running a trial on an environment: the only place that steps one."""

import logging
import math
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np

from nuqups.agents.base import Trial
from nuqups.errors import InputError, require
from nuqups.policies.controller import Controller
from nuqups.problem.arrays import draw_seed
from nuqups.problem.episode import Ending, Episode
from nuqups.problem.task import Task
from nuqups.runs.scoring import task_rewards

log = logging.getLogger(__name__)
OLD_GYM = "as in Gymnasium; for an environment of the old Gym, see the package shimmy"


def rollout(env: gymnasium.Env, task: Task, trial: Trial, seed: int) -> Episode:
    """One episode. If the environment raises or gives NaN, the steps before it are kept."""
    space, act = task.space, trial.on_simulator()
    dtype = np.dtype(env.action_space.dtype)  # an environment may check it
    repeat, discrete, whole = task.action_repeat, space.discrete, dtype.kind != "f"
    observation, info = _reset(env, seed, len(space.observations))
    if not np.isfinite(observation).all():
        return Episode(0.0, 0, failure="the first observation holds a NaN or an infinity")
    observations, actions, rewards = [observation], [], []
    total, steps, failure, limit = 0.0, 0, None, None
    ending: Ending | None = None
    try:
        for decision in range(task.horizon):
            action = act(observation, decision)
            action, earned = (np.rint(action) if whole else action).astype(dtype), 0.0
            for _ in range(repeat):
                command = int(action[0]) if discrete else action.copy()
                observation, reward, ending, info = _step(env, command)
                total, earned, steps = total + reward, earned + reward, steps + 1
                if task.limits and (limit := task.outside(observation)) and ending != "terminated":
                    ending = "limit"
                if ending:
                    break
            if steps % repeat == 0:  # a decision cut short is no whole transition
                observations.append(observation)
                actions.append(action)
                rewards.append(earned)
            if ending:
                break
        ending = ending or "truncated"
    except InputError:
        raise
    except Exception as error:
        failure = f"{type(error).__name__}: {error}"
        log.warning("The episode broke off after %d steps. %s", steps, failure)
    success = (info or {}).get("is_success")
    episode = Episode(
        total,
        steps,
        np.array(observations),
        np.array(actions, dtype=np.float64).reshape(-1, len(space.actions)),
        failure=failure,
        success=None if success is None else bool(success) and ending not in (None, "limit"),
        rewards=np.array(rewards),
        ending=ending,
        limit=limit,
    )
    return _about_setpoint(episode, task, trial) if task.setpoints else episode


def _about_setpoint(episode: Episode, task: Task, trial: Trial) -> Episode:
    """The environment knows nothing of the command, so the task's reward stands in for its own."""
    assert episode.observations is not None and episode.actions is not None
    setpoints = trial.commanded(len(episode.actions), task.commands.default)
    rewards = task_rewards(task, episode.observations[1:], episode.actions, setpoints[1:])
    rewards = task.action_repeat * rewards
    total = float(rewards.sum())
    return replace(episode, total_reward=total, rewards=rewards, success=None, setpoints=setpoints)


def _reset(env: gymnasium.Env, seed: int, size: int) -> tuple[np.ndarray, Any]:
    wanted = f"the environment's reset must take seed= and return (observation, info), {OLD_GYM}"
    try:
        answer = env.reset(seed=seed)
    except TypeError as error:
        require("unexpected keyword argument" not in str(error), f"{wanted} ({error})")
        raise
    paired = isinstance(answer, tuple | list) and len(answer) == 2
    require(paired and isinstance(answer[1], dict | None), wanted)
    observation = np.array(answer[0], dtype=np.float64)
    require(
        observation.shape == (size,),
        f"the environment's reset gave an observation of shape {observation.shape}, not {(size,)}",
    )
    return observation, answer[1]


def _step(env: gymnasium.Env, command: Any) -> tuple[np.ndarray, float, Ending | None, Any]:
    answer = env.step(command)
    if len(answer) != 5:
        raise InputError(
            "the environment's step must return (observation, reward, terminated, truncated, "
            f"info), {OLD_GYM}"
        )
    observation, reward, terminated, truncated, info = answer
    observation = np.array(observation, np.float64)
    reward = float(reward.item() if isinstance(reward, np.ndarray) else reward)
    if not math.isfinite(reward + observation.dot(observation)):
        raise FloatingPointError("the environment returned a NaN or an infinity")
    ending: Ending | None = "terminated" if terminated else "truncated" if truncated else None
    return observation, reward, ending, info


def evaluate(
    env: gymnasium.Env, task: Task, controller: Controller, episodes: int, rng: np.random.Generator
) -> dict[str, Any]:
    """Test episodes, which never count as data. If all break off, there is no return."""
    trials = _test_trials(task, controller, episodes, rng)
    results = [rollout(env, task, trial, draw_seed(rng)).summarised() for trial in trials]
    failures = sum(result.failure is not None for result in results)
    metrics: dict[str, Any] = {"eval_return": None, "eval_return_sd": None}
    if failures < episodes:
        returns = _returns(results, task.horizon)
        metrics = {"eval_return": float(np.mean(returns)), "eval_return_sd": float(np.std(returns))}
    if any(result.success is not None for result in results):
        metrics["eval_success"] = float(np.mean([bool(result.success) for result in results]))
    if failures:
        metrics["eval_failures"] = failures
    if limited := sum(result.limit is not None for result in results):
        metrics["eval_limits"] = limited
    if failures or limited:
        metrics["eval_episodes"] = episodes
    return metrics


def _test_trials(
    task: Task, controller: Controller, count: int, rng: np.random.Generator
) -> list[Trial]:
    """They follow `task.reference`, or else set-points are spread evenly over their ranges."""
    commands = controller.setpoints
    if task.reference:
        return [Trial(controller, commands=np.array(task.reference))] * count
    if not commands.names:
        return [Trial(controller)] * count
    ranks = np.stack([rng.permutation(count) for _ in commands.names], -1)
    values = commands.low + (ranks + 0.5) / count * np.subtract(commands.high, commands.low)
    return [Trial(controller.with_setpoint(setpoint)) for setpoint in values]


def _returns(results: list[Episode], horizon: int) -> list[float]:
    """An episode that broke off or met a limit pays for what it missed, and beats no whole one."""
    worst = min(result.worst_reward for result in results)
    stopped = [result for result in results if result.ending in (None, "limit")]
    whole = [result.total_reward for result in results if result.ending not in (None, "limit")]
    ceiling = min(whole, default=math.inf)
    return whole + [min(result.charged(horizon, worst), ceiling) for result in stopped]
