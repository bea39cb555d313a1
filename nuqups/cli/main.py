"""The `nuqups` command. Each subcommand imports what it needs, so that help is instant."""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path

from nuqups.errors import InputError

TRAIN_HELP = """examples:
  nuqups train task=mountain_car episodes=5 run_dir=runs/car
  nuqups train -m task=mountain_car,cart_pole seed=0,1,2 run_dir=runs/sweep

groups:   task= agent= policy= rule=      (`nuqups train --hydra-groups` lists the choices)
settings: seed= episodes= eval_episodes= eval_every= device= threads= run_dir=
`nuqups train --cfg job ...` prints every setting, and Hydra's other flags work too."""


def _train(arguments: argparse.Namespace) -> None:
    from nuqups.cli.launch import launch

    launch(["--help"] if arguments.hydra_groups else arguments.rest)


def _resume(arguments: argparse.Namespace) -> None:
    from nuqups.cli.compose import parse_overrides
    from nuqups.cli.training import resume

    resume(arguments.dir, parse_overrides(arguments.rest))


def _evaluate(arguments: argparse.Namespace) -> None:
    from nuqups.cli.compose import parse_overrides
    from nuqups.cli.evaluation import evaluate_run

    overrides = parse_overrides(arguments.rest)
    print(json.dumps(evaluate_run(arguments.dir, overrides, trust=arguments.trust)))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("nuqups", description="Learn controllers from few trials.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    train = commands.add_parser(
        "train",
        help="learn a policy in simulation; -m sweeps",
        usage="nuqups train [-m] [SETTING=VALUE ...]",
        epilog=TRAIN_HELP,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    train.add_argument("--hydra-groups", action="store_true", help="list tasks, agents and rules")
    train.set_defaults(run=_train)

    resume = commands.add_parser(
        "resume", help="continue a run", usage="nuqups resume DIR [episodes=N]"
    )
    resume.add_argument("dir", type=Path)
    resume.set_defaults(run=_resume)

    evaluate = commands.add_parser(
        "eval",
        help="test a run's policy",
        usage="nuqups eval DIR [eval_episodes=100] [episode=N] [seed=N] [--trust]",
    )
    evaluate.add_argument("dir", type=Path)
    evaluate.add_argument("--trust", action="store_true", help="import code that the run names")
    evaluate.set_defaults(run=_evaluate)
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    arguments, arguments_left = _parser().parse_known_args(argv)
    arguments.rest = arguments_left
    try:
        arguments.run(arguments)
    except (InputError, OSError) as error:
        sys.exit(f"nuqups: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
