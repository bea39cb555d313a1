"""A simulated rig and its logs, for the tests of reading them."""

import numpy as np

from nuqups.logs.checks import contradictions, refuse_degrees
from nuqups.logs.episodes import open_log, read_log
from nuqups.problem.task import make_task

STAGE = {
    "observations": ["x", "speed"],
    "actions": ["force"],
    "low": [-3],
    "high": [3],
    "horizon": 20,
    "velocities": {"x": "speed"},
    "start": {"mean": 0, "sd": 0.02},
    "target": {"x": 0.4},
    "widths": {"x": 0.2},
}


def stage(**changes):
    return make_task(**STAGE | changes)


def swing(rows=60, dt=0.05, hold=2, seed=0, start=(0.0, 0.0), noise=0.001, act=None):
    """Columns time, x, speed and force of a mass on a spring that stiffens."""
    rng, (x, speed), table = np.random.default_rng(seed), start, []
    pushes, errors = rng.uniform(-3, 3, rows), noise * rng.standard_normal((rows, 2))
    for row in range(rows):
        seen = [x, speed] + errors[row]
        force = pushes[row // hold] if act is None else act(seen, row)[0]
        table.append([row * dt, *seen, force])
        for _ in range(10):
            speed += dt / 10 * (3 * force - (9 + 2 * x * x) * x - 0.8 * speed)
            x += dt / 10 * speed
    return np.array(table).round(6)


def lines(table, header="time,x,speed,force"):
    return [header, *(",".join(map(str, row)) for row in np.asarray(table).tolist())]


def write(path, rows, end="\n"):
    path.write_text("\n".join(lines(rows) if isinstance(rows, np.ndarray) else rows) + end)
    return path


def named(table):
    return dict(zip(["time", "x", "speed", "force"], table.T, strict=True))


def read(log, task=None, period=None):
    """The reading, with all that `tell` would find in it."""
    task = task or stage()
    reading = read_log(open_log(log), task, period)
    refuse_degrees(task, reading)
    reading.findings += contradictions(task, reading, asked=False)
    return reading


def lengths(reading):
    return [len(piece.observations) for piece in reading.pieces]
