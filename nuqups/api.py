"""What the command line does, from Python."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nuqups.cli import training
from nuqups.cli.compose import compose
from nuqups.cli.evaluation import evaluate_run
from nuqups.runs.journal import Journal
from nuqups.runs.stored import load_policy


@dataclass(frozen=True)
class Result:
    run_dir: Path
    policy: Callable[[Any], np.ndarray]
    metrics: list[dict[str, Any]]  # the lines of metrics.jsonl


def _result(journal: Journal) -> Result:
    return Result(journal.folder, load_policy(journal.folder), journal.metrics())


def train(
    *overrides: str, run_dir: str | Path | None = None, quiet: bool = False, **settings: Any
) -> Result:
    """`nuqups train`. For example `train("rule.nodes=5000", task="mountain_car", episodes=5)`."""
    words = [f"{key}={'null' if value is None else value}" for key, value in settings.items()]
    composed = compose([*words, *overrides])
    if run_dir is not None:
        composed["run_dir"] = run_dir
    return _result(training.train(composed, quiet=quiet))


def resume(run_dir: str | Path, *, quiet: bool = False, **settings: Any) -> Result:
    """`nuqups resume`. For example `resume("runs/car", episodes=8)`."""
    return _result(training.resume(Path(run_dir), settings, quiet=quiet))


def evaluate(run_dir: str | Path, *, trust: bool = False, **settings: Any) -> dict[str, float]:
    """`nuqups eval`. For example `evaluate("runs/car", eval_episodes=1000)`."""
    return evaluate_run(Path(run_dir), settings, trust=trust)
