"""Time and memory for `nuqups tell` on one long CSV log, and how good the policy from it is.

python -m scripts.benchmarks.long_log [--rows 100000] [--tasks mountain_car cart_pole]
"""

import argparse
import tempfile
from pathlib import Path

import gymnasium
import numpy as np

import nuqups
from nuqups.runs.journal import Journal
from scripts.benchmarks.timing import NUQUPS, process


def write_log(path: Path, task: dict, rows: int, seed: int = 1000) -> None:
    """Episodes of smooth random actions, told apart by an `episode` column."""
    env, rng, lines = gymnasium.make(task["env"], substep=0.025), np.random.default_rng(seed), []
    for row in range(rows):
        episode, step = divmod(row, task["horizon"] + 1)
        if step == 0:
            observation, action = env.reset(seed=seed + episode)[0], np.zeros(1)
        action = np.clip(
            0.6 * action + rng.uniform(task["low"], task["high"]), task["low"], task["high"]
        )
        lines.append([episode, *observation, *action])
        observation = env.step(action)[0]
    lines = lines[:-1] if step == 0 else lines  # one row is no episode
    header = ",".join(["episode", *task["observations"], *task["actions"]])
    np.savetxt(path, lines, "%.7g", ",", header=header, comments="")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--tasks", nargs="+", default=["mountain_car", "cart_pole"])
    args = parser.parse_args()
    for name in args.tasks:
        with tempfile.TemporaryDirectory() as scratch:
            folder, log = (
                nuqups.init(Path(scratch, "run"), task=name, seed=1000),
                Path(scratch, "log.csv"),
            )
            write_log(log, Journal(folder).config["task"], args.rows)
            used, tested = process(*NUQUPS, "tell", folder, log), nuqups.evaluate(folder)
            print(
                f"{name}, {args.rows} rows: {used.cpu:.1f} CPU s, {used.gigabytes:.2f} GB; test "
                f"return {tested['eval_return']:.1f}, success {tested['eval_success']:.0%}",
                flush=True,
            )


if __name__ == "__main__":
    main()
