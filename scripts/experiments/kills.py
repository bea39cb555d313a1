"""Kill `train`, `init`, `ask` and `tell` at random moments, or let the disk fill, and go on.

    python -m scripts.experiments.kills --kills 200 [--small-disk FOLDER]

No acknowledged episode may be lost, and each run must end with the policy of an unbroken one.
A full disk is a limit on file sizes, and with --small-disk also a real one of a few megabytes.
"""

import argparse
import contextlib
import json
import random
import re
import resource
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import gymnasium
import numpy as np

import nuqups
from nuqups.runs.folder import holds_run
from nuqups.runs.journal import Journal
from scripts.experiments.forks import Ended, forked

CHEAP_CAR = [
    "task=mountain_car",
    "agent.effort=0.1",
    "rule.nodes=400",
    "model=gp",
    "eval_episodes=0",
]
QUICK_ARS = ["task=lqr", "task.horizon=5", "agent=ars", "eval_episodes=0"]  # mostly writing
Attempt = Callable[[list], Ended]


def train(folder: Path, attempt: Attempt, settings: list[str]) -> None:
    while attempt(
        ["resume", folder] if holds_run(folder) else ["train", *settings, f"run_dir={folder}"]
    ).code:
        pass


def rig(folder: Path, attempt: Attempt, settings: list[str], trials: int) -> None:
    """An operator who repeats whatever did not finish."""
    while not holds_run(folder):
        attempt(["init", folder, *settings])
    while True:
        while (asked := attempt(["ask", folder])).code:
            pass
        trial = nuqups.load_trial(asked.output.splitlines()[-1])
        if trial.number > trials:
            return
        env, rows = gymnasium.make("nuqups/MountainCar-v0"), []
        observation, _ = env.reset(seed=trial.number)
        for step in range(trial.steps + 1):
            rows.append([*observation, *trial(observation, step)])
            observation, *_ = env.step(np.array(rows[-1][2:]))
        with tempfile.NamedTemporaryFile(suffix=".csv") as log:
            np.savetxt(log.name, rows, delimiter=",", header="position,velocity,force")
            attempt(["tell", folder, log.name])


SCENARIOS: dict[str, Callable[[Path, Attempt], None]] = {
    "train nuqups": lambda f, attempt: train(f, attempt, [*CHEAP_CAR, "episodes=3"]),
    "train ars": lambda f, attempt: train(f, attempt, [*QUICK_ARS, "episodes=60"]),
    "rig nuqups": lambda f, attempt: rig(f, attempt, CHEAP_CAR, 2),
    "rig gibo": lambda f, attempt: rig(f, attempt, ["task=mountain_car", "agent=gibo"], 5),
}


def outcome(folder: Path) -> tuple:
    lines = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    returns = [(line["episode"], line["return"]) for line in lines]
    return nuqups.load_policy(folder).parameters.tolist(), returns


def disturb(name: str, root: Path, faults: int, kind: str, seed: int = 0) -> Counter:
    """Repeat a scenario until that many commands were cut off; count them by command."""
    rng, scenario, cut = random.Random(seed), SCENARIOS[name], Counter[str]()
    folder, seconds = root / "run", {}

    def unbroken(words: list) -> Ended:
        started = time.monotonic()
        ended = forked(words)
        assert ended.code == 0, ended.output
        seconds[words[0]] = time.monotonic() - started
        return ended

    def broken(words: list) -> Ended:
        if cut.total() >= faults or rng.random() < 0.3:
            return unbroken(words)
        if kind == "kill":
            ended = forked(
                words, kill_after=rng.uniform(0, seconds.get(words[0], seconds.get("train", 0)))
            )
            assert ended.code in (0, -9), ended.output
        else:
            ended = (_size_limit if kind == "limit" else _full_disk)(words, root, rng)
            assert "Traceback" not in ended.output, ended.output
        cut[words[0]] += ended.code != 0
        for number in re.findall(r"(?:^|Stored )episode (\d+)", ended.output, re.MULTILINE):
            assert Journal(folder).recorded >= int(number), "an acknowledged episode is lost"
        return ended

    scenario(folder, unbroken)
    expected = outcome(folder)
    while cut.total() < faults:
        shutil.rmtree(folder)
        scenario(folder, broken)
        assert outcome(folder) == expected, f"{name} ended otherwise than the unbroken run"
    shutil.rmtree(folder)
    return cut


def _size_limit(words: list, root: Path, rng: random.Random) -> Ended:
    used = max((path.stat().st_size for path in root.rglob("*.db")), default=40_000)
    limit = max(2000, used + rng.randint(-20_000, 30_000))  # its messages need a file too
    return forked(words, prepare=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)))


def _full_disk(words: list, root: Path, rng: random.Random) -> Ended:
    free = shutil.disk_usage(root).free
    assert free < 100e6, "--small-disk must be a small file system of its own"
    with contextlib.suppress(OSError):
        (root / "ballast").write_bytes(
            bytes(max(0, free - rng.choice([0, rng.randint(0, 100_000)])))
        )
    ended = forked(words)
    (root / "ballast").unlink()
    return ended


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--full", type=int, default=40, help="commands that meet a full disk")
    parser.add_argument("--small-disk", type=Path)
    parser.add_argument("--seed", type=int, default=1000)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        plans = [("kill", Path(scratch), args.kills), ("limit", Path(scratch), args.full)]
        plans += [("disk", args.small_disk, args.full)] if args.small_disk else []
        for kind, root, count in (plan for plan in plans if plan[2]):
            for name in SCENARIOS:
                cut = disturb(name, root, -(-count // len(SCENARIOS)), kind, args.seed)
                print(f"{kind}, {name}: {dict(cut)}; nothing lost, same policy", flush=True)


if __name__ == "__main__":
    main()
