"""A two-link arm in a vertical plane, driven at the shoulder alone."""

import math
from collections.abc import Sequence

import numpy as np

from nuqups_envs.swing_up import SwingUp, closeness


class Pendubot(SwingUp):
    """State: shoulder, shoulder_dot, elbow, elbow_dot. 0 is upright, and the elbow is relative.

    Pairs are for the first link and the second. Inertias are about the joints.
    """

    upright = (0, 2)

    def __init__(
        self,
        *,
        dt: float = 0.04,
        delay: int = 0,
        deadline: float = 3.0,
        noise: float | Sequence[float] = (0.001, 0.02, 0.001, 0.02),
        start_sd: float = 0.01,
        max_torque: float = 4.0,
        masses: Sequence[float] = (0.608, 0.63),
        length: float = 0.3,
        centres: Sequence[float] = (0.275, 0.35),
        inertias: Sequence[float] = (0.0547, 0.08),
        viscous_friction: Sequence[float] = (0.01, 0.005),
        dry_friction: float = 0.02,
        slip_speed: float = 0.2,
        gravity: float = 9.81,
        substep: float = 0.005,
    ) -> None:
        super().__init__(4, max_torque, dt, noise, substep, delay=delay)
        self.deadline, self.start_sd = deadline, start_sd
        self.inner_inertia = inertias[0] + masses[1] * length**2
        self.outer_inertia = inertias[1]
        self.coupling = masses[1] * length * centres[1]
        self.inner_weight = gravity * (masses[0] * centres[0] + masses[1] * length)
        self.outer_weight = gravity * masses[1] * centres[1]
        self.viscous, self.dry, self.slip_speed = viscous_friction, dry_friction, slip_speed

    def derivative(self, state: Sequence[float], force: float) -> Sequence[float]:
        shoulder, spin, elbow, flex = state
        at_shoulder = force - self.viscous[0] * spin - self.dry * math.tanh(spin / self.slip_speed)
        at_elbow = -self.viscous[1] * flex - self.dry * math.tanh(flex / self.slip_speed)
        # Lagrange's equations in absolute angles, with the mass matrix [[a, b], [b, c]].
        a, b, c = self.inner_inertia, self.coupling * math.cos(elbow), self.outer_inertia
        whirl = self.coupling * math.sin(elbow)
        p = at_shoulder - at_elbow + self.inner_weight * math.sin(shoulder)
        p += whirl * (spin + flex) ** 2
        q = at_elbow + self.outer_weight * math.sin(shoulder + elbow) - whirl * spin * spin
        determinant = a * c - b * b
        inner, outer = (c * p - b * q) / determinant, (a * q - b * p) / determinant
        return spin, inner, flex, outer - inner

    def draw_start(self) -> np.ndarray:
        return self.np_random.normal([math.pi, 0.0, 0.0, 0.0], self.start_sd)

    def reward(self) -> float:
        return closeness(*self.tilts())
