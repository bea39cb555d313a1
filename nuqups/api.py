"""What the command line does, from Python.

Settings are keywords (`episodes=5`), or strings where their names have dots (`"rule.nodes=5000"`).
"""

import logging
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from nuqups.config.compose import parse_overrides
from nuqups.config.keywords import compose_keywords, dotted
from nuqups.errors import require
from nuqups.logs.episodes import Log
from nuqups.policies.controller import Controller
from nuqups.problem.schema import plain
from nuqups.runs import asking, rig
from nuqups.runs import train as training
from nuqups.runs.evaluate import evaluate_run
from nuqups.runs.export import export_run
from nuqups.runs.journal import Journal
from nuqups.runs.retarget import TASK_KEYS
from nuqups.runs.retarget import retarget as retarget_run
from nuqups.runs.stored import AskedTrial, load_policy, load_trial
from nuqups.runs.tuning.stored import TuningTrial

Folder = str | Path


@dataclass(frozen=True)
class Result:
    run_dir: Path
    policy: Controller
    metrics: list[dict[str, Any]]  # the lines of metrics.jsonl


def train(
    *overrides: str,
    run_dir: Folder | None = None,
    quiet: bool = False,
    callback: training.Callback = None,
    **settings: Any,
) -> Result:
    """Learn in simulation, in a new run folder.

    Args:
        overrides: Settings as on the command line, such as `"rule.nodes=5000"`.
        run_dir: A new or empty folder; by default `runs/DATE_TIME`.
        quiet: Print no progress.
        callback: Gets each episode's metrics, once that is saved. Returning True stops the run.
        settings: Any setting of a run, as a value. `task` is a name, a file, an environment's id
            or a dict. `agent`, `policy`, `rule` and `model` are names or objects. `env` is an
            instance, which stays open, or a class. `reward` is a torch function
            `(state, action) -> reward`, `controller` your working one,
            and `search` a name or a `Search`.

    Returns:
        A `Result`, with `run_dir`, `policy` and `metrics`, the lines of metrics.jsonl.

    Example:
        >>> result = nuqups.train(task="mountain_car", rule=nuqups.Lattice(nodes=4000), episodes=4)
        >>> action = result.policy([-0.5, 0.0])
    """
    composed = compose_keywords(overrides, {**settings, "run_dir": run_dir})
    return _result(training.train(composed, quiet=quiet, callback=callback))


def resume(
    run_dir: Folder, *, quiet: bool = False, callback: training.Callback = None, **settings: Any
) -> Result:
    """Go on with a run, to `episodes` in all.

    Args:
        run_dir: The run folder.
        quiet: Print no progress.
        callback: As for `train`.
        settings: The run's objects again, if it was given any; `episodes`, `eval_episodes`,
            `eval_every`, `device` and `threads`.

    Returns:
        A `Result`, as from `train`.

    Example:
        >>> nuqups.resume("runs/car", episodes=8)
    """
    return _result(training.resume(Path(run_dir), dotted(settings), quiet=quiet, callback=callback))


def evaluate(run_dir: Folder, *, trust: bool = False, **settings: Any) -> dict[str, Any]:
    """Test a run's policy on its environment.

    Args:
        run_dir: The run folder.
        trust: Import and run the environment or reward that the folder names.
        settings: `eval_episodes` (100), `episode` (the last) and `seed`; `env`, to test on an
            instance of your own.

    Returns:
        `eval_return`, and the other `eval_` metrics.

    Example:
        >>> nuqups.evaluate("runs/car", eval_episodes=20)["eval_return"]
    """
    return evaluate_run(Path(run_dir), dotted(settings), trust=trust)


def init(run_dir: Folder, *overrides: str, **settings: Any) -> Path:
    """Start a run for a rig, which `ask` and `tell` then drive.

    Args:
        run_dir: A new or empty folder.
        overrides: Settings as on the command line.
        settings: As for `train`; `task` or `env` is needed.

    Returns:
        The run folder.

    Example:
        >>> nuqups.init("runs/rig", task="rig.yaml")
    """
    named = any(word.lstrip("+").startswith("task") for word in overrides)
    require(named or settings.keys() & {"task", "env"}, "init needs task= or env=")
    return rig.init(compose_keywords(overrides, {**settings, "run_dir": run_dir}), _silent).folder


def ask(run_dir: Folder, **settings: Any) -> AskedTrial | TuningTrial:
    """The trial to run next: the same one until its outcome is told.

    Args:
        run_dir: The run folder.
        settings: As for `tell`, but needed only after a `tell` that was cut off.

    Returns:
        A trial, to call as `trial(observation, step)`. Where the task has `parameters`,
        `trial.parameters` holds their values by name.

    Example:
        >>> trial = nuqups.ask("runs/rig")
        >>> action = trial(observation, 0)
    """
    return load_trial(asking.ask(Path(run_dir), _silent, dotted(settings)))


