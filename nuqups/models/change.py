"""Whether the plant has changed between earlier episodes and newer ones."""

import math
from collections.abc import Sequence

from nuqups.models.base import Dynamics, Model, Trajectory
from nuqups.models.bayesian_prior import BayesianPrior
from nuqups.models.forecasts import Forecasts
from nuqups.problem.task import Task
from nuqups.problem.window import Window

LEAST_STEPS = 40  # on each side: fewer cannot carry a model of their own
CONFLICT = 3.0  # the factor by which errors must grow where one model is to serve both


def has_changed(
    task: Task,
    model: Model,
    previous: Dynamics,
    old: Sequence[Trajectory],
    new: Sequence[Trajectory],
) -> bool:
    """Whether each side has a good model, and no one model holds for both.

    `previous` was learned from `old`. That it fails on `new` is not enough: those may only have
    gone where it had no data.
    """

    def error(dynamics: Dynamics, episodes: Sequence[Trajectory]) -> float:
        forecasts = Forecasts(task, episodes, dynamics.window or Window(task.space), 1.0)
        return forecasts.log_error(forecasts.filtered(dynamics.pruned())[1].errors)

    if not isinstance(getattr(previous, "prior", None), BayesianPrior):
        return False  # plain GPs tell any two episodes apart, so they show no conflict
    if min(sum(len(actions) for _, actions in side) for side in (old, new)) < LEAST_STEPS:
        return False
    bar, before, missed = math.log(CONFLICT), error(previous, old), error(previous, new)
    if missed < before + bar:
        return False
    after = error(model.refit(task, new, previous), new)
    if missed < after + bar or after > before + bar:
        return False
    both = model.refit(task, [*old, *new], previous)
    return error(both, old) - before + error(both, new) - after > bar
