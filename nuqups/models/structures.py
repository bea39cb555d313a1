"""The learned means that a GP may have, each with its window: fitting, naming and storing them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import torch
from gpytorch.kernels import Kernel

from nuqups.models.base import Trajectory
from nuqups.models.bayesian_prior import BayesianPrior
from nuqups.models.fit import fit_dynamics, prior_alone
from nuqups.models.learned import LearnedDynamics, PriorDynamics
from nuqups.models.linear import MAX_CHANGES, LinearMean, fit_linear, ranked_windows
from nuqups.models.mechanics.coordinates import coordinate_names
from nuqups.models.mechanics.dictionary import PLANAR
from nuqups.models.mechanics.fit import fit_mechanism
from nuqups.models.mechanics.mean import Mechanism
from nuqups.models.transitions import Transitions
from nuqups.problem.task import Task
from nuqups.problem.window import Window

LEAST_ROWS = 4  # that a window must leave to learn from
TAP_PRICE = 0.1  # nats for each value, that a delay or a further action must gain
MEANS: dict[str, Any] = {mean.kind: mean for mean in (Mechanism, LinearMean)}


@dataclass(frozen=True)
class Structure:
    kind: str
    window: Window
    delay: int = 0
    family: str = "general"  # of a mechanism's terms

    def __str__(self) -> str:
        found = [f"a memory of {self.window.depth}"] if not self.window.plain else []
        found += [f"a delay of {self.delay}"] if self.delay else []
        return f"{self.kind} with {' and '.join(found)}" if found else self.kind

    @classmethod
    def of(cls, mean: BayesianPrior) -> "Structure":
        return cls(mean.kind, mean.window, mean.delay, getattr(mean, "family", cls.family))


class Fits:
    """Of any structures to the same episodes. Each mean is fitted once."""

    def __init__(self, task: Task, episodes: Sequence[Trajectory]) -> None:
        self.task, self.episodes = task, episodes
        self._data, self._mean = cache(self._transitions), cache(self._fitted_mean)

    def _transitions(self, window: Window) -> Transitions:
        """Episodes too short to fill the window are taken to have started still."""
        rows = sum(max(len(actions) - window.depth, 0) for _, actions in self.episodes)
        return Transitions.of(window.system, self.episodes, window, full=rows >= LEAST_ROWS)

    def _fitted_mean(self, structure: Structure) -> tuple[BayesianPrior, float]:
        window, delay = structure.window, structure.delay
        if structure.kind == Mechanism.kind:
            return fit_mechanism(self.task, self._data(window), window, delay, structure.family)[:2]
        return fit_linear(self._data(window), window, delay)

    def surprise(self, structure: Structure) -> float:
        """Minus the log of the evidence, for each value."""
        return self._mean(structure)[1]

    def alone(self, structure: Structure) -> PriorDynamics:
        return prior_alone(self._mean(structure)[0], self._data(structure.window))

    def with_gp(self, structure: Structure) -> LearnedDynamics:
        window, mean = structure.window, self._mean(structure)[0]
        fitted = fit_dynamics(self.task, self._data(window), None, mean, window)
        return replace(fitted, summary=str(structure))


def linear_structure(task: Task, episodes: Sequence[Trajectory]) -> Structure:
    """The likeliest window, within what the task declares."""
    changes: Sequence[int] = range(bool(task.positions), MAX_CHANGES + 1)
    taps: Sequence[int] = range(MAX_CHANGES + 1)
    if task.memory is not None:
        changes = taps = [task.memory]
    elif task.velocities and not task.positions:  # the state is whole, so only actions can be late
        changes, taps = [0], [0, 1]
    return Structure(LinearMean.kind, *ranked_windows(task, episodes, changes, taps)[0])


def mechanical_structure(fits: Fits) -> Structure:
    """The likeliest delay, and then the likeliest family of terms."""
    general, space = _delayed_mechanism(fits), fits.task.space
    coordinates = coordinate_names(fits.task)
    angles = sum(space.is_angle[space.index(name)] for name in coordinates)
    families = PLANAR[:angles] if len(coordinates) > 1 else ()  # with one angle they are the same
    planar = [replace(general, family=family) for family in families]
    return min(general, *planar, key=fits.surprise) if planar else general


def _delayed_mechanism(fits: Fits) -> Structure:
    """A linear model says about how late the actions are, and the mechanism's fit settles it."""
    task, episodes = fits.task, fits.episodes
    hidden = int(bool(task.positions))  # a velocity is then found from the step before
    guess = ranked_windows(task, episodes, [hidden], [hidden])[0][1]
    delays = {0, max(guess - 1, 0), guess, guess + 1} if hidden or guess else {0}
    delays = delays if task.delay is None else {task.delay}
    changes = max(hidden, task.memory or 0)

    def structure(delay: int, tap: int) -> Structure:
        return Structure(Mechanism.kind, Window(task.space, changes, delay + tap + hidden), delay)

    def surprise(choice: tuple[int, int]) -> float:
        return fits.surprise(structure(*choice)) + TAP_PRICE * (any(choice) + choice[1])

    if len(delays) == 1:
        return structure(min(delays), 0)
    found = {(delay, 0): surprise((delay, 0)) for delay in sorted(delays)}
    # A delay that is no whole number of steps lies between the best two.
    first, second = sorted(delay for delay, _ in sorted(found, key=found.__getitem__)[:2])
    if second == first + 1:
        found[first, 1] = surprise((first, 1))
    return structure(*min(found, key=found.__getitem__))


def load_dynamics(
    task: Task, state: dict[str, Any], device: torch.device, kernel: Kernel | None = None
) -> LearnedDynamics:
    """Of a GP with one of these means, or with none."""
    if "mean" not in state:
        return LearnedDynamics.from_state_dict(task.space, state, device, kernel)
    window = Window(task.space, *state["window"])
    prior = MEANS[state["mean"]].load(window, state["prior"], device)
    loaded = LearnedDynamics.from_state_dict(window.space, state, device, kernel, prior)
    return replace(loaded, window=window)