def tell(
    run_dir: Folder,
    *logs: Log,
    total_reward: float | None = None,
    failed: bool = False,
    retry: bool = False,
    again: bool = False,
    constraints: dict[str, float] | None = None,
    **settings: Any,
) -> rig.Lines:
    """Store a trial's outcome or other logs, and learn from them.

    Args:
        run_dir: The run folder.
        logs: Files, or dicts of `observations` and `actions`.
        total_reward: The waiting trial's return; by default the task's reward, summed over the log.
        failed: The policy broke the trial off.
        retry: The rig was at fault: learn nothing, and keep the trial waiting.
        again: Accept values that were told before.
        constraints: For a task that is only `parameters`: numbers by name; at most 0 is allowed.
        settings: The run's objects again, if it was given any; `device` and `threads`; and a
            task's `columns`, `time`, `dt` or `constraints`, which then stay:
            `task={"columns": {"x": "deg"}}`.

    Returns:
        The metrics of the new episodes, as a list whose `report` says what was read.

    Example:
        >>> nuqups.tell("runs/rig", {"observations": observations, "actions": actions})
    """
    if retry:
        require(not logs and total_reward is None and not failed, "a retry has no outcome to tell")
        asking.retry(Path(run_dir))
        return rig.Lines()
    lines = rig.tell(
        Path(run_dir),
        logs,
        _silent,
        total_reward=total_reward,
        failed=failed,
        again=again,
        constraints=plain(constraints),
        changes=dotted(settings),
    )
    for finding in lines.report.findings:
        logging.getLogger(__name__).warning("%s", finding)
    return lines


def withdraw(
    run_dir: Folder, episode: int | None = None, *, undo: bool = False, **settings: Any
) -> range:
    """Take back the last `tell`, or one episode.

    Args:
        run_dir: The run folder.
        episode: The number of the one episode to take back.
        undo: Put back what was withdrawn last instead.
        settings: The run's objects again, if it was given any; `device` and `threads`.

    Returns:
        The numbers that the withdrawn episodes had.

    Example:
        >>> nuqups.withdraw("runs/rig", episode=2)
    """
    if undo:
        require(episode is None, "undo puts back the last withdrawal, and takes no episode")
        return rig.undo_withdrawal(Path(run_dir), _silent, dotted(settings))
    return rig.withdraw(Path(run_dir), plain(episode), _silent, dotted(settings))


def retarget(run_dir: Folder, new_dir: Folder, *overrides: str, **settings: Any) -> Result:
    """Learn a new goal from a model-based run's episodes, with no new episode.

    Args:
        run_dir: The old run, which stays as it is.
        new_dir: A new or empty folder.
        overrides: Changes as on the command line, such as `"task.target.position=0.3"`.
        settings: `target`, `widths`, `reward`, `tolerance`, `start`, `limits`, `horizon` and
            `lookahead` replace the task's. Also the run's objects again, if it was given any.

    Returns:
        A `Result`, as from `train`.

    Example:
        >>> nuqups.retarget("runs/car", "runs/valley", target={"position": -0.4})
    """
    names = {key: f"task.{key}" if key.partition(".")[0] in TASK_KEYS else key for key in settings}
    changes = dotted({names[key]: value for key, value in settings.items()})
    changes |= parse_overrides(overrides)
    return _result(retarget_run(Path(run_dir), Path(new_dir), changes, _silent))


def export(
    run_dir: Folder,
    out: Folder | None = None,
    episode: int | None = None,
    name: str = "nuqups",
    *,
    force: bool = False,
    quiet: bool = False,
) -> list[Path]:
    """Write a run's policy as a C header and as ONNX, unless the evidence speaks against it.

    Args:
        run_dir: The run folder.
        out: A folder for both, or a `.h` or `.onnx` file; by default `export` in the run folder.
        episode: The policy after this episode; by default the last.
        name: The prefix of the names in C.
        force: Write it whatever the evidence.
        quiet: Do not print the period, the ranges that trials covered and the fault action.

    Returns:
        The files.

    Example:
        >>> nuqups.export("runs/car", "firmware/policy.h")
    """
    say = _silent if quiet else partial(print, file=sys.stderr)
    return export_run(Path(run_dir), _path(out), episode, name, force, say)


def plot(
    run_dir: Folder, out: Folder | None = None, *, model: Any = None, **settings: Any
) -> list[Path]:
    """Draw a run's curves, predictions and success map.

    Args:
        run_dir: The run folder.
        out: A folder; by default `plots` in the run folder.
        model: The `Model` that the run was given, for a picture that cannot do without it.
        settings: For the success map: `tolerance`, `target` and `at`, by state, and `axes`.

    Returns:
        The files.

    Example:
        >>> nuqups.plot("runs/car", tolerance={"position": 0.1})
    """
    from nuqups.plots import run as plotting

    return plotting.plot(Path(run_dir), plain(settings), _path(out), model)


def write_report(run_dir: Folder, out: Folder | None = None, *, model: Any = None) -> Path:
    """Write one HTML page on a run: a verdict, its model, responses, margins and trials.

    Args:
        run_dir: The run folder.
        out: A file; by default `report.html` in the run folder.
        model: The `Model` that the run was given, for the parts that cannot do without it.

    Returns:
        The file.

    Example:
        >>> nuqups.write_report("runs/oven")
    """
    from nuqups.report import page

    return page.write_report(Path(run_dir), _path(out), model)


def video(
    run_dir: Folder, out: Folder | None = None, *, trust: bool = False, **settings: Any
) -> Path:
    """Film one test episode of a run's policy.

    Args:
        run_dir: The run folder.
        out: A `.gif` or `.webp` file; by default `video.gif` in the run folder.
        trust: Import and run the environment or reward that the folder names.
        settings: `episode` (the last) and `seed`; `env`, to film an instance of your own.

    Returns:
        The file.

    Example:
        >>> nuqups.video("runs/car", "car.gif")
    """
    from nuqups.plots import run_video

    return run_video.video(Path(run_dir), dotted(settings), _path(out), trust=trust)


def _result(journal: Journal) -> Result:
    return Result(journal.folder, load_policy(journal.folder), journal.metrics())


def _path(out: Folder | None) -> Path | None:
    return None if out is None else Path(out)


def _silent(text: str) -> None:
    pass
