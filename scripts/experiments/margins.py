"""The margins that a run states, against those of the true plant, found by simulation.

python -m scripts.experiments.margins oven servo tanks --seeds 3
"""

import argparse
import tempfile
from collections import deque
from typing import Any

import gymnasium
import numpy as np

import nuqups
import nuqups_envs  # noqa: F401  (registers the ids)
from nuqups.policies.controller import Controller

SETTLING, STEPS, KICK = 200, 1000, range(250, 254)
AWAY = range(300, 400)  # the steps in which it is sent to the low end of its set-points
SWINGING = 0.1  # of the reward's width: the sd of a loop that has not come to rest


class Tanks(gymnasium.Env[np.ndarray, np.ndarray]):
    """Two coupled loops, each with a lag in its sensor and two steps of delay."""

    dt = 2.0
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = gymnasium.spaces.Box(0, 10, (2,), np.float64)
    coupling, lags = np.array([[1, 0.45], [0.35, 0.9]]), np.array([18, 12])

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.levels, self.sensed, self.pending = np.zeros(2), np.zeros(2), deque(np.zeros((2, 2)))
        return self.np_random.normal(self.sensed, 0.01), {}

    def step(self, action: np.ndarray) -> Any:
        self.pending.append(action.clip(0, 10))
        self.levels += (self.coupling @ self.pending.popleft() - self.levels) / self.lags
        self.sensed += (self.levels - self.sensed) / 2.5
        return self.np_random.normal(self.sensed, 0.01), 0.0, False, False, {}


class Blower(gymnasium.Env[np.ndarray, np.ndarray]):
    """A duct's pressure in pascals, behind a fan whose speed lags, at 8 Hz."""

    dt = 0.125
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,), np.float64)
    action_space = gymnasium.spaces.Box(0, 50, (1,), np.float64)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.pressure, self.speed, self.pending = 0.0, 0.0, deque([0.0] * 2)
        return self.np_random.normal([self.pressure], 0.8), {}

    def step(self, action: np.ndarray) -> Any:
        self.pending.append(float(action.clip(0, 50)[0]))
        self.speed += (self.pending.popleft() - self.speed) / 11
        self.pressure += (0.16 * self.speed**2 + 8 * self.speed - self.pressure) / 3.5
        return self.np_random.normal([self.pressure], 0.8), 0.0, False, False, {}


BLOWER = {
    "env": Blower,
    "observations": ["pressure"],
    "actions": ["hertz"],
    "horizon": 110,
    "start": {"mean": 0, "sd": 0.8},
    "setpoints": {"pressure": [200, 450]},
    "widths": {"pressure": 25},
}
TANKS = {
    "env": Tanks,
    "observations": ["left", "right"],
    "actions": ["pump_a", "pump_b"],
    "horizon": 120,
    "start": {"mean": 0, "sd": 0.01},
    "setpoints": {"left": [4, 7], "right": [4, 6]},
    "widths": {"left": 0.4, "right": 0.4},
}
# Each one's task, plant and reward width.
PLANTS: dict[str, Any] = {
    "oven": ("oven", lambda: gymnasium.make("nuqups/Oven-v0").unwrapped, 3),
    "servo": ("servo", lambda: gymnasium.make("nuqups/Servo-v0").unwrapped, 0.2),
    "tanks": (TANKS, Tanks, 0.4),
    "blower": (BLOWER, Blower, 25),
}


def swings(name: str, policy: Controller, gain: float = 1.0, delay: float = 0.0) -> bool:
    """Once it has settled, the plant changes, and gets a kick and two steps of its command."""
    _, make, width = PLANTS[name]
    env, seen, given = make(), [], []
    observation, _ = env.reset(seed=0)
    away = dict(zip(policy.setpoints.names, policy.setpoints.low, strict=True))
    policy.reset()
    for step in range(STEPS):
        given.append(action := policy(observation, away if step in AWAY else None))
        if step == SETTLING:
            steady = np.mean(given[-50:], 0) * (np.array(policy.space.low) >= 0)
        if step >= SETTLING:
            whole, part = int(delay), delay % 1
            late = (1 - part) * given[-1 - whole] + part * given[-2 - whole]
            kick = 0.3 * np.array(policy.space.action_radius) * (step in KICK)
            action = steady + gain * (late - steady) + kick
        seen.append(observation := env.step(action)[0])
    return bool(np.std(seen[-200:], 0).max() > SWINGING * width)


def threshold(name: str, policy: Controller, setting: str, low: float, high: float) -> float:
    for _ in range(8):
        middle = (low + high) / 2
        low, high = (low, middle) if swings(name, policy, **{setting: middle}) else (middle, high)
    return (low + high) / 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plants", nargs="+", choices=PLANTS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=1000)
    options = parser.parse_args()
    for name in options.plants:
        for seed in range(options.first_seed, options.first_seed + options.seeds):
            with tempfile.TemporaryDirectory() as folder:
                settings = {"episodes": 4, "eval_episodes": 0, "seed": seed, "quiet": True}
                policy = nuqups.train(task=PLANTS[name][0], run_dir=folder, **settings).policy
                stated = nuqups.margins(folder)
            gain = threshold(name, policy, "gain", 1, 9)
            delay = threshold(name, policy, "delay", 0, 16)
            print(
                f"{name} {seed}: gain {stated.gain[1]:.2f} stated, {gain:.2f} true; "
                f"delay {stated.delay:.2f} stated, {delay:.2f} true; "
                f"half the gain {'swings' if swings(name, policy, gain=0.5) else 'holds'}",
                flush=True,
            )


if __name__ == "__main__":
    main()
