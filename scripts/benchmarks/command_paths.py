"""The commands, as whole processes and from Python. Each takes a size factor and gives a `Row`.

A plain script's process is counted as its imports, timed in a process, plus its work, timed here.
"""

import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import gymnasium
import numpy as np
import torch
from omegaconf import OmegaConf
from torch.utils.tensorboard import SummaryWriter

import nuqups
from nuqups.closed_loop import ClosedLoop
from nuqups.runs.journal import Journal
from scripts.benchmarks import plain
from scripts.benchmarks.core_paths import SEED, Row, learned, plain_sample
from scripts.benchmarks.long_log import write_log
from scripts.benchmarks.timing import NUQUPS, cpu_seconds, process, quickest

SCRATCH = tempfile.TemporaryDirectory()
MC_PILCO_SECONDS = 45 * 60  # its shortest possible run, extrapolated from its time for a step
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
    return Row("", quickest(lambda: [*NUQUPS, "--help"]), imports("hydra"), "import hydra")


def start_up(factor: float) -> Row:
    words = ["train", "task=lqr", "agent=gibo", "episodes=1", "eval_episodes=0"]
    ours = quickest(lambda: [*NUQUPS, *words, f"run_dir={fresh()}"])
    theirs = quickest(lambda: [sys.executable, "-c", plain.FIRST_EPISODE, fresh()])
    return Row("1 episode", ours, theirs, "a script on the same libraries")


@cache
def _scored_run(episodes: int) -> Path:
    settings = {"task": "synthetic", "agent": "gibo", "seed": SEED, "eval_episodes": 0}
    return nuqups.train(episodes=episodes, run_dir=fresh(), quiet=True, **settings).run_dir


@cache
def _plain_sample() -> float:
    return plain_sample(16, 80)


def _waiting(factor: float) -> tuple[Path, str]:
    folder = shutil.copytree(_scored_run(episodes := round(100 * factor)), fresh() / "run")
    nuqups.ask(folder)
    return folder, f"after {episodes} trials"


def ask(shell: bool, factor: float) -> Row:
    folder, size = _waiting(factor)
    theirs = _plain_sample() + shell * imports("botorch")
    return Row(size, timed(shell, "ask", folder), theirs, "BoTorch fit and optimize_acqf")


def tell_score(shell: bool, factor: float) -> Row:
    """It prepares the next trial too, so it has the same baseline as `ask`."""
    folder, size = _waiting(factor)
    ours = timed(shell, "tell", folder, "--return", 1, total_reward=1)
    theirs = _plain_sample() + shell * imports("botorch")
    return Row(size, ours, theirs, "BoTorch fit and optimize_acqf")


@cache
def _log(rows: int) -> tuple[Path, float]:
    """A file, and the time that the plain way takes to learn a policy from it."""
    path, task = (
        fresh() / "log.csv",
        Journal(nuqups.init(fresh(), task="mountain_car")).config["task"],
    )
    write_log(path, task, rows)
    loop, started = learned("mountain_car")[0], time.process_time()
    table = torch.tensor(np.loadtxt(path, delimiter=",", skiprows=1))
    within = table[1:, 0] == table[:-1, 0]
    plain.search(plain.fit(table[:-1, 1:][within], table[:, 1:3].diff(dim=0)[within]), loop, 50)
    return path, time.process_time() - started


def tell_log(shell: bool, factor: float) -> Row:
    (path, theirs), folder = (
        _log(rows := round(124 * factor)),
        nuqups.init(fresh(), task="mountain_car"),
    )
    ours = timed(shell, "tell", folder, path)
    return Row(
        f"{rows} rows", ours, theirs + shell * imports("botorch"), "BoTorch fit, 50 Adam steps"
    )


def resume(shell: bool, factor: float) -> Row:
    """Opening a finished run, which restores the agent and rewrites its curves."""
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
    ours = timed(shell, "export", folder)
    return Row(
        f"{units} units",
        ours,
        cpu_seconds(work) + shell * imports("torch.onnx, onnx"),
        "torch.onnx.export, no C",
    )


def _trained(*settings: str) -> float:
    return process(*NUQUPS, "train", *settings, f"seed={SEED}", f"run_dir={fresh()}").cpu


def mountain_car(factor: float) -> Row:
    theirs = imports(TRAINING) + sum(_log(31 * episodes)[1] for episodes in range(1, 6))
    ours = _trained("task=mountain_car", "episodes=5")
    return Row("5 episodes", ours, theirs, "5 times BoTorch fit, 50 Adam steps")


def cart_pole(agent: str, factor: float) -> Row:
    ours = _trained("task=cart_pole", f"agent={agent}", "episodes=4")
    return Row("4 episodes", ours, MC_PILCO_SECONDS, "MC-PILCO, not run here")


UNSIZED: dict[str, Callable[[float], Row]] = {
    "--help": help_text,
    "start-up": start_up,
    "train mountain_car": mountain_car,
    **{f"train cart_pole, {agent}": partial(cart_pole, agent) for agent in ("nuqups", "particles")},
}
PATHS: dict[str, Callable[[float], Row]] = {
    f"{path.__name__.replace('_', ' a ')}, {'shell' if shell else 'Python'}": partial(path, shell)
    for path in (ask, tell_score, tell_log, resume, export)
    for shell in (True, False)
}
