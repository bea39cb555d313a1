"""From parsed arguments to the functions that do the work."""

import argparse
import json
import sys
from functools import partial
from pathlib import Path
from typing import Any

from nuqups.config.choices import packaged
from nuqups.errors import InputError, require, with_defaults
from nuqups.runs.settings import GROUPS, MACHINE_KEYS

say = partial(print, flush=True)


class Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        say(f"nuqups {version('nuqups')}")
        parser.exit()


def _settings(arguments: argparse.Namespace) -> dict[str, Any]:
    if not arguments.rest:
        return {}
    from nuqups.config.compose import parse_overrides

    return parse_overrides(arguments.rest)


def _machine(arguments: argparse.Namespace, *, only: bool = False) -> dict[str, Any]:
    """Take `device=` and `threads=` out of the words, where the others may be files."""
    words = [word for word in arguments.rest if word.partition("=")[0] in MACHINE_KEYS]
    arguments.rest = [word for word in arguments.rest if word not in words]
    require(not (only and arguments.rest), f"unknown setting {' '.join(arguments.rest)}")
    return _settings(argparse.Namespace(rest=words))


def train(arguments: argparse.Namespace) -> None:
    if arguments.list:
        for group in (*GROUPS, "experiment", "hydra/launcher"):
            say(f"{group}: {', '.join(packaged(group))}")
        return
    from nuqups.config.launch import launch

    launch(arguments.rest)


def resume(arguments: argparse.Namespace) -> None:
    from nuqups.runs import train as training

    training.resume(arguments.dir, _settings(arguments))


def evaluate(arguments: argparse.Namespace) -> None:
    from nuqups.runs.evaluate import evaluate_run

    say(json.dumps(evaluate_run(arguments.dir, _settings(arguments), trust=arguments.trust)))


def plot(arguments: argparse.Namespace) -> None:
    from nuqups.plots import run as plotting

    say(*plotting.plot(arguments.dir, _settings(arguments), arguments.out), sep="\n")


def report(arguments: argparse.Namespace) -> None:
    require(not arguments.rest, f"report does not take {' '.join(arguments.rest)}")
    from nuqups.report.page import write_report

    say(write_report(arguments.dir, arguments.out))


def video(arguments: argparse.Namespace) -> None:
    from nuqups.plots import run_video

    say(run_video.video(arguments.dir, _settings(arguments), arguments.out, trust=arguments.trust))


def export(arguments: argparse.Namespace) -> None:
    from nuqups.runs.export import export_run

    settings = with_defaults("export", _settings(arguments), episode=None, name="nuqups")
    settings |= {"force": arguments.force, "say": partial(say, file=sys.stderr)}
    say(*export_run(arguments.dir, arguments.out, **settings), sep="\n")


def compare(arguments: argparse.Namespace) -> None:
    from nuqups.plots import compare

    require(not arguments.rest, f"compare does not take {' '.join(arguments.rest)}")
    text = compare.compare(
        arguments.dirs,
        arguments.out,
        arguments.metric,
        axis=arguments.axis,
        statistic=arguments.statistic,
        thresholds=arguments.threshold,
        names=dict(arguments.rename),
        table_files=arguments.table,
        random=arguments.random,
        trust=arguments.trust,
    )
    say(text)


def init(arguments: argparse.Namespace) -> None:
    from nuqups.config.compose import compose

    named = any(word.lstrip("+").startswith("task") for word in arguments.rest)
    require(named, "init needs the task: task=FILE.yaml")
    settings = compose(arguments.rest) | {"run_dir": arguments.dir}
    from nuqups.runs import rig

    rig.init(settings, say)


def ask(arguments: argparse.Namespace) -> None:
    from nuqups.runs import asking

    say(asking.ask(arguments.dir, partial(say, file=sys.stderr), _machine(arguments, only=True)))


def _constraints(words: list[str]) -> dict[str, float]:
    pairs = [word.partition("=")[::2] for word in words]
    require(len(dict(pairs)) == len(pairs), f"a constraint is given twice: {' '.join(words)}")
    try:
        return {name: float(value) for name, value in pairs}
    except ValueError:
        raise InputError(f"--constraint takes NAME=NUMBER, not {' '.join(words)}") from None


def tell(arguments: argparse.Namespace) -> None:
    if arguments.retry:
        from nuqups.runs import asking

        require(not arguments.rest, "--retry learns nothing, so it takes no files")
        say(f"Nothing was learned. Run the same trial again: {asking.retry(arguments.dir)}")
        return
    from nuqups.runs import rig

    changes = _machine(arguments)
    words = [word for word in arguments.rest if "=" in word and word.startswith("task.")]
    changes |= _settings(argparse.Namespace(rest=words))
    files, failed = [Path(word) for word in arguments.rest if word not in words], arguments.failed
    rig.tell(
        arguments.dir,
        files,
        say,
        total_reward=arguments.value,
        failed=failed,
        again=arguments.again,
        constraints=_constraints(arguments.constraint),
        changes=changes,
    )


def withdraw(arguments: argparse.Namespace) -> None:
    from nuqups.runs import rig

    changes = _machine(arguments, only=arguments.undo)
    if arguments.undo:
        rig.undo_withdrawal(arguments.dir, say, changes)
        return
    settings = with_defaults("withdraw", _settings(arguments), episode=None)
    rig.withdraw(arguments.dir, settings["episode"], say, changes)


def retarget(arguments: argparse.Namespace) -> None:
    from nuqups.runs import retarget

    retarget.retarget(arguments.dir, arguments.new_dir, _settings(arguments), say)
