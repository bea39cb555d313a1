"""The learned means that a GP may have, each with its window: fitting, naming and storing them."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache
from typing import Any

import torch
from gpytorch.kernels import Kernel
from torch import Tensor

from nuqups.models.base import Dynamics, Trajectory
from nuqups.models.bayesian_prior import BayesianPrior
from nuqups.models.calibration import Calibration
from nuqups.models.filtering import Filter
from nuqups.models.fit import fit_dynamics, leaves_only_noise, prior_alone
from nuqups.models.forecasts import Forecasts, Rollout
from nuqups.models.learned import LearnedDynamics, PriorDynamics
from nuqups.models.mechanics.coordinates import coordinate_names
from nuqups.models.mechanics.dictionary import PLANAR
from nuqups.models.mechanics.fit import Fitted, fit_mechanism
from nuqups.models.mechanics.mean import Mechanism
from nuqups.models.noise import tamed
from nuqups.models.polynomial.mean import Polynomial
from nuqups.models.polynomial.multistep import refined
from nuqups.models.polynomial.selection import (
    PRICE,
    fit_polynomial,
    linear_evidence,
    with_unseen_directions,
)
from nuqups.models.transitions import Transitions
from nuqups.problem.excitation import is_one_sine
from nuqups.problem.task import Task
from nuqups.problem.window import Window

ROWS = 3000  # the most that a polynomial's terms are chosen on
LEAST_ROWS = 4  # that a window must leave to learn from
MAX_DELAY = 12  # that is tried unasked
TAP_PRICE = 0.1  # nats for each value, that a mechanism's delay or further action must gain
MEANS: dict[str, Any] = {"mechanics": Mechanism, "polynomial": Polynomial, "linear": Polynomial}


@dataclass(frozen=True)
class Structure:
    """How a mean is fitted. The kind `gp` has none."""

    kind: str
    window: Window
    delay: int = 0
    family: str = "general"  # of a mechanism's terms
    products: int = 0  # the most that each of a polynomial's outputs may have
    midway: bool = False  # whether its terms are taken at the middle of a step
    multistep: bool = False  # whether a polynomial is fitted by its forecasts
    with_gp: bool = True  # whether the GPs add to the mean, beside the variance

    @classmethod
    def of(cls, task: Task, dynamics: LearnedDynamics) -> "Structure":
        mean, with_gp = dynamics.prior, not dynamics.slight
        if not isinstance(mean, BayesianPrior):
            return cls("gp", Window(task.space))
        names = "family", "products", "midway", "multistep"
        own = {name: getattr(mean, name) for name in names if hasattr(mean, name)}
        return cls(mean.kind, mean.window, mean.delay, with_gp=with_gp, **own)


def described(mean: BayesianPrior) -> str:
    kind = "linear" if isinstance(mean, Polynomial) and not mean.most_products else mean.kind
    found = [f"a memory of {mean.window.depth}"] if not mean.window.plain else []
    found += [f"a delay of {mean.delay}"] if mean.delay else []
    return f"{kind} with {' and '.join(found)}" if found else kind


class Fits:
    """Of any structures to the same episodes. Each mean is fitted once."""

    def __init__(self, task: Task, episodes: Sequence[Trajectory]) -> None:
        self.task, self.episodes = task, episodes
        self._all = lru_cache(2)(self._transitions)
        self._mechanism, self._polynomial = cache(self._fit_mechanism), cache(self._fit_polynomial)
        self.forecasts = cache(lambda window: Forecasts(task, episodes, window, 1.0))
        self.dynamics, self.filtered = cache(self._dynamics), cache(self._filtered)

    @cached_property
    def one_frequency(self) -> bool:
        """Whether the episodes show the plant at one frequency alone, which any model can match."""
        return all(is_one_sine(actions.cpu().numpy()) for _, actions in self.episodes)

    def _transitions(self, window: Window) -> Transitions:
        return Transitions.of(window.system, self.episodes, window, full=False).holding(self.task)

    def _full(self, depth: int) -> Tensor:
        """The rows with so many before them. Episodes that are too short started still."""
        ages = torch.cat([torch.arange(len(u), device=u.device) for _, u in self.episodes])
        return ages >= depth if (ages >= depth).sum() >= LEAST_ROWS else ages >= 0

    def _data(self, window: Window) -> Transitions:
        return self._all(window).kept(self._full(window.depth))

    @cached_property
    def _sample(self) -> Tensor:
        return self._all(Window(self.task.space)).sample(self.task.space, ROWS)

    def _sampled(self, window: Window, depth: int) -> Transitions:
        rows = self._full(depth)
        both = rows & self._sample
        return self._all(window).kept(both if both.sum() >= LEAST_ROWS else rows)

    def _fit_mechanism(self, structure: Structure) -> Fitted:
        window = structure.window
        return fit_mechanism(
            self.task, self._data(window), window, structure.delay, structure.family
        )

    def _fit_polynomial(self, structure: Structure) -> Polynomial:
        window, most = structure.window, structure.products
        if not structure.multistep:
            data = self._sampled(window, window.depth)
            return fit_polynomial(self.task, data, window, structure.delay, most, structure.midway)
        one_step = replace(structure, multistep=False)
        start = self.filtered(one_step)[0]
        return refined(self._polynomial(one_step), self.forecasts(window), start)

    def mean(self, structure: Structure) -> BayesianPrior:
        if structure.kind == Mechanism.kind:
            return self._mechanism(replace(structure, with_gp=True)).mechanism
        return self._polynomial(replace(structure, with_gp=False))

    def evidence(self, mechanism: Structure) -> float:
        """Minus its log, for each value."""
        return self._mechanism(mechanism).surprise

    def likeliest(self, choices: Iterable[tuple[Window, int]]) -> tuple[Window, int]:
        """Of these windows with their delays, under a linear model on the same rows."""
        choices = list(dict.fromkeys(choices))
        depth = max(window.depth for window, _ in choices)

        def cost(choice: tuple[Window, int]) -> float:
            (window, delay), data = choice, self._sampled(choice[0], depth)
            price = PRICE / 2 * (window.actions - delay + bool(delay)) / len(data)
            return linear_evidence(self.task, data, window, delay) + price

        return min(choices, key=cost) if len(choices) > 1 else choices[0]

    def likeliest_delay(self, lags: int) -> int:
        """With so many changes, and so many actions before the delayed one."""
        if self.task.delay is not None:
            return self.task.delay
        most = min(MAX_DELAY, max(len(actions) for _, actions in self.episodes) // 8)
        space = self.task.space
        return self.likeliest((Window(space, lags, n + lags), n) for n in range(most + 1))[1]

    def alone(self, structure: Structure) -> PriorDynamics:
        """The mean without GPs."""
        window = structure.window
        return prior_alone(self.mean(structure), self._sampled(window, window.depth))

    def leaves_only_noise(self, structure: Structure) -> bool:
        """Whether GPs would have nothing to add to its mean."""
        window = structure.window
        return leaves_only_noise(self.mean(structure), self._sampled(window, window.depth))

    def leaves_out_motion(self, structure: Structure) -> bool:
        """Whether a state moves of which its mean says nothing."""
        return bool(self._all(structure.window).changes[:, self.mean(structure).left_out].any())

    def quick(self, structure: Structure) -> Dynamics:
        """What a search would work on."""
        return self.dynamics(structure).pruned() if structure.with_gp else self.alone(structure)

    def _filtered(self, structure: Structure) -> tuple[Filter, Rollout]:
        return self.forecasts(structure.window).filtered(self.quick(structure))

    def _dynamics(self, structure: Structure) -> LearnedDynamics:
        data = self._data(structure.window)
        if structure.kind == "gp":
            return fit_dynamics(self.task, data)
        mean = self.mean(structure)
        fitted = fit_dynamics(self.task, data, None, mean, structure.window, structure.with_gp)
        return replace(fitted, summary=described(mean))

    def calibrated(self, structure: Structure, optimism: float = 1.0) -> LearnedDynamics:
        """With a filter, and with variances from its forecasts' errors times `optimism`."""
        dynamics, forecasts = self.dynamics(structure), self.forecasts(structure.window)
        start, rollout = self.filtered(structure)
        calibration = Calibration.of(forecasts, start, rollout, optimism, dynamics.sensor_sd)
        dynamics = calibration.applied(dynamics, forecasts, rollout)
        calibration = replace(calibration, sensor_sd=dynamics.sensor_sd)
        if isinstance(mean := dynamics.prior, Polynomial):
            calibration = calibration.without_runaways(dynamics.pruned(), forecasts, rollout)
            floor = self._sensor_floor(calibration.variances[0] / optimism**2)
            least = floor.sqrt() * forecasts.moving
            if self.one_frequency:
                mean = with_unseen_directions(mean, self._data(structure.window))
            dynamics = replace(dynamics, prior=mean, sensor_sd=dynamics.sensor_sd.maximum(least))
        return replace(dynamics, calibration=calibration)

    def _sensor_floor(self, one_step: Tensor) -> Tensor:
        """A long memory forecasts well with any share of sensor noise, but a policy reads it all.

        It is at most the readings' roughness, and at most the variance of one-step errors.
        """
        space = self.task.space
        paths = [space.state(observations) for observations, _ in self.episodes]
        fourth = torch.cat([space.difference(x[1:], x[:-1]).diff(3, 0) for x in paths])
        if not len(fourth):
            return 0 * one_step
        return (tamed(fourth).square().mean(0) / math.comb(8, 4)).minimum(one_step)


