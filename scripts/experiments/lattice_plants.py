"""Plants for the lattice's experiments, with other constants, units and rates."""

import math
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np

from nuqups_envs.cart_pole import CartPole
from nuqups_envs.pendubot import Pendubot
from nuqups_envs.swing_up import SwingUp, closeness
from nuqups_envs.system import System
from scripts.experiments.other_mechanisms import PLANTS, Crane

RPM = 30 / math.pi
PENDUBOT_REACH = np.array([math.pi, 2, math.pi, 2])


class PendubotAnywhere(Pendubot):
    def draw_start(self) -> np.ndarray:
        return self.np_random.uniform(-PENDUBOT_REACH, PENDUBOT_REACH)


class Gantry(gymnasium.Env):
    """A long rod on a heavy, motor-driven carriage with end stops: in mm and volts, at 15 Hz."""

    units, reach = np.array([1000, 1000, 1, 1]), np.array([400, 800, math.pi, 2.5])
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (4,), np.float64)
    action_space = gymnasium.spaces.Box(-24, 24, (1,), np.float64)

    def __init__(self) -> None:
        constants = {"cart_mass": 3.0, "rod_mass": 0.4, "length": 1.1, "friction": 6.0}
        self.inner = CartPole(1 / 15, 0.003, max_force=48, **constants)  # type: ignore[arg-type]

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        state = self.np_random.uniform(-self.reach, self.reach) / self.units
        return self.units * self.inner.reset(seed=seed, options={"state": state})[0], {}

    def step(self, action: Any) -> Any:
        seen, reward, _, _, info = self.inner.step(2 * action)
        return self.units * seen, reward, False, False, info


class Wheel(SwingUp):
    """A pendulum with a reaction wheel, from anywhere: in rpm and mA, at 25 Hz."""

    upright, deadline, reach = (0,), 5.0, np.array([math.pi, 5, 60])

    def __init__(self) -> None:
        super().__init__(3, 900.0, 0.04, [0.002, 0.02, 0.3], 0.005)

    def derivative(self, state: Sequence[float], force: float) -> Sequence[float]:
        angle, spin, wheel = state
        torque = 8e-5 * force - 6e-5 * wheel
        acceleration = (0.24 * math.sin(angle) - torque - 2e-4 * spin) / 6e-3
        return spin, acceleration, torque / 2.5e-4 - acceleration

    def draw_start(self) -> np.ndarray:
        return self.np_random.uniform(-self.reach, self.reach)

    def reward(self) -> float:
        return closeness(*self.tilts())

    def _observe(self) -> np.ndarray:
        return super()._observe() * [1, 1, RPM]


class Rotary(SwingUp):
    """A rod on a free, motor-driven arm, from anywhere: in degrees a second and volts, at 36 Hz."""

    upright, deadline, reach = (2,), 4.0, np.array([math.pi, 2, math.pi, 5])
    units = np.array([1, 180 / math.pi, 1, 180 / math.pi])

    def __init__(self) -> None:
        super().__init__(4, 12.0, 1 / 36, [0.002, 0.02, 0.002, 0.02], 0.005)

    def derivative(self, state: Sequence[float], force: float) -> Sequence[float]:
        _, turn, rod, spin = state
        sine, cosine, own, shared = math.sin(rod), math.cos(rod), 0.0064, 0.006
        arm, coupling = 0.016 + own * sine**2, shared * cosine
        torque = (
            0.04 * force - 0.012 * turn + sine * spin * (shared * spin - 2 * own * cosine * turn)
        )
        gravity = sine * (0.235 + own * cosine * turn**2) - 4e-4 * spin
        determinant = arm * own - coupling**2
        turning = (own * torque - coupling * gravity) / determinant
        return turn, turning, spin, (gravity - coupling * turning) / own

    def draw_start(self) -> np.ndarray:
        return self.np_random.uniform(-self.reach, self.reach)

    def reward(self) -> float:
        return closeness(*self.tilts(), math.remainder(self.state[0], math.tau) / 2)

    def _observe(self) -> np.ndarray:
        return super()._observe() * self.units


