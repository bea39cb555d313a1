"""The figures of docs/lattice.md.

python -m scripts.experiments.lattice wide cart_pole_anywhere --seeds 10
"""

import argparse
import math
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor

import nuqups
from nuqups.propagation.particles import ParticleObjective
from nuqups.propagation.quadrature.composed import gauss, stroud
from nuqups.propagation.scenarios import margin
from nuqups_envs.cart_pole import CartPole
from scripts.experiments.lattice_plants import plant

TESTS = 100
BATCH, REPEATS = 2048, 24  # particles at a time, and estimates of one chance


def train(seed: int, **settings: Any) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        return nuqups.train(run_dir=folder, quiet=True, seed=seed, **settings)


def wide(options: argparse.Namespace, seed: int) -> None:
    """Success, return and CPU seconds so far, after each episode."""
    schedule = {"episodes": options.episodes, "eval_episodes": TESTS, "eval_every": 1}
    result = train(seed, agent=options.agent, **schedule, **plant(options.task))
    form = "{eval_success:.0%} {eval_return:.1f} {cpu_seconds:.1f} s"
    print(seed, result.policy.policy.kind, *(form.format(**x) for x in result.metrics), sep=" | ")


def knock(options: argparse.Namespace, seed: int) -> None:
    """With and without tables: recoveries of the cart-pole in 5 s, and the last episode's CPU s."""
    env, found, reach = CartPole(), [], np.array([0.5, 1.5, math.pi, 6])
    for table in (False, True):
        settings = {"rule": nuqups.Lattice(table=table), "eval_episodes": 0}
        result, held = train(seed, episodes=options.episodes, **settings, **plant("cart_pole")), 0
        for start in np.random.default_rng(seed).uniform(-reach, reach, (TESTS, 4)):
            seen = env.reset(seed=seed, options={"state": start})[0]
            for _ in range(100):
                seen, *_, info = env.step(result.policy(seen))
            held += info["is_success"]
        seconds = result.metrics[-1]["cpu_seconds"] - result.metrics[-2]["cpu_seconds"]
        found.append(f"{result.policy.policy.kind} {held / TESTS:.0%} {seconds:.1f} s")
    print(seed, *found, sep=" | ")


def timed(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    began = time.process_time()
    return function(*arguments), time.process_time() - began


def spy(method: str) -> Any:
    """Records the calls of a method of the default rule."""
    own = getattr(nuqups.Lattice, method)
    return patch.object(nuqups.Lattice, method, autospec=True, side_effect=own)


def last_model(
    options: argparse.Namespace, seed: int, tests: int
) -> tuple[nuqups.ClosedLoop, Tensor, Any]:
    """A default run's last model, its recommendation, and its last metrics."""
    count = options.episodes
    schedule = {"episodes": count, "eval_episodes": tests, "eval_every": count}
    with spy("objective") as asked:
        metrics = train(seed, **schedule, **plant(options.task)).metrics[-1]
    return *asked.call_args.args[1:3], metrics


def rules(options: argparse.Namespace, seed: int) -> None:
    """Each rule's return on the last model, and the real one."""
    loop, parameters, metrics = last_model(options, seed, TESTS)
    found = [f"real {metrics['eval_return']:.2f}"]
    for name, rule in {"lattice": nuqups.Lattice(), "gauss": gauss(), "stroud": stroud()}.items():
        found.append(f"{name} {rule.objective(loop, parameters, seed)(parameters):.2f}")
    print(seed, *found, sep=" | ")


@torch.no_grad()
def furthest(loop: nuqups.ClosedLoop, parameters: Tensor, count: int) -> tuple[Tensor, float]:
    """Each particle's largest excursion, as a share of the limits, and the CPU s for one."""
    began, found = time.process_time(), []
    for seed in range(math.ceil(count / BATCH)):
        states = ParticleObjective(loop, BATCH, seed).paths(parameters).states[1:]
        found.append(1 - margin(loop, states).amin(0))
    return torch.cat(found), (time.process_time() - began) / (BATCH * len(found))


def limited(options: argparse.Namespace, seed: int) -> Iterator[tuple[Any, ...]]:
    """The task's own limits; without any, some on one state that few particles pass.

    Gives the loop, the parameters, the particles' chance of failure and their CPU s for one.
    """
    loop, parameters, _ = last_model(options, seed, 0)
    if loop.task.limits:
        shares, each = furthest(loop, parameters, options.particles)
        yield loop, parameters, (shares > 1).double().mean().item(), each
        return
    name = options.state or loop.task.space.states[0]
    home = loop.start.mean[loop.task.space.index(name)]

    def within(reach: float) -> nuqups.ClosedLoop:
        return replace(loop, task=replace(loop.task, limits={name: (home - reach, home + reach)}))

    reaches, each = furthest(within(1e6), parameters, options.particles)
    for chance in (1e-3, 1e-5):
        if chance * len(reaches) >= 10:
            yield within(1e6 * reaches.quantile(1 - chance).item()), parameters, chance, each


def failure(options: argparse.Namespace, seed: int) -> None:
    """The mean and spread of many estimates, and what particles would need for that spread."""
    for loop, parameters, sampled, each in limited(options, seed):
        began = time.process_time()
        found = np.array([nuqups.failure_chance(loop, parameters, seed=s) for s in range(REPEATS)])
        seconds, error = (time.process_time() - began) / REPEATS, found.std(ddof=1) / found.mean()
        particles = each / found.mean() / error**2  # by the binomial's variance
        rough = f"or {each / found.mean() / 0.3**2:.1f} s for 30%"
        ours = f"{found.mean():.2e} ± {error:.0%} in {seconds:.2f} s"
        print(seed, ours, f"particles {sampled:.2e}, and {particles:.1f} s, {rough}", sep=" | ")


def main() -> None:
    studies = {study.__name__: study for study in (wide, knock, rules, failure)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("task")
    parser.add_argument("--agent", default="nuqups")
    parser.add_argument("--episodes", type=int, default=2)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--particles", type=int, default=100_000)
    parser.add_argument("--state", help="to limit; by default the first")
    parser.add_argument("--first-seed", type=int, default=1000)
    options = parser.parse_args()
    torch.set_num_threads(1)
    for seed in range(options.first_seed, options.first_seed + options.seeds):
        studies[options.study](options, seed)


if __name__ == "__main__":
    main()
