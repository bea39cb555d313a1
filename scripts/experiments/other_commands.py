"""Plants that follow commands and that nothing was tuned on, beside a PID tuned on the test itself.

python -m scripts.experiments.other_commands antenna exchanger sticky furnace beam

A score is the test's mean reward, and a move is the action's mean change as a share of its range.
"""

import argparse
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import differential_evolution

import nuqups

Act = Callable[[np.ndarray, int], Any]


def antenna(x: np.ndarray, amps: float, _: float) -> list[float]:
    """An unbalanced dish behind a lagging amplifier, in degrees, at 80 Hz."""
    angle, spin, current = x
    torque = 900 * current - 1500 * np.sin(np.radians(angle)) - 3 * spin - 60 * np.tanh(spin / 4)
    current += 0.5 * (amps - current)
    return [angle + (spin + torque / 160) / 80, spin + torque / 80, current]


def exchanger(x: np.ndarray, steam: float, inlet: float) -> list[float]:
    """Water heated by steam, in °F and psi, every 5 s. The gain falls with the pressure."""
    outlet, wall = x
    return [
        outlet + 0.3 * (0.6 * wall + 0.4 * inlet - outlet),
        wall + 0.12 * (60 + 32 * steam**0.5 - wall),
    ]


def sticky(x: np.ndarray, command: float, _: float) -> list[float]:
    """A flow, in litres a minute, behind a valve that sticks within 5% of its travel."""
    flow, stem = x
    stem = command if abs(command - stem) > 5 else stem
    return [flow + 0.25 * (1.8 * stem - flow), stem]


def furnace(x: np.ndarray, kilowatts: float, _: float) -> list[float]:
    """A load that a hidden element heats by radiation, in kelvin, every 20 s."""
    load, element = x
    radiated = 1.2e-11 * (element**4 - load**4)
    lost = 0.002 * (load - 295) + 2.5e-12 * load**4
    return [load + 9 * (radiated - lost), element + 7 * (kilowatts - radiated)]


def beam(x: np.ndarray, degrees: float, _: float) -> list[float]:
    """A ball on a beam that a servo tilts, in millimetres, at 25 Hz. A camera sees the ball."""
    place, speed, tilt = x
    pull = 7000 * np.sin(np.radians(tilt)) - 0.4 * speed
    return [place + (speed + pull / 50) / 25, speed + pull / 25, tilt + 0.45 * (degrees - tilt)]


@dataclass(frozen=True)
class Plant:
    step: Callable[[np.ndarray, float, float], list[float]]
    home: list[float]
    noise: float
    task: dict[str, Any]
    commands: np.ndarray  # of the test

    def run(self, act: Act, steps: int, seed: int) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """The log, which ends at a limit, and the true values of the commanded state."""
        rng, state, (low, high) = np.random.default_rng(seed), self.home, self.limits
        inlets = np.r_[60, rng.uniform(45, 75, steps)].repeat(25)
        readings, actions, values = [], [], []
        for step in range(steps + 1):
            reading = [rng.normal(state[0], self.noise), inlets[step]]
            readings.append(np.array(reading[: len(self.task["observations"])]))
            if step == steps or not low < state[0] < high:
                break
            actions.append(np.clip(act(readings[-1], step), self.task["low"], self.task["high"]))
            state = self.step(np.array(state), actions[-1][0], inlets[step])
            values.append(state[0])
        return {"observations": np.array(readings), "actions": np.array(actions)}, np.array(values)

    @property
    def limits(self) -> list[float]:
        return self.task["limits"]["y"]

    def test(self, act: Act) -> tuple[float, float]:
        log, values = self.run(act, len(self.commands) - 1, seed=0)
        errors = (values - self.commands[1 : len(values) + 1]) / self.task["widths"]["y"]
        moves = abs(np.diff(log["actions"][:, 0])) / (self.task["high"][0] - self.task["low"][0])
        return np.exp(-0.5 * errors**2).sum() / (len(self.commands) - 1), moves.mean()

    def policy(self, policy: Any) -> Act:
        policy.reset()
        return lambda reading, step: policy(
            reading, setpoint=self.commands[step], upcoming={"y": self.commands[step + 1 :]}
        )

    def pid(self, logs: np.ndarray) -> Act:
        low, high = self.task["low"][0], self.task["high"][0]
        gains = 10**logs * (high - low) / np.ptp(self.commands)
        integral, last = self.task.get("rest", {}).get("u", 0.0), self.home[0]

        def act(reading: np.ndarray, step: int) -> list[float]:
            nonlocal integral, last
            error, change, last = self.commands[step] - reading[0], reading[0] - last, reading[0]
            action = gains[0] * error + integral - gains[2] * change
            integral += gains[1] * error * (low < action < high)
            return [action]

        return act


