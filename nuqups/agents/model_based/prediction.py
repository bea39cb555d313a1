"""What the model-based agent reports of its model's predictions."""

import math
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
from nuqups.search.scenarios import draw

SCENARIOS = 256  # for the chance of failure
SHORTFALL = 0.05  # of the expected return: a trial that earns so much less is a surprise


@torch.no_grad()
def policy_metrics(problem: Problem, policy: Candidate, seed: int) -> Metrics:
    """On fresh nodes and scenarios, so that the search cannot have fitted their errors."""
    loop, parameters = problem.given_loop.with_controller(policy), policy.parameters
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
    start = GaussianStart(tuple(real[0].tolist()), tuple(dynamics.sensor_sd.tolist()))
    loop = ClosedLoop(replace(task, start=start), dynamics.pruned(), trial.controller.policy)
    paths = trial_paths(loop, trial, states, seed)
    quantiles = paths.states.quantile(paths.states.new_tensor(FORECAST_LEVELS), dim=1)
    returns, command = (
        paths.rewards.sum(0),
        trial.commanded(len(actions), task.commands.default)[1:],
    )
    earned = commanded_rewards(task, states[1:], actions, command)[: task.steps].sum()
    expected = returns.mean()
    short = bool(earned < expected - 3 * returns.std() - SHORTFALL * expected.abs())
    return Forecast(quantiles.cpu().numpy(), real), task.action_repeat * expected.item(), short
