"""Gains tuned on the model, as a share of the return of the best gains on the true plant.

python -m scripts.experiments.own_gains oven servo drive --seeds 10
python -m scripts.experiments.own_gains oven servo --pid
"""

import argparse
import math
import tempfile
import time
from dataclasses import dataclass
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from scipy.optimize import differential_evolution

import nuqups
import nuqups_envs  # noqa: F401  (registers the ids)
from scripts.experiments.margins import Blower


class Firmware:
    """A PID on one reading, as `policy=pid` has it."""

    def __init__(self, dt: float, low: float, high: float, kp: float, ki: float, kd: float) -> None:
        self.dt, self.low, self.high, self.gains = dt, low, high, (kp, ki, kd)
        self.integral, self.last = 0.0, math.nan

    def __call__(self, observation: np.ndarray, setpoint: dict[str, float]) -> list[float]:
        (kp, ki, kd), [wanted], seen = self.gains, setpoint.values(), float(observation[0])
        slope, self.last = 0.0 if math.isnan(self.last) else (seen - self.last) / self.dt, seen
        action = kp * (wanted - seen) + ki * self.integral - kd * slope
        self.integral += self.dt * (wanted - seen) * (self.low < action < self.high)
        return [min(max(action, self.low), self.high)]


class Cascade:
    """The controller of docs/tutorial-gains.md."""

    def __init__(self, position_kp: float, speed_kp: float, speed_ki: float) -> None:
        self.gains, self.integral = (position_kp, speed_kp, speed_ki), 0.0

    def __call__(self, observation: np.ndarray, setpoint: dict[str, float]) -> list[float]:
        (position_kp, speed_kp, speed_ki), (angle, speed) = self.gains, observation.tolist()
        error = position_kp * (setpoint["angle"] - angle) - speed
        wanted = speed_kp * error + speed_ki * self.integral
        self.integral += 0.002 * error * (abs(wanted) < 8)
        return [min(max(wanted, -8.0), 8.0)]


class Drive:
    """Its plant, with the load that comes after a second."""

    def reset(self, seed: int) -> Any:
        self.rng, self.pending, self.steps = np.random.default_rng(seed), [0.0] * 3, 0
        self.angle = self.speed = self.current = 0.0
        return np.array([0.0, self.rng.normal(0, 0.02)]), {}

    def step(self, action: np.ndarray) -> Any:
        self.pending.append(float(action[0]))
        self.current += 0.3 * (self.pending.pop(0) - self.current)
        self.speed += 0.002 * (40 * self.current - 2 * self.speed - 60 * (self.steps >= 500))
        self.angle, self.steps = self.angle + 0.002 * self.speed, self.steps + 1
        return (np.array([self.angle, self.rng.normal(self.speed, 0.02)]),)


@dataclass(frozen=True)
class Rig:
    make: Any
    controller: Any
    gains: dict[str, float]  # sluggish ones, to start from
    tests: tuple[float, ...]  # set-points
    task: dict[str, Any]

    def run(self, gains: dict[str, float], commands: np.ndarray, seed: int) -> dict[str, Any]:
        plant, controller, [name] = self.make(), self.controller(**gains), self.task["setpoints"]
        seen, actions = [plant.reset(seed=seed)[0]], []
        low, high = self.task.get("limits", {}).get(name, (-math.inf, math.inf))
        for [wanted] in commands[:-1].tolist():
            actions.append(np.array(controller(seen[-1], {name: wanted})))
            seen.append(plant.step(actions[-1])[0])
            if not low < seen[-1][0] < high:
                break
        return {"observations": np.array(seen), "actions": np.array(actions)}

    def score(self, gains: dict[str, float]) -> float:
        [width], total = self.task["widths"].values(), 0.0
        for wanted in self.tests:
            log = self.run(gains, np.full((self.task["horizon"] + 1, 1), wanted), seed=0)
            total += np.exp(-0.5 * ((log["observations"][1:, 0] - wanted) / width) ** 2).sum()
        return total / len(self.tests)

    def best(self) -> float:
        def cost(logs: np.ndarray) -> float:
            return -self.score(dict(zip(self.gains, np.exp(logs).tolist(), strict=True)))

        bounds = [(math.log(start / 100), math.log(start * 1000)) for start in self.gains.values()]
        return -differential_evolution(cost, bounds, popsize=8, maxiter=25, polish=False, rng=0).fun