class CraneAnywhere(Crane):
    deadline, reach = 5.0, np.array([0.6, 0.8, math.pi, 3])

    def draw_start(self) -> np.ndarray:
        return self.np_random.uniform(-self.reach, self.reach)


class Beam(System):
    """A ball that must roll 25 cm to the middle of a beam on a torque motor: in cm, at 30 Hz."""

    def __init__(self) -> None:
        super().__init__(4, 0.6, 1 / 30, [0.002, 0.01, 0.003, 0.02], 0.005)

    def derivative(self, state: Sequence[float], force: float) -> Sequence[float]:
        ball, speed, tilt, spin = state
        torque = force - 0.03 * ball * (2 * speed * spin + 9.81 * math.cos(tilt)) - 0.15 * spin
        rolling = (ball * spin**2 - 9.81 * math.sin(tilt)) / 1.4 - 0.1 * speed
        return speed, rolling, spin, (torque - 0.8 * tilt) / (0.05 + 0.03 * ball**2)

    def draw_start(self) -> np.ndarray:
        return self.np_random.normal([0.25, 0, 0, 0], 0.005)

    def reward(self) -> float:
        return closeness(10 * self.state[0])

    def _observe(self) -> np.ndarray:
        return super()._observe() * [100, 100, 1, 1]


def _box(reach: np.ndarray) -> dict[str, list[float]]:
    return {"low": (-reach).tolist(), "high": reach.tolist()}


def plant(name: str) -> dict[str, Any]:
    """Settings for `nuqups.train`. Any other name is a packaged task."""
    task: dict[str, Any]
    if name == "wheel":
        task = {
            "observations": ["angle", "spin", "wheel"],
            "angles": ["angle"],
            "velocities": {"angle": "spin"},
            "horizon": 150,
            "start": _box(Wheel.reach * [1, 1, RPM]),
            "target": {"angle": 0},
            "widths": {"angle": 1.5},
        }
        return {"task": task, "env": Wheel()}
    if name == "rotary":
        task = {
            "observations": ["arm", "turn", "rod", "spin"],
            "angles": ["arm", "rod"],
            "velocities": {"arm": "turn", "rod": "spin"},
            "horizon": 180,
            "start": _box(Rotary.reach * Rotary.units),
            "target": {"arm": 0, "rod": 0},
            "widths": {"arm": 3.0, "rod": 1.5},
        }
        return {"task": task, "env": Rotary()}
    if name == "crane":
        start = _box(CraneAnywhere.reach * [1000, 1000, 1, RPM])
        own = {"horizon": 240, "start": start, "target": {"x": 0, "angle": 0}}
        return {"task": PLANTS["crane"][1] | own, "env": CraneAnywhere()}
    if name == "beam":
        task = {
            "observations": ["ball", "speed", "tilt", "spin"],
            "velocities": {"ball": "speed", "tilt": "spin"},
            "horizon": 75,
            "start": {"mean": {"ball": 25}, "sd": [0.5, 0.5, 0.005, 0.005]},
            "target": {"ball": 0},
            "widths": {"ball": 15},
        }
        return {"task": task, "env": Beam()}
    if name == "pendubot_anywhere":
        own = {"task.horizon": 200, "task.lookahead": 125, "task.start": _box(PENDUBOT_REACH)}
        task = {
            "observations": ["shoulder", "shoulder_dot", "elbow", "elbow_dot"],
            "actions": ["torque"],
            "angles": ["shoulder", "elbow"],
            "velocities": {"shoulder": "shoulder_dot", "elbow": "elbow_dot"},
            "target": {"shoulder": 0, "elbow": 0},
            "widths": {"shoulder": 1.5, "elbow": 1.5},
        }
        return {"task": task, "env": PendubotAnywhere(deadline=7.5), **own}
    if name == "gantry":
        task = {
            "observations": ["x", "v", "rod", "spin"],
            "actions": ["volts"],
            "angles": ["rod"],
            "velocities": {"x": "v", "rod": "spin"},
            "limits": {"x": [-1500, 1500]},
            "horizon": 105,
            "start": _box(Gantry.reach),
            "target": {"x": 0, "rod": 0},
            "widths": {"x": 700, "rod": 2.1},
        }
        return {"task": task, "env": Gantry()}
    return {"task": name}
