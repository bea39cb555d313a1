"""The lattice against a great many particles, on the models that real runs learn.

python scripts/benchmarks/accuracy.py gradient             # mountain car: five policies, and cost
python scripts/benchmarks/accuracy.py return cart_pole --after 1 2 4   # the policies found
python scripts/benchmarks/accuracy.py noise cart_pole --after 1 3      # at an equal budget
"""

import argparse
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from timing import cpu_seconds
from torch import Tensor

import nuqups
from nuqups.agents.model_based import ModelBasedAgent
from nuqups.closed_loop import ClosedLoop
from nuqups.propagation.base import Objective
from nuqups.propagation.particles import ParticleObjective, Particles
from nuqups.propagation.quadrature.lattice import Lattice
from nuqups.runs.build import build_learner
from nuqups.runs.journal import Journal
from nuqups.runs.loop import open_run
from nuqups.search.ascent import value_and_gradient

BATCH = 4096
# Sine-squashed (position, velocity, bias) gains, away from any optimum: there the gradient is 0.
POLICIES = [(2.2, 0.8, 1.2), (3.0, 1.1, 0.6), (2.0, 1.2, 1.5), (4.5, 1.6, -0.2), (2.6, 0.6, 1.3)]


def learned(
    task: str, seed: int, after: Sequence[int], *overrides: str
) -> Iterator[tuple[ClosedLoop, Tensor, dict]]:
    """The model, the recommendation and the metrics after each of these episodes."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "run"
        nuqups.train(
            *overrides,
            task=task,
            seed=seed,
            episodes=1,
            eval_episodes=0,
            run_dir=folder,
            quiet=True,
        )
        for episodes in after:
            metrics = nuqups.resume(folder, episodes=episodes, quiet=True).metrics[-1]
            with Journal(folder).writing() as journal:
                problem, agent = build_learner(journal.config)
                with open_run(journal, agent, problem, seed):
                    assert isinstance(agent, ModelBasedAgent) and agent.dynamics is not None
            yield ClosedLoop(problem, agent.dynamics, agent.policy), agent.parameters, metrics


def compare_returns(task: str, seeds: range, after: Sequence[int], particles: int) -> None:
    for seed in seeds:
        for loop, parameters, metrics in learned(task, seed, after):
            batches = range(-(-particles // BATCH))
            with torch.no_grad():
                values = [ParticleObjective(loop, BATCH, k)(parameters) for k in batches]
            truth, ours = torch.stack(values).mean().item(), metrics["predicted_return"]
            print(
                f"{task} seed {seed} after {metrics['episode']}: particles {truth:.3f}, "
                f"lattice {ours:.3f} ({ours / truth - 1:+.2%}), {metrics['nodes']} nodes",
                flush=True,
            )


def compare_gradients(seed: int, particles: int) -> None:
    [(loop, _, _)] = learned("mountain_car", seed, [5], "policy=linear")
    for gains in POLICIES:
        parameters = loop.policy.pack(torch.tensor(gains, dtype=torch.float64))

        def measure(objective: Objective, at: Tensor = parameters) -> tuple[Tensor, Tensor]:
            return value_and_gradient(objective, at, loop.policy.size)

        batches = [
            measure(ParticleObjective(loop, BATCH, k)) for k in range(-(-particles // BATCH))
        ]
        values, gradients = map(torch.stack, zip(*batches, strict=True))
        truth, slope = values.mean(), gradients.mean(0)
        scatter = (gradients - slope).square().sum(-1).mean().sqrt() / slope.norm()

        started = time.process_time()
        lattice = Lattice().objective(loop, parameters, seed)
        setup = time.process_time() - started
        value, gradient = measure(lattice)
        error = (gradient - slope).norm() / slope.norm()
        ours = cpu_seconds(lambda objective=lattice: measure(objective))
        sampled = ParticleObjective(loop, BATCH, 0)
        batch = cpu_seconds(lambda objective=sampled: measure(objective))
        # Independent batches average as 1 / sqrt(count).
        needed = {goal: batch * (scatter / goal) ** 2 / ours for goal in (error, 0.05)}
        print(
            f"seed {seed} {gains}: return {truth:.3f} ({value / truth - 1:+.2%}), gradient "
            f"{error:.1%} (reference {scatter / len(batches) ** 0.5:.1%}); {1e3 * ours:.0f} ms "
            f"after {1e3 * setup:.0f} ms of set-up; particles take {needed[error]:.0f} times that "
            f"for this error, {needed[0.05]:.0f} times for 5%",
            flush=True,
        )


def compare_noise(task: str, seed: int, after: Sequence[int], repeats: int = 8) -> None:
    """Above two dimensions both methods are random: how much do repeats differ, at what cost?"""
    for loop, parameters, metrics in learned(task, seed, after):
        for method in (Lattice(512), Particles(512)):
            started = time.process_time()
            objectives = [method.objective(loop, parameters, k) for k in range(repeats)]
            results = [value_and_gradient(o, parameters, loop.policy.size) for o in objectives]
            seconds = (time.process_time() - started) / repeats
            values, gradients = map(torch.stack, zip(*results, strict=True))
            directions = torch.nn.functional.normalize(gradients)
            cosine = ((directions @ directions.T).sum() - repeats) / (repeats * (repeats - 1))
            print(
                f"{task} after {metrics['episode']}, {method}: return sd "
                f"{values.std() / values.mean():.3%}, cosine {cosine:.2f}, {seconds:.2f} s",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["gradient", "return", "noise"])
    parser.add_argument("task", nargs="?", default="mountain_car")
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--after", type=int, nargs="+", default=[1, 2, 5])
    parser.add_argument("--particles", type=int)
    options = parser.parse_args()
    torch.set_num_threads(1)
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    if options.what == "return":
        compare_returns(options.task, seeds, options.after, options.particles or 100_000)
        return
    for seed in seeds:
        if options.what == "noise":
            compare_noise(options.task, seed, options.after)
        else:
            compare_gradients(seed, options.particles or 200_000)


if __name__ == "__main__":
    main()
