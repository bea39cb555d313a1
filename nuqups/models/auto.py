"""`model=auto`: the kind of model, and the memory, that forecast held-out steps best."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import torch

from nuqups.models.base import Dynamics, Model, Trajectory
from nuqups.models.bayesian_prior import BayesianPrior
from nuqups.models.gp import GPModel
from nuqups.models.held_out import forecast_error, shortened
from nuqups.models.learned import LearnedDynamics
from nuqups.models.linear import LinearMean
from nuqups.models.mechanics.mean import Mechanism
from nuqups.models.mechanics.model import is_mechanism
from nuqups.models.structures import (
    Fits,
    Structure,
    linear_structure,
    load_dynamics,
    mechanical_structure,
)
from nuqups.problem.task import Task
from nuqups.problem.window import Window

log = logging.getLogger(__name__)
LEAST_STEPS = 20  # with fewer, none can be spared for a test
GOOD = 0.04  # a mechanism with a relative forecast error this small needs no rival
EXCELLENT = 0.01  # and with this, no GPs: a few knocks would make them cost most of a search
POOR = 0.8  # an error that is hardly better than taking the state as still
RESIDUAL = 0.85  # GPs on a learned mean must cut its error to this share, as they stray far away
CLEAR = 0.55  # a memory that cuts the error to this share is clearly needed
# Errors are multiplied by these. Mechanics holds far from its data, which held-out steps are not;
# a linear mean and a memory must each earn their place.
MECHANICS, LINEAR, MEMORY = 0.6, 1.3, 1.3


@dataclass(frozen=True)
class AutoModel(Model):
    """Chooses among a plain GP, mechanics, and a linear mean over a window of the past.

    Each is fitted without the last quarter of every episode, and judged by its forecasts of that.

    Example:
        >>> result = nuqups.train(task="cart_pole", model=nuqups.AutoModel(), episodes=1)
        >>> result.metrics[-1]["model"]
        'mechanics'
    """

    def fit(self, task: Task, episodes: Sequence[Trajectory]) -> LearnedDynamics:
        fits = Fits(task, episodes)
        mechanism = mechanical_structure(fits) if is_mechanism(task) else None
        # Beside positions without a velocity, a mechanism leaves the measured ones to the GPs.
        rates = () if task.positions else task.velocities.values()
        predicted = {*task.velocities, *task.positions, *rates}
        structure, with_gp = mechanism, len(predicted) < len(task.space.states)
        if sum(len(actions) for _, actions in episodes) >= LEAST_STEPS:
            structure, with_gp = _Contest(fits).winner(mechanism)
        return _fitted(fits, structure, with_gp)

    def refit(self, task: Task, episodes: Sequence[Trajectory], previous: Dynamics) -> Dynamics:
        if type(self).fit is not AutoModel.fit or not isinstance(previous, LearnedDynamics):
            return self.fit(task, episodes)
        mean = previous.prior
        if isinstance(mean, Mechanism) and not is_mechanism(task):  # discovery may change the task
            return self.fit(task, episodes)
        structure = Structure.of(mean) if isinstance(mean, BayesianPrior) else None
        return _fitted(Fits(task, episodes), structure, bool(previous.mixing.any()))

    def load(self, task: Task, state: dict[str, Any], device: torch.device) -> LearnedDynamics:
        return load_dynamics(task, state, device)


def _fitted(fits: Fits, structure: Structure | None, with_gp: bool) -> LearnedDynamics:
    if structure is None:
        return GPModel().fit(fits.task, fits.episodes)
    fitted = fits.with_gp(structure)
    return fitted if with_gp else fitted.without_gp()


def warn_of_missing_memory(
    task: Task, model: Model, dynamics: Dynamics, episodes: Sequence[Trajectory]
) -> None:
    """Without the memory that a lag needs, a model can take even an action's sign wrongly."""
    looked = isinstance(model, AutoModel) and task.memory != 0
    if looked or (dynamics.window and not dynamics.window.plain):
        return
    if sum(len(actions) for _, actions in episodes) < 2 * LEAST_STEPS:
        return
    error = forecast_error(task.space, dynamics, episodes, 0.8)
    if error < GOOD:
        return
    task = replace(task, memory=None, delay=None)
    structure = linear_structure(task, episodes)
    if structure.window.plain:
        return
    with_memory, without = (
        forecast_error(task.space, Fits(task, episodes).alone(linear), episodes, 0.8)
        for linear in (structure, Structure(LinearMean.kind, Window(task.space)))
    )
    # A GP half learns these steps by heart, so the memory need not quite match it.
    if with_memory < min(CLEAR * without, 2 * error):
        log.warning(
            "Do not trust this policy: the data show a lag (%s), and its model has no memory. "
            "The default agent, rule, model and policy find one.",
            structure,
        )


