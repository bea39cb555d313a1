"""`rule=lattice`: regular nodes, with column weights that match each Gaussian's moments."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from nuqups.closed_loop import ClosedLoop
from nuqups.errors import require, require_count
from nuqups.policies.families import Policy
from nuqups.problem.task import Task
from nuqups.propagation.base import Objective, Propagator
from nuqups.propagation.memory import require_memory
from nuqups.propagation.particles import ParticleObjective, bytes_for_gradient
from nuqups.propagation.quadrature.fixed import bytes_per_node
from nuqups.propagation.quadrature.grid import POINTS, Grid
from nuqups.propagation.quadrature.transition import MAX_NODES

MAX_GRID_DIMENSIONS = 2
GRID_NODES, PARTICLES = 10_000, 512  # the default budgets
CUDA_FACTOR = 16  # a GPU is idle at a CPU's budget
MIN_NODES = 100
SEARCH_SAVING = 4  # times fewer nodes for a climb, unless their number is given


@dataclass(frozen=True)
class Lattice(Propagator):
    """Predicts by quadrature on regular nodes up to two states, and by particles above.

    Args:
        nodes: The budget: of nodes up to two states, and of particles above.
        table: Whether dynamic programming may add a table of actions to a `local_linear` policy.

    Example:
        >>> nuqups.train(task="mountain_car", rule=nuqups.Lattice(nodes=4000))
    """

    nodes: int | None = None
    table: bool = True
    takes_memory = True

    def __post_init__(self) -> None:
        require(
            isinstance(self.table, bool), f"rule.table must be true or false, not {self.table!r}"
        )
        if self.nodes is not None:
            require_count("rule.nodes", self.nodes, least=MIN_NODES)

    def budget(self, task: Task, device: torch.device) -> int:
        default = GRID_NODES if _fits_grid(task) else PARTICLES
        return self.nodes or default * (CUDA_FACTOR if device.type == "cuda" else 1)

    def for_search(self, loop: ClosedLoop) -> "Lattice":
        coarse = self.budget(loop.task, loop.device) // SEARCH_SAVING
        return replace(self, nodes=self.nodes or coarse)

    def objective(self, loop: ClosedLoop, around: Tensor, seed: int) -> Objective:
        budget = self.budget(loop.task, loop.device)
        if not loop.window.plain:  # paths with different pasts never meet on a node
            return ParticleObjective(loop, min(budget, PARTICLES), seed)
        if _fits_grid(loop.task):
            grid = Grid(loop, around, budget, seed)
            if grid.holds(around):
                return grid
            budget = max(PARTICLES, budget // loop.task.steps)  # it is noisier, but unbiased
        return ParticleObjective(loop, budget, seed)

    def check(self, task: Task, policy: Policy, device: torch.device) -> None:
        budget, size = self.budget(task, device), len(task.space.states)
        if _fits_grid(task):
            each = bytes_per_node(task, policy, POINTS**size, device)
        else:
            each = task.steps * bytes_for_gradient(task, policy)
        require_memory(f"rule.nodes={budget}", budget * each, device)
        require(budget <= MAX_NODES, f"rule.nodes must be at most {MAX_NODES}")


def _fits_grid(task: Task) -> bool:
    return len(task.space.states) <= MAX_GRID_DIMENSIONS
