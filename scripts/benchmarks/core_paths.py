"""The numerical paths. Each takes a size factor and gives a `Row`."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import gymnasium
import numpy as np
import torch

from nuqups.agents.base import Agent, Trial
from nuqups.closed_loop import ClosedLoop
from nuqups.config.compose import compose
from nuqups.models.fit import fit_dynamics
from nuqups.models.transitions import MAX_CENTRES, Transitions
from nuqups.policies.controller import Controller
from nuqups.problem.episode import Episode
from nuqups.problem.task import Task
from nuqups.propagation.quadrature.fixed import FixedNodes
from nuqups.propagation.quadrature.grid import Grid
from nuqups.runs.build import build_learner
from nuqups.runs.environment import describe, open_environment
from nuqups.runs.rollout import rollout
from nuqups.runs.settings import given
from scripts.benchmarks import plain
from scripts.benchmarks.gibo_speed import sample_ms
from scripts.benchmarks.timing import cpu_seconds

SEED = 1000


@dataclass(frozen=True)
class Row:
    size: str
    ours: float  # CPU seconds
    baseline: float | None = None  # only where another program does the same job on the same input
    against: str = ""


def learner(*overrides: str) -> tuple[Task, Agent, dict]:
    settings = compose([*overrides, f"seed={SEED}"])
    with open_environment(settings["task"]) as env:
        settings["task"] = describe(env, given(settings["task"]))
    return *build_learner(settings), settings


def random_episodes(name: str, rows: int) -> list[Episode]:
    task, agent, settings = learner(f"task={name}")
    rng, space = np.random.default_rng(SEED), task.space
    with open_environment(settings["task"]) as env:
        return [
            rollout(
                env,
                task,
                Trial(agent.recommend(), rng.uniform(space.low, space.high, (task.horizon, 1))),
                seed,
            )
            for seed in range(SEED, SEED + max(1, round(rows / task.horizon)))
        ]


def transitions(task: Task, episodes: list[Episode]) -> Transitions:
    pairs = [(torch.tensor(e.observations), torch.tensor(e.actions)) for e in episodes]
    return Transitions.of(task.space, pairs)


@cache
def learned(name: str) -> tuple[ClosedLoop, torch.Tensor, plain.SingleTaskGP]:
    """A model from 120 random steps, the policy found on it, and the baseline's model."""
    policy = "policy=linear" if name == "mountain_car" else "policy.units=20"
    task, agent, _ = learner(
        f"task={name}", "agent=particles", "agent.effort=0.3", "model=gp", policy
    )
    episodes = random_episodes(name, 120)
    for episode in episodes:
        agent.observe(None, episode)
    agent.learn()
    loop = ClosedLoop(task, agent.dynamics, agent.policy, len(episodes))
    return loop, agent.parameters, plain.fit_dynamics(transitions(task, episodes))


def gp_fit(factor: float) -> Row:
    task = learner("task=cart_pole")[0]
    data = transitions(task, random_episodes("cart_pole", round(120 * factor)))
    row = Row(f"{len(data)} rows", cpu_seconds(partial(fit_dynamics, task, data)))
    if len(data) > MAX_CENTRES:  # then ours fits its hyperparameters to some of them only
        return row
    return Row(
        row.size, row.ours, cpu_seconds(partial(plain.fit_dynamics, data)), "fit_gpytorch_mll"
    )


def _timed(
    function: Callable[[torch.Tensor], torch.Tensor], at: torch.Tensor, gradient: bool
) -> float:
    if gradient:
        return cpu_seconds(lambda: function(at.clone().requires_grad_()).backward())
    with torch.no_grad():
        return cpu_seconds(lambda: function(at))