class _Contest:
    def __init__(self, whole: Fits) -> None:
        self.task, self.episodes, self.whole = whole.task, whole.episodes, whole
        self.known = shortened(whole.episodes)
        self.plain_linear = Structure(LinearMean.kind, Window(self.task.space))
        fits = Fits(self.task, self.known)
        self.alone = cache(fits.alone)
        self.error_alone = cache(lambda structure: self.error(self.alone(structure)))
        self.error_with_gp = cache(lambda structure: self.error(fits.with_gp(structure)))

    def error(self, dynamics: Dynamics) -> float:
        return forecast_error(self.task.space, dynamics, self.episodes)

    def winner(self, mechanism: Structure | None) -> tuple[Structure | None, bool]:
        """The structure, or None for a plain GP, and whether GPs improve on its mean."""
        task = self.task
        if mechanism is not None and self.error_alone(mechanism) < GOOD:
            return mechanism, self.error_alone(mechanism) > EXCELLENT
        linear, still = linear_structure(task, self.episodes), self.plain_linear
        structures = [mechanism] if mechanism else []
        # Set-points call for a model that holds beyond its data, where a plain GP knows nothing.
        gp = None if task.needs_memory or task.setpoints else GPModel().fit(task, self.known)
        structures += [still] if gp else []
        if gp is None or (linear != still and self._needs_memory(linear, structures, gp)):
            structures.append(linear)
        best = min(structures, key=lambda s: self.error_alone(s) * self._handicap(s))
        if linear in structures and best == still:  # memory may show its worth only with GPs
            best = min(still, linear, key=lambda s: self.least_error(s) * self._handicap(s))
        if mechanism and best != mechanism and self._fits_far_better(mechanism, best):
            return mechanism, False
        lowest = self.least_error(best) * self._handicap(best)
        # Where nothing forecasts well, a memory that explains the seen steps is the better guess.
        if gp and self.error(gp) < min(lowest, math.inf if best.window.plain else POOR):
            return None, True
        return best, self.error_with_gp(best) < RESIDUAL * self.error_alone(best)

    def least_error(self, structure: Structure) -> float:
        return min(self.error_alone(structure), self.error_with_gp(structure))

    def _fits_far_better(self, mechanism: Structure, linear: Structure) -> bool:
        """On all the steps. A trial's only large swing may lie in the part that is held out."""
        task, episodes = self.task, self.episodes
        if not any(task.space.is_angle):
            return False
        fits = (self.whole.alone(structure) for structure in (mechanism, linear))
        ours, theirs = (forecast_error(task.space, fit, episodes, 0.9) for fit in fits)
        return ours < CLEAR * theirs

    def _needs_memory(self, linear: Structure, others: list[Structure], gp: Dynamics) -> bool:
        """Memory also makes up for a nonlinearity, and filters noise.

        But then a GP explains the steps that it has seen, and a model without is not far behind.
        """
        if self._explains_more(self.alone(linear), gp):
            return True
        least = min([self.error(gp), *(self.error_alone(s) for s in others if s.window.plain)])
        if self.task.velocities:  # only a delay is in question, which needs no GP to show
            return self.error_alone(linear) < CLEAR * least
        return self.least_error(linear) < CLEAR * least

    def _explains_more(self, dynamics: Dynamics, rival: Dynamics) -> bool:
        ours, theirs = (
            forecast_error(self.task.space, d, self.known, 0.8) for d in (dynamics, rival)
        )
        return ours < theirs

    def _handicap(self, structure: Structure) -> float:
        memory = 1.0 if structure.window.plain or self.task.needs_memory else MEMORY
        if structure.kind == LinearMean.kind:
            return memory * LINEAR
        # For angles the basis is exact. For lengths it is a polynomial, and no better far away.
        return memory * (MECHANICS if any(self.task.space.is_angle) else 1.0)
