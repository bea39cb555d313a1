"""What the model-based agent reports of its model's predictions."""

import math
from dataclasses import replace

import numpy as np

from nuqups.agents.base import FORECAST_LEVELS, Forecast, Metrics, Trial
from nuqups.agents.evidence import Judge
from nuqups.agents.outlook import trial_paths
from nuqups.closed_loop import ClosedLoop
from nuqups.models.base import Dynamics, Trajectory
from nuqups.policies.controller import Controller
from nuqups.problem.starts import GaussianStart
from nuqups.problem.task import Task
from nuqups.problem.windowed import commanded_rewards
from nuqups.propagation.base import Propagator
from nuqups.propagation.failure.chance import failure_chance
from nuqups.search.safety import safer

COMMON = 0.05  # failures so frequent need no splitting to count, and screening has seen them
SHORTFALL = 0.05  # of the expected return: a trial that earns so much less is a surprise


def policy_metrics(
    loop: ClosedLoop, controller: Controller, propagator: Propagator, seed: int
) -> Metrics:
    """On fresh nodes, so that the search cannot have fitted their errors."""
    loop = loop.with_controller(controller)
    parameters = loop.dynamics.sensor_sd.new_tensor(controller.parameters)
    report = propagator.objective(loop, parameters, seed).report(parameters)
    # The model pays once for a decision, and the environment at each of its steps.
    repeat = loop.task.action_repeat
    metrics = {name: x * repeat if "return" in name else x for name, x in report.items()}
    if not math.isfinite(metrics["predicted_return"]):
        raise FloatingPointError("the predicted return is not finite")
    return metrics


def with_risk(judge: Judge, controller: Controller, lower: bool) -> tuple[Controller, Metrics]:
    """The controller and its chance of failure; with `lower`, after a step against that chance."""
    loop = judge.loop.with_controller(controller)
    if not loop.task.limits:
        return controller, {}
    if (share := judge.failures(controller)) >= COMMON:
        return controller, {"failure_chance": share}
    own = judge.seen.new_tensor(controller.parameters)
    if lower:
        own, chance = safer(loop, own, judge.seen, np.random.default_rng(judge.seed))
        controller = controller.with_parameters(own.cpu().numpy())
    else:
        chance = failure_chance(loop, own, seed=judge.seed)
    # Splitting takes the model's errors as independent, so it misses what persistent ones cause.
    return controller, {"failure_chance": max(chance, share)}


def trial_forecast(
    task: Task, dynamics: Dynamics, trial: Trial, episode: Trajectory, seed: int
) -> tuple[Forecast, float, bool]:
    """The model's forecast from a trial's real start, its return, and whether it fell short."""
    states, actions = task.space.state(episode[0]), episode[1]
    real = states.cpu().numpy()
    real = np.where(task.space.is_angle, np.unwrap(real, axis=0), real)
    start = GaussianStart(tuple(real[0].tolist()), tuple(dynamics.sensor_sd.tolist()))
    loop = ClosedLoop(replace(task, start=start), dynamics.pruned(), trial.controller.policy)
    paths = trial_paths(loop, trial, seed)
    quantiles = paths.states.quantile(paths.states.new_tensor(FORECAST_LEVELS), dim=1)
    returns, command = paths.rewards.sum(0), trial.controller.setpoints.default or None
    earned = commanded_rewards(task, states[1:], actions, command)[: task.steps].sum()
    expected = returns.mean()
    short = bool(earned < expected - 3 * returns.std() - SHORTFALL * expected.abs())
    return Forecast(quantiles.cpu().numpy(), real), task.action_repeat * expected.item(), short
