"""The mountain car's success map, against Monte Carlo on the same model and on the real system.

    python -m scripts.experiments.success_map --seeds 5

Each seed trains with defaults. Starts are drawn from the task's own box, and from the wider one
that `nuqups plot` shows.
"""

import argparse
import itertools
import tempfile

import gymnasium
import numpy as np
import torch

import nuqups
from nuqups.plots.run import learned_loop
from nuqups.plots.success import map_slice
from nuqups.policies.controller import Controller
from nuqups.propagation.quadrature.success import TargetSet, sampled_success, success_map
from nuqups.runs.build import stored_task
from nuqups.runs.journal import Journal

STARTS, PATHS, REAL_EPISODES = 100, 256, 3
EDGES = [0, 0.1, 0.5, 0.9, 1.001]


def real_success(env: gymnasium.Env, policy: Controller, start: np.ndarray, seed: int) -> bool:
    observation, _ = env.reset(seed=seed, options={"state": start})
    for _ in range(30):
        observation, *_, info = env.step(policy(observation))
    return info["is_success"]


def measure(journal: Journal, seed: int) -> dict[str, np.ndarray]:
    """For each box of starts, (3, STARTS) chances: mapped, sampled on the model, and real."""
    section, rng = journal.config["task"], np.random.default_rng(seed)
    task, policy = stored_task(section), nuqups.load_policy(journal.folder)
    loop, parameters, data = learned_loop(journal, task)
    goal = TargetSet(task.space, section["target"], section["tolerance"])
    found = map_slice(loop, parameters, goal, data.states.numpy())
    env = gymnasium.make(section["env"])
    boxes = {"task's starts": (loop.start.low, loop.start.high)}
    boxes["whole map"] = tuple(np.array(found.ticks)[:, [0, -1]].T)
    starts = np.concatenate([rng.uniform(*box, (STARTS, 2)) for box in boxes.values()])
    mapped = success_map(loop, parameters, goal, torch.tensor(starts))
    sampled = sampled_success(loop, parameters, goal, torch.tensor(starts), PATHS, seed)
    real = [
        np.mean(
            [
                real_success(env, policy, start, int(s))
                for s in rng.integers(2**31, size=REAL_EPISODES)
            ]
        )
        for start in starts
    ]
    return dict(zip(boxes, np.split(np.array([mapped, sampled, real]), 2, 1), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=1000)
    args, runs = parser.parse_args(), []
    for seed in range(args.first_seed, args.first_seed + args.seeds):
        with tempfile.TemporaryDirectory() as folder:
            nuqups.train(
                task="mountain_car", seed=seed, eval_episodes=0, run_dir=folder, quiet=True
            )
            runs.append(measure(Journal(folder), seed))
    for box in runs[0]:
        errors = [np.abs(run[box][0] - run[box][1]).mean() for run in runs]
        print(
            f"\n{box}: mean |map - Monte Carlo| {np.mean(errors):.4f}, each {np.round(errors, 4)}"
        )
        mapped, _, real = np.concatenate([run[box] for run in runs], 1)
        print(f"mean |map - real| {np.abs(mapped - real).mean():.3f}")
        print("| Map says | Starts | Mean estimate | Real successes |\n|---|---|---|---|")
        for low, high in itertools.pairwise(EDGES):
            if (inside := (low <= mapped) & (mapped < high)).any():
                means = f"{mapped[inside].mean():.2f} | {real[inside].mean():.2f}"
                print(f"| {low:.1f} to {high:.1f} | {inside.sum()} | {means} |")


if __name__ == "__main__":
    main()
