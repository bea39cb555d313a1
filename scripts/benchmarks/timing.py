"""CPU time of functions and of whole processes, on one thread."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

NUQUPS = (sys.executable, "-m", "nuqups")


def cpu_seconds(work: Callable[[], object], budget: float = 0.3) -> float:
    """The median of as many calls as fit into the budget, less the first if there are several.

    A call of under 2 s is always repeated, to leave its imports out. A budget of 0 allows one call.
    """
    times: list[float] = []
    while not times or (budget and len(times) < 50 and sum(times) < (budget if times[1:] else 2)):
        started = time.process_time()
        work()
        times.append(time.process_time() - started)
    return statistics.median(times[1:] or times)


@dataclass(frozen=True)
class Usage:
    cpu: float
    wall: float
    gigabytes: float


def process(*command: object) -> Usage:
    """With the children that it waits for."""
    started, words = time.monotonic(), list(map(str, command))
    child = subprocess.Popen(
        words, stdout=subprocess.DEVNULL, env=os.environ | {"OMP_NUM_THREADS": "1"}
    )
    _, status, used = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        raise subprocess.CalledProcessError(child.returncode, words)
    return Usage(used.ru_utime + used.ru_stime, time.monotonic() - started, used.ru_maxrss / 2**20)


def quickest(command: Callable[[], Sequence[object]]) -> float:
    """The least CPU time of three processes; `command` is called anew for each."""
    return min(process(*command()).cpu for _ in range(3))
