"""What the model-based agent reports of its model's predictions."""

import math
from dataclasses import replace

import numpy as np

from nuqups.agents.base import FORECAST_LEVELS, Forecast, Metrics, Trial
from nuqups.agents.evidence import Judge
from nuqups.agents.outlook import trial_paths
from nuqups.closed_loop import ClosedLoop
from nuqups.models.base import Dynamics
from nuqups.policies.controller import Controller
from nuqups.problem.starts import GaussianStart
from nuqups.problem.task import Task
from nuqups.propagation.base import Propagator
from nuqups.propagation.failure.chance import failure_chance
from nuqups.search.safety import safer

COMMON = 0.05  # failures so frequent need no splitting to count, and screening has seen them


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
    if not lower:
        return controller, {"failure_chance": failure_chance(loop, own, seed=judge.seed)}
    own, chance = safer(loop, own, judge.seen, np.random.default_rng(judge.seed))
    return controller.with_parameters(own.cpu().numpy()), {"failure_chance": chance}


def trial_forecast(
    task: Task, dynamics: Dynamics, trial: Trial, observations: np.ndarray, seed: int
) -> tuple[Forecast, float]:
    """What the model says of a trial from its real start, and its expected return."""
    states = task.space.state(observations)
    states = np.where(task.space.is_angle, np.unwrap(states, axis=0), states)
    start = GaussianStart(tuple(states[0].tolist()), tuple(dynamics.sensor_sd.tolist()))
    loop = ClosedLoop(replace(task, start=start), dynamics.pruned(), trial.controller.policy)
    paths = trial_paths(loop, trial, seed)
    quantiles = paths.states.quantile(paths.states.new_tensor(FORECAST_LEVELS), dim=1)
    expected = task.action_repeat * paths.rewards.sum(0).mean().item()
    return Forecast(quantiles.cpu().numpy(), states), expected
