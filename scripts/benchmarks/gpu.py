"""The CUDA tests, then whole runs and each kernel on a GPU, beside one thread of its host.

python -m scripts.benchmarks.gpu            # from a bare checkout, with PYTHONPATH=.:envs
python -m scripts.benchmarks.gpu --small    # a quick check of this script

Without a GPU it times the host alone. Of compiled packages it needs only torch, NumPy and SciPy.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import pytest
import torch

from nuqups.models.fit import fit_dynamics
from nuqups.propagation.graphs import Graphed
from nuqups.propagation.particles import Particles
from nuqups.propagation.quadrature.lattice import Lattice
from nuqups.propagation.quadrature.whole_space import WholeSpace
from nuqups.search.ascent import value_and_gradient
from nuqups.search.equilibrium import Equilibrium
from nuqups.search.value_iteration import DecisionProcess
from scripts.benchmarks.systems import TASKS, learned, swing, swing_data

TESTS = Path(__file__).parents[2] / "tests" / "propagation" / "test_cuda.py"
WARM_UP = 2.0  # seconds: a quicker job is timed on its third run, once any graph is captured
Work = Callable[[], object]


def gp_fit(rows: int, device: str) -> Work:
    return partial(fit_dynamics, *swing_data(device, rows))


def gradient(propagator: Lattice | Particles, device: str) -> Work:
    loop, parameters = swing(device)
    objective = propagator.objective(loop, parameters, 0)
    return partial(Graphed(partial(value_and_gradient, objective, size=3)), parameters)


def value_iteration(nodes: int, device: str) -> Work:
    loop, parameters = swing(device)
    ones = parameters.new_ones(2)
    goal = Equilibrium(0 * ones, 0 * ones[:1])
    process = DecisionProcess(loop, goal, ones, ones[None], ones.diag(), 0.05, 1)
    lattice = WholeSpace.over(-3 * ones, 3 * ones, (round(nodes**0.5),) * 2, (False, False))
    return partial(process.iterate, lattice)


def whole_run(name: str, episodes: int, effort: float, device: str) -> Work:
    return partial(learned, name, device, episodes, effort)


def jobs(small: bool) -> Iterator[tuple[str, Callable[[str], Work], bool]]:
    """Each with its name, and whether the host can do it in time."""
    for name in list(TASKS)[: 1 if small else None]:
        episodes, effort = (1, 0.1) if small else (2, 1.0)
        yield f"{name}, {episodes} episodes", partial(whole_run, name, episodes, effort), True
    for rows in [30] if small else [120, 1200]:
        yield f"GP fit, {rows} rows", partial(gp_fit, rows), True
    for count in [16] if small else [128, 8192]:
        yield f"Gradient, {count} particles", partial(gradient, Particles(count)), True
    for nodes in [400] if small else [10**4, 10**6]:
        yield f"Gradient, {nodes:,} nodes", partial(gradient, Lattice(nodes)), True
    for nodes in [400] if small else [10**5, 10**6, 3 * 10**7]:
        yield f"Value iteration, {nodes:,} nodes", partial(value_iteration, nodes), nodes <= 10**6


def seconds(work: Work, runs: int) -> float:
    for _ in range(runs):
        began = time.perf_counter()
        work()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        if (took := time.perf_counter() - began) > WARM_UP:
            break
    return took


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true")
    options, cuda = parser.parse_args(), torch.cuda.is_available()
    torch.set_num_threads(1)
    runs = 1 if options.small else 3
    failed = pytest.main(["-q", str(TESTS)]) if cuda else 0
    print(f"| Job | CPU s | {torch.cuda.get_device_name() if cuda else 'No GPU'} | Speed-up |")
    print("|---|---|---|---|")
    for name, prepared, on_host in jobs(options.small):
        host = seconds(prepared("cpu"), runs) if on_host else None
        device = seconds(prepared("cuda"), runs) if cuda else None
        cells = host, device, host and device and host / device
        print(f"| {name} |", *(f"{cell:.3g} |" if cell else "|" for cell in cells), flush=True)
    raise SystemExit(failed)


if __name__ == "__main__":
    main()
