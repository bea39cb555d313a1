"""The throughput of a sweep with two jobs at a time against one. It needs two idle cores.

python -m scripts.benchmarks.parallel [--jobs 12]
"""

import argparse
import tempfile
from concurrent.futures import ThreadPoolExecutor

from scripts.benchmarks.timing import NUQUPS, process


def sweep(jobs: int, episodes: int, *launcher: str) -> float:
    """Its wall time."""
    settings = ["task=mountain_car", f"seed=range(1000,{1000 + jobs})", f"episodes={episodes}"]
    with tempfile.TemporaryDirectory() as folder:
        return process(*NUQUPS, "train", "-m", *settings, *launcher, f"run_dir={folder}").wall


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=12)
    parser.add_argument("--episodes", type=int, default=5)
    args = parser.parse_args()
    one = sweep(args.jobs, args.episodes)
    two = sweep(args.jobs, args.episodes, "hydra/launcher=parallel", "hydra.launcher.n_jobs=2")
    print(
        f"{args.jobs} jobs: {one:.1f} s one at a time, {two:.1f} s two at a time, "
        f"{one / two:.2f} times the throughput"
    )
    alone = sweep(2, args.episodes)
    with ThreadPoolExecutor() as pool:
        together = max(pool.map(sweep, [2, 2], [args.episodes] * 2))
    print(f"The machine's ceiling, from two independent processes: {2 * alone / together:.2f}")


if __name__ == "__main__":
    main()