def loop(name: str, action: str, limit: tuple[float, float], **settings: Any) -> dict[str, Any]:
    low, high = limit
    return {"observations": [name], "actions": [action], "low": [low], "high": [high], **settings}


RIGS = {
    "oven": Rig(
        lambda: gymnasium.make("nuqups/Oven-v0").unwrapped,
        partial(Firmware, 5, 0, 100),
        {"kp": 1.5, "ki": 0.005, "kd": 2},
        (37, 45, 53),
        loop("temp", "power", (0, 100), horizon=100, dt=5, start={"mean": 21, "sd": 0.01})
        | {"limits": {"temp": [10, 65]}, "setpoints": {"temp": [35, 55]}, "widths": {"temp": 3}},
    ),
    "servo": Rig(
        lambda: gymnasium.make("nuqups/Servo-v0").unwrapped,
        partial(Firmware, 0.02, -10, 10),
        {"kp": 3, "ki": 0.5, "kd": 0.03},
        (-0.8, 0.3, 0.9),
        loop("angle", "voltage", (-10, 10), horizon=75, dt=0.02, start={"mean": 0, "sd": 0.01})
        | {"setpoints": {"angle": [-1, 1]}, "target": {"angle": 0.5}, "widths": {"angle": 0.2}},
    ),
    "blower": Rig(
        Blower,
        partial(Firmware, 0.125, 0, 50),
        {"kp": 0.01, "ki": 0.008, "kd": 0.001},
        (220, 330, 440),
        loop("pressure", "hertz", (0, 50), horizon=110, dt=0.125, start={"mean": 0, "sd": 0.8})
        | {"setpoints": {"pressure": [200, 450]}, "widths": {"pressure": 25}},
    ),
    "drive": Rig(
        Drive,
        Cascade,
        {"position_kp": 1, "speed_kp": 0.1, "speed_ki": 0.1},
        (1.0,),
        loop("angle", "current", (-8, 8), horizon=1000, dt=0.002, start={"mean": 0, "sd": 0.01})
        | {"observations": ["angle", "speed"], "velocities": {"angle": "speed"}}
        | {"setpoints": {"angle": [0.5, 1.5]}, "widths": {"angle": 0.1}},
    ),
}


def tune(rig: Rig, seed: int, pid: bool, folder: str) -> list[float]:
    """The score after each of three trials. With `pid`, the first is one logged step test."""
    parameters = {name: {"start": start} for name, start in rig.gains.items()}
    own = {"task": rig.task | {"parameters": parameters}, "controller": rig.controller}
    objects = {} if pid else {"controller": rig.controller}
    nuqups.init(folder, seed=seed, **({"task": rig.task, "policy": "pid"} if pid else own))
    scores = []
    for number in range(3):
        if pid and not number:
            plant, steps = rig.make(), rig.task["horizon"]
            actions = 0.4 * rig.task["high"][0] * (np.arange(steps)[:, None] >= steps // 10)
            seen = [plant.reset(seed=seed)[0], *(plant.step(action)[0] for action in actions)]
            log = {"observations": seen, "actions": actions}
        else:
            trial = nuqups.ask(folder)
            log = rig.run(trial.parameters, trial.commands, 10 * seed + number)
        nuqups.tell(folder, log, **objects)
        scores.append(rig.score(nuqups.load_parameters(folder)))
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rigs", nargs="+", choices=RIGS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--pid", action="store_true")
    options = parser.parse_args()
    for name in options.rigs:
        rig = RIGS[name]
        best = rig.best()
        print(f"{name}: the best earn {best:.1f}, and the first {rig.score(rig.gains) / best:.0%}")
        for seed in range(options.first_seed, options.first_seed + options.seeds):
            with tempfile.TemporaryDirectory() as folder:
                began = time.process_time()
                shares = " ".join(f"{x / best:.1%}" for x in tune(rig, seed, options.pid, folder))
                gains = ", ".join(f"{x:.3g}" for x in nuqups.load_parameters(folder).values())
            seconds = (time.process_time() - began) / 3
            print(f"  {seed}: {shares} with {gains}; {seconds:.1f} CPU s a trial", flush=True)


if __name__ == "__main__":
    main()
