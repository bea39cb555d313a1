"""Tune a pressure loop under two limits, through `nuqups init`, `ask` and `tell`.

    python scripts/experiments/gibo_pressure.py --seeds 3

No default was chosen on this plant. A slow valve fills a leaking vessel to 300 kPa, under a PID at
50 Hz with a noisy sensor. Later a second outlet opens.
"""

import argparse
import contextlib
import csv
import io
import math
import tempfile
from pathlib import Path

import numpy as np
from scipy.optimize import Bounds, differential_evolution

import nuqups
from nuqups.cli.main import main as command

START = {"kp": 0.03, "ki": 0.01, "kd": 0.002}  # percent of opening, per kPa
LOWEST = {"kp": 1e-3, "ki": 1e-3, "kd": 1e-5}  # each range is five decades
TARGET, SUPPLY, DT, STEPS, TRIALS = 300.0, 700.0, 0.02, 400, 40
MOST_OVERSHOOT, MOST_TRAVEL = 12.0, 60.0  # kPa; percent a second


def step_test(kp: float, ki: float, kd: float, seed: int) -> tuple[float, dict[str, float]]:
    """The mean error in kPa, and the excess over each limit."""
    sent = [0.0] * 4
    pressure = sensed = last = rate = valve = integral = error = peak = travel = 0.0
    for step, noise in enumerate(np.random.default_rng(seed).normal(0, 0.5, STEPS).tolist()):
        sensed += 0.15 * (pressure - sensed)
        seen = sensed + noise
        rate, last = rate + 0.3 * ((seen - last) / DT - rate), seen
        wanted = kp * (TARGET - seen) + ki * integral - kd * rate
        sent.append(min(max(wanted, 0.0), 100.0))
        integral += DT * (TARGET - seen) * (sent[-1] == wanted)
        move = 0.1 * (sent.pop(0) - valve)
        valve, travel = valve + move, travel + abs(move)
        leak = 0.5 if step < STEPS // 2 else 0.9
        pressure += DT * (0.35 * valve * math.sqrt(max(SUPPLY - pressure, 0)) - leak * pressure)
        error, peak = error + abs(TARGET - pressure), max(peak, pressure)
    return error / STEPS, {
        "overshoot": peak - TARGET - MOST_OVERSHOOT,
        "travel": travel / (STEPS * DT) - MOST_TRAVEL,
    }


def best_allowed() -> float:
    def penalised(logs: np.ndarray) -> float:
        error, excess = step_test(*(10**logs).tolist(), seed=0)
        return error + 10 * max(*excess.values(), 0)

    low = np.log10(list(LOWEST.values()))
    box = Bounds(low, low + 5)
    return float(differential_evolution(penalised, box, rng=0, maxiter=60, polish=False).fun)


def tune(folder: Path, seed: int) -> tuple[dict[str, float], int]:
    """The tuned gains, and the number of trials beyond a limit."""
    task, run, beyond = folder / "gains.yaml", folder / "run", 0
    lines = [
        f"  {name}: {{start: {START[name]}, low: {low:f}, high: {1e5 * low:f}}}\n"
        for name, low in LOWEST.items()
    ]
    task.write_text("".join(["parameters:\n", *lines]))
    command(["init", str(run), f"task={task}", "agent=gibo", f"seed={seed}"])
    for number in range(1, TRIALS + 1):
        command(["ask", str(run)])
        with (run / "trials" / f"{number:04}" / "parameters.csv").open() as file:
            gains = {name: float(value) for name, value in next(csv.DictReader(file)).items()}
        error, excess = step_test(**gains, seed=TRIALS * seed + number)
        limits = [part for k, v in excess.items() for part in ("--constraint", f"{k}={v}")]
        command(["tell", str(run), "--return", str(-error), *limits])
        beyond += max(excess.values()) > 0
    return nuqups.load_parameters(run), beyond


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=1000)
    args = parser.parse_args()
    first = step_test(**START, seed=0)[0]
    print(f"mean error: {first:.1f} kPa at the start, {best_allowed():.1f} at best")
    for seed in range(args.first_seed, args.first_seed + args.seeds):
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
            gains, beyond = tune(Path(folder), seed)
        error, excess = step_test(**gains, seed=0)
        verdict = "allowed" if max(excess.values()) <= 0 else f"not allowed: {excess}"
        print(f"seed {seed}: {error:.1f} kPa, {verdict}; {beyond} of {TRIALS} trials beyond")


if __name__ == "__main__":
    main()
