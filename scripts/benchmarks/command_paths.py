"""The commands, as whole processes and from Python. Each takes a size factor and gives a `Row`.

A plain script's process is counted as its imports, timed in a process, plus its work, timed here.
"""

import shutil
import sys
import tempfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import gymnasium
import torch
from omegaconf import OmegaConf
from torch.utils.tensorboard import SummaryWriter

import nuqups
from nuqups.closed_loop import ClosedLoop
from nuqups.runs.journal import Journal
from scripts.benchmarks import plain
from scripts.benchmarks.core_paths import SEED, Row, learned
from scripts.benchmarks.long_log import write_log
from scripts.benchmarks.timing import NUQUPS, cpu_seconds, process, quickest

SCRATCH = tempfile.TemporaryDirectory()
TRAINING = "botorch, gymnasium, hydra, torch.utils.tensorboard"


def fresh() -> Path:
    return Path(tempfile.mkdtemp(dir=SCRATCH.name))


@cache
def imports(modules: str) -> float:
    return quickest(lambda: [sys.executable, "-c", f"import {modules}"])


def timed(shell: bool, command: str, folder: Path, *words: object, **options: object) -> float:
    """On a new copy of the folder each time. `options` are the words as Python takes them."""

    def copy() -> Path:
        return shutil.copytree(folder, fresh() / "run")

    if shell:
        return quickest(lambda: [*NUQUPS, command, copy(), *words])
    calls = (
        partial(getattr(nuqups, command), copy(), *([] if options else words), **options)
        for _ in range(3)
    )
    return min(cpu_seconds(call, budget=0) for call in calls)


def help_text(factor: float) -> Row:
    return Row("", quickest(lambda: [*NUQUPS, "--help"]))


def start_up(factor: float) -> Row:
    words = ["train", "task=lqr", "agent=gibo", "episodes=1", "eval_episodes=0"]
    ours = quickest(lambda: [*NUQUPS, *words, f"run_dir={fresh()}"])
    theirs = quickest(lambda: [sys.executable, "-c", plain.FIRST_EPISODE, fresh()])
    return Row("1 episode", ours, theirs, "a script on the same libraries")


@cache
def _scored_run(episodes: int) -> Path:
    settings = {"task": "synthetic", "agent": "gibo", "seed": SEED, "eval_episodes": 0}
    return nuqups.train(episodes=episodes, run_dir=fresh(), quiet=True, **settings).run_dir


def _waiting(factor: float) -> tuple[Path, str]:
    folder = shutil.copytree(_scored_run(episodes := round(100 * factor)), fresh() / "run")
    nuqups.ask(folder)
    return folder, f"after {episodes} trials"


def ask(shell: bool, factor: float) -> Row:
    folder, size = _waiting(factor)
    return Row(size, timed(shell, "ask", folder))


def tell_score(shell: bool, factor: float) -> Row:
    """It prepares the next trial too."""
    folder, size = _waiting(factor)
    return Row(size, timed(shell, "tell", folder, "--return", 1, total_reward=1))


def tell_log(shell: bool, factor: float) -> Row:
    folder, path = nuqups.init(fresh(), task="mountain_car"), fresh() / "log.csv"
    write_log(path, Journal(folder).config["task"], rows := round(124 * factor))
    return Row(f"{rows} rows", timed(shell, "tell", folder, path))


def resume(shell: bool, factor: float) -> Row:
    """Opening a finished run, which restores the agent and brings its curves up to date."""
    folder = _scored_run(episodes := round(100 * factor))
    torch.save(Journal(folder).metrics(), saved := fresh() / "history.pt")

    def replay() -> None:
        config = OmegaConf.load(folder / "config.yaml")
        gymnasium.make(config.task.env, **config.task.env_options)
        with SummaryWriter(fresh()) as writer:
            for line in torch.load(saved):
                for name, value in line.items():
                    writer.add_scalar(name, value, line["episode"])

    ours = timed(shell, "resume", folder, quiet=True)
    theirs = cpu_seconds(replay) + shell * imports(TRAINING)
    return Row(f"{episodes} episodes", ours, theirs, "config, env, torch.load, SummaryWriter")


@cache
def _large_policy(units: int) -> Path:
    settings = ["policy=mlp", f"policy.units={units}", "episodes=1", "eval_episodes=0"]
    return nuqups.train(
        *settings, task="mountain_car", agent="ars", run_dir=fresh(), quiet=True
    ).run_dir


def export(shell: bool, factor: float) -> Row:
    folder, loop = _large_policy(units := round(64 * factor)), learned("mountain_car")[0]
    controller = nuqups.load_policy(folder)
    loop = ClosedLoop(loop.task, loop.dynamics, controller.policy)
    work = partial(
        plain.onnx_export, loop, torch.tensor(controller.parameters), str(fresh() / "p.onnx")
    )
    out = fresh() / "ours.onnx"
    ours = timed(shell, "export", folder, "--out", out, out=out)
    return Row(
        f"{units} units",
        ours,
        cpu_seconds(work) + shell * imports("torch.onnx, onnx"),
        "torch.onnx.export",
    )


def train(task: str, episodes: int, factor: float) -> Row:
    settings = [f"task={task}", f"episodes={episodes}", f"seed={SEED}"]
    return Row(
        f"{episodes} episodes", process(*NUQUPS, "train", *settings, f"run_dir={fresh()}").cpu
    )


UNSIZED: dict[str, Callable[[float], Row]] = {
    "--help": help_text,
    "start-up": start_up,
    "train mountain_car": partial(train, "mountain_car", 5),
    "train cart_pole until solved": partial(train, "cart_pole", 1),
    "train cart_pole": partial(train, "cart_pole", 4),
    "train Reacher-v5": partial(train, "Reacher-v5", 6),
}
PATHS: dict[str, Callable[[float], Row]] = {
    f"{path.__name__.replace('_', ' a ')}, {'shell' if shell else 'Python'}": partial(path, shell)
    for path in (ask, tell_score, tell_log, resume, export)
    for shell in (True, False)
}
