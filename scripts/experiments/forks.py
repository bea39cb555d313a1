"""Commands in forks of one warm process, which spares each the second that torch takes to load."""

import io
import multiprocessing
import os
import signal
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import sympy  # noqa: F401

import nuqups.agents.black_box
import nuqups.agents.model_based
import nuqups.api
import nuqups.config.launch
import nuqups.runs.forecast_figure  # noqa: F401
from nuqups.cli.main import run


@dataclass(frozen=True)
class Ended:
    code: int  # negative for a signal
    output: str  # both streams


def forked(
    work: Callable[[], object] | Sequence[object],
    folder: Path | None = None,
    kill_after: float | None = None,
    prepare: Callable[[], object] = lambda: None,
) -> Ended:
    """Run a function, or `nuqups` with these words, in `folder`."""
    with tempfile.TemporaryFile() as log:

        def child() -> None:
            os.chdir(folder or ".")
            for number in (1, 2):
                os.dup2(log.fileno(), number)
            sys.stdout = sys.stderr = io.TextIOWrapper(io.FileIO(1, "w"), write_through=True)
            prepare()
            if callable(work):
                work()
            else:
                run([str(word) for word in work])

        process = multiprocessing.get_context("fork").Process(target=child)
        process.start()
        process.join(kill_after)
        if process.exitcode is None:
            os.kill(process.pid, signal.SIGKILL)
            process.join()
        log.seek(0)
        return Ended(process.exitcode, log.read().decode(errors="replace"))
