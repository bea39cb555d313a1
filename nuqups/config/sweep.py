"""One job of a sweep. It goes on from where it stopped, and its failure touches no other."""

import contextlib
import gc
import multiprocessing
import os
import sys
import threading
import traceback
from collections.abc import Mapping
from functools import cache
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from nuqups.config import GC_THRESHOLD
from nuqups.errors import InputError
from nuqups.imports import imported
from nuqups.runs.parts import PARTS

# Loaded once, before the forks. torch would load the last at each job's first model fit.
SHARED_MODULES = ("nuqups.runs.train", "nuqups.runs.forecast_figure", "sympy")
# Windows cannot fork, and on macOS the system's libraries may crash in a forked process.
START_METHOD = "fork" if sys.platform == "linux" else "spawn"


def sweep_job(settings: Mapping[str, Any], *, isolate: bool) -> None:
    name = Path(settings["run_dir"]).name
    problem = _in_child(settings) if isolate else _attempt(settings)
    if problem:
        report_failure(name, problem)
        raise failure(name, problem)


def report_failure(name: str, problem: str) -> None:
    print(f"[{name}] FAILED: {problem}", file=sys.stderr, flush=True)


def failure(name: str, problem: str) -> InputError:
    return InputError(
        f"job {name} failed ({problem}). The same command again runs only what is missing."
    )


def _attempt(settings: Mapping[str, Any]) -> str | None:
    from nuqups.runs.train import train

    try:
        train(_without_unused_parts(settings), again=True)
    except (InputError, OSError) as error:
        return str(error)
    except Exception as error:
        traceback.print_exc()
        return f"{type(error).__name__}: {error}"
    return None


def _without_unused_parts(settings: Mapping[str, Any]) -> Mapping[str, Any]:
    """A sweep's `rule=` and `model=` reach all of its agents, and are for those that take one."""
    from nuqups.runs.build import unused_parts

    name, choices = Path(settings["run_dir"]).name, settings["choices"]
    unused = dict.fromkeys(unused_parts(settings))
    for part in unused:
        print(f"[{name}] agent={choices['agent']} has no {part}, and runs without one", flush=True)
    kept = {key: value for key, value in settings.items() if key not in unused}
    return {**kept, "choices": choices | unused}


@cache
def _preload(agent: str) -> None:
    """Set up the process that forks the jobs, which may be a launcher's fresh worker."""
    gc.set_threshold(GC_THRESHOLD)
    ours = {module: module for module in SHARED_MODULES} | PARTS["agent"]
    for name in (*SHARED_MODULES, agent):
        with contextlib.suppress(InputError):  # the job will import its own agent, or report it
            imported("a sweep", name, ours)
    gc.freeze()  # or each fork would copy what it scans, and the worker's exit take a second


def _in_child(settings: Mapping[str, Any]) -> str | None:
    """Neither a child's crash nor its global state reaches later jobs. A fork costs no imports."""
    if START_METHOD == "fork":
        _preload(str(settings["agent"].get("kind")))
    else:  # a spawned child takes over our default, and does not know that of joblib's workers
        multiprocessing.set_start_method(START_METHOD, force=True)
    context: Any = multiprocessing.get_context(START_METHOD)
    answers, sender = context.Pipe(duplex=False)
    child = context.Process(target=_child, args=(dict(settings), sender))
    child.start()
    sender.close()
    try:
        with answers:
            return answers.recv()
    except EOFError:
        child.join()
        return f"its process ended with code {child.exitcode}"
    except KeyboardInterrupt:
        child.join(1)  # Ctrl-C has reached it too; a signal to us alone has not
        child.terminate()
        raise
    finally:
        child.join()


def _child(settings: Mapping[str, Any], sender: Connection) -> None:
    def follow_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)  # an orphan would keep its folder locked

    threading.Thread(target=follow_parent, daemon=True).start()
    with contextlib.suppress(KeyboardInterrupt):
        sender.send(_attempt(settings))
