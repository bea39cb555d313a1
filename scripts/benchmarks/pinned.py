"""Every learning result of the manual, on few seeds: the check that a change made nothing worse.

python -m scripts.benchmarks.pinned --seeds 3 > after.txt
python -m scripts.benchmarks.pinned furuta Pendulum-v1 --first-seed 0

Each run stops at its goal. A row gives the episodes that each seed took, or - where it missed the
goal, then the last test returns, and the CPU seconds of learning for each episode.
"""

import argparse
import tempfile
from dataclasses import dataclass
from pathlib import Path

from scripts.benchmarks.learning import follow_seed


@dataclass(frozen=True)
class Row:
    task: str
    episodes: int  # the most
    goal: float | None = None  # a return; by default, to be solved
    tests: int = 30
    overrides: tuple[str, ...] = ()
    first_test: int = 1


ROWS = {
    "cart_pole": Row("cart_pole", 3),
    "cart_pole/particles": Row("cart_pole", 3, overrides=("agent=particles",)),
    "cart_pole_10hz": Row("cart_pole_10hz", 3),
    "cart_pole_anywhere": Row("cart_pole_anywhere", 3),
    "pendubot": Row("pendubot", 3),
    "furuta": Row("furuta", 5),
    "double_swing_up": Row("double_swing_up", 5),
    "double_pendulum": Row("double_pendulum", 4),
    "mountain_car": Row("mountain_car", 5, tests=100, first_test=3),
    "mountain_car/linear": Row("mountain_car", 5, 12.7, 200, ("policy=linear",), first_test=3),
    "pendulum": Row("pendulum", 3, -200),
    "inverted_pendulum": Row("inverted_pendulum", 3, 950, 3),
    "reacher": Row("reacher", 3, -5, first_test=3),
    "servo": Row("servo", 4, 63.6, first_test=2),
    "oven": Row("oven", 4, 73.5, first_test=2),
    "double_inverted": Row("scripts/experiments/double_inverted.yaml", 5, 9100, 2),
    "Pendulum-v1": Row("Pendulum-v1", 3, -200, 20),
    "InvertedPendulum-v5": Row("InvertedPendulum-v5", 4, 950, 3),
    "CartPole-v1": Row("CartPole-v1", 4, 475, 5),
    "InvertedDoublePendulum-v5": Row("InvertedDoublePendulum-v5", 4, 9000, 3),
    "Reacher-v5": Row("Reacher-v5", 6, -6, 20),
    "MountainCarContinuous-v0": Row("MountainCarContinuous-v0", 3, 90, 5),
    "Acrobot-v1": Row("Acrobot-v1", 3, -100, 10),
    "dm_control/cartpole-swingup-v0": Row("dm_control/cartpole-swingup-v0", 3, 800, 2),
}


def measure(name: str, seeds: range, folder: Path) -> str:
    row, lasts = ROWS[name], []
    options = argparse.Namespace(
        **vars(row), after=range(row.first_test, row.episodes + 1), until_reached=True
    )
    for seed in seeds:
        run = folder / f"{name.replace('/', '-')}-{seed}"
        lasts.append(follow_seed(options, list(row.overrides), seed, run)[-1])
    episodes = " ".join(str(last["episode"]) if last["reached"] else "-" for last in lasts)
    returns = " ".join(f"{last['eval_return']:.4g}" for last in lasts)
    seconds = sum(last["cpu_seconds"] for last in lasts) / sum(last["episode"] for last in lasts)
    return f"| `{name}` | {episodes} | {returns} | {seconds:.1f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=list(ROWS), help=", ".join(ROWS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=5000)
    parser.add_argument("--keep", type=Path, help="a folder to keep the runs in")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.rows:
            print(measure(name, seeds, Path(options.keep or scratch)), flush=True)


if __name__ == "__main__":
    main()
