"""Set-point plants by ask and tell: how many trials reach a limit, and what is learned.

python -m scripts.experiments.rigs [oven] [tank] [--seeds 10] [--trials 4]
"""

import argparse
import math
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

import nuqups
from nuqups_envs.setpoints import Regulated
from scripts.benchmarks.pid import FIRST_SEED, PID, PLANTS, Plant, setpoint_test


class Tank(Regulated):
    """State: level in mm, inflow. A lagging pump with a dead zone, and Torricelli's outflow."""

    default_setpoint, width = 250.0, 15.0

    def __init__(self) -> None:
        super().__init__(
            2, 255.0, 0.5, 0.8, 0.125, min_force=0.0, delay=5, observed=(0,), resolution=1.0
        )

    def derivative(self, state: Sequence[float], force: float) -> Sequence[float]:
        level, inflow = state
        return inflow - 0.7 * math.sqrt(max(level, 0.0)), (0.13 * max(force - 30, 0) - inflow) / 1.5

    def draw_start(self) -> np.ndarray:
        return np.array([60 + self.np_random.normal(), 0.0])

    def fallen(self) -> bool:
        return self.state[0] > 400


gymnasium.register("Tank-v0", Tank, max_episode_steps=120)
TANK = {
    "observations": ["level"],
    "actions": ["pump"],
    "low": [0],
    "high": [255],
    "horizon": 120,
    "limits": {"level": [-20, 400]},
    "start": {"mean": 60, "sd": 1},
    "setpoints": {"level": [150, 330]},
    "widths": {"level": 15},
}
RIGS: dict[str, tuple[Any, Plant]] = {
    "oven": ("oven", PLANTS["oven"]),
    "tank": (TANK, Plant("Tank-v0", "level", (150.0, 330.0), -25.0, (1.64, 0.136, 1.08))),
}


def run_trial(run: Path, env: gymnasium.Env, seed: int) -> bool:
    """Whether it reached a limit."""
    trial, seen, actions, ended = nuqups.ask(run), [env.reset(seed=seed)[0]], [], False
    while len(actions) < trial.steps and not ended:
        actions.append(trial(seen[-1], len(actions)))
        observation, _, ended, _, _ = env.step(actions[-1])
        seen.append(observation)
    nuqups.tell(run, {"observations": seen, "actions": actions})
    return ended


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rigs", nargs="*", default=list(RIGS))
    parser.add_argument("--first", type=int, default=FIRST_SEED)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--trials", type=int, default=4)
    options = parser.parse_args()
    for name in options.rigs:
        (task, plant), limits = RIGS[name], 0
        env, pid = gymnasium.make(plant.env), setpoint_test(PID(plant), plant)
        print(f"{name}: the PID returns {pid[0]:.1f}, with a steady error of {pid[1]:.2g}")
        for seed in range(options.first, options.first + options.seeds):
            with tempfile.TemporaryDirectory() as folder:
                run = nuqups.init(Path(folder) / "run", task=task, seed=seed)
                reached = [run_trial(run, env, 100 * seed + k) for k in range(options.trials)]
                score = setpoint_test(nuqups.load_policy(run), plant)
            limits += sum(reached)
            print(
                f"  seed {seed}: return {score[0]:.1f}, steady error {score[1]:.2g}, "
                f"{sum(reached)} at a limit",
                flush=True,
            )
        print(f"{name}: {limits} of {options.seeds * options.trials} trials reached a limit")


if __name__ == "__main__":
    main()
