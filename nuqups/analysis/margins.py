"""How far a loop is from instability, broken at the plant's input for all actions at once."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import control
import numpy as np
from scipy.optimize import brentq

FREQUENCIES = np.geomspace(1e-4, math.pi, 500)  # radians a step
FACTORS = np.geomspace(1, 100, 26)  # of the gain, either way; beyond them it counts as unlimited
SHORT = 5  # steps of delay
CREEP = 0.05  # a mode that grows by a smaller share in a whole episode counts as stable


@dataclass(frozen=True)
class Margins:
    """What `nuqups.margins` gives. An unstable loop has a gain of (1, 1), and the others 0.

    Attributes:
        gain: The lowest and the highest factor on the actions' effect that leave it stable.
        phase: The least phase shift that does not, in degrees.
        delay: The further delay at which it becomes unstable, in steps, and not rounded.
        sensitivity: The peak of the sensitivity at the plant's input.

    Example:
        >>> low, high = nuqups.margins("runs/oven").gain
    """

    gain: tuple[float, float]
    phase: float
    delay: float
    sensitivity: float

    @property
    def stable(self) -> bool:
        return self.gain[1] > 1


@dataclass(frozen=True)
class LinearLoop:
    """The loop transfer function, for negative feedback, with a step as its unit of time."""

    transfer: control.StateSpace
    horizon: int

    @classmethod
    def of(
        cls, plant: control.StateSpace, policy: control.StateSpace, horizon: int
    ) -> "LinearLoop":
        return cls(-policy * plant, horizon)

    @cached_property
    def _response(self) -> np.ndarray:
        """(frequencies, F, F)."""
        return np.moveaxis(self.transfer(np.exp(1j * FREQUENCIES), squeeze=False), -1, 0)

    @cached_property
    def loci(self) -> np.ndarray:
        """(F, frequencies): the response's eigenvalues, largest first; for one action, itself."""
        values = np.linalg.eigvals(self._response)
        return np.take_along_axis(values, np.argsort(-np.abs(values)), -1).T

    @cached_property
    def sensitivity(self) -> np.ndarray:
        """At each frequency, the most by which the loop amplifies a load along any locus."""
        return 1 / np.abs(1 + self.loci).min(0)

    def _growth(self, factor: float = 1.0, delay: float = 0.0) -> float:
        """Positive if the loop is unstable with this factor on its gain, and this further delay.

        Under a delay of part of a step, the plant gets each action for its share of the step.
        """
        path = factor * np.eye(self.transfer.ninputs)
        if delay:
            shares, lags = [1 - delay % 1, delay % 1], [1, *[0] * (int(delay) + 1)]
            path = (
                control.append(*[control.ss(control.tf(shares, lags, True))] * len(path)) * factor
            )
        return np.abs(self.transfer.feedback(path).poles()).max() - 1 - CREEP / self.horizon

    def margins(self) -> Margins:
        if self._growth(1.0) > 0:
            return Margins((1.0, 1.0), 0.0, 0.0, math.inf)
        gain = _limit(self._growth, 1 / FACTORS, 0.0), _limit(self._growth, FACTORS, math.inf)
        phase = delay = math.inf
        for locus in self.loci:
            if np.abs(locus).max() < 1:
                continue
            data = np.abs(locus), np.angle(locus, deg=True), FREQUENCIES
            _, phases, _, _, crossovers, _ = control.stability_margins(data, returnall=True)
            phase = np.abs(phases).min(initial=phase)
            delay = (np.radians(phases % 360) / crossovers).min(initial=delay)
        if delay < SHORT:  # then that sharing also filters, which the phase alone leaves out
            delays = np.arange(0, SHORT + 1, 0.25)
            delay = _limit(lambda late: self._growth(delay=late), delays, delay)
        return Margins(gain, float(phase), float(delay), float(self.sensitivity.max()))


def _limit(growth: Callable[[float], float], values: np.ndarray, beyond: float) -> float:
    """Where along `values` the loop first becomes unstable."""
    for stable, value in pairwise(values):
        if growth(value) > 0:
            return float(brentq(growth, stable, value, rtol=1e-4))
    return beyond
