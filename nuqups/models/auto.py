"""`model=auto`: the kind of model, and the memory, that forecast held-out steps best."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from nuqups.models.base import Dynamics, Model, Trajectory
from nuqups.models.choice import GOOD, Choice
from nuqups.models.learned import LearnedDynamics
from nuqups.models.mechanics.mean import Mechanism
from nuqups.models.mechanics.model import is_mechanism
from nuqups.models.structures import (
    Fits,
    Structure,
    described,
    load_dynamics,
    mechanical_structure,
)
from nuqups.problem.task import Task
from nuqups.problem.window import Window

log = logging.getLogger(__name__)
CLEAR = 0.55  # a memory that cuts the error to this share is clearly needed


@dataclass(frozen=True)
class AutoModel(Model):
    """Chooses among mechanics, a sparse polynomial over a window of the past, and a plain GP.

    Each is fitted without the last quarter of every episode, and judged by its forecasts of that.

    Example:
        >>> result = nuqups.train(task="cart_pole", model=nuqups.AutoModel(), episodes=1)
        >>> result.metrics[-1]["model"]
        'mechanics'
    """

    def fit(self, task: Task, episodes: Sequence[Trajectory]) -> LearnedDynamics:
        fits, mechanism = Fits(task, episodes), None
        if is_mechanism(task):
            mechanism = mechanical_structure(fits)
            mechanism = replace(mechanism, with_gp=fits.leaves_out_motion(mechanism))
        choice = Choice(fits)
        if fits.one_frequency and not mechanism and task.memory is None:
            # No score can tell such a plant's order, so its model must leave room for a resonance.
            structure = Structure("polynomial", Window(task.space, 1, 1), with_gp=False)
        elif choice.possible:
            structure = choice.best(mechanism)
        elif task.needs_memory or mechanism:
            structure = mechanism or choice.polynomials()[0]
        else:
            structure = Structure("gp", Window(task.space))
        return fits.calibrated(structure, choice.optimism(structure))

    def refit(self, task: Task, episodes: Sequence[Trajectory], previous: Dynamics) -> Dynamics:
        if type(self).fit is not AutoModel.fit or not isinstance(previous, LearnedDynamics):
            return self.fit(task, episodes)
        if isinstance(previous.prior, Mechanism) and not is_mechanism(task):
            return self.fit(task, episodes)  # discovery has changed the task
        optimism = previous.calibration.optimism if previous.calibration else 1.0
        return Fits(task, episodes).calibrated(Structure.of(task, previous), optimism)

    def load(self, task: Task, state: dict[str, Any], device: torch.device) -> LearnedDynamics:
        return load_dynamics(task, state, device)


def warn_of_missing_memory(
    task: Task, model: Model, dynamics: Dynamics, episodes: Sequence[Trajectory]
) -> None:
    """Without the memory that a lag needs, a model can take even an action's sign wrongly."""
    looked = isinstance(model, AutoModel) and task.memory != 0
    if looked or (dynamics.window and not dynamics.window.plain):
        return
    choice = Choice(Fits(replace(task, memory=None, delay=None), episodes))
    if choice.steps < 10 or (error := choice.error_of(dynamics)) < math.log(GOOD):
        return
    best = min(choice.polynomials(), key=choice.score)
    if not best.window.plain and choice.error(best) < error + math.log(CLEAR):
        log.warning(
            "Do not trust this policy: the data show a lag (%s), and its model has no memory. "
            "The default agent, rule, model and policy find one.",
            described(choice.known.mean(best)),
        )
