"""What the command line does, from Python.

Settings are keywords (`episodes=5`), or strings where their names have dots (`"rule.nodes=5000"`).
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nuqups.config.compose import parse_overrides
from nuqups.config.keywords import compose_keywords, dotted
from nuqups.errors import require
from nuqups.policies.controller import Controller
from nuqups.problem.schema import plain
from nuqups.runs import asking, rig
from nuqups.runs import train as training
from nuqups.runs.evaluate import evaluate_run
from nuqups.runs.export import export_run
from nuqups.runs.journal import Journal
from nuqups.runs.logs import Log
from nuqups.runs.retarget import TASK_KEYS
from nuqups.runs.retarget import retarget as retarget_run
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
    composed = compose_keywords(overrides, {**settings, "run_dir": run_dir})
    return _result(training.train(composed, quiet=quiet))


def resume(run_dir: Folder, *, quiet: bool = False, **settings: Any) -> Result:
    return _result(training.resume(Path(run_dir), dotted(settings), quiet=quiet))


def evaluate(run_dir: Folder, *, trust: bool = False, **settings: Any) -> dict[str, float]:
    return evaluate_run(Path(run_dir), dotted(settings), trust=trust)


def init(run_dir: Folder, *overrides: str, **settings: Any) -> Path:
    named = any(word.lstrip("+").startswith("task") for word in overrides)
    require(named or settings.keys() & {"task", "env"}, "init needs task= or env=")
    return rig.init(compose_keywords(overrides, {**settings, "run_dir": run_dir}), _silent).folder


def ask(run_dir: Folder, **settings: Any) -> AskedTrial:
    return load_trial(asking.ask(Path(run_dir), _silent, dotted(settings)))


def tell(
    run_dir: Folder,
    *logs: Log,
    total_reward: float | None = None,
    failed: bool = False,
    retry: bool = False,
    again: bool = False,
    **settings: Any,
) -> list[dict[str, Any]]:
    """A log is a file, or a dict of `observations` and `actions`. Returns the new metrics."""
    if retry:
        require(not logs and total_reward is None and not failed, "a retry has no outcome to tell")
        asking.retry(Path(run_dir))
        return []
    return rig.tell(
        Path(run_dir),
        logs,
        _silent,
        total_reward=total_reward,
        failed=failed,
        again=again,
        changes=dotted(settings),
    )


def withdraw(run_dir: Folder, episode: int | None = None, **settings: Any) -> range:
    return rig.withdraw(Path(run_dir), plain(episode), _silent, dotted(settings))


def retarget(run_dir: Folder, new_dir: Folder, *overrides: str, **settings: Any) -> Result:
    """Keywords replace the task's settings: `retarget(old, new, target={"position": 0.3})`."""
    names = {key: f"task.{key}" if key in TASK_KEYS else key for key in settings}
    changes = dotted({names[key]: value for key, value in settings.items()})
    changes |= parse_overrides(overrides)
    return _result(retarget_run(Path(run_dir), Path(new_dir), changes, _silent))


def export(
    run_dir: Folder, out: Folder | None = None, episode: int | None = None, name: str = "nuqups"
) -> list[Path]:
    return export_run(Path(run_dir), _path(out), episode, name)


def plot(run_dir: Folder, out: Folder | None = None, **settings: Any) -> list[Path]:
    from nuqups.plots import run as plotting

    return plotting.plot(Path(run_dir), plain(settings), _path(out))


def video(
    run_dir: Folder, out: Folder | None = None, *, trust: bool = False, **settings: Any
) -> Path:
    from nuqups.plots import run_video

    return run_video.video(Path(run_dir), dotted(settings), _path(out), trust=trust)


def _result(journal: Journal) -> Result:
    return Result(journal.folder, load_policy(journal.folder), journal.metrics())


def _path(out: Folder | None) -> Path | None:
    return None if out is None else Path(out)


def _silent(text: str) -> None:
    pass
