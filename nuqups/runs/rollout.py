"""Running a trial on an environment: the only place that steps one."""

import logging
import math

import gymnasium
import numpy as np

from nuqups.agents.base import Metrics, Trial
from nuqups.policies.controller import Controller
from nuqups.problem.arrays import draw_seed
from nuqups.problem.episode import Episode
from nuqups.problem.task import Task

log = logging.getLogger(__name__)


def rollout(env: gymnasium.Env, task: Task, trial: Trial, seed: int) -> Episode:
    """One episode. If the environment raises or gives NaN, the steps before it are kept."""
    space, act, excitation = task.space, trial.controller.act, trial.excitation
    dtype = env.action_space.dtype  # an environment may check it
    repeat, discrete = task.action_repeat, space.discrete
    observation, info = env.reset(seed=seed)
    observations, actions = [np.array(observation, dtype=np.float64)], []
    total, steps, failure = 0.0, 0, None
    terminated = truncated = False
    if not np.isfinite(observations[0]).all():
        return Episode(0.0, 0, failure="the first observation holds a NaN or an infinity")
    try:
        for decision in range(task.horizon):
            action = act(observations[-1])
            if excitation is not None:
                action = np.clip(action + excitation[decision], space.low, space.high)
            for _ in range(repeat):
                command = int(action[0]) if discrete else action.astype(dtype)
                observation, reward, terminated, truncated, info = env.step(command)
                observation, reward = np.array(observation, np.float64), float(reward)
                if not math.isfinite(reward + observation.dot(observation)):
                    raise FloatingPointError("the environment returned a NaN or an infinity")
                total, steps = total + reward, steps + 1
                if terminated or truncated:
                    break
            if steps % repeat == 0:  # a decision cut short is no whole transition
                observations.append(observation)
                actions.append(action)
            if terminated or truncated:
                break
    except Exception as error:
        failure = f"{type(error).__name__}: {error}"
        log.warning("The episode broke off after %d steps. %s", steps, failure)
    success = info.get("is_success")
    return Episode(
        total,
        steps,
        np.array(observations),
        np.array(actions).reshape(-1, len(space.actions)),
        failure=failure,
        success=None if success is None else bool(success) and failure is None,
        terminated=bool(terminated or truncated),
    )


def evaluate(
    env: gymnasium.Env, task: Task, controller: Controller, episodes: int, rng: np.random.Generator
) -> Metrics:
    """Test episodes, which never count as data."""
    trial = Trial(controller)
    results = [rollout(env, task, trial, draw_seed(rng)).summarised() for _ in range(episodes)]
    returns = [result.total_reward for result in results]
    metrics = {"eval_return": float(np.mean(returns)), "eval_return_sd": float(np.std(returns))}
    if any(result.success is not None for result in results):
        metrics["eval_success"] = float(np.mean([bool(result.success) for result in results]))
    if failures := sum(result.failure is not None for result in results):
        metrics["eval_failures"] = failures
    return metrics
