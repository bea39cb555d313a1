"""The throughput of a sweep with two jobs at a time against one. It needs two idle cores.

python -m scripts.benchmarks.parallel [--jobs 12]
"""

import argparse
import os
import tempfile

from scripts.benchmarks.timing import NUQUPS, process


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=12)
    parser.add_argument("--episodes", type=int, default=5)
    args, walls = parser.parse_args(), []
    print(f"load average before: {os.getloadavg()[0]:.2f}")
    sweep = [
        "task=mountain_car",
        f"seed=range(1000,{1000 + args.jobs})",
        f"episodes={args.episodes}",
    ]
    for launcher in [], ["hydra/launcher=parallel", "hydra.launcher.n_jobs=2"]:
        with tempfile.TemporaryDirectory() as folder:
            walls.append(
                process(*NUQUPS, "train", "-m", *sweep, *launcher, f"run_dir={folder}").wall
            )
    print(
        f"{args.jobs} jobs: {walls[0]:.1f} s one at a time, {walls[1]:.1f} s two at a time, "
        f"{walls[0] / walls[1]:.2f} times the throughput"
    )


if __name__ == "__main__":
    main()
