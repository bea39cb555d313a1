"""How many episodes a task takes: train on each seed, then test the policy after each episode.

python scripts/benchmarks/learning.py mountain_car --seeds 10 --episodes 5 --tests 2000 --goal 12.7
python scripts/benchmarks/learning.py cart_pole --seeds 20 --episodes 4 agent=particles

A swing-up rig is tested on runs of three horizons, and only until its policy has failed too often.
"""

import argparse
import statistics
import tempfile
from pathlib import Path
from typing import Any

import gymnasium
import yaml

import nuqups
from nuqups_envs.swing_up import SwingUp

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
        if isinstance(env.unwrapped, SwingUp):
            policy = nuqups.load_policy(run_dir, episode)
            return swing_up_test(
                env, policy, tests, settings["seed"], task.get("action_repeat") or 1
            )
    return nuqups.evaluate(run_dir, episode=episode, eval_episodes=tests)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    parser.add_argument("--episodes", type=int, default=5)
    parser.add_argument("--tests", type=int, default=100, help="test episodes for each policy")
    parser.add_argument("--after", type=int, nargs="+", help="the episodes to test after")
    parser.add_argument("--goal", type=float, help="a return to reach, in place of success")
    parser.add_argument("--keep", type=Path, help="a folder to keep the runs in")
    options, overrides = parser.parse_known_args()
    after = options.after or range(1, options.episodes + 1)

    results, costs = [], []
    with tempfile.TemporaryDirectory() as scratch:
        for seed in range(options.first_seed, options.first_seed + options.seeds):
            run = nuqups.train(
                *overrides,
                task=options.task,
                seed=seed,
                episodes=options.episodes,
                eval_episodes=0,
                run_dir=Path(options.keep or scratch) / f"{options.task}-{seed}",
                quiet=True,
            )
            tests = [score_policy(run.run_dir, n, options.tests) for n in after]
            results.append(tests)
            costs.append(run.metrics[-1]["cpu_seconds"])
            cells = [f"{t['eval_return']:.1f} ({t.get('eval_success', 0):.0%})" for t in tests]
            print(f"seed {seed}: {', '.join(cells)}; {costs[-1]:.1f} CPU s", flush=True)

    for episode, tests in zip(after, zip(*results, strict=True), strict=True):
        returns = [test["eval_return"] for test in tests]
        if options.goal is None:
            reached = sum(test.get("eval_success", 0) >= SOLVED for test in tests)
        else:
            reached = sum(value >= options.goal for value in returns)
        median = statistics.median(returns)
        print(f"after {episode}: {reached} of {len(tests)} seeds, median return {median:.1f}")
    print(f"median {statistics.median(costs):.1f} CPU s a run, without start-up")


if __name__ == "__main__":
    main()
