"""Forecasts of public records of real rigs, beside least-squares ARX models.

python -m scripts.benchmarks.records FOLDER...

It takes the files of RECORDS that it finds in the folders. docs/models.md says where they are from.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

import nuqups
from nuqups.models.fitted import FittedModel
from nuqups.problem.task import Task

ORDERS, HISTORY, HORIZONS, STARTS = (4, 8, 20), 50, (1, 20, 100), 40
Forecast = Callable[[np.ndarray, np.ndarray], np.ndarray]


@dataclass
class Record:
    """Rows of outputs and inputs. The first HISTORY rows of the test are only looked back on."""

    name: str
    y: np.ndarray
    u: np.ndarray
    test_y: np.ndarray
    test_u: np.ndarray
    declared: dict[str, Any] = field(default_factory=dict)  # settings of its task


def columns(path: Path, *picked: int) -> np.ndarray:
    return np.loadtxt(path, delimiter=",", skiprows=1, usecols=picked, ndmin=2)


def split(name: str, y: np.ndarray, u: np.ndarray, cut: int, **declared: Any) -> Record:
    return Record(name, y[:cut], u[:cut], y[cut - HISTORY :], u[cut - HISTORY :], declared)


def silverbox(path: Path) -> Iterator[Record]:
    rows = columns(path, 1, 0)[40_650:127_400]
    yield split("Silverbox (mV)", 1000 * rows[:, :1], rows[:, 1:], 105_712 - 40_650)


def robot_arm(path: Path) -> Iterator[Record]:
    yield split("Flexible robot arm", columns(path, 1), columns(path, 0), 800)


def coupled_drives(path: Path) -> Iterator[Record]:
    for n in (0, 1):
        yield split(f"Coupled drives {n + 1}", columns(path, 2 + n), columns(path, n), 400)


def emps(path: Path) -> Iterator[Record]:
    paths = path, path.with_name("DATA_EMPS_PULSES_SC.csv")
    yield Record("EMPS (mm)", *(x for p in paths for x in (125 * columns(p, 3), columns(p, 5))))


def tclab(path: Path) -> Iterator[Record]:
    yield split(f"TCLab ({path.stem})", columns(path, 3, 4), columns(path, 1, 2), 140)


def pendulum(path: Path) -> Iterator[Record]:
    declared = {"angles": ["y0"], "velocities": {"y0": "y1"}}
    yield split("Pendulum", columns(path, 1, 2), columns(path, 3), 700, **declared)


def servo(path: Path) -> Iterator[Record]:
    """Its log has the size of the drive, whose sign is that of the error."""
    angle, command, size = (columns(path, n) for n in (1, 2, 3))
    yield split("Servo", angle, size * np.sign(command - angle), 700)


RECORDS = {
    "SNLS80mV.csv": silverbox,
    "robot-arm.csv": robot_arm,
    "DATAUNIF.csv": coupled_drives,
    "DATA_EMPS_SC.csv": emps,
    "tclab_a.csv": tclab,
    "tclab_b.csv": tclab,
    "pendulum_50hz.csv": pendulum,
    "servo.csv": servo,
}


def arx(record: Record, order: int) -> Forecast:
    def lags(y: np.ndarray, u: np.ndarray, t: int) -> np.ndarray:
        return np.r_[y[t - order : t].ravel(), u[t - order : t].ravel(), 1]

    design = np.array([lags(record.y, record.u, t) for t in range(order, len(record.y))])
    weights = np.linalg.lstsq(design, record.y[order:])[0]

    def forecast(past: np.ndarray, u: np.ndarray) -> np.ndarray:
        y = np.pad(past, ((0, len(u) + 1 - len(past)), (0, 0)))
        for t in range(len(past), len(y)):
            y[t] = lags(y, u, t) @ weights
        return y[len(past) :]

    return forecast


def task_of(record: Record) -> Task:
    inputs = np.vstack([record.u, record.test_u])
    return nuqups.make_task(
        observations=[f"y{i}" for i in range(record.y.shape[1])],
        actions=[f"u{i}" for i in range(record.u.shape[1])],
        low=inputs.min(0).tolist(),
        high=inputs.max(0).tolist(),
        horizon=100,
        **record.declared,
    )


def rms(errors: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(errors))))


def compare(record: Record, free_run: bool = True) -> None:
    task, began = task_of(record), time.process_time()
    episode = torch.tensor(record.y), torch.tensor(record.u[:-1])
    model = FittedModel(task, nuqups.AutoModel().fit(task, [episode]))
    print(f"{record.name}: {model.dynamics.summary}, in {time.process_time() - began:.1f} CPU s")
    y, u, rivals = record.test_y, record.test_u[:-1], [arx(record, order) for order in ORDERS]
    for steps in (steps for steps in HORIZONS if steps + HISTORY + STARTS <= len(y)):
        starts = np.linspace(HISTORY, len(y) - steps, STARTS).astype(int)
        cases = [(y[s - HISTORY : s], u[s - HISTORY : s + steps - 1]) for s in starts]
        real = y[starts + steps - 1]
        mean, sd = np.array([model.forecast(*case) for case in cases])[:, :, -1].swapaxes(0, 1)
        theirs = [rms([rival(*case)[-1] for case in cases] - real) for rival in rivals]
        error, inside = rms(mean - real), np.mean(np.abs(mean - real) <= 1.96 * sd)
        print(
            f"  {steps:4} steps: {error:.3g}, {error / min(theirs):.2f} of the best ARX; "
            f"{inside:.0%} inside the 95% band, whose sd is {rms(sd) / error:.2f} of the error"
        )
    if free_run:
        error = rms(model.forecast(y[:HISTORY], u)[0] - y[HISTORY:])
        theirs = [rms(rival(y[:HISTORY], u) - y[HISTORY:]) for rival in rivals]
        print(f"    free run: {error:.3g}, {error / min(theirs):.2f} of the best ARX", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    folders = parser.parse_args().folders
    for name, read in RECORDS.items():
        for path in (folder / name for folder in folders if (folder / name).exists()):
            for record in read(path):
                compare(record)


if __name__ == "__main__":
    main()
