"""`rule=gauss` and `rule=stroud`: a cell rule in every cell of Algorithm 2's partition."""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

import torch
from torch import Tensor

from nuqups.closed_loop import ClosedLoop
from nuqups.errors import require, require_choice, require_count
from nuqups.imports import imported
from nuqups.policies.families import Policy
from nuqups.problem.arrays import sobol
from nuqups.problem.task import Task
from nuqups.propagation.base import Objective, Propagator
from nuqups.propagation.memory import require_memory
from nuqups.propagation.particles import bytes_for_gradient
from nuqups.propagation.quadrature.cell_rules import CellRule, gauss_legendre, stroud_cn_3_1
from nuqups.propagation.quadrature.density import MAX_WIDTH, DensityColumns
from nuqups.propagation.quadrature.fixed import bytes_per_node
from nuqups.propagation.quadrature.moving_cells import MovingCells
from nuqups.propagation.quadrature.partition import ROUNDS, Partition, Visits, refine, visit
from nuqups.propagation.quadrature.transition import MAX_NODES

NODES = 10_000
MAX_FIXED_DIMENSIONS = 2  # above, the cells move
MOVING_NODES = 256  # at each step
NODES_PER_START, CELLS_PER_ROLLOUT = 16, 16


@dataclass(frozen=True)
class Composed(Propagator):
    cell_rule: Callable[[int], CellRule]  # from the number of dimensions
    cells: int | None = None  # the limit L_max; by default, as many as hold NODES
    perturbation: float = 0.2  # the sd of the noise on the policy's weights, in the first episode
    shrink: float = 0.7  # its factor from one episode to the next

    def __post_init__(self) -> None:
        if self.cells is not None:
            require_count("rule.cells", self.cells)
        for name, most in (("perturbation", 100), ("shrink", 1)):
            value = getattr(self, name)
            valid = isinstance(value, int | float) and 0 <= value <= most
            require(valid, f"rule.{name} must be a number from 0 to {most}, not {value!r}")

    def sized(self, task: Task) -> tuple[CellRule, int]:
        """The cell rule and the cell limit for a task."""
        size = len(task.space.states)
        rule = self.cell_rule(size)
        require(
            isinstance(rule, CellRule) and rule.nodes.shape[1] == size,
            f"the cell rule must give a CellRule with {size} dimensions",
        )
        nodes = MOVING_NODES if _moves(task, rule) else NODES
        return rule, self.cells or math.ceil(nodes / len(rule.weights))

    def noise(self, episodes: int) -> float:
        return self.perturbation * self.shrink ** (episodes - 1)

    def partition(self, loop: ClosedLoop, around: Tensor, seed: int) -> tuple[Partition, Visits]:
        rule, cells = self.sized(loop.task)
        each = max(2, math.ceil(cells / (CELLS_PER_ROLLOUT * ROUNDS)))
        visits = visit(loop, around, self.noise(loop.episodes), each, seed)
        return refine(visits, len(rule.weights), cells), visits

    def objective(self, loop: ClosedLoop, around: Tensor, seed: int) -> Objective:
        rule, cells = self.sized(loop.task)
        if _moves(loop.task, rule):
            return MovingCells(loop, around, rule, cells, seed)
        partition, visits = self.partition(loop, around, seed)
        composed = partition.compose(rule)
        count = 2 ** max(8, round(math.log2(len(composed[0]) / NODES_PER_START)))
        starts = loop.start.quantile(sobol(count, loop.size, seed, loop.device))
        return DensityColumns(loop, around, partition, composed, starts, visits, seed)

    def check(self, task: Task, policy: Policy, device: torch.device) -> None:
        rule, cells = self.sized(task)
        nodes = cells * len(rule.weights)
        each = bytes_per_node(task, policy, MAX_WIDTH, device)
        if _moves(task, rule):
            each = task.steps * (len(task.space.states) + 1) * bytes_for_gradient(task, policy)
        require_memory(f"rule.cells={cells}, with {nodes} nodes,", nodes * each, device)
        require(nodes <= MAX_NODES, f"rule.cells={cells} gives more than {MAX_NODES} nodes")


def _moves(task: Task, rule: CellRule) -> bool:
    """A rule below degree 2 cannot carry a cell's covariance."""
    return len(task.space.states) > MAX_FIXED_DIMENSIONS and rule.degree >= 2


def gauss(order: int | None = None, **settings: Any) -> Composed:
    return _composed(partial(gauss_legendre, order=order), settings)


def stroud(**settings: Any) -> Composed:
    return _composed(stroud_cn_3_1, settings)


def composed(cell_rule: str, **settings: Any) -> Composed:
    """With a cell rule of your own, named as `module:function`."""
    function = imported("rule.cell_rule", str(cell_rule))
    require(callable(function), f"rule.cell_rule {cell_rule!r} is not a function")
    return _composed(function, settings)


def _composed(cell_rule: Callable[[int], CellRule], settings: dict[str, Any]) -> Composed:
    for key in settings:
        require_choice("setting of the rule", key, [entry.name for entry in fields(Composed)[1:]])
    return Composed(cell_rule, **settings)
