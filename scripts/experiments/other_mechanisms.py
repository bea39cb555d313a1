"""Swing-ups on plants that nothing was tuned on, with other constants, units and rates.

python -m scripts.experiments.other_mechanisms crane --seeds 3 --episodes 4
"""

import argparse
import math
import tempfile
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np

import nuqups
from nuqups_envs.swing_up import SwingUp, closeness
from scripts.benchmarks.learning import FIRST_SEED, SOLVED, swing_up_test


class Crane(SwingUp):
    """A 0.3 kg bob on a 0.9 m rod under a 4 kg trolley, at 40 Hz. The action is a current."""

    upright, deadline = (2,), 4.0

    def __init__(self) -> None:
        super().__init__(4, 6.0, 0.025, 0.002, 0.005)

    def derivative(self, state: Sequence[float], force: float) -> Sequence[float]:
        _, speed, angle, spin = state
        sin, cos = math.sin(angle), math.cos(angle)
        push = 11 * force - 3 * speed - 1.5 * math.tanh(speed / 0.05)
        acceleration = (push + 0.3 * sin * (9.81 * cos - 0.9 * spin**2)) / (4 + 0.3 * sin**2)
        return speed, acceleration, spin, (9.81 * sin + acceleration * cos) / 0.9 - 0.03 * spin

    def draw_start(self) -> np.ndarray:
        return self.np_random.normal([0, 0, math.pi, 0], 0.005)

    def reward(self) -> float:
        return closeness(self.state[0], *self.tilts())

    def _observe(self) -> np.ndarray:
        return super()._observe() * [1000, 1000, 1, 30 / math.pi]  # mm, mm/s, rad and rpm


class Acrobot(SwingUp):
    """Two uniform rods of 1 kg, 0.4 and 0.8 m long, with a motor at the elbow, at 30 Hz."""

    upright, deadline = (0, 2), 4.0

    def __init__(self) -> None:
        super().__init__(4, 5.0, 1 / 30, 0.002, 0.004)

    def derivative(self, state: Sequence[float], force: float) -> Sequence[float]:
        shoulder, speed, elbow, spin = state
        near, far, coupling = 0.4**2 * 4 / 3, 0.8**2 / 3, 0.4 * 0.4
        b = far + coupling * math.cos(elbow)
        a, swing = near - far + 2 * b, coupling * math.sin(elbow)
        weight = 9.81 * 0.4 * math.sin(shoulder + elbow)
        p = swing * spin * (2 * speed + spin) + 9.81 * 0.6 * math.sin(shoulder) + weight
        p, q = p - 0.02 * speed, force - swing * speed**2 + weight - 0.02 * spin
        determinant = a * far - b * b
        return speed, (far * p - b * q) / determinant, spin, (a * q - b * p) / determinant

    def draw_start(self) -> np.ndarray:
        return self.np_random.normal([math.pi, 0, 0, 0], 0.005)

    def reward(self) -> float:
        return closeness(*self.tilts())


class Wheel(SwingUp):
    """A 15 cm pendulum that is swung by the reaction of a flywheel at its tip, at 60 Hz."""

    upright, deadline = (0,), 3.5

    def __init__(self) -> None:
        super().__init__(4, 12.0, 1 / 60, [0.002, 0.02, 0.01, 0.3], 0.004)

    def derivative(self, state: Sequence[float], force: float) -> Sequence[float]:
        angle, spin, _, wheel = state
        torque = 0.011 * (force - 0.035 * wheel) - 0.002 * math.tanh(wheel / 0.5)
        acceleration = (0.33 * math.sin(angle) - 4e-4 * spin - torque) / 5.5e-3
        return spin, acceleration, wheel, torque / 3e-4 - acceleration

    def draw_start(self) -> np.ndarray:
        return self.np_random.normal([math.pi, 0, 0, 0], 0.005)

    def reward(self) -> float:
        return closeness(*self.tilts())

    def _observe(self) -> np.ndarray:
        return super()._observe() * [1, 180 / math.pi, 1 / math.tau, 30 / math.pi]


