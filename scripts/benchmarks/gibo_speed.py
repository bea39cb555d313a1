"""CPU time of a GIBO sample, and what the run loop adds to a bare Gymnasium loop. One thread.

python scripts/benchmarks/gibo_speed.py [samples] [overhead] [saving]
"""

import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch

from gibo import GIBO, Paper
from gibo.synthetic import NOISE_SD, SyntheticFunction
from nuqups.config.compose import compose
from nuqups.runs.build import build_agent, build_task
from nuqups.runs.environment import describe, open_environment
from nuqups.runs.journal import Journal
from nuqups.runs.loop import Schedule, open_run
from nuqups.runs.settings import given

REFERENCE_MS = 1120  # the authors' code at d = 36


def sample_ms(d: int, budget: int, preset: Paper | None, seed: int) -> float:
    function, rng = SyntheticFunction.draw(d, seed), np.random.default_rng(seed)
    optimiser, spent = GIBO(np.full(d, 0.5), (0, 1), seed, preset=preset), 0.0
    for _ in range(budget):
        started = time.process_time()
        x = optimiser.ask()
        asked = time.process_time()
        y = function(x) + NOISE_SD * rng.standard_normal()
        spent -= time.process_time() - asked
        optimiser.tell(x, y)
        spent += time.process_time() - started
    return 1000 * spent / budget


def samples() -> None:
    for d, budget, runs in ((36, 300, 3), (300, 400, 1)):
        for name, preset in (("gibo", None), ("gibo_paper", Paper())):
            ms = np.median([sample_ms(d, budget, preset, 1000 + run) for run in range(runs)])
            speedup = f", {REFERENCE_MS / ms:.0f} times the reference" if d == 36 else ""
            print(f"{name} at d = {d}, {budget} evaluations: {ms:.1f} ms a sample{speedup}")


@contextmanager
def episodes(task: str, agent: str, count: int) -> Iterator[tuple[Iterator[Any], Path]]:
    settings = compose([f"task={task}", f"agent={agent}"])
    with open_environment(settings["task"]) as env, tempfile.TemporaryDirectory() as folder:
        built = build_task(describe(env, given(settings["task"])))
        learner = build_agent(settings, built)
        with open_run(Journal.create(folder, settings), learner, built, 0) as run:
            yield run.simulate(env, Schedule(count, eval_episodes=0)), Path(folder)


def overhead(count: int = 40) -> None:
    """The two alternate, with the same weights, so that a busy machine slows both alike."""
    env = gymnasium.make("Swimmer-v5")
    for agent in ("ars", "gibo"):
        bare = framework = 0.0
        with episodes("swimmer", agent, count) as (loop, folder):
            for _ in range(count):
                started = time.process_time()
                next(loop)
                framework += time.process_time() - started
                weights = np.reshape(Journal(folder).policy()["parameters"][:16], (8, 2))
                started = time.process_time()
                observation, total = env.reset()[0], 0.0
                for _ in range(1000):
                    observation, reward, *_ = env.step(np.clip(observation @ weights, -1, 1))
                    total += float(reward)
                bare += time.process_time() - started
        print(
            f"swimmer, agent={agent}: {1000 * framework / count:.1f} ms an episode, learning "
            f"included; bare {1000 * bare / count:.1f} ms; {framework / bare - 1:+.0%}"
        )


def saving() -> None:
    with episodes("synthetic", "gibo_paper", 5000) as (loop, folder):
        spent = np.diff([time.process_time() for _ in loop])
        size = sum(path.stat().st_size for path in folder.iterdir())
    early, late = (1000 * np.median(part) for part in (spent[25:75], spent[-50:]))
    print(f"a one-step episode: {early:.1f} ms at 50, {late:.1f} ms at 5,000; {size / 1e6:.1f} MB")


if __name__ == "__main__":
    torch.set_num_threads(1)
    parts = {part.__name__: part for part in (samples, overhead, saving)}
    for part_name in sys.argv[1:] or parts:
        parts[part_name]()
