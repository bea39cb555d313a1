"""What the engineer waits for: `tell` after each trial, over rates, horizons and states.

    python -m scripts.benchmarks.rig_loop [--trials 30] [--seed 1000] [WORD ...]

Words choose the rigs whose names hold them.
"""

import argparse
import math
import statistics
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import nuqups
from nuqups_envs.furuta import Furuta
from nuqups_envs.swing_up import SwingUp, closeness
from scripts.benchmarks.learning import FIRST_SEED


class Shaft(SwingUp):
    """A pendulum at the end of a row of discs on a twisting shaft, with a motor on the first.

    The motor is too weak to lift it directly. The state is each disc's angle and speed.
    """

    def __init__(self, discs: int, rate: int, deadline: float) -> None:
        super().__init__(2 * discs, 0.9, 1 / rate, [0.001, 0.01] * discs, 0.0025)
        self.upright, self.deadline = (2 * discs - 2,), deadline
        self.inertias = [0.02] * (discs - 1) + [0.08]

    def derivative(self, state: Sequence[float], force: float) -> Sequence[float]:
        angles, speeds = state[::2], state[1::2]
        torques = [-0.02 / len(speeds) * speed for speed in speeds]
        torques[0] += force
        torques[-1] += 1.5 * math.sin(angles[-1])
        for i in range(len(angles) - 1):
            twist = 4 * (angles[i] - angles[i + 1]) + 0.05 * (speeds[i] - speeds[i + 1])
            torques[i], torques[i + 1] = torques[i] - twist, torques[i + 1] + twist
        rows = zip(speeds, torques, self.inertias, strict=True)
        return [rate for speed, torque, inertia in rows for rate in (speed, torque / inertia)]

    def draw_start(self) -> np.ndarray:
        return self.np_random.normal([math.pi, 0] * len(self.inertias), 0.005)

    def reward(self) -> float:
        return closeness(*self.tilts())

    def _observe(self) -> np.ndarray:
        """Each shaft's twist and its rate, then the pendulum's angle and speed."""
        seen = super()._observe()
        return np.concatenate([seen[:-2] - seen[2:], seen[-2:]])


@dataclass(frozen=True)
class Rig:
    plant: SwingUp
    task: dict[str, Any]


def _task(plant: SwingUp, steps: int, velocities: dict[str, str]) -> dict[str, Any]:
    return {
        "actions": ["drive"],
        "low": [-plant.max_force],
        "high": [plant.max_force],
        "horizon": steps,
        "angles": ["pole"],
        "start": {"mean": {"pole": math.pi}, "sd": 0.005},
        "velocities": velocities,
    }


def furuta(rate: int, steps: int) -> Rig:
    plant = Furuta(dt=1 / rate, deadline=steps / rate)
    own = {
        "observations": ["arm", "pole"],
        "positions": ["arm", "pole"],
        "limits": {"arm": [-2, 2]},
        "target": {"arm": 0, "pole": 0},
        "widths": {"arm": 1.5, "pole": 1.5},
    }
    return Rig(plant, _task(plant, steps, {}) | own)


def shaft(states: int, rate: int, steps: int) -> Rig:
    plant = Shaft(states // 2, rate, steps / rate)
    positions = [*(f"twist{i}" for i in range(states // 2 - 1)), "pole"]
    velocities = {name: f"{name}_dot" for name in positions}
    own = {
        "observations": [name for pair in velocities.items() for name in pair],
        "target": {"pole": 0},
        "widths": {"pole": 1.5},
    }
    return Rig(plant, _task(plant, steps, velocities) | own)


RIGS = {
    "Furuta, encoders only, 50 Hz, 150 steps": furuta(50, 150),
    "Furuta, encoders only, 200 Hz, 600 steps": furuta(200, 600),
    **{
        f"shaft, {states} states, {rate} Hz, {steps} steps": shaft(states, rate, steps)
        for states, rate, steps in [
            (2, 50, 100),
            (2, 50, 1000),
            (2, 200, 1000),
            (4, 50, 150),
            (4, 200, 1000),
            (8, 50, 150),
            (12, 50, 150),
        ]
    },
}


def run(rig: Rig, trial: Any, seed: int) -> tuple[np.ndarray, np.ndarray, bool]:
    """The observations, the actions, and whether it ended upright."""
    observations, actions, ended = [rig.plant.reset(seed=seed)[0]], [], False
    while len(actions) < rig.task["horizon"] and not ended:
        actions.append(trial(observations[-1], len(actions)))
        observation, _, ended, _, info = rig.plant.step(actions[-1])
        observations.append(observation)
    return np.array(observations), np.array(actions), info["is_success"]


def tells(rig: Rig, trials: int, seed: int) -> tuple[list[float], list[bool]]:
    """The CPU seconds of each `tell`, and whether each trial ended upright."""
    seconds, upright = [], []
    with tempfile.TemporaryDirectory() as folder:
        nuqups.init(folder, task=rig.task, seed=seed)
        for number in range(trials):
            trial = nuqups.ask(folder)
            observations, actions, success = run(rig, trial, seed * trials + number)
            started = time.process_time()
            nuqups.tell(folder, {"observations": observations, "actions": actions})
            seconds.append(time.process_time() - started)
            upright.append(success)
    return seconds, upright


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--trials", type=int, default=30)
    parser.add_argument("--seed", type=int, default=FIRST_SEED)
    options = parser.parse_args()
    tells(shaft(2, 50, 20), 1, options.seed)  # for the imports
    print("| Rig | First `tell` | Tenth | Last | Median | Worst | First upright trial | Upright |")
    print("|---" * 8 + "|")
    for name, rig in RIGS.items():
        if options.words and not any(word in name for word in options.words):
            continue
        seconds, upright = tells(rig, options.trials, options.seed)
        picked = [f"{seconds[i]:.1f}" if i < len(seconds) else "" for i in (0, 9, -1)]
        spread = [f"{summary(seconds):.1f}" for summary in (statistics.median, max)]
        first = str(upright.index(True) + 1) if any(upright) else "none"
        cells = [name, *picked, *spread, first, f"{sum(upright)}/{len(upright)}"]
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
