"""GIBO beside MinUCB, pycma and BoTorch's LogEI on noisy costs; and restarts on Hartmann-6.

    pip install -e '.[peers]'
    python scripts/experiments/gibo_noisy.py zones12 cam18 steering28
    python scripts/experiments/gibo_noisy.py weights12 --methods gibo --batch 8
    python scripts/experiments/gibo_noisy.py hartmann --seeds 10

The noise is 3% of the cost. A gap is that of the method's own answer, without noise, as a share of
the start's. The peers are short and untuned. They search the unit cube, over the logarithms of
gains where GIBO does, and see the cost's logarithm. `gibo,rotation=0` changes a `gibo.Tunables`.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from botorch import fit_gpytorch_mll, manual_seed
from botorch.acquisition import AcquisitionFunction, LogExpectedImprovement
from botorch.models import SingleTaskGP
from botorch.optim import optimize_acqf
from botorch.test_functions import Hartmann
from curves import gibo_options, write_table
from gpytorch.mlls import ExactMarginalLogLikelihood
from noisy_problems import COSTS, Cost
from torch import Tensor

import gibo

NOISE = 0.03
SEARCH = {"options": {"maxiter": 25}, "retry_on_optimization_warning": False}
Score = Callable[[np.ndarray], float]  # on the unit cube, and higher is better


class Data:
    """A peer's trials, and BoTorch's default GP through them."""

    def __init__(self, score: Score, start: np.ndarray) -> None:
        self.score, self.X = score, torch.tensor(start)[None]
        self.Y, self.fitted = self.X.new_tensor([[score(start)]]), {}
        self.cube = torch.stack([0 * self.X[0], 0 * self.X[0] + 1])

    def add(self, X: Tensor) -> None:
        self.X = torch.cat([self.X, X.detach()])
        self.Y = torch.cat([self.Y, X.new_tensor([[self.score(x)] for x in X.detach().numpy()])])

    def model(self, *, refit: bool) -> SingleTaskGP:
        model = SingleTaskGP(self.X, self.Y)
        model.load_state_dict(model.state_dict() | self.fitted, keep_transforms=False)
        if refit:
            likelihood = ExactMarginalLogLikelihood(model.likelihood, model)
            fit_gpytorch_mll(likelihood, optimizer_kwargs={"options": {"maxiter": 30}})
            self.fitted = {name: value.detach() for name, value in model.named_parameters()}
        return model.eval()


class LowerBound(AcquisitionFunction):
    def forward(self, X: Tensor) -> Tensor:
        posterior = self.model.posterior(X)
        return (posterior.mean - posterior.variance.sqrt()).flatten()


def min_ucb(score: Score, start: np.ndarray, budget: int, seed: int) -> np.ndarray:
    """Fan et al. (2024): the iterate, d / 2 of GIBO's queries, then the best mean less one sd."""
    data, x = Data(score, start), torch.tensor(start)
    while left := budget - len(data.X):
        near = torch.stack([x - 0.1, x + 0.1]).clamp(0, 1)
        information = gibo.GradientInformation(data.model(refit=False), x)
        data.add(optimize_acqf(information, near, min(len(x) // 2, left), 1, 16, **SEARCH)[0])
        bound, begin = (
            LowerBound(data.model(refit=True)),
            {"batch_initial_conditions": x[None, None]},
        )
        x = optimize_acqf(bound, data.cube, 1, 1, **begin, **SEARCH)[0][0]
        if len(data.X) < budget:
            data.add(x[None])
    return x.numpy()


def log_ei(score: Score, start: np.ndarray, budget: int, seed: int) -> np.ndarray:
    """After five Sobol points, with a fit every fifth trial. It answers with its best mean."""
    data = Data(score, start)
    data.add(torch.quasirandom.SobolEngine(len(start), True, seed).draw(5, dtype=torch.float64))
    search = SEARCH | {"options": {"maxiter": 15, "sample_around_best": True}}
    while len(data.X) < budget:
        model = data.model(refit=len(data.X) % 5 == 1)
        acquisition = LogExpectedImprovement(model, model.posterior(data.X).mean.max().item())
        data.add(optimize_acqf(acquisition, data.cube, 1, 2, 64, **search)[0])
    return data.X[data.model(refit=True).posterior(data.X).mean.argmax()].numpy()


def pycma(score: Score, start: np.ndarray, budget: int, seed: int) -> np.ndarray:
    """It answers with its mean."""
    import cma

    options = {"bounds": [0, 1], "seed": seed + 1, "verbose": -9, "verb_log": 0}
    strategy = cma.CMAEvolutionStrategy(start, 0.05, options)
    for _ in range(budget // strategy.popsize):
        points = strategy.ask()
        strategy.tell(points, [-score(point) for point in points])
    return strategy.result.xfavorite


PEERS = {"MinUCB": min_ucb, "pycma": pycma, "LogEI": log_ei}


def answer(method: str, cost: Cost, budget: int, batch: int, seed: int) -> np.ndarray:
    rng = np.random.default_rng(seed)

    def measured(x: np.ndarray) -> float:
        return cost(x) * (1 + NOISE * rng.standard_normal())

    if method in PEERS:
        with manual_seed(seed), warnings.catch_warnings(action="ignore"):
            start = cost.inward(cost.x0)
            found = PEERS[method](lambda z: -np.log(measured(cost.outward(z))), start, budget, seed)
        return cost.outward(found)
    optimizer = gibo.GIBO(cost.x0, cost.bounds, seed, minimize=True, **gibo_options(method))
    for _ in range(budget // batch):
        points = optimizer.ask(batch)
        optimizer.tell(points, [measured(x) for x in points])
    return optimizer.recommend()


def compare(name: str, seeds: range, args: argparse.Namespace) -> list[dict[str, str]]:
    make, budget = COSTS[name]
    costs, rows = [(cost, cost.best()) for cost in map(make, seeds)], []
    for method in args.methods:
        gaps, started = [], time.process_time()
        for seed, (cost, best) in zip(seeds, costs, strict=True):
            x = answer(method, cost, budget, args.batch, seed)
            gaps.append((cost(x) - best) / (cost(cost.x0) - best))
        spent = 1000 * (time.process_time() - started) / budget / len(seeds)
        rows.append(
            {
                "problem": name,
                "method": method,
                "median gap": f"{np.median(gaps):.3f}",
                "each": " ".join(f"{gap:.3f}" for gap in gaps),
                "CPU ms a sample": f"{spent:.0f}",
            }
        )
    return rows


def hartmann(seeds: range) -> None:
    """From random starts, without noise. The optimum is -3.322, and the second peak -3.203."""
    function, found = Hartmann(6), []
    for seed in seeds:
        x0 = torch.tensor(np.random.default_rng(seed).random(6))
        result = gibo.minimize(function.evaluate_true, x0, 200, (0, 1), seed, restarts=True)
        found.append(round(float(function.evaluate_true(result.x)), 3))
    print(f"{sum(value < -3.3 for value in found)} of {len(found)} below -3.3: {found}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="+", choices=[*COSTS, "hartmann"])
    parser.add_argument("--methods", nargs="+", default=["gibo", *PEERS])
    parser.add_argument("--batch", type=int, default=1, help="for gibo")
    parser.add_argument("--seeds", type=int, default=6)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--out", type=Path, default=Path("runs/gibo_noisy"))
    args = parser.parse_args()
    torch.set_num_threads(1)
    seeds = range(args.first_seed, args.first_seed + args.seeds)
    if "hartmann" in args.problems:
        hartmann(seeds)
    if rows := [
        row for name in args.problems if name in COSTS for row in compare(name, seeds, args)
    ]:
        args.out.mkdir(parents=True, exist_ok=True)
        write_table(rows, args.out / "gaps.md")


if __name__ == "__main__":
    main()
