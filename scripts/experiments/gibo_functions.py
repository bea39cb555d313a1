"""Regret against evaluations on test functions, for GIBO and its baselines.

    python scripts/experiments/gibo_functions.py fresh --methods gibo gibo_paper ars cmaes
    python scripts/experiments/gibo_functions.py paper --objectives gibo_objectives.npz
    python scripts/experiments/gibo_functions.py botorch --count 5

`paper` is the authors' functions, `fresh` is new draws of the same kind, and `botorch` is
BoTorch's test functions from random starts. Regret is that of the best recommendation so far,
without noise. `gibo,rotation=0` changes a field of `gibo.Tunables`, for ablations.
Finished runs in --out are reused.
"""

import argparse
import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from botorch import test_functions
from curves import gibo_options, median_text, plot_curves, write_table
from local_baselines import LES, TuRBO

from gibo import GIBO, Paper
from gibo.synthetic import NOISE_SD, SyntheticFunction, typical_lengthscale
from nuqups.agents.baselines.ars import ARS
from nuqups.agents.baselines.cmaes import CMAES
from nuqups.agents.baselines.log_ei import LogEI

BOTORCH = {"Hartmann": 6, "Levy": 10, "Ackley": 10, "Powell": 12, "Griewank": 20, "DixonPrice": 20}


@dataclass(frozen=True)
class Problem:
    """On the unit cube. Regret is 1 at `zero` and 0 at `top`."""

    f: Callable[[np.ndarray], float]
    x0: np.ndarray
    top: float
    zero: float = 0.0
    noise: float = NOISE_SD
    lengthscales: np.ndarray | None = None

    @property
    def typical(self) -> float:
        return typical_lengthscale(len(self.x0))


class Rescaled:
    """GIBO, seeing each input and the output in other units, from 1/1000 to 1000 times ours."""

    def __init__(
        self, p: Problem, seed: int, *, bounded: bool, each: bool, shift: float | None
    ) -> None:
        """Inputs are shifted by up to `shift` ranges; with None, so that the start is zero."""
        rng, d = np.random.default_rng([seed, 1]), len(p.x0)
        self.scale, self.gain = 10 ** rng.uniform(-3, 3, d if each else 1), 10 ** rng.uniform(-3, 3)
        offset, self.lift = rng.uniform(-1, 1, d), rng.uniform(-1e3, 1e3)
        self.shift = self.scale * (-p.x0 if shift is None else shift * offset)
        bounds = (self.shift, self.shift + self.scale) if bounded else None
        self.inner = GIBO(p.x0 * self.scale + self.shift, bounds, seed)

    def ask(self) -> np.ndarray:
        return (self.inner.ask() - self.shift) / self.scale

    def tell(self, x: np.ndarray, y: float) -> None:
        self.inner.tell(x * self.scale + self.shift, y * self.gain + self.lift)

    def recommend(self) -> np.ndarray:
        return (self.inner.recommend() - self.shift) / self.scale


def in_cube(kind: type[LogEI]) -> Callable[[Problem, int], LogEI]:
    def make(p: Problem, seed: int) -> LogEI:
        optimiser = kind(np.full_like(p.x0, 0.5), seed, radius=0.5)
        optimiser.start = torch.tensor(p.x0)
        return optimiser

    return make


METHODS: dict[str, Callable[[Problem, int], Any]] = {
    "gibo": lambda p, seed: GIBO(p.x0, (0, 1), seed),
    "gibo_flaky": lambda p, seed: GIBO(p.x0, (0, 1), seed),  # a fifth of its trials fail
    "gibo_rescaled": lambda p, seed: Rescaled(p, seed, bounded=True, each=True, shift=1000),
    "gibo_unbounded": lambda p, seed: Rescaled(p, seed, bounded=False, each=False, shift=0),
    "gibo_unbounded_mixed": lambda p, seed: Rescaled(p, seed, bounded=False, each=True, shift=0),
    "gibo_unbounded_shifted": lambda p, s: Rescaled(p, s, bounded=False, each=False, shift=1000),
    "gibo_unbounded_zero": lambda p, s: Rescaled(p, s, bounded=False, each=False, shift=None),
    "gibo_paper": lambda p, seed: GIBO(p.x0, None, seed, preset=Paper()),
    "gibo_paper_true": lambda p, s: GIBO(p.x0, None, s, preset=Paper(lengthscales=p.lengthscales)),
    "ars": lambda p, seed: ARS(p.x0, seed, perturbation=0.1 * p.typical),
    "cmaes": lambda p, seed: CMAES(p.x0, seed, sigma=0.15 * p.typical),
    "bo": in_cube(LogEI),
    "turbo": in_cube(TuRBO),
    "les": in_cube(LES),
}


