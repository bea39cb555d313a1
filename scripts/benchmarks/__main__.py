"""Every path at its usual size and ten times it, beside any baseline. One thread, CPU time.

    python -m scripts.benchmarks [--small] [WORD ...]

Words choose the paths whose names hold them. --small runs a quarter of each size.
"""

import argparse
import warnings

import torch
from threadpoolctl import threadpool_limits

from scripts.benchmarks import command_paths, core_paths
from scripts.benchmarks.timing import cpu_seconds


def machine() -> str:
    """What the inner loops could reach at best, in float64."""
    square, long = (
        torch.rand(1000, 1000, dtype=torch.float64),
        torch.rand(2**24, dtype=torch.float64),
    )
    copy = long.clone()
    product, moving = cpu_seconds(lambda: square @ square), cpu_seconds(lambda: copy.copy_(long))
    rate = 2 * long.nbytes / moving / 1e9
    return f"matrix product {2 / product:.0f} GFLOP/s, memory {rate:.0f} GB/s"


def show(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--small", action="store_true")
    args = parser.parse_args()
    torch.set_num_threads(1)
    threadpool_limits(1)
    torch.manual_seed(core_paths.SEED)
    warnings.simplefilter("ignore")  # the baselines' own
    print(f"This machine: {machine()}\n")
    print("| Path | Size | Ours | Growth | Baseline | Its time | Speed-up |\n" + "|---" * 7 + "|")
    usual = 0.25 if args.small else 1.0
    for name, path in (core_paths.PATHS | command_paths.PATHS | command_paths.UNSIZED).items():
        if args.words and not any(word in name for word in args.words):
            continue
        first = None
        for factor in (usual,) if name in command_paths.UNSIZED else (usual, 10 * usual):
            row = path(factor)
            growth, first = f"{row.ours / first:.1f}" if first else "", row.ours
            cells = [name if not growth else "", row.size, show(row.ours), growth, row.against]
            if row.baseline is None:
                cells += ["", ""]
            else:
                cells += [show(row.baseline), f"{row.baseline / row.ours:.2f}"]
            print("|", " | ".join(cells), "|", flush=True)
    print("\n" + core_paths.inner_loops())


if __name__ == "__main__":
    main()
