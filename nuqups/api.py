"""What the command line does, from Python.

Settings are keywords (`episodes=5`), or strings where their names have dots (`"rule.nodes=5000"`).
"""

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nuqups.config.compose import compose, parse_overrides
from nuqups.config.tasks import register
from nuqups.errors import InputError, require
from nuqups.policies.controller import Controller
from nuqups.runs import asking, rig
from nuqups.runs import train as training
from nuqups.runs.evaluate import evaluate_run
from nuqups.runs.export import export_run
from nuqups.runs.journal import Journal
from nuqups.runs.logs import Log
from nuqups.runs.retarget import retarget as retarget_run
from nuqups.runs.settings import Settings
from nuqups.runs.stored import AskedTrial, load_policy, load_trial

Folder = str | Path


@dataclass(frozen=True)
class Result:
    run_dir: Path
    policy: Controller
    metrics: list[dict[str, Any]]  # the lines of metrics.jsonl


def train(
    *overrides: str, run_dir: Folder | None = None, quiet: bool = False, **settings: Any
) -> Result:
    """`task` is a name, a file, an environment's id or class, or a dict of a task's settings."""
    composed = _compose(overrides, settings)
    composed |= {} if run_dir is None else {"run_dir": run_dir}
    return _result(training.train(composed, quiet=quiet))


def resume(run_dir: Folder, *, quiet: bool = False, **settings: Any) -> Result:
    return _result(training.resume(Path(run_dir), _plain(settings), quiet=quiet))


def evaluate(run_dir: Folder, *, trust: bool = False, **settings: Any) -> dict[str, float]:
    return evaluate_run(Path(run_dir), _plain(settings), trust=trust)


def init(run_dir: Folder, *overrides: str, task: Any, **settings: Any) -> Path:
    composed = _compose(overrides, {"task": task, **settings})
    return rig.init(composed | {"run_dir": run_dir}, _silent).folder


def ask(run_dir: Folder) -> AskedTrial:
    return load_trial(asking.ask(Path(run_dir), _silent))


def tell(
    run_dir: Folder,
    *logs: Log,
    total_reward: float | None = None,
    failed: bool = False,
    retry: bool = False,
    again: bool = False,
) -> list[dict[str, Any]]:
    """A log is a file, or a dict of `observations` and `actions`. Returns the new metrics."""
    if retry:
        require(not logs and total_reward is None and not failed, "a retry has no outcome to tell")
        asking.retry(Path(run_dir))
        return []
    return rig.tell(
        Path(run_dir), logs, _silent, total_reward=total_reward, failed=failed, again=again
    )


def withdraw(run_dir: Folder, episode: int | None = None) -> range:
    return rig.withdraw(Path(run_dir), _plain(episode), _silent)


def retarget(run_dir: Folder, new_dir: Folder, *overrides: str, **task: Any) -> Result:
    """Keywords replace the task's settings: `retarget(old, new, target={"position": 0.3})`."""
    changes = {f"task.{key}": value for key, value in _plain(task).items()}
    changes |= parse_overrides(overrides)
    return _result(retarget_run(Path(run_dir), Path(new_dir), changes, _silent))


def export(
    run_dir: Folder, out: Folder | None = None, episode: int | None = None, name: str = "nuqups"
) -> list[Path]:
    return export_run(Path(run_dir), _path(out), episode, name)


def plot(run_dir: Folder, out: Folder | None = None, **settings: Any) -> list[Path]:
    from nuqups.plots import run as plotting

    return plotting.plot(Path(run_dir), _plain(settings), _path(out))


def video(
    run_dir: Folder, out: Folder | None = None, *, trust: bool = False, **settings: Any
) -> Path:
    from nuqups.plots import run_video

    return run_video.video(Path(run_dir), _plain(settings), _path(out), trust=trust)


def _compose(overrides: tuple[str, ...], settings: Mapping[str, Any]) -> Settings:
    values = _plain(settings)
    own = register("python", values.pop("task")) if isinstance(values.get("task"), dict) else ""
    words = [f"{key}={'null' if value is None else value}" for key, value in values.items()]
    return compose([*words, *overrides], task=own)


def _plain(value: Any) -> Any:
    """Only what config.yaml can hold."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return _importable(value) if callable(value) else value


def _importable(code: Callable[..., Any]) -> str:
    """A run must be able to find a class or function again when it is resumed."""
    try:
        name = f"{code.__module__}:{code.__qualname__}"
        require(pkgutil.resolve_name(name) is code, "")
    except (ImportError, AttributeError, ValueError):
        raise InputError(f"{code!r} must be a class or function at the top of a module") from None
    return name


def _result(journal: Journal) -> Result:
    return Result(journal.folder, load_policy(journal.folder), journal.metrics())


def _path(out: Folder | None) -> Path | None:
    return None if out is None else Path(out)


def _silent(text: str) -> None:
    pass
