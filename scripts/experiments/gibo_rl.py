"""Reward curves of the black-box agents, and the episodes that each needs to reach a return.

    python scripts/experiments/gibo_rl.py swimmer --agents gibo gibo_paper ars --seeds 10

Runs go through the same loop as `nuqups train`. At fixed intervals the recommended policy gets
one test episode, which is the curve. If that comes near a threshold, the threshold counts as
reached when the mean of further, fresh test episodes meets it. A run stops at its last threshold.
An agent may carry overrides: `ars,task.normalize=true`. Finished runs in --out are reused.
"""

import argparse
import json
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from curves import median_text, plot_curves, write_table

from nuqups.config.compose import compose
from nuqups.problem.arrays import stream
from nuqups.runs.build import build_agent, build_task, process_settings
from nuqups.runs.environment import describe, open_environment
from nuqups.runs.journal import Journal
from nuqups.runs.loop import Schedule, open_run
from nuqups.runs.rollout import evaluate
from nuqups.runs.settings import given
from nuqups_envs.lqr import OPTIMAL_COST, average_cost


@dataclass(frozen=True)
class Protocol:
    thresholds: tuple[float, ...]
    every: int
    tests: int


PROTOCOLS = {
    "cartpole_v1": Protocol((475,), 1, 10),
    "swimmer": Protocol((325,), 5, 5),
    "hopper": Protocol((2000, 3000), 15, 5),
    "half_cheetah": Protocol((2000,), 25, 5),
    "lqr": Protocol((), 10, 0),  # scored exactly, from the gain
}


def run(name: str, agent: str, seed: int, episodes: int | None, stop: float) -> dict[str, Any]:
    protocol, started = PROTOCOLS[name], time.process_time()
    settings = compose([f"task={name}", *f"agent={agent}".split(","), f"seed={seed}"])
    schedule = Schedule(episodes or settings["episodes"], eval_episodes=0)
    waiting = [threshold for threshold in protocol.thresholds if threshold <= stop]
    record: dict[str, Any] = {"budget": schedule.episodes, "curve": [], "reached": {}}
    with (
        process_settings(settings),
        open_environment(settings["task"]) as env,
        tempfile.TemporaryDirectory() as folder,
    ):
        task = build_task(describe(env, given(settings["task"])))
        learner, tested, score = build_agent(settings, task), None, 0.0
        with open_run(Journal.create(folder, settings), learner, task, seed) as loop:
            for metrics in loop.simulate(env, schedule):
                if (number := metrics["episode"]) % protocol.every:
                    continue
                controller, rng = learner.recommend(), stream(seed, number, "experiment")
                fresh = tested is None or (controller.parameters != tested).any()
                tested = controller.parameters
                if name == "lqr":
                    score = average_cost(controller(np.eye(3)).T) / OPTIMAL_COST - 1
                elif fresh:
                    score = evaluate(env, task, controller, 1, rng)["eval_return"]
                record["curve"].append([number, score])
                if fresh and waiting and score >= 0.95 * waiting[0]:
                    mean = evaluate(env, task, controller, protocol.tests, rng)["eval_return"]
                    while waiting and mean >= waiting[0]:
                        record["reached"][str(waiting.pop(0))] = number
                    if not waiting:
                        break
    return {**record, "cpu_seconds": time.process_time() - started}


def summarise(name: str, records: list[dict[str, Any]], stop: float) -> dict[str, str]:
    row = {"seeds": str(len(records)), "budget": str(max(r["budget"] for r in records))}
    for threshold in (t for t in PROTOCOLS[name].thresholds if t <= stop):
        counts = [record["reached"].get(str(threshold), np.inf) for record in records]
        row[f"median episodes to {threshold}"] = median_text(counts)
        row[f"each seed, to {threshold}"] = " ".join(f"{n:g}".replace("inf", "-") for n in counts)
    if name == "lqr":
        excess = np.array([[dict(r["curve"])[40], r["curve"][-1][1]] for r in records])
        row["stable after 40"] = f"{np.isfinite(excess[:, 0]).mean():.0%}"
        row["median excess cost after 40"] = f"{np.median(excess[:, 0]):.0%}"
        row["at the end"] = f"{np.median(excess[:, 1]):.0%}"
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=PROTOCOLS)
    parser.add_argument("--agents", nargs="+", default=["gibo", "gibo_paper", "ars", "cmaes"])
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--episodes", type=int)
    parser.add_argument("--stop", type=float, default=np.inf, help="ignore higher thresholds")
    parser.add_argument("--out", type=Path, default=Path("runs/gibo_rl"))
    args = parser.parse_args()
    folder = args.out / args.task
    for agent in args.agents:
        (folder / agent).mkdir(parents=True, exist_ok=True)
        for seed in range(args.first_seed, args.first_seed + args.seeds):
            if not (path := folder / agent / f"{seed}.json").exists():
                record = run(args.task, agent, seed, args.episodes, args.stop)
                path.write_text(json.dumps(record))
                print(agent, seed, record["reached"], f"{record['cpu_seconds']:.0f} s", flush=True)

    results: dict[str, list[dict[str, Any]]] = {}
    for path in sorted(folder.glob("*/*.json")):
        results.setdefault(path.parent.name, []).append(json.loads(path.read_text()))
    rows = [
        {"agent": agent, **summarise(args.task, runs, args.stop)} for agent, runs in results.items()
    ]
    write_table(rows, args.out / f"{args.task}.md")
    curves = {agent: [np.array(r["curve"]) for r in runs] for agent, runs in results.items()}
    label = "excess cost" if args.task == "lqr" else "test return"
    plot_curves(
        {args.task: curves},
        "episodes",
        label,
        args.out / f"{args.task}.png",
        log=args.task == "lqr",
    )


if __name__ == "__main__":
    main()
