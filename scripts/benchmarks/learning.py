"""How many episodes a task takes: train on each seed, then test the policy after each episode.

python -m scripts.benchmarks.learning reacher --seeds 5 --episodes 3 --goal -5
python -m scripts.benchmarks.learning cart_pole --seeds 20 --episodes 4 agent=particles

A swing-up rig is tested on runs of three horizons, and only until its policy has failed too often.
The servo and the oven take the set-point test, and reach a goal only with a small steady error.
"""

import argparse
import itertools
import math
import statistics
import tempfile
from pathlib import Path
from typing import Any

import gymnasium
import yaml

import nuqups
from nuqups_envs.swing_up import SwingUp
from scripts.benchmarks.pid import PLANTS, setpoint_test

FIRST_SEED = 1000  # lower seeds are for tuning
SOLVED = 0.9  # of the test episodes


def swing_up_test(
    env: Any, policy: Any, tests: int, seed: int, repeat: int = 1
) -> dict[str, float]:
    """The first horizon's mean return, and the share of successes, over the runs made."""
    horizon, returns, failures = env.spec.max_episode_steps, [], 0
    while len(returns) < tests and (tests - failures) / tests >= SOLVED:
        observation, _ = env.unwrapped.reset(seed=seed * tests + len(returns))
        policy.reset()
        rewards = []
        for step in range(1, 3 * horizon + 1):
            if (step - 1) % repeat == 0:
                action = policy(observation)
            observation, reward, ended, _, info = env.unwrapped.step(action)
            rewards.append(reward)
            if ended or (step >= horizon and not info["is_success"]):
                failures += 1
                break
        returns.append(sum(rewards[:horizon]))
    successes = len(returns) - failures
    return {"eval_return": statistics.mean(returns), "eval_success": successes / len(returns)}


def score_policy(run_dir: Path, episode: int, tests: int) -> dict[str, float]:
    settings = yaml.safe_load((run_dir / "config.yaml").read_text(encoding="utf-8"))
    task = settings["task"]
    if task["env"].startswith("nuqups/"):
        env = gymnasium.make(task["env"], **task.get("env_options") or {})
        for plant in (plant for plant in PLANTS.values() if plant.env == task["env"]):
            policy, options = nuqups.load_policy(run_dir, episode), task.get("env_options") or {}
            total, error = setpoint_test(policy, plant, settings["seed"], **options)
            steady = error <= 0.1 * task["widths"][plant.name]
            return {"eval_return": total, "eval_success": steady, "steady": steady}
        if isinstance(env.unwrapped, SwingUp):
            policy = nuqups.load_policy(run_dir, episode)
            return swing_up_test(
                env, policy, tests, settings["seed"], task.get("action_repeat") or 1
            )
    return nuqups.evaluate(run_dir, episode=episode, eval_episodes=tests, trust=True)


def follow_seed(
    options: argparse.Namespace, overrides: list[str], seed: int, folder: Path
) -> list[dict[str, Any]]:
    """Each tested episode's metrics and test results."""
    lines: list[dict[str, Any]] = []
    for episode in options.after or range(1, options.episodes + 1):
        if lines:
            run = nuqups.resume(folder, episodes=episode, quiet=True)
        else:
            settings = {"task": options.task, "seed": seed, "episodes": episode, "eval_episodes": 0}
            run = nuqups.train(*overrides, **settings, run_dir=folder, quiet=True)
        line = run.metrics[-1] | score_policy(folder, episode, options.tests)
        if options.goal is None:
            line["reached"] = line.get("eval_success", 0) >= SOLVED
        else:
            line["reached"] = line["eval_return"] >= options.goal and line.get("steady", True)
        lines.append(line)
        if options.until_reached and line["reached"]:
            break
    return lines


def summarise(runs: list[list[dict[str, Any]]]) -> None:
    for rank, line in enumerate(max(runs, key=len)):
        lines = [run[min(rank, len(run) - 1)] for run in runs]
        reached = sum(each["reached"] for each in lines)
        median = statistics.median(each["eval_return"] for each in lines)
        print(
            f"after {line['episode']}: {reached} of {len(runs)} seeds, median return {median:.1f}"
        )
    steps = [itertools.pairwise(line["reached"] for line in run) for run in runs]
    print(f"{sum((True, False) in pairs for pairs in steps)} runs lost the goal again")
    lines = [line for run in runs for line in run if line.get("predicted_return_low") is not None]
    inside = sum(
        line["predicted_return_low"] <= line["eval_return"] <= line["predicted_return_high"]
        for line in lines
    )
    print(f"{inside} of {len(lines)} test returns are inside the predicted interval")
    cost = statistics.median(run[-1]["cpu_seconds"] / run[-1]["episode"] for run in runs)
    print(f"median {cost:.1f} CPU s an episode, without start-up")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    parser.add_argument("--episodes", type=int, default=5)
    parser.add_argument("--tests", type=int, default=100, help="test episodes for each policy")
    parser.add_argument("--after", type=int, nargs="+", help="the episodes to test after")
    parser.add_argument("--goal", type=float, help="a return to reach, in place of success")
    parser.add_argument("--until-reached", action="store_true", help="stop each run at its goal")
    parser.add_argument("--keep", type=Path, help="a folder to keep the runs in")
    options, overrides = parser.parse_known_args()

    runs = []
    with tempfile.TemporaryDirectory() as scratch:
        for seed in range(options.first_seed, options.first_seed + options.seeds):
            folder = Path(options.keep or scratch) / f"{Path(options.task).stem}-{seed}"
            runs.append(lines := follow_seed(options, overrides, seed, folder))
            cells = [
                f"{line['eval_return']:.1f} ({line.get('eval_success', 0):.0%}; predicted "
                f"{line.get('predicted_return_low', math.nan):.1f} to "
                f"{line.get('predicted_return_high', math.nan):.1f})"
                + (" after a limit" if line.get("limit") else "")
                for line in lines
            ]
            cost = lines[-1]["cpu_seconds"]
            print(f"seed {seed}: {', '.join(cells)}; {cost:.1f} CPU s", flush=True)
    summarise(runs)


if __name__ == "__main__":
    main()
