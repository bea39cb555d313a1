"""What the model-based agent reports of its model's predictions."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from nuqups.agents.base import FORECAST_LEVELS, Forecast, Metrics, Trial
from nuqups.agents.model_based.outlook import trial_paths
from nuqups.closed_loop import Candidate, ClosedLoop
from nuqups.models.base import Dynamics, Trajectory
from nuqups.problem.starts import GaussianStart
from nuqups.problem.task import Task
from nuqups.problem.windowed import commanded_rewards
from nuqups.propagation.scenarios import margin
from nuqups.search.problem import Problem
from nuqups.search.scenarios import draw, episodes

SCENARIOS = 256  # for the chance of failure
EDGE = 1e-3  # of the limits' range: a forecast starts at least so far inside them
SHORTFALL = 0.05  # of the expected return: a trial that earns so much less is a surprise


@torch.no_grad()
def policy_metrics(problem: Problem, policy: Candidate, seed: int) -> Metrics:
    """On fresh nodes and scenarios, so that the search cannot have fitted their errors."""
    loop, parameters = problem.given_loop.with_controller(policy), policy.parameters
    if loop.task.reference or loop.task.disturbances:  # a propagator holds every signal still
        scenarios = episodes(loop, problem.seen, SCENARIOS, seed, loop.task.steps)
        returns = scenarios.paths(parameters).rewards.nan_to_num(0.0, 0.0, 0.0).sum(0)
        report = {"predicted_return": returns.mean().item()}
    else:
        report = problem.propagator.objective(loop, parameters, seed).report(parameters)
    # The model pays once for a decision, and the environment at each of its steps.
    repeat = loop.task.action_repeat
    metrics = {name: x * repeat if "return" in name else x for name, x in report.items()}
    if not math.isfinite(metrics["predicted_return"]):
        raise FloatingPointError("the predicted return is not finite")
    if loop.task.limits:
        scenarios = draw(loop, problem.seen, SCENARIOS, seed)
        states = replace(scenarios, steps=loop.task.steps, actuator=None).paths(parameters).states
        metrics["failure_chance"] = (margin(loop, states[1:]) < 0).any(0).double().mean().item()
    return metrics


def trial_forecast(
    task: Task, dynamics: Dynamics, trial: Trial, episode: Trajectory, seed: int
) -> tuple[Forecast, float, bool]:
    """The model's forecast from a trial's real start, its return, and whether it fell short."""
    states, actions = task.space.state(episode[0]), episode[1]
    real = states.cpu().numpy()
    real = np.where(task.space.is_angle, np.unwrap(real, axis=0), real)
    real = real + _to_turn(task, task.objective()[0].mean, real[0])
    first = real[0].copy()
    for name, (low, high) in task.limits.items():  # a noisy reading may lie past them
        index = task.space.index(name)
        first[index] = first[index].clip(low + EDGE * (high - low), high - EDGE * (high - low))
    start = GaussianStart(tuple(first.tolist()), tuple(dynamics.sensor_sd.tolist()))
    loop = ClosedLoop(replace(task, start=start), dynamics.pruned(), trial.controller.policy)
    paths = trial_paths(loop, trial, states, seed)
    quantiles = paths.states.quantile(paths.states.new_tensor(FORECAST_LEVELS), dim=1)
    real = real + _to_turn(task, paths.states[0, 0].tolist(), real[0])
    returns = paths.rewards.sum(0)
    command = trial.commanded(len(actions), task.commands.default)[1:]
    earned = commanded_rewards(task, states[1:], actions, command)[: task.steps].sum()
    expected = returns.mean()
    short = bool(earned < expected - 3 * returns.std() - SHORTFALL * expected.abs())
    return Forecast(quantiles.cpu().numpy(), real), task.action_repeat * expected.item(), short


def _to_turn(task: Task, near: Sequence[float], state: np.ndarray) -> np.ndarray:
    """The whole turns that bring a state's angles nearest to those of `near`."""
    return task.space.difference(state, np.array(near)) - (state - near)
