"""The `nuqups` command. Each subcommand imports what it needs, so that help is instant."""

import argparse
import gc
import os
import signal
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from nuqups.cli import commands
from nuqups.config import GC_THRESHOLD
from nuqups.errors import InputError

TRAIN_HELP = """examples:
  nuqups train task=mountain_car episodes=5 run_dir=runs/car
  nuqups train task=Swimmer-v5 agent=gibo episodes=200
  nuqups train task=my_task.yaml
  nuqups train -m task=mountain_car,cart_pole seed=0,1,2 hydra/launcher=parallel

groups:   task= agent= policy= rule= model= search=   (--list shows the choices)
settings: seed= episodes= eval_episodes= eval_every= device= threads= run_dir=
`nuqups train --cfg job ...` prints every setting, and Hydra's other flags work too."""


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("nuqups", description="Learn controllers from few trials.")
    parser.add_argument("--version", action=commands.Version, nargs=0, help="show the version")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(
        name: str, run: Callable[[argparse.Namespace], None], usage: str, summary: str
    ) -> argparse.ArgumentParser:
        """Words that the parser does not know reach `run` as `arguments.rest`."""
        sub = subparsers.add_parser(
            name,
            help=summary,
            description=summary,
            usage=f"nuqups {name} {usage}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        sub.set_defaults(run=run, command=sub)
        if usage.startswith("DIR "):
            sub.add_argument("dir", type=Path, metavar="DIR", help="the run folder")
        if "--out" in usage:
            sub.add_argument("--out", type=Path, help="where to write; by default inside DIR")
        if "--trust" in usage:
            sub.add_argument("--trust", action="store_true", help="run code that DIR names")
        return sub

    train = command("train", commands.train, "[-m] [SETTING=VALUE ...]", "learn in simulation")
    train.epilog = TRAIN_HELP
    train.add_argument("--list", action="store_true", help="list tasks, agents and other parts")
    command("resume", commands.resume, "DIR [episodes=N]", "continue a run")
    usage = "DIR [eval_episodes=100] [episode=N] [seed=N] [--trust]"
    command("eval", commands.evaluate, usage, "test a run's policy")
    usage = "DIR [tolerance.STATE=X] [axes=[A,B]] [at.STATE=X] [--out FOLDER]"
    command("plot", commands.plot, usage, "draw curves, predictions and the success map")
    usage = "DIR [--out FILE.html]"
    command("report", commands.report, usage, "write a page with a verdict, responses and margins")
    usage = "DIR [episode=N] [seed=N] [--out FILE.gif] [--trust]"
    command("video", commands.video, usage, "film a run's policy")
    usage = "DIR [episode=N] [name=C_PREFIX] [--out FOLDER|FILE.onnx|FILE.h] [--force]"
    export = command("export", commands.export, usage, "write the policy as ONNX and as a C header")
    export.add_argument("--force", action="store_true", help="even if evidence speaks against it")
    usage = "DIR... [--metric NAME] [--out FILE.png] [--table FILE.tex] [OPTION ...]"
    compare = command("compare", commands.compare, usage, "curves and a table from runs or sweeps")
    compare.add_argument("dirs", type=Path, nargs="+", metavar="DIR")
    compare.add_argument("--metric", help="default: eval_return if all runs have it, else return")
    compare.add_argument("--axis", default="episodes", help="episodes (the default) or steps")
    compare.add_argument("--statistic", default="mean", help="mean (the default) or iqm")
    compare.add_argument("--random", action="store_true", help="also run random actions")
    compare.add_argument("--trust", action="store_true", help="for --random: as for eval")
    repeated = partial(compare.add_argument, action="append", default=[])
    repeated("--threshold", metavar="[TASK=]X", help="show how long runs took to reach it")
    repeated("--rename", nargs=2, metavar=("OLD", "NEW"), help="a task or a curve")
    repeated("--table", type=Path, metavar="FILE", help="write it as .csv, .md or .tex")
    usage = "DIR task=... [agent=...] [SETTING=VALUE ...]"
    command("init", commands.init, usage, "start a run for a rig, with no environment")
    command("ask", commands.ask, "DIR [device=cpu]", "write the next trial, and print its folder")
    usage = "DIR [FILE ...] [--return X | --failed | --retry] [--constraint NAME=X] [device=cpu]"
    tell = command("tell", commands.tell, usage, "learn from a trial, or from logs (CSV or NPZ)")
    outcome = tell.add_mutually_exclusive_group()
    outcome.add_argument("--return", dest="value", type=float, metavar="X", help="higher is better")
    outcome.add_argument("--failed", action="store_true", help="the policy broke the trial off")
    outcome.add_argument("--retry", action="store_true", help="the rig was at fault: learn nothing")
    limit = "for tuned parameters, once for each constraint; at most 0 is allowed"
    tell.add_argument("--constraint", action="append", default=[], metavar="NAME=X", help=limit)
    tell.add_argument("--again", action="store_true", help="accept values that were told before")
    usage = "DIR [episode=N | --undo]"
    withdraw = command("withdraw", commands.withdraw, usage, "take back the last tell")
    withdraw.add_argument("--undo", action="store_true", help="put back what was withdrawn last")
    usage = "DIR NEW_DIR task.target.STATE=X ..."
    retarget = command("retarget", commands.retarget, usage, "learn a new goal from a run's data")
    retarget.add_argument("new_dir", type=Path, metavar="NEW_DIR", help="the folder to make")
    return parser


def run(argv: Sequence[str]) -> None:
    words = list(argv) or ["--help"]
    if "--return" in words[:-1]:  # argparse would take -1e3 for a flag
        at = words.index("--return")
        words[at : at + 2] = ["=".join(words[at : at + 2])]
    arguments, rest = _parser().parse_known_args(words)
    arguments.rest = rest
    if arguments.run is not commands.train and (flags := [w for w in rest if w.startswith("-")]):
        arguments.command.error(f"unknown option {flags[0]}")
    try:
        arguments.run(arguments)
    except (InputError, OSError) as error:
        sys.exit("\n".join([f"nuqups: {error}", *getattr(error, "__notes__", [])]))
    except KeyboardInterrupt as error:
        print(*getattr(error, "__notes__", ["Stopped."]), sep="\n", file=sys.stderr)
        sys.exit(130)


def main(argv: Sequence[str] | None = None) -> None:
    if argv is not None:
        run(argv)
        return
    # The process is ours, so we may set it up.
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # stop as tidily as on Ctrl-C
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy's matrices here are all small
    gc.set_threshold(GC_THRESHOLD)
    try:
        run(sys.argv[1:])
    finally:
        gc.freeze()  # or the exit would scan all of torch
