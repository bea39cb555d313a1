"""A rotary pendulum with two encoders, after the Quanser Qube-Servo 2."""

import math
from collections.abc import Sequence

import numpy as np

from nuqups_envs.swing_up import SwingUp, closeness


class Furuta(SwingUp):
    """State: arm, arm_dot, pole, pole_dot; only arm and pole are observed. The action is in volts.

    The pole is 0 upright, and a positive angle tips it against the arm's positive direction.
    Arm and pole are uniform rods, and pairs are for the arm and the pole.
    """

    upright = (2,)

    def __init__(
        self,
        *,
        dt: float = 0.02,
        delay: int = 1,
        deadline: float = 2.5,
        noise: float = 0.0,
        resolution: float = math.tau / 2048,
        start_sd: float = 0.01,
        max_voltage: float = 5.0,
        arm_limit: float = 2.0,
        masses: Sequence[float] = (0.095, 0.024),
        lengths: Sequence[float] = (0.085, 0.129),
        motor_constant: float = 0.042,
        resistance: float = 8.4,
        viscous_friction: Sequence[float] = (5e-4, 5e-5),
        dry_friction: Sequence[float] = (5e-4, 5e-5),
        slip_speed: float = 0.1,
        gravity: float = 9.81,
        substep: float = 0.0025,
    ) -> None:
        super().__init__(
            4, max_voltage, dt, noise, substep, delay=delay, observed=(0, 2), resolution=resolution
        )
        self.deadline, self.start_sd, self.arm_limit = deadline, start_sd, arm_limit
        self.arm_inertia = (masses[0] / 3 + masses[1]) * lengths[0] ** 2
        self.pole_inertia = masses[1] * lengths[1] ** 2 / 3
        self.coupling = masses[1] * lengths[0] * lengths[1] / 2
        self.weight = gravity * masses[1] * lengths[1] / 2
        self.motor_constant, self.resistance = motor_constant, resistance
        self.viscous, self.dry, self.slip_speed = viscous_friction, dry_friction, slip_speed

    def derivative(self, state: Sequence[float], force: float) -> Sequence[float]:
        _, speed, pole, spin = state
        sin, cos = math.sin(pole), math.cos(pole)
        torque = self.motor_constant * (force - self.motor_constant * speed) / self.resistance
        # Lagrange's equations, with the mass matrix [[a, b], [b, c]].
        c = self.pole_inertia
        a, b = self.arm_inertia + c * sin * sin, -self.coupling * cos
        p = torque - self.viscous[0] * speed - self.dry[0] * math.tanh(speed / self.slip_speed)
        p -= (2 * c * cos * speed + self.coupling * spin) * sin * spin
        q = -self.viscous[1] * spin - self.dry[1] * math.tanh(spin / self.slip_speed)
        q += (self.weight + c * cos * speed * speed) * sin
        determinant = a * c - b * b
        return speed, (c * p - b * q) / determinant, spin, (a * q - b * p) / determinant

    def draw_start(self) -> np.ndarray:
        return self.np_random.normal([0.0, 0.0, math.pi, 0.0], self.start_sd)

    def reward(self) -> float:
        return closeness(self.state[0], *self.tilts())

    def fallen(self) -> bool:
        return bool(abs(self.state[0]) > self.arm_limit)
