"""The figures of docs/lattice.md.

python -m scripts.experiments.lattice wide cart_pole --episodes 2 --seeds 10
"""

import argparse
import math
import tempfile
import time
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np
import torch
from torch import Tensor

import nuqups
from nuqups.propagation.particles import ParticleObjective
from nuqups.propagation.quadrature.composed import gauss, stroud
from nuqups.search.ascent import value_and_gradient
from nuqups_envs.cart_pole import CartPole
from nuqups_envs.pendubot import Pendubot

FIRST_SEED, TESTS = 1000, 100
PENDUBOT_REACH = np.array([math.pi, 2, math.pi, 2])


class PendubotAnywhere(Pendubot):
    def draw_start(self) -> np.ndarray:
        return self.np_random.uniform(-PENDUBOT_REACH, PENDUBOT_REACH)


class Gantry(gymnasium.Env):
    """A long rod on a heavy, motor-driven carriage with end stops: in mm and volts, at 15 Hz."""

    units, reach = np.array([1000, 1000, 1, 1]), np.array([400, 800, math.pi, 2.5])
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (4,), np.float64)
    action_space = gymnasium.spaces.Box(-24, 24, (1,), np.float64)

    def __init__(self) -> None:
        constants = {"cart_mass": 3.0, "rod_mass": 0.4, "length": 1.1, "friction": 6.0}
        self.inner = CartPole(1 / 15, 0.003, max_force=48, **constants)  # type: ignore[arg-type]

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        state = self.np_random.uniform(-self.reach, self.reach) / self.units
        return self.units * self.inner.reset(seed=seed, options={"state": state})[0], {}

    def step(self, action: Any) -> Any:
        seen, reward, _, _, info = self.inner.step(2 * action)
        return self.units * seen, reward, False, False, info


def wide_plant(name: str) -> dict[str, Any]:
    if name == "pendubot":
        box = {"low": (-PENDUBOT_REACH).tolist(), "high": PENDUBOT_REACH.tolist()}
        own = {"task.horizon": 200, "task.lookahead": 125, "task.start": box}
        task = {
            "observations": ["shoulder", "shoulder_dot", "elbow", "elbow_dot"],
            "actions": ["torque"],
            "angles": ["shoulder", "elbow"],
            "velocities": {"shoulder": "shoulder_dot", "elbow": "elbow_dot"},
            "target": {"shoulder": 0, "elbow": 0},
            "widths": {"shoulder": 1.5, "elbow": 1.5},
        }
        return {"task": task, "env": PendubotAnywhere(deadline=7.5), **own}
    if name == "gantry":
        task = {
            "observations": ["x", "v", "rod", "spin"],
            "actions": ["volts"],
            "angles": ["rod"],
            "velocities": {"x": "v", "rod": "spin"},
            "limits": {"x": [-1500, 1500]},
            "horizon": 105,
            "start": {"low": (-Gantry.reach).tolist(), "high": Gantry.reach.tolist()},
            "target": {"x": 0, "rod": 0},
            "widths": {"x": 700, "rod": 2.1},
        }
        return {"task": task, "env": Gantry()}
    return {"task": "cart_pole_anywhere" if name == "cart_pole" else name}


def train(seed: int, **settings: Any) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        return nuqups.train(run_dir=folder, quiet=True, seed=seed, **settings)


def wide(options: argparse.Namespace, seed: int) -> None:
    """Success, return and CPU seconds so far, after each episode."""
    schedule = {"episodes": options.episodes, "eval_episodes": TESTS, "eval_every": 1}
    result = train(seed, agent=options.agent, **schedule, **wide_plant(options.task))
    form = "{eval_success:.0%} {eval_return:.1f} {cpu_seconds:.1f} s"
    print(seed, result.policy.policy.kind, *(form.format(**x) for x in result.metrics), sep=" | ")


class Watched(nuqups.Propagator):
    """The default rule. It keeps what it was last asked about, and both ends of each climb."""

    takes_memory = table = True

    def __init__(self) -> None:
        self.climbs: list[tuple[nuqups.ClosedLoop, Tensor, Tensor]] = []

    def objective(self, loop: Any, around: Tensor, seed: int) -> Any:
        self.last = loop, around
        objective = nuqups.Lattice().objective(loop, around, seed)
        settle = objective.settle

        def watched(before: Tensor, after: Tensor) -> Tensor:
            self.climbs.append((loop, before, settle(before, after)))
            return self.climbs[-1][2]

        objective.settle = watched  # type: ignore[method-assign]
        return objective


def watched_run(options: argparse.Namespace, seed: int, tests: int) -> tuple[Watched, Any]:
    rule, count = Watched(), options.episodes
    schedule = {"episodes": count, "eval_episodes": tests, "eval_every": count}
    return rule, train(seed, task=options.task, rule=rule, **schedule).metrics[-1]


def climb(options: argparse.Namespace, seed: int) -> None:
    """The return on the model, by 2,048 fresh particles, before and after each last climb."""
    for loop, *ends in watched_run(options, seed, 0)[0].climbs:
        before, after = ParticleObjective(loop, 2048, seed)(torch.stack(ends)).tolist()
        print(f"{seed} | {before:.2f} -> {after:.2f}")


def rules(options: argparse.Namespace, seed: int) -> None:
    """Each rule's return, and the cosine between its gradients on two seeds."""
    watched, line = watched_run(options, seed, TESTS)
    (loop, parameters), found = watched.last, [f"real {line['eval_return']:.2f}"]
    for name, rule in {"lattice": nuqups.Lattice(), "gauss": gauss(), "stroud": stroud()}.items():
        objectives = (rule.objective(loop, parameters, own) for own in range(2))
        (value, one), (_, other) = (
            value_and_gradient(o, parameters, loop.policy.size) for o in objectives
        )
        found.append(f"{name} {value:.2f}, cosine {torch.cosine_similarity(one, other, dim=0):.2f}")
    print(seed, *found, sep=" | ")


def failure(options: argparse.Namespace, seed: int) -> None:
    """With a limit on the first state that 1 in 1,000 particles pass, and one further out."""
    loop, parameters = watched_run(options, seed, 0)[0].last
    began = time.process_time()
    paths = (ParticleObjective(loop, 2048, own).paths(parameters) for own in range(20))
    furthest = torch.cat([path.states[..., 0].abs().amax(0) for path in paths])
    each, rare = (time.process_time() - began) / len(furthest), furthest.quantile(0.999).item()
    for limit in rare, rare + 0.35 * (rare - furthest.median().item()):
        task = replace(loop.task, limits={loop.task.space.states[0]: (-limit, limit)})
        began = time.process_time()
        found = np.array(
            [nuqups.failure_chance(replace(loop, task=task), parameters, seed=s) for s in range(24)]
        )
        seconds, error = (
            (time.process_time() - began) / len(found),
            found.std(ddof=1) / found.mean(),
        )
        particles = each / found.mean() / error**2  # by the binomial's variance
        print(f"{found.mean():.1e} ± {error:.0%} in {seconds:.2f} s | particles {particles:.1f} s")


def main() -> None:
    studies = {study.__name__: study for study in (wide, climb, rules, failure)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("task")
    parser.add_argument("--agent", default="nuqups")
    parser.add_argument("--episodes", type=int, default=2)
    parser.add_argument("--seeds", type=int, default=1)
    options = parser.parse_args()
    torch.set_num_threads(1)
    for seed in range(FIRST_SEED, FIRST_SEED + options.seeds):
        studies[options.study](options, seed)


if __name__ == "__main__":
    main()
