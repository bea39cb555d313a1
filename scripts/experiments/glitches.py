"""How often the glitch finder and the real start touch clean episodes, and what the finder misses.

python -m scripts.experiments.glitches [--episodes 40] [RUN_DIR ...]

Without folders it takes episodes of random, held and feedback actions on each shipped task.
"""

import argparse
from collections.abc import Iterator

import numpy as np

from nuqups.config.choices import packaged
from nuqups.config.compose import compose
from nuqups.imports import trusting
from nuqups.problem.glitches import find_glitches, without_glitches
from nuqups.problem.real_starts import with_real_start
from nuqups.problem.task import Task
from nuqups.runs.build import build_task
from nuqups.runs.environment import describe, open_environment
from nuqups.runs.journal import Journal
from nuqups.runs.settings import given

Pair = tuple[np.ndarray, np.ndarray]
SIZES = (2, 10, 100)  # of the column's range


def simulated(name: str, count: int) -> tuple[Task, list[Pair]]:
    facts, episodes = given(compose([f"task={name}"])["task"]), []
    with trusting(), open_environment(facts) as env:
        task = build_task(describe(env, facts))
        low, high = np.nan_to_num([task.space.low, task.space.high], neginf=-10, posinf=100)
        for seed in range(1000, 1000 + count):
            rng, seen, done = np.random.default_rng(seed), [env.reset(seed=seed)[0]], []
            gains = rng.normal(size=(len(low), len(seen[0])))
            pushes = rng.uniform(-1, 1, (200, len(low))).repeat(1 + 5 * (seed % 3), 0)
            for step in range(min(task.horizon, 200)):
                unit = np.tanh(gains @ seen[-1]) if seed % 3 == 2 else pushes[step]
                action = (low + high + unit * (high - low)) / 2
                command = round(action[0]) if task.space.discrete else action
                observation, _, terminated, truncated, _ = env.step(command)
                seen.append(observation)
                done.append(action.round() if task.space.discrete else action)
                if terminated or truncated:
                    break
            episodes.append((np.array(seen, float), np.array(done)))
    return task, episodes


def stored(folder: str) -> tuple[Task, list[Pair]]:
    journal = Journal(folder)
    episodes = [(episode.observations, episode.actions) for episode in journal.episodes()]
    return build_task(journal.config["task"]), episodes


def touched(task: Task, episodes: list[Pair]) -> bool:
    sound, asked = without_glitches(task, episodes, [True] * len(episodes))
    before, after = (np.concatenate([seen for seen, _ in pairs]) for pairs in (episodes, sound))
    moved = task.start and with_real_start(task, [seen for seen, _ in sound], asked) is not task
    return bool(moved) or len(sound) != len(episodes) or not np.array_equal(before, after)


def found(task: Task, episodes: list[Pair], size: float) -> Iterator[bool]:
    rng = np.random.default_rng(1000)
    for seen, done in episodes:
        row, column = rng.integers(seen.shape)
        if len(seen) > 10 and (span := np.ptp(seen[:, column])):
            spoilt = seen.copy()
            spoilt[row, column] += size * span * rng.choice([-1, 1])
            actions = np.vstack([done, done[-1:]])
            result = find_glitches(task, spoilt, actions, np.zeros(len(done), bool))
            yield np.array_equal(result.cells, spoilt != seen)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*")
    parser.add_argument("--episodes", type=int, default=40)
    args = parser.parse_args()
    names = args.folders or [
        name for name in packaged("task") if name not in ("custom", "synthetic")
    ]
    hits: dict[float, list[bool]] = {size: [] for size in SIZES}
    for name in names:
        task, episodes = stored(name) if args.folders else simulated(name, args.episodes)
        groups = [[episode] for episode in episodes]
        groups += [episodes[:count] for count in range(2, min(len(episodes), 10) + 1)]
        wrong = [index for index, group in enumerate(groups) if touched(task, group)]
        print(f"{name}: changed {len(wrong)} of {len(groups)} clean sets {wrong or ''}", flush=True)
        for size in SIZES:
            hits[size] += found(task, episodes, size)
    for size, results in hits.items():
        print(f"A cell off by {size} ranges: found alone in {sum(results)} of {len(results)}")


if __name__ == "__main__":
    main()
