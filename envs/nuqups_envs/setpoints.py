"""Plants with one sensor, whose reading is to be held at a set-point: a servo and an oven."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nuqups_envs.system import System


class Regulated(System):
    """Pays a Gaussian reward for the distance of the `tracked` states from their set-points.

    `reset(options={"setpoint": x})` commands them for that episode.
    """

    default_setpoint: Any
    width: Any
    tracked: Sequence[int] = (0,)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        self.setpoint = np.array((options or {}).get("setpoint", self.default_setpoint), float)
        if not np.isfinite(self.setpoint).all():
            raise ValueError(f"the set-point must be finite, not {self.setpoint}")
        return super().reset(seed=seed, options=options)

    def reward(self) -> float:
        gaps = (self.state[list(self.tracked)] - self.setpoint) / self.width
        return math.exp(-0.5 * gaps @ gaps)


class Servo(Regulated):
    """State: angle, angle_dot; an encoder sees the angle. Dead zone and friction are in volts."""

    def __init__(
        self,
        *,
        setpoint: float = 0.5,
        width: float = 0.2,
        dt: float = 0.02,
        delay: int = 1,
        noise: float = 0.0,
        resolution: float = math.tau / 4096,
        start_sd: float = 0.01,
        max_voltage: float = 10.0,
        gain: float = 1.53,
        lag: float = 0.1,
        dead_zone: float = 0.3,
        dry_friction: float = 0.6,
        slip_speed: float = 0.02,
        substep: float = 0.001,  # friction is stiff around rest
    ) -> None:
        super().__init__(
            2, max_voltage, dt, noise, substep, delay=delay, observed=(0,), resolution=resolution
        )
        self.default_setpoint, self.width, self.start_sd = setpoint, width, start_sd
        self.gain, self.lag, self.dead_zone = gain, lag, dead_zone
        self.dry, self.slip_speed = dry_friction, slip_speed

    def derivative(self, state: Sequence[float], force: float) -> Sequence[float]:
        speed = state[1]
        drive = math.copysign(max(abs(force) - self.dead_zone, 0.0), force)
        drive -= self.dry * math.tanh(speed / self.slip_speed)
        return speed, (self.gain * drive - speed) / self.lag

    def draw_start(self) -> np.ndarray:
        return self.np_random.normal(0.0, self.start_sd, 2)


class Oven(Regulated):
    """State: temp, core. The heater warms the core, and the measured temp lags behind that."""

    def __init__(
        self,
        *,
        setpoint: float = 45.0,
        width: float = 3.0,
        dt: float = 5.0,
        delay: int = 3,
        noise: float = 0.05,
        start_sd: float = 0.01,
        max_power: float = 100.0,
        limits: Sequence[float] = (10.0, 65.0),
        ambient: float = 21.0,
        gain: float = 0.7,
        core_lag: float = 150.0,
        sensor_lag: float = 22.0,
        substep: float = 1.25,
    ) -> None:
        super().__init__(
            2, max_power, dt, noise, substep, min_force=0.0, delay=delay, observed=(0,)
        )
        self.default_setpoint, self.width, self.start_sd = setpoint, width, start_sd
        self.limits, self.ambient, self.gain = limits, ambient, gain
        self.core_lag, self.sensor_lag = core_lag, sensor_lag

    def derivative(self, state: Sequence[float], force: float) -> Sequence[float]:
        temp, core = state
        warming = (self.ambient - core + self.gain * force) / self.core_lag
        return (core - temp) / self.sensor_lag, warming

    def draw_start(self) -> np.ndarray:
        return self.np_random.normal(self.ambient, self.start_sd, 2)

    def fallen(self) -> bool:
        return not self.limits[0] <= self.state[0] <= self.limits[1]
