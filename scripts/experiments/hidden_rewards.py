"""Three plants with rewards that hide, in other units and at other rates than the control suite's.

python -m scripts.experiments.hidden_rewards puck --episodes 3 --seeds 1000 1001
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

import nuqups


class Plant(gymnasium.Env):
    """Each step pays from 0 to 1."""

    steps, dt, actions = 300, 0.03, 2

    def __init__(self) -> None:
        self.action_space = gymnasium.spaces.Box(-1, 1, (self.actions,), np.float64)
        size = len(self.reset(seed=0)[0])
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (size,), np.float64)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.place = self.start()
        self.speed = 0 * self.place
        return self.seen(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        for _ in range(5):
            self.speed = self.speed + self.dt / 5 * self.acceleration(action)
            self.place = self.place + self.dt / 5 * self.speed
        return self.seen(), float(self.reward()), False, False, {}

    def start(self) -> np.ndarray:
        raise NotImplementedError

    def acceleration(self, action: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def seen(self) -> np.ndarray:
        raise NotImplementedError

    def reward(self) -> float:
        raise NotImplementedError


class Puck(Plant):
    """In millimetres, with a narrow peak off the origin, and speeds read along the diagonals."""

    def start(self) -> np.ndarray:
        return self.np_random.uniform(-200, 200, 2)

    def acceleration(self, action: np.ndarray) -> np.ndarray:
        return np.array([900, 600]) * action - 3 * self.speed

    def seen(self) -> np.ndarray:
        return np.r_[self.place, self.speed.sum(), self.speed[0] - self.speed[1]]

    def reward(self) -> float:
        return np.exp(-np.sum(((self.place - [70, -40]) / 15) ** 2))


class Rod(Plant):
    """A weak motor on a hanging rod, paid only within 10° of upright. Its speed is in rpm."""

    steps, dt, actions = 400, 0.025, 1

    def start(self) -> np.ndarray:
        return np.pi + self.np_random.normal(0, 0.03, 1)

    def acceleration(self, action: np.ndarray) -> np.ndarray:
        return 14 * np.sin(self.place) + 4 * action - 0.15 * self.speed

    def seen(self) -> np.ndarray:
        return np.r_[self.speed * 30 / np.pi, np.cos(self.place), np.sin(self.place)]

    def reward(self) -> float:
        return np.cos(self.place[0]) > np.cos(np.radians(10))


class Arm(Plant):
    """Two geared joints, which see only the way from their tip to a goal, in centimetres."""

    def start(self) -> np.ndarray:
        heading, radius = self.np_random.uniform([-np.pi, 20], [np.pi, 60])
        self.goal = radius * np.array([np.cos(heading), np.sin(heading)])
        return self.np_random.uniform(-np.pi, np.pi, 2)

    def acceleration(self, action: np.ndarray) -> np.ndarray:
        return np.array([12, 20]) * action - 3 * self.speed

    def offset(self) -> np.ndarray:
        headings = self.place.cumsum()
        return np.array([np.cos(headings), np.sin(headings)]) @ [40, 28] - self.goal

    def seen(self) -> np.ndarray:
        return np.r_[self.offset(), self.speed, np.sin(self.place), np.cos(self.place)]

    def reward(self) -> float:
        return np.linalg.norm(self.offset()) < 10


PLANTS = {"puck": Puck, "rod": Rod, "arm": Arm}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plant", choices=PLANTS)
    parser.add_argument("--episodes", type=int, default=3)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1000])
    parser.add_argument("--verbose", action="store_true")
    options = parser.parse_args()
    plant = PLANTS[options.plant]
    with tempfile.TemporaryDirectory() as folder:
        for seed in options.seeds:
            lines = nuqups.train(
                env=gymnasium.wrappers.TimeLimit(plant(), plant.steps),
                episodes=options.episodes,
                eval_episodes=10,
                seed=seed,
                run_dir=Path(folder) / str(seed),
                quiet=not options.verbose,
            ).metrics
            returns = " ".join(f"{line['eval_return']:.0f}" for line in lines)
            print(f"seed {seed}: {returns} of {plant.steps}; {lines[-1]['cpu_seconds']:.0f} CPU s")


if __name__ == "__main__":
    main()