def mechanical_structure(fits: Fits) -> Structure:
    """The likeliest delay, and then the likeliest family of terms."""
    general, space = _delayed_mechanism(fits), fits.task.space
    coordinates = coordinate_names(fits.task)
    angles = sum(space.is_angle[space.index(name)] for name in coordinates)
    families = PLANAR[:angles] if len(coordinates) > 1 else ()  # with one angle they are the same
    planar = [replace(general, family=family) for family in families]
    return min(general, *planar, key=fits.evidence) if planar else general


def _delayed_mechanism(fits: Fits) -> Structure:
    """A linear model says about how late the actions are, and the mechanism's fit settles it."""
    task = fits.task
    hidden = int(bool(task.positions))  # a velocity is then found from the step before
    guess = fits.likeliest_delay(hidden)
    delays = {0, max(guess - 1, 0), guess, guess + 1} if hidden or guess else {0}
    delays = delays if task.delay is None else {task.delay}
    changes = max(hidden, task.memory or 0)

    def structure(delay: int, tap: int) -> Structure:
        return Structure(Mechanism.kind, Window(task.space, changes, delay + tap + hidden), delay)

    def cost(choice: tuple[int, int]) -> float:
        return fits.evidence(structure(*choice)) + TAP_PRICE * (any(choice) + choice[1])

    if len(delays) == 1:
        return structure(min(delays), 0)
    found = {(delay, 0): cost((delay, 0)) for delay in sorted(delays)}
    # A delay that is no whole number of steps lies between the best two.
    first, second = sorted(delay for delay, _ in sorted(found, key=found.__getitem__)[:2])
    if second == first + 1:
        found[first, 1] = cost((first, 1))
    return structure(*min(found, key=found.__getitem__))


def load_dynamics(
    task: Task, state: dict[str, Any], device: torch.device, kernel: Kernel | None = None
) -> LearnedDynamics:
    """Of a GP with one of these means, or with none."""
    if "mean" not in state:
        return LearnedDynamics.from_state_dict(task.space, state, device, kernel)
    window = Window(task.space, *state["window"])
    prior = MEANS[state["mean"]].load(window, state["prior"], device)
    return LearnedDynamics.from_state_dict(task.space, state, device, kernel, prior, window)