def task(start: float, low: float, high: float, **facts: Any) -> dict[str, Any]:
    signals = {"observations": ["y"], "actions": ["u"], "low": [low], "high": [high]}
    return signals | {"start": {"mean": {"y": start}, "sd": 0.01}} | facts


def sweep(size: float, period: float) -> np.ndarray:
    return size * np.sin(np.pi * np.arange(320) / period) ** 2


PLANTS = {
    "antenna": Plant(
        antenna,
        [0, 0, 0],
        0.03,
        task(
            0,
            -4,
            4,
            horizon=160,
            positions=["y"],
            limits={"y": [-110, 110]},
            setpoints={"y": [-70, 70]},
            widths={"y": 0.7},
            preview=12,
            reference={"y": sweep(60, 90).tolist()},
        ),
        sweep(-65, 110),
    ),
    "exchanger": Plant(
        exchanger,
        [117.6, 156],
        0.15,
        task(
            117.6,
            0,
            60,
            horizon=120,
            observations=["y", "inlet"],
            disturbances=["inlet"],
            rest={"u": 9},
            limits={"y": [60, 205]},
            setpoints={"y": [100, 180]},
            widths={"y": 1.5},
        )
        | {"start": {"mean": [117.6, 60], "sd": 0.1}},
        np.repeat([130.0, 170, 150, 105], 70),
    ),
    "sticky": Plant(
        sticky,
        [72, 40],
        0.2,
        task(
            72,
            0,
            100,
            horizon=100,
            rest={"u": 40},
            limits={"y": [0, 175]},
            setpoints={"y": [40, 140]},
            widths={"y": 4},
        ),
        np.repeat([90.0, 130, 55], 100),
    ),
    "furnace": Plant(
        furnace,
        [700, 758],
        0.4,
        task(
            700,
            0,
            12,
            horizon=140,
            rest={"u": 1.4},
            limits={"y": [400, 1180]},
            setpoints={"y": [680, 1050]},
            widths={"y": 6},
        ),
        np.repeat([800.0, 1020, 930, 760], 90),
    ),
    "beam": Plant(
        beam,
        [0, 0, 0],
        0.3,
        task(
            0,
            -10,
            10,
            horizon=150,
            positions=["y"],
            limits={"y": [-450, 450]},
            setpoints={"y": [-250, 250]},
            widths={"y": 5},
            preview=15,
            reference={"y": sweep(200, 100).tolist()},
        ),
        sweep(-230, 120),
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plants", nargs="+", choices=PLANTS)
    parser.add_argument("--trials", type=int, default=3)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=1000)
    options = parser.parse_args()
    for name in options.plants:
        plant = PLANTS[name]
        tuned = differential_evolution(
            lambda logs, own=plant: -own.test(own.pid(logs))[0],
            [(-3, 2)] * 3,
            maxiter=10,
            popsize=8,
            rng=0,
            polish=False,
        )
        print(
            "{}: the PID scores {:.2f} with a move of {:.3f}".format(
                name, *plant.test(plant.pid(tuned.x))
            )
        )
        for seed in range(options.first_seed, options.first_seed + options.seeds):
            with tempfile.TemporaryDirectory() as folder:
                nuqups.init(folder, task=plant.task, seed=seed)
                cells = []
                for number in range(options.trials):
                    trial = nuqups.ask(folder)
                    log, values = plant.run(trial, trial.steps, 1 + 100 * seed + number)
                    nuqups.tell(folder, log)
                    score, move = plant.test(plant.policy(nuqups.load_policy(folder)))
                    cells.append(
                        f"{score:.2f} ({move:.3f})" + " after a limit" * (len(values) < trial.steps)
                    )
                print(f"seed {seed}:", ", ".join(cells), flush=True)


if __name__ == "__main__":
    main()
