"""Processes whose gain or stability depends on the set-point: a conical tank and a reactor."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nuqups_envs.setpoints import Regulated


class Cone(Regulated):
    """State: level, inflow, side stream. The valve is slow and equal-percentage.

    The side stream is measured. It begins at 0, and is drawn anew from ±1 every `stream_steps`.
    """

    def __init__(
        self,
        *,
        setpoint: float = 0.6,
        width: float = 0.02,
        dt: float = 2.0,
        delay: int = 0,
        noise: float = 0.002,
        areas: Sequence[float] = (
            0.05,
            0.6,
        ),  # at the bottom, and the growth with the level squared
        outlet: float = 0.02,
        max_inflow: float = 0.05,
        valve_lag: float = 4.0,
        max_stream: float = 0.003,
        stream_steps: int = 30,
        substep: float = 1.0,
    ) -> None:
        super().__init__(
            3, 100.0, dt, (noise, 0.0), substep, min_force=0.0, delay=delay, observed=(0, 2)
        )
        self.default_setpoint, self.width = setpoint, width
        self.areas, self.outlet, self.max_inflow = areas, outlet, max_inflow
        self.valve_lag, self.max_stream, self.stream_steps = valve_lag, max_stream, stream_steps
        self.steps = 0

    def derivative(self, state: Sequence[float], force: float) -> Sequence[float]:
        level, inflow, stream = state
        gained = inflow + self.max_stream * stream - self.outlet * math.sqrt(max(level, 0.0))
        opening = math.exp(0.03 * (force - 100))
        area = self.areas[0] + self.areas[1] * level**2
        return gained / area, (self.max_inflow * opening - inflow) / self.valve_lag, 0.0

    def draw_start(self) -> np.ndarray:
        return np.array([0.3, self.outlet * math.sqrt(0.3), 0.0])

    def reset(self, **arguments: Any) -> tuple[np.ndarray, dict[str, Any]]:
        self.steps = 0
        return super().reset(**arguments)

    def _integrate(self, force: float) -> list[float]:
        state, self.steps = super()._integrate(force), self.steps + 1
        if self.steps % self.stream_steps == 0:
            state[2] = self.np_random.uniform(-1, 1)
        return state


class Reactor(Regulated):
    """State: concentration, temp. The exothermic stirred tank of Seborg et al., in minutes and K.

    The action is the coolant's temperature. Steady states above about 335 K are unstable.
    """

    tracked = (1,)

    def __init__(
        self,
        *,
        setpoint: float = 339.0,
        width: float = 1.5,
        dt: float = 0.05,
        noise: Sequence[float] = (0.003, 0.1),
        feed_temp: float = 350.0,
        rate_constant: float = 7.2e10,
        activation: float = 8750.0,
        heat: float = 209.2,
        cooling: float = 2.092,
        substep: float = 0.00625,
    ) -> None:
        super().__init__(2, 350.0, dt, noise, substep, min_force=250.0)
        self.default_setpoint, self.width, self.feed_temp = setpoint, width, feed_temp
        self.rate_constant, self.activation = rate_constant, activation
        self.heat, self.cooling = heat, cooling

    def derivative(self, state: Sequence[float], force: float) -> Sequence[float]:
        concentration, temp = state
        reacting = concentration * self.rate_constant * math.exp(-self.activation / temp)
        warming = self.feed_temp - temp + self.heat * reacting + self.cooling * (force - temp)
        return 1 - concentration - reacting, warming

    def draw_start(self) -> np.ndarray:
        return np.array([0.877, 324.5])

    def fallen(self) -> bool:
        return not 280 <= self.state[1] <= 400
