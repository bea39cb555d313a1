"""Mechanisms that are to follow a path: a two-link arm and a quadrotor."""

from collections.abc import Mapping, Sequence
from math import cos, sin, tan, tanh

import numpy as np

from nuqups_envs.setpoints import Regulated

GRAVITY = 9.81


class Arm(Regulated):
    """State: a, b and their speeds. a is 0 hanging down, and b is relative to it.

    `inertias` are the mass matrix's diagonal with the elbow at a right angle, `coupling` is the
    amplitude of its terms in cos b, and `weights` are gravity's largest torque on each link.
    """

    tracked = (0, 1)

    def __init__(
        self,
        *,
        width: float = 0.03,
        dt: float = 0.02,
        delay: int = 0,
        noise: Sequence[float] = (0.001, 0.001, 0.02, 0.02),
        max_torques: Sequence[float] = (12.0, 5.0),
        inertias: Sequence[float] = (0.2, 0.05),
        coupling: float = 0.06,
        weights: Sequence[float] = (4.9, 1.96),
        friction: Sequence[float] = (0.1, 0.05),
        substep: float = 0.01,
    ) -> None:
        super().__init__(4, max_torques, dt, noise, substep, delay=delay)
        self.default_setpoint, self.width = (0.0, 0.0), width
        self.inertias, self.coupling = inertias, coupling
        self.weights, self.friction = weights, friction

    def derivative(self, state: Sequence[float], force: Sequence[float]) -> Sequence[float]:
        a, b, *speeds = state
        rubbing = zip(force, self.friction, speeds, strict=True)
        shoulder, elbow = (torque - k * (w + tanh(w / 0.2)) for torque, k, w in rubbing)
        swing, forearm = self.coupling * sin(b), self.weights[1] * sin(a + b)
        shoulder += swing * speeds[1] * (2 * speeds[0] + speeds[1])
        shoulder -= self.weights[0] * sin(a) + forearm
        elbow -= swing * speeds[0] ** 2 + forearm
        inner, outer = self.inertias[0] + 2 * self.coupling * cos(b), self.inertias[1]
        mixed = outer + self.coupling * cos(b)
        first = (shoulder - mixed * elbow / outer) / (inner - mixed**2 / outer)
        return *speeds, first, (elbow - mixed * first) / outer

    def draw_start(self) -> np.ndarray:
        return self.np_random.normal(0.0, 0.002, 4)


# How each rotor's thrust turns the body about its x, y and z axes.
ROTOR_SIGNS = ((1, -1, -1, 1), (-1, -1, 1, 1), (1, -1, 1, -1))


class Quadrotor(Regulated):
    """State: position, roll, pitch and yaw, velocity, and the body's rates. Thrusts are in N."""

    tracked = (0, 1, 2, 5)

    def __init__(
        self,
        *,
        width: Sequence[float] = (0.05, 0.05, 0.05, 0.3),
        dt: float = 0.04,
        delay: int = 0,
        noise: Sequence[float] = (0.002,) * 6 + (0.01,) * 6,
        max_thrust: float = 3.0,
        mass: float = 0.5,
        inertias: Sequence[float] = (0.0036, 0.004, 0.007),
        levers: Sequence[float] = (0.12, 0.12, 0.025),
        drag: Sequence[float] = (0.2, 0.2, 0.1),
        substep: float = 0.02,
    ) -> None:
        super().__init__(12, [max_thrust] * 4, dt, noise, substep, min_force=[0.0] * 4, delay=delay)
        self.default_setpoint, self.width = (0.0,) * 4, width
        self.mass, self.inertias, self.levers, self.drag = mass, inertias, levers, drag

    def derivative(self, state: Sequence[float], force: Sequence[float]) -> Sequence[float]:
        (roll, pitch, yaw), velocity, rates = state[3:6], state[6:9], state[9:]
        (p, q, r), inertias = rates, self.inertias
        ahead, aside = cos(roll) * sin(pitch), -sin(roll)  # the thrust's direction, before the yaw
        axis = ahead * cos(yaw) - aside * sin(yaw), ahead * sin(yaw) + aside * cos(yaw)
        push = [sum(force) / self.mass * part for part in (*axis, cos(roll) * cos(pitch))]
        push[2] -= GRAVITY
        turning = q * sin(roll) + r * cos(roll)
        attitude = p + turning * tan(pitch), q * cos(roll) - r * sin(roll), turning / cos(pitch)
        spins = []
        for i, signs in enumerate(ROTOR_SIGNS):  # Euler's equations
            torque = self.levers[i] * sum(s * f for s, f in zip(signs, force, strict=True))
            torque += (inertias[i - 2] - inertias[i - 1]) * rates[i - 2] * rates[i - 1]
            spins.append(torque / inertias[i])
        moving = (a - k * v for a, k, v in zip(push, self.drag, velocity, strict=True))
        return *velocity, *attitude, *moving, *spins

    def draw_start(self) -> np.ndarray:
        return self.np_random.normal(0.0, 0.005, 12)


def sluggish_pilot(observation: np.ndarray, setpoint: Mapping[str, float]) -> np.ndarray:
    """Cascaded PD loops for the default `Quadrotor`. They fly it, but lag far behind a path."""
    position, attitude, velocity, rates = np.reshape(observation, (4, 3))
    gaps = np.array([setpoint[name] for name in "xyz"]) - position
    wanted = np.multiply([1.5, 1.5, 3], gaps) - np.multiply([2, 2, 3], velocity)
    tilt = np.array([-wanted[1], wanted[0], 0]) / GRAVITY
    spin = np.multiply([50, 50, 6], tilt - attitude) - np.multiply([11, 11, 4], rates)
    differences = np.multiply([0.03, 0.033, 0.28], spin)
    return (0.5 * (GRAVITY + wanted[2]) + differences @ ROTOR_SIGNS) / 4
