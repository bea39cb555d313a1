"""Error against time, for every rule and propagator."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from matplotlib.figure import Figure
from torch import Tensor

from nuqups.closed_loop import ClosedLoop
from nuqups.errors import require
from nuqups.problem.arrays import stream
from nuqups.problem.starts import UniformStart
from nuqups.problem.task import Task
from nuqups.propagation.base import Propagator
from nuqups.propagation.moments.matching import MomentMatching
from nuqups.propagation.particles import Particles
from nuqups.propagation.quadrature.composed import Composed
from nuqups.propagation.quadrature.lattice import Lattice
from nuqups.search.ascent import value_and_gradient
from nuqups.studies.base import MOMENTS, Learned, Numbers, Study

PERTURBATION = 0.1  # at the learned policy itself the gradient is near 0, and has no direction
GROUPS = 16  # of the reference's particles; their scatter gives its own error
ERRORS = ("return_error", "gradient_error")


def _errors(found: Tensor, reference: Tensor) -> dict[str, float]:
    """Root mean squares over the policies, relative, of rows that hold a return and a gradient."""
    pairs = zip(
        (found - reference).tensor_split([1], -1), reference.tensor_split([1], -1), strict=True
    )
    sizes = [(gap.norm() / whole.norm()).item() for gap, whole in pairs]
    return dict(zip(ERRORS, sizes, strict=True))


@dataclass(frozen=True)
class Accuracy(Study):
    nodes: list[int]  # budgets for each rule
    particles: list[int]
    starts: list[int]  # for moment matching
    reference: int  # particles
    policies: int

    name = "accuracy"
    planar = False
    counts = ("nodes", "particles", "starts", "reference", "policies")

    def __post_init__(self) -> None:
        super().__post_init__()
        for key in ("nodes", "particles", "starts"):
            require(isinstance(getattr(self, key), list), f"study.{key} must be a list")
        for name, rule in self.rules.items():
            require(isinstance(rule, Composed | Lattice), f"study.rules.{name} has no node budget")

    def methods(self, task: Task) -> Iterator[tuple[str, int, Propagator]]:
        for name, rule in self.rules.items():
            for nodes in self.nodes:
                if isinstance(rule, Composed):
                    cells = max(1, nodes // len(rule.sized(task)[0].weights))
                    yield name, nodes, replace(rule, cells=cells)
                else:
                    yield name, nodes, Lattice(nodes)
        yield from (("particles", count, Particles(count)) for count in self.particles)
        starts = self.starts if isinstance(task.start, UniformStart) else [1]
        yield from ((MOMENTS, count, MomentMatching(count)) for count in starts)

    def propagators(self, task: Task) -> list[Propagator]:
        reference = Particles(max(1, self.reference // GROUPS))
        return [reference, *(method for _, _, method in self.methods(task))]

    def run(self, learned: Learned) -> tuple[Figure, Numbers]:
        loop, size = learned.loop, learned.loop.policy.size
        policies = learned.parameters.repeat(self.policies, 1)
        noise = stream(learned.seed, 0, "accuracy").normal(0, PERTURBATION, (self.policies, size))
        policies[:, :size] += policies.new_tensor(noise)
        sampler = self.propagators(loop.task)[0]
        groups = torch.stack(
            [_measure(sampler, loop, policies, learned.seed + 1 + n)[0] for n in range(GROUPS)]
        )
        reference = groups.mean(0)
        own = _errors(reference + groups.std(0) / GROUPS**0.5, reference)

        lines: dict[str, list[dict[str, float]]] = {}
        for name, budget, method in self.methods(loop.task):
            found, seconds = _measure(method, loop, policies, learned.seed)
            point = {"budget": budget, **seconds, **_errors(found, reference)}
            lines.setdefault(name, []).append(point)
        return _draw(lines, own), {"reference": own, "methods": lines}


def _measure(
    method: Propagator, loop: ClosedLoop, policies: Tensor, seed: int
) -> tuple[Tensor, dict[str, float]]:
    """A row of return and gradient for each policy, and the mean CPU times."""
    rows, building, using = [], 0.0, 0.0
    for parameters in policies:
        began = time.process_time()
        objective = method.objective(loop, parameters, seed)
        built = time.process_time()
        rows.append(torch.hstack(value_and_gradient(objective, parameters, loop.policy.size)))
        building, using = building + built - began, using + time.process_time() - built
    return torch.stack(rows), {"build_seconds": building / len(rows), "seconds": using / len(rows)}


def _draw(lines: dict[str, list[dict[str, float]]], own: dict[str, float]) -> Figure:
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    for plot, error in zip(figure.subplots(1, 2), ERRORS, strict=True):
        for name, points in lines.items():
            plot.loglog(
                [p["seconds"] for p in points], [p[error] for p in points], "o-", label=name
            )
        plot.axhline(own[error], color="grey", ls=":", label="the reference's own error")
        plot.set(
            xlabel="CPU s for a value and gradient", ylabel=f"relative {error}".replace("_", " ")
        )
    handles = plot.get_legend_handles_labels()
    figure.legend(*handles, loc="outside upper center", ncols=len(lines) + 1, frameon=False)
    return figure
