"""Time and memory of one value and gradient against the node budget, on the CPU or a GPU.

python scripts/benchmarks/scaling.py
python scripts/benchmarks/scaling.py --device cuda    # beside the same machine's CPU, one thread

Needs only torch, GPyTorch and what they bring; from a bare checkout, set PYTHONPATH=.
"""

import argparse
import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor

import torch

from nuqups.closed_loop import ClosedLoop
from nuqups.models.fit import fit_dynamics
from nuqups.models.transitions import Transitions
from nuqups.policies.families import Linear
from nuqups.problem.task import make_task
from nuqups.propagation.quadrature.lattice import Lattice
from nuqups.search.ascent import value_and_gradient


def swing(device: str) -> ClosedLoop:
    """A model of a damped pendulum, from 150 noisy transitions, with a horizon of 40 steps."""
    task = make_task(
        observations=["angle", "spin"],
        actions=["torque"],
        low=[-2],
        high=[2],
        horizon=40,
        start={"low": [-1, -1], "high": [1, 1]},
        target={"angle": 0.3},
        widths={"angle": 0.3},
    )
    draws = torch.randn(3, 150, 2, dtype=torch.float64, generator=torch.manual_seed(0))
    states, actions, noise = draws[0], draws[1, :, :1], 0.01 * draws[2]
    pull = actions[:, 0] - 4 * states[:, 0].sin() - 0.2 * states[:, 1]
    changes = 0.1 * torch.stack([states[:, 1], pull], -1) + noise
    data = Transitions(states.to(device), actions.to(device), changes.to(device))
    return ClosedLoop(task, fit_dynamics(task, data), Linear(task.space, "sine"))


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

    loop = swing(device)
    parameters = loop.policy.pack(torch.tensor([-0.5, -0.5, 0.3], device=device).double())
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