def botorch_problem(name: str, seed: int) -> Problem:
    """Scaled so that the start is 0 and the optimum 3, about as on the paper's functions."""
    function = getattr(test_functions, name)(dim=BOTORCH[name])
    low, high = function.bounds.numpy()

    def cost(x: np.ndarray) -> float:
        return float(function.evaluate_true(torch.tensor((low + x * (high - low)).clip(low, high))))

    x0 = np.random.default_rng([seed, 2]).uniform(0.1, 0.9, len(low))
    first, scale = cost(x0), 3 / (cost(x0) - function.optimal_value)
    return Problem(lambda x: (first - cost(x)) * scale, x0, top=3.0)


def problem(args: argparse.Namespace, group: str, i: int) -> Problem:
    if args.suite == "botorch":
        return botorch_problem(group, args.first_seed + i)
    d = int(group.removeprefix("d="))
    if args.suite == "fresh":
        function = SyntheticFunction.draw(d, args.first_seed + i)
        top = function.local_maximum
    else:
        with np.load(args.objectives) as data:
            function = SyntheticFunction(data[f"x{d}"], data[f"ls{d}"], data[f"alpha{d}"][i])
            top = float(data[f"fstar{d}"][i])
    # A ratio to a summit near zero says nothing, so such a draw is measured from its start.
    zero = 0.0 if top > 1 else min(0.0, function(np.full(d, 0.5)))
    return Problem(function, np.full(d, 0.5), top, zero, lengthscales=function.lengthscales)


def run(method: str, p: Problem, seed: int, budget: int) -> dict[str, Any]:
    rng, regrets, spent = np.random.default_rng(seed), [], 0.0
    options = gibo_options(method)
    optimiser = GIBO(p.x0, (0, 1), seed, **options) if options else METHODS[method](p, seed)
    for _ in range(budget):
        started = time.process_time()
        x = optimiser.ask()
        y = p.f(x) + p.noise * rng.standard_normal()
        optimiser.tell(x, np.nan if method == "gibo_flaky" and rng.random() < 0.2 else y)
        best = optimiser.recommend()
        spent += time.process_time() - started
        regrets.append(round((p.top - p.f(best)) / (p.top - p.zero), 5))
    return {"regrets": regrets, "ms": 1000 * spent / budget}


def summarise(runs: list[dict[str, Any]]) -> dict[str, str]:
    regrets = np.array([run["regrets"] for run in runs])
    best = np.minimum.accumulate(regrets, 1)
    counts = np.where(best[:, -1] <= 0.1, (best > 0.1).sum(1) + 1, np.inf)
    return {
        "runs x evaluations": f"{len(runs)} x {regrets.shape[1]}",
        "median evaluations to 0.1": median_text(counts),
        "never": str(np.isinf(counts).sum()),
        "mean final regret": f"{best[:, -1].mean():.3f}",
        "of the last recommendation": f"{regrets[:, -1].mean():.3f}",
        "CPU ms a sample": f"{np.mean([run['ms'] for run in runs]):.1f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=["paper", "fresh", "botorch"])
    parser.add_argument("--objectives", type=Path, help="the authors' functions, for `paper`")
    parser.add_argument("--methods", nargs="*", default=["gibo", "gibo_paper", "ars", "cmaes"])
    parser.add_argument("--dimensions", nargs="+", type=int, default=[8, 16, 36])
    parser.add_argument("--count", type=int, default=40)
    parser.add_argument("--budget", type=int, default=300)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--out", type=Path, default=Path("runs/gibo_functions"))
    args = parser.parse_args()
    if args.suite == "paper" and args.objectives is None:
        parser.error("the suite `paper` needs --objectives")
    torch.set_num_threads(1)
    groups = list(BOTORCH) if args.suite == "botorch" else [f"d={d}" for d in args.dimensions]
    rows, panels = [], {}
    for group in groups:
        folder = args.out / args.suite / group
        for i in range(args.count):
            paths = {m: folder / m / f"{args.first_seed + i}.json" for m in args.methods}
            missing = {method: path for method, path in paths.items() if not path.exists()}
            drawn = problem(args, group, i) if missing else None
            for method, path in missing.items():
                record = run(method, drawn, args.first_seed + i, args.budget)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(json.dumps(record))
        panels[group] = {}
        for method in args.methods:
            runs = [json.loads(path.read_text()) for path in (folder / method).glob("*.json")]
            rows.append({"functions": group, "method": method, **summarise(runs)})
            panels[group][method] = [
                np.array(list(enumerate(np.minimum.accumulate(r["regrets"]), 1))) for r in runs
            ]
    write_table(rows, args.out / f"{args.suite}.md")
    plot_curves(panels, "evaluations", "regret", args.out / f"{args.suite}.png", log=True)


if __name__ == "__main__":
    main()
