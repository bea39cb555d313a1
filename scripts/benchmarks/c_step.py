"""The time of one step of each kind of exported policy, compiled with `cc -O2`.

python -m scripts.benchmarks.c_step
"""

import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

import nuqups
from nuqups.exports.c_header import c_header
from nuqups.policies.controller import Controller, make_policy
from nuqups.policies.scheduled import Scheduled
from nuqups.problem.space import Space
from nuqups.problem.windowed import incremental_window
from scripts.benchmarks.learning import FIRST_SEED

PROGRAM = """
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include "policy.h"

enum { ROWS = 1000, STEPS = 100000 };

int main(void) {
  static nuqups_real seen[ROWS][NUQUPS_OBSERVATIONS], action[NUQUPS_ACTIONS];
  static nuqups_memory memory;
  volatile nuqups_real total = 0;
  for (int row = 0; row < ROWS; row++)
    for (int i = 0; i < NUQUPS_OBSERVATIONS; i++) seen[row][i] = 4.0 * rand() / RAND_MAX - 2;
  const clock_t started = clock();
  for (int step = 0; step < STEPS; step++) {
    nuqups_step(&memory, seen[step % ROWS], NULL, action);
    total += action[0];
  }
  printf("%.2f", 1e6 * (clock() - started) / CLOCKS_PER_SEC / STEPS);
}
"""


def microseconds(controller: Controller, folder: Path, *flags: str) -> str:
    (folder / "policy.h").write_text(c_header(controller), encoding="utf-8")
    (folder / "main.c").write_text(PROGRAM, encoding="utf-8")
    subprocess.run(["cc", "-O2", *flags, "main.c", "-lm"], cwd=folder, check=True)
    return subprocess.check_output([folder / "a.out"], text=True)


def controllers(folder: Path) -> Iterator[tuple[str, Controller]]:
    rng = np.random.default_rng(FIRST_SEED)
    for states, actions in (4, 1), (20, 8):
        names, drives = [f"x{i}" for i in range(states)], [f"u{i}" for i in range(actions)]
        space = Space(names, drives, [-1] * actions, [1] * actions, angles=names[::4])
        for kind in "linear", "linear_sum", "mlp", "rbf", "local_linear":
            policy = make_policy(space, kind)
            weights = policy.pack(rng.normal(0, 0.5, policy.size))
            yield f"`{kind}`, {states} states, {actions} actions", Controller(policy, weights)
    names, drives = [f"x{i}" for i in range(12)], list("abcd")
    task = nuqups.make_task(
        observations=names,
        actions=drives,
        low=[-1] * 4,
        high=[1] * 4,
        horizon=9,
        angles=names[3:6],
        setpoints=dict.fromkeys(names[:3], (-1, 1)),
        preview=20,
    )
    policy = Scheduled.of(incremental_window(task, 2, 2), units=16)
    weights = policy.pack(rng.normal(0, 0.01, policy.size))
    name = "`scheduled`, 12 states, 4 actions, 16 units, a preview of 20"
    yield name, Controller.for_task(task, policy, weights, window=policy.window)
    layers = torch.nn.Linear(2, 64), torch.nn.Tanh(), torch.nn.Linear(64, 1)
    learned = {
        "`table` for `cart_pole_anywhere`": {"task": "cart_pole_anywhere"},
        "`local_linear` with memory, for `furuta`": {"task": "furuta"},
        "Set-points, for `servo`": {"task": "servo"},
        "A torch module with 64 hidden units": {"policy": torch.nn.Sequential(*layers)},
    }
    for number, (name, settings) in enumerate(learned.items()):
        settings |= {"episodes": 1, "eval_episodes": 0, "seed": FIRST_SEED, "quiet": True}
        yield name, nuqups.train(run_dir=folder / str(number), **settings).policy


if __name__ == "__main__":
    print("| Policy | µs in `double` | In `float` |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for label, each in controllers(Path(scratch)):
            times = (microseconds(each, Path(scratch), *f) for f in ([], ["-DNUQUPS_SINGLE"]))
            print(f"| {label} |", " | ".join(times), "|", flush=True)