class Boom(SwingUp):
    """A pendubot with 3 and 1.2 kg on links of 0.7 and 1 m, at 15 Hz, driven in percent."""

    upright, deadline = (0, 2), 5.0

    def __init__(self) -> None:
        super().__init__(4, 100.0, 1 / 15, [0.002, 0.01, 0.002, 0.01], 0.005)

    def derivative(self, state: Sequence[float], force: float) -> Sequence[float]:
        lower, speed, upper, spin = state  # both from the vertical
        a, b, c = 4.2 * 0.7**2, 0.84 * math.cos(lower - upper), 1.2
        swing, rub = 0.84 * math.sin(lower - upper), 0.03 * (spin - speed)
        p = 0.24 * force - swing * spin**2 + 9.81 * 2.94 * math.sin(lower) + rub
        p -= 0.2 * speed + 0.3 * math.tanh(speed / 0.1)
        q = swing * speed**2 + 9.81 * 1.2 * math.sin(upper) - rub
        return speed, (c * p - b * q) / (a * c - b * b), spin, (a * q - b * p) / (a * c - b * b)

    def draw_start(self) -> np.ndarray:
        return self.np_random.normal([math.pi, 0, math.pi, 0], 0.005)

    def reward(self) -> float:
        return closeness(*self.tilts())


PLANTS: dict[str, tuple[type, dict[str, Any]]] = {
    "wheel": (
        Wheel,
        {
            "observations": ["angle", "degrees_per_s", "turns", "rpm"],
            "angles": ["angle"],
            "velocities": {"angle": "degrees_per_s", "turns": "rpm"},
            "horizon": 210,
            "start": {"mean": {"angle": math.pi}, "sd": [0.005, 0.3, 0.001, 0.05]},
            "widths": {"angle": 1.5},
        },
    ),
    "boom": (
        Boom,
        {
            "observations": ["lower", "lower_dot", "upper", "upper_dot"],
            "angles": ["lower", "upper"],
            "velocities": {"lower": "lower_dot", "upper": "upper_dot"},
            "horizon": 75,
            "start": {"mean": {"lower": math.pi, "upper": math.pi}, "sd": 0.005},
            "widths": {"lower": 1.5, "upper": 1.5},
        },
    ),
    "crane": (
        Crane,
        {
            "observations": ["x", "v", "angle", "rpm"],
            "angles": ["angle"],
            "velocities": {"x": "v", "angle": "rpm"},
            "horizon": 160,
            "start": {"mean": {"angle": math.pi}, "sd": [5, 5, 0.005, 0.05]},
            "widths": {"x": 1500, "angle": 1.5},
        },
    ),
    "acrobot": (
        Acrobot,
        {
            "observations": ["shoulder", "shoulder_dot", "elbow", "elbow_dot"],
            "angles": ["shoulder", "elbow"],
            "velocities": {"shoulder": "shoulder_dot", "elbow": "elbow_dot"},
            "horizon": 120,
            "start": {"mean": {"shoulder": math.pi}, "sd": 0.005},
            "widths": {"shoulder": 1.5, "elbow": 1.5},
        },
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plant", choices=PLANTS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--episodes", type=int, default=4)
    options = parser.parse_args()
    plant, task = PLANTS[options.plant]  # no task has a target
    gymnasium.register("Other-v0", plant, max_episode_steps=task["horizon"])
    env = gymnasium.make("Other-v0")
    for seed in range(FIRST_SEED, FIRST_SEED + options.seeds):
        with tempfile.TemporaryDirectory() as folder:
            settings = {"env": env, "quiet": True}
            run = nuqups.train(task=task, seed=seed, episodes=1, run_dir=folder, **settings)
            while (test := swing_up_test(env, run.policy, 100, seed))["eval_success"] < SOLVED:
                if len(run.metrics) == options.episodes:
                    break
                run = nuqups.resume(folder, episodes=len(run.metrics) + 1, **settings)
            last = run.metrics[-1]
            print(f"seed {seed}: {test} after {last['episode']}; {last['cpu_seconds']:.0f} CPU s")


if __name__ == "__main__":
    main()
