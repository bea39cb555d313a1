"""GIBO beside COBYQA, Py-BOBYQA and lq-CMA-ES, and GIBO under an overshoot limit.

    pip install -e '.[peers]'
    python scripts/experiments/gibo_peers.py bbob --noise 0.01
    python scripts/experiments/gibo_peers.py pid
    python scripts/experiments/gibo_peers.py limited --methods gibo

Each run has 20 evaluations for each parameter, or 40 in all under the limit. Its gap is that of the
method's own answer, without noise, as a share of the start's gap and no less than 1e-12. Noise is
Gaussian: on BBOB a share of the start's gap, and on the loops a share of the cost. The peers have
their defaults, but never stop early, and get the loops' gains as logarithms.
`gibo,rotation=0` changes a field of `gibo.Tunables`, for ablations.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from curves import gibo_options, median_text, write_table
from scipy.optimize import Bounds, minimize
from tuning_problems import HELD_OUT, LOOP_SETS, LOOPS, TUNED_ON, Problem, bbob, pid

import gibo

LEAST_GAP = 1e-12
Cost = Callable[[np.ndarray], float]


class Spent(Exception):
    """The budget is used up."""


class Rig:
    """Adds noise, and keeps every trial."""

    def __init__(self, problem: Problem, args: argparse.Namespace, seed: int) -> None:
        self.problem, self.noise, self.rng = problem, args.noise, np.random.default_rng(seed)
        self.limited, self.loop = args.suite == "limited", args.suite != "bbob"
        self.budget = 40 if self.limited else 20 * len(problem.x0)
        self.first_gap = problem.f(problem.x0)[0] - problem.best
        self.trials: list[tuple[np.ndarray, float, float, float]] = []  # x, seen, cost, excess

    def __call__(self, x: np.ndarray) -> Any:
        if len(self.trials) == self.budget:
            raise Spent
        cost, excess = self.problem.f(x)
        errors = self.noise * self.rng.standard_normal(2)
        seen = cost + errors[0] * (cost if self.loop else self.first_gap)
        self.trials.append((x.copy(), seen, cost, excess))
        return (seen, {"overshoot": excess + 0.1 * errors[1]}) if self.limited else seen


def cobyqa(cost: Cost, x0: np.ndarray, box: Bounds, rig: Rig, seed: int) -> None:
    minimize(cost, x0, method="COBYQA", bounds=box, options={"final_tr_radius": 1e-12})


def bobyqa(cost: Cost, x0: np.ndarray, box: Bounds, rig: Rig, seed: int) -> None:
    import pybobyqa

    # With noise it would take (d + 1)(d + 2) / 2 first points, which leaves few for the search.
    pybobyqa.solve(
        cost, x0, bounds=(box.lb, box.ub), rhobeg=1, rhoend=1e-12, objfun_has_noise=rig.noise > 0
    )


def lq_cma(cost: Cost, x0: np.ndarray, box: Bounds, rig: Rig, seed: int) -> None:
    import cma

    options = {"bounds": [box.lb, box.ub], "seed": seed + 1, "verbose": -9, "verb_log": 0}
    cma.fmin_lq_surr2(cost, x0, 0.2 * (box.ub - box.lb)[0], options)


PEERS = {"COBYQA": cobyqa, "Py-BOBYQA": bobyqa, "lq-CMA-ES": lq_cma}


def answer(method: str, rig: Rig, seed: int) -> np.ndarray:
    x0, box = rig.problem.x0, rig.problem.bounds
    if method not in PEERS:
        return gibo.minimize(rig, x0, rig.budget, box, seed, **gibo_options(method)).x
    inward, outward = (np.log10, lambda z: 10**z) if rig.loop else (np.array, np.array)
    with suppress(Spent), warnings.catch_warnings(action="ignore"):
        inner = Bounds(inward(box.lb), inward(box.ub))
        PEERS[method](lambda z: rig(outward(z)), inward(x0), inner, rig, seed)
    return min(rig.trials, key=lambda trial: trial[1])[0]


def run(method: str, problem: Problem, args: argparse.Namespace, seed: int) -> dict[str, float]:
    rig, started = Rig(problem, args, seed), time.process_time()
    x = answer(method, rig, seed)
    costs, excesses = np.array([trial[2:] for trial in rig.trials]).T
    hits = np.flatnonzero(costs - problem.best <= 1e-3 * rig.first_gap)
    cost, excess = problem.f(x)
    return {
        "gap": max(problem.gap(x), LEAST_GAP),
        "first hit": hits[0] + 1 if len(hits) else np.inf,
        "above best": cost / problem.best - 1,
        "beaten": cost > costs.min(),
        "allowed": excess <= 0,
        "beyond": np.mean(excesses > 0),
        "ms": 1000 * (time.process_time() - started) / len(costs),
    }


def summarise(runs: list[dict[str, float]], args: argparse.Namespace) -> dict[str, str]:
    found = {key: np.array([run[key] for run in runs]) for key in runs[0]}
    if args.suite == "limited":
        return {
            "runs": str(len(runs)),
            "median cost above best": f"{np.median(found['above best']):.0%}",
            "geometric mean": f"{np.expm1(np.log1p(found['above best']).mean()):.0%}",
            "within 40%": f"{np.mean(found['above best'] <= 0.4):.0%}",
            "within 10%": f"{np.mean(found['above best'] <= 0.1):.0%}",
            "allowed": f"{found['allowed'].mean():.0%}",
            "trials beyond": f"{found['beyond'].mean():.0%}",
            "most in a run": f"{found['beyond'].max():.0%}",
        }
    return {
        "runs": str(len(runs)),
        "mean log10 gap": f"{np.log10(found['gap']).mean():.2f}",
        "99%": f"{np.mean(found['gap'] <= 1e-2):.0%}",
        "99.9%": f"{np.mean(found['gap'] <= 1e-3):.0%}",
        "median evaluations to 99.9%": "" if args.noise else median_text(found["first hit"]),
        "answers worse than a trial": "" if args.noise else str(found["beaten"].sum()),
        "CPU ms a sample": f"{found['ms'].mean():.1f}",
    }


def groups(args: argparse.Namespace) -> dict[str, list[tuple[Problem, int]]]:
    seeds = range(args.first_seed, args.first_seed + args.seeds)
    if args.suite == "bbob":
        sets = {"tuned": TUNED_ON, "held_out": HELD_OUT}
        return {
            f"{name}, d={d}": [(bbob(k, d, seed), seed) for k in sets[name] for seed in seeds]
            for name in args.functions
            for d in args.dimensions
        }
    limited = args.suite == "limited"
    return {name: [(pid(name, s, limited=limited), s) for s in seeds] for name in args.loops}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=["bbob", "pid", "limited"])
    parser.add_argument("--methods", nargs="+", default=["gibo", *PEERS])
    parser.add_argument("--functions", nargs="+", default=["tuned", "held_out"])
    parser.add_argument("--dimensions", nargs="+", type=int, default=[2, 5, 10])
    parser.add_argument("--loops", nargs="+", default=list(LOOPS))
    parser.add_argument("--noise", type=float, default=0.0)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--out", type=Path, default=Path("runs/gibo_peers"))
    args = parser.parse_args()
    torch.set_num_threads(1)
    problems, rows = groups(args), []
    for method in args.methods:
        runs = {
            name: [run(method, problem, args, seed) for problem, seed in cases]
            for name, cases in problems.items()
        }
        everything = [result for results in runs.values() for result in results]
        for name, loops in LOOP_SETS.items():
            if set(loops) <= set(runs):
                runs[name] = [result for loop in loops for result in runs[loop]]
        runs["all"] = everything
        rows += [{"method": method, "on": name, **summarise(r, args)} for name, r in runs.items()]
    args.out.mkdir(parents=True, exist_ok=True)
    write_table(rows, args.out / f"{args.suite}.md")


if __name__ == "__main__":
    main()
