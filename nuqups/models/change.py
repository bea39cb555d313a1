"""Whether the plant has changed between earlier episodes and newer ones."""

import math
from collections.abc import Sequence

from nuqups.models.base import Dynamics, Model, Trajectory
from nuqups.models.bayesian_prior import BayesianPrior
from nuqups.models.forecasts import Forecasts
from nuqups.models.learned import LearnedDynamics
from nuqups.problem.task import Task
from nuqups.problem.window import Window

LEAST_STEPS = 40  # on each side: fewer cannot carry a model of their own
HARMLESS = 0.06  # of the motion: a model that errs by less still serves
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

    def judged(dynamics: Dynamics, episodes: Sequence[Trajectory]) -> tuple[float, float]:
        """The log of the forecasts' error, and of its share of the motion."""
        forecasts = Forecasts(task, episodes, dynamics.window or Window(task.space), 1.0)
        score = forecasts.filtered(dynamics.pruned())[1].score
        return forecasts.log_error(score), score.item()

    if not isinstance(getattr(previous, "prior", None), BayesianPrior):
        return False  # plain GPs tell any two episodes apart, so they show no conflict
    if min(sum(len(actions) for _, actions in side) for side in (old, new)) < LEAST_STEPS:
        return False
    bar, (missed, share) = math.log(CONFLICT), judged(previous, new)
    if share < math.log(HARMLESS) or missed < (before := judged(previous, old)[0]) + bar:
        return False
    after = judged(model.refit(task, new, previous), new)[0]
    if missed < after + bar or after > before + bar:
        return False

    def conflicts(both: Dynamics) -> bool:
        """On the two sides' average: a compromise between regimes of friction costs less."""
        return judged(both, old)[0] - before + judged(both, new)[0] - after > 2 * bar

    if not conflicts(model.refit(task, [*old, *new], previous)):
        return False
    # A wider range may only need more terms. Its GPs are no evidence, as above.
    wider = model.fit(task, [*old, *new])
    if isinstance(wider, LearnedDynamics) and isinstance(wider.prior, BayesianPrior):
        return conflicts(wider.without_gp_mean())
    return True