def propagator(name: str, choice: str, knob: str, usual: int, gradient: bool, factor: float) -> Row:
    (loop, parameters, model), setting = learned(name), f"{knob}={max(1, round(usual * factor))}"
    objective = learner(f"task={name}", choice, setting)[1].propagator.objective(
        loop, parameters, SEED
    )
    if isinstance(objective, FixedNodes):  # finer cells put more nodes under each Gaussian
        setting += f", {objective.phi.values.numel() / 1e6:.3g}M entries"
    ours = _timed(objective, parameters, gradient)
    if choice != "agent=particles":  # the others differ from particles in accuracy
        return Row(setting, ours)
    theirs = partial(plain.sampled_return, model, loop, count=round(usual * factor))
    return Row(setting, ours, _timed(theirs, parameters, gradient), "as many through GPyTorch")


def policy_search(factor: float) -> Row:
    loop = learned("mountain_car")[0]
    agent = learner("task=mountain_car", f"agent.effort={factor}")[1]
    seen = transitions(loop.task, random_episodes("mountain_car", 120)).states
    given = loop, agent.parameters[: loop.policy.length], seen, agent.propagator
    ours = cpu_seconds(lambda: agent.search.improve(*given, np.random.default_rng(SEED)))
    return Row(f"effort {factor:g}", ours)


def gibo_sample(factor: float) -> Row:
    d = round(36 * factor)
    ours = sample_ms(d, 200, None, SEED) / 1000
    return Row(f"d = {d}", ours)


def rollouts(factor: float) -> Row:
    """The two alternate, so that a busy machine slows both alike."""
    steps, rng = round(1000 * factor), np.random.default_rng(SEED)
    task, agent, _ = learner("task=swimmer", "agent=ars", f"task.horizon={steps}")
    weights, policy = rng.normal(size=(8, 2)), agent.recommend().policy
    trial = Trial(Controller(policy, policy.pack(weights.ravel())))
    env, times = gymnasium.make("Swimmer-v5", max_episode_steps=steps), []
    for _ in range(15):
        started = time.process_time()
        rollout(env, task, trial, SEED)
        middle, observation = time.process_time(), env.reset(seed=SEED)[0]
        record = []
        for _ in range(steps):
            observation, reward, *_ = env.step(action := np.clip(observation @ weights, -1, 1))
            record.append((*observation, *action, reward))
        np.array(record)
        times.append((middle - started, time.process_time() - middle))
    return Row(f"{steps} steps", *np.median(times, 0), "a bare Gymnasium loop")


PROPAGATORS = {
    "lattice, 2 states": ("mountain_car", "rule=lattice", "rule.nodes", 10_000),
    "lattice, 4 states": ("cart_pole", "rule=lattice", "rule.nodes", 512),
    "gauss": ("mountain_car", "rule=gauss", "rule.cells", 400),
    "stroud": ("mountain_car", "rule=stroud", "rule.cells", 2500),
    "particles": ("cart_pole", "agent=particles", "agent.count", 400),
    "moments": ("mountain_car", "agent=pilco", "agent.starts", 4),
}
PATHS: dict[str, Callable[[float], Row]] = {
    "GP fit": gp_fit,
    **{
        f"{name}: {'gradient' if gradient else 'value'}": partial(propagator, *setup, gradient)
        for name, setup in PROPAGATORS.items()
        for gradient in (False, True)
    },
    "policy search": policy_search,
    "GIBO sample": gibo_sample,
    "rollout": rollouts,
}


def inner_loops() -> str:
    """The two loops that most time goes into, as rates to hold against the machine's."""
    loop, parameters, _ = learned("mountain_car")
    outputs, centres, rank = loop.dynamics.gp.root.shape
    states = loop.start.quantile(torch.rand(20_000, loop.size, dtype=torch.float64))
    predicting = cpu_seconds(partial(loop.dynamics, states, states[:, :1]))
    flops = 2 * len(states) * outputs * centres * rank
    grid = Grid(loop, parameters, 100_000, SEED)
    grid.solve(parameters)
    phi = grid.phi
    product = cpu_seconds(phi.push) / loop.task.steps
    return (
        f"GP prediction: {flops / predicting / 1e9:.0f} GFLOP/s "
        f"in its variance's product alone. A product with Φ: "
        f"{(phi.targets.nbytes + phi.values.nbytes) / product / 1e9:.0f} GB/s."
    )
