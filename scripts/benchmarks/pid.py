"""The set-point test of the servo and the oven, and a tuned PID for each to compare with.

python scripts/benchmarks/pid.py [--tune]
"""

import argparse
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import gymnasium
import numpy as np
from scipy.optimize import minimize

import nuqups_envs  # noqa: F401  (registers the ids)

FIRST_SEED = 1000  # lower seeds are for tuning
STEADY_STEPS = 10


class Controller(Protocol):
    def reset(self) -> None: ...

    def __call__(self, observation: np.ndarray, *, setpoint: Mapping[str, float]) -> Any: ...


@dataclass(frozen=True)
class Plant:
    env: str
    name: str  # of the observation to hold
    setpoints: tuple[float, float]
    load: float
    gains: tuple[float, float, float]  # the tuned PID's


PLANTS = {
    "servo": Plant("nuqups/Servo-v0", "angle", (-1.0, 1.0), -3.0, (22.6, 20.4, 1.33)),
    "oven": Plant("nuqups/Oven-v0", "temp", (35.0, 55.0), -10.0, (10.1, 0.0967, 164)),
}


class Score(NamedTuple):
    total_reward: float  # of the first horizon, averaged over the set-points
    steady_error: float  # the worst mean distance, just before the load and just before the end


class PID:
    """The derivative is of the measurement, and the integral stops while the action saturates."""

    def __init__(self, plant: Plant, gains: Any = None, **env_options: Any) -> None:
        env: Any = gymnasium.make(plant.env, **env_options).unwrapped
        self.name, self.dt = plant.name, env.dt
        self.low, self.high = env.min_force, env.max_force
        self.kp, self.ki, self.kd = plant.gains if gains is None else gains
        self.reset()

    def reset(self) -> None:
        self.integral = 0.0
        self.last: float | None = None

    def __call__(self, observation: np.ndarray, *, setpoint: Mapping[str, float]) -> np.ndarray:
        value = float(observation[0])
        error = setpoint[self.name] - value
        rate = 0.0 if self.last is None else (value - self.last) / self.dt
        self.last = value
        wanted = self.kp * error + self.integral - self.kd * rate
        if self.low < wanted < self.high:
            self.integral += self.ki * error * self.dt
        return np.array([min(max(wanted, self.low), self.high)])


def setpoint_test(
    controller: Controller, plant: Plant, seed: int = FIRST_SEED, **env_options: Any
) -> Score:
    """Six evenly spaced set-points for four horizons each, with the load on after two.

    A run that leaves the plant's limits earns no more, and has an infinite steady error.

    Example: `setpoint_test(nuqups.load_policy(run_dir), PLANTS["servo"])`.
    """
    made: Any = gymnasium.make(plant.env, **env_options)
    env, horizon = made.unwrapped, made.spec.max_episode_steps
    returns, steady = [], []
    for index, setpoint in enumerate(np.linspace(*plant.setpoints, 6).tolist()):
        observation, _ = env.reset(seed=6 * seed + index, options={"setpoint": setpoint})
        controller.reset()
        rewards, errors = np.zeros(4 * horizon), np.full(4 * horizon, math.inf)
        for step in range(4 * horizon):
            env.load = plant.load if step >= 2 * horizon else 0.0
            action = controller(observation, setpoint={plant.name: setpoint})
            observation, rewards[step], ended, _, info = env.step(action)
            if ended:
                break
            errors[step] = abs(info["state"][0] - setpoint)
        returns.append(rewards[:horizon].sum())
        steady += [errors[end - STEADY_STEPS : end].mean() for end in (2 * horizon, 4 * horizon)]
    return Score(float(np.mean(returns)), float(max(steady)))


def tune(plant: Plant) -> np.ndarray:
    """On the true plant, for the return less 10 for each reward width of steady error."""
    env: Any = gymnasium.make(plant.env).unwrapped

    def loss(logs: np.ndarray) -> float:
        score = setpoint_test(PID(plant, np.exp(logs).tolist()), plant, seed=0)
        return 10 * score.steady_error / env.width - score.total_reward

    start = np.log(plant.gains)
    options = {"maxfev": 80, "initial_simplex": np.vstack([start, start + 0.5 * np.eye(3)])}
    return np.exp(minimize(loss, start, method="Nelder-Mead", options=options).x)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tune", action="store_true", help="search again from the stored gains")
    options = parser.parse_args()
    for name, plant in PLANTS.items():
        pid = PID(plant, tune(plant) if options.tune else None)
        score = setpoint_test(pid, plant)
        print(
            f"{name}: gains {pid.kp:.3g}, {pid.ki:.3g}, {pid.kd:.3g} return "
            f"{score.total_reward:.1f}, with a steady error of {score.steady_error:.2g}"
        )


if __name__ == "__main__":
    main()
