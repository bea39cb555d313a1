"""Time and memory of one value and gradient against the node budget, on the CPU or a GPU.

python -m scripts.benchmarks.scaling
python -m scripts.benchmarks.scaling --device cuda    # beside the same machine's CPU, one thread
"""

import argparse
import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor

import torch

from nuqups.propagation.quadrature.lattice import Lattice
from nuqups.search.ascent import value_and_gradient
from scripts.benchmarks.systems import swing


def measure(nodes: int, device: str) -> tuple[float, float, float, float]:
    """Seconds of set-up and of an evaluation; GB added by the lattice, and in all."""
    torch.set_num_threads(1)
    cuda = device != "cpu"

    def clock() -> float:
        if cuda:
            torch.cuda.synchronize()
        return time.perf_counter() if cuda else time.process_time()

    def peak() -> float:
        host = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return (torch.cuda.max_memory_allocated() if cuda else host) / 1e9

    loop, parameters = swing(device)
    before, times = peak(), [clock()]
    objective = Lattice(nodes).objective(loop, parameters, 0)
    for _ in range(3 + 300_000 // nodes):
        times.append(clock())
        value_and_gradient(objective, parameters, loop.policy.size)
    setup, *evaluations = torch.tensor([*times, clock()], dtype=torch.float64).diff().tolist()
    return setup, min(evaluations), peak() - before, peak()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--nodes", type=int, nargs="+", default=[10_000, 100_000, 1_000_000])
    options = parser.parse_args()
    if options.device != "cpu" and not torch.cuda.is_available():
        print("skipped: torch finds no CUDA GPU")
        return
    # A process for each size, since peak memory never falls.
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool:
        for nodes in options.nodes:
            for device in dict.fromkeys(["cpu", options.device]):
                setup, seconds, added, total = pool.submit(measure, nodes, device).result()
                print(
                    f"{nodes:>9} nodes on {device}: set-up {setup:.2f} s, value and gradient "
                    f"{1e3 * seconds:.1f} ms, {added:.3f} GB added, {total:.2f} GB in all",
                    flush=True,
                )


if __name__ == "__main__":
    main()
