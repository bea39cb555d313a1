"""Quadrature on nodes that stay put: one Φ serves every time step (equations 9 and 10)."""

from abc import abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor

from nuqups.closed_loop import ClosedLoop, Prediction
from nuqups.policies.families import Policy
from nuqups.problem.task import Task
from nuqups.propagation.base import Distribution, Objective
from nuqups.propagation.quadrature.table import Rows, at_nodes
from nuqups.propagation.quadrature.transition import Transition

UNREACHED = 1e-9  # the most mass, over all nodes and steps, whose columns the gradient leaves out


class Solution(NamedTuple):
    value: Tensor
    lost: Tensor  # mass
    tallies: Tensor  # (2, N): the value's derivatives in each node's reward and lost mass
    gains: Tensor  # (2, N): and in `timing @ masses`


class FixedNodes(Objective):
    """A rule supplies the nodes, the start's mass on them, and `columns` of `width` entries."""

    exact_gradient = True
    solved: tuple[Tensor, Solution] | None = None  # the last parameters, and their result

    def __init__(
        self, loop: ClosedLoop, nodes: Tensor, start: Tensor, width: int, around: Tensor
    ) -> None:
        self.loop, self.nodes, self.missing = loop, nodes, 1 - start.sum()
        self.alive = loop.task.survival(nodes)
        self.phi = Transition(start, width, loop.task.steps)
        self.dynamics = at_nodes(loop.dynamics, loop.task.space, nodes)
        # Lost mass earns the worst reward there is, so that a search gains nothing by losing it.
        self.worst = loop.reward(nodes, loop.policy(around, nodes)).min().clamp_max(0).detach()
        left = torch.arange(loop.task.steps, -1, -1, dtype=nodes.dtype, device=nodes.device)
        # For each step: whether mass earns there, and how many steps it forfeits by leaving.
        self.timing = torch.stack([left.clamp_max(1), (left - 1).clamp_min(0)])

    @abstractmethod
    def columns(self, mean: Tensor, variance: Tensor, mass: Tensor) -> tuple[Tensor, Tensor]:
        """Spread (B, D) Gaussians of (B,) mass over the nodes: Φ's (B, width) targets, values."""

    def predictions(self, parameters: Tensor, rows: Rows) -> Prediction:
        law = self.loop.policy.bind(parameters)
        return self.loop.averaged_step(law, self.nodes[rows], lambda _, u: self.dynamics(rows, u))

    def _step(self, parameters: Tensor, rows: Rows) -> tuple[Tensor, Tensor, Tensor]:
        """Some nodes' columns, and (2, B): the reward that each earns and the mass it loses."""
        (action, mean, variance), alive = self.predictions(parameters, rows), self.alive[rows]
        targets, values = self.columns(mean, variance, alive)
        reward = self.loop.reward.expected(mean, variance, action)
        return targets, values, torch.stack([reward * alive, alive - values.sum(-1)])

    @torch.no_grad()
    def solve(self, parameters: Tensor) -> Solution:
        """Fill `phi` and its masses for these parameters."""
        phi, outcomes = self.phi, self.nodes.new_empty(2, len(self.nodes))
        for rows in phi.blocks():
            phi.targets[rows], phi.values[rows], outcomes[:, rows] = self._step(parameters, rows)
        tallies = self.timing @ phi.push()
        earned, forfeited = torch.linalg.vecdot(tallies, outcomes)
        forfeited = forfeited + self.loop.task.steps * self.missing
        prices = torch.stack([torch.ones_like(earned), self.worst * forfeited.sign()])[:, None]
        value, lost = earned + self.worst * forfeited.abs(), self.missing + tallies[0] @ outcomes[1]
        solution = Solution(value, lost, prices * tallies, prices * outcomes)
        self.solved = parameters.clone(), solution
        return solution

    def __call__(self, parameters: Tensor) -> Tensor:
        solution = self.solve(parameters)
        if not (parameters.requires_grad and torch.is_grad_enabled()):
            return solution.value
        # The gradient is formed now, a block at a time, so that no graph spans all the nodes.
        self.phi.pull(self.timing, solution.gains)
        gross = torch.linalg.vector_norm(self.phi.masses, 1, dim=0)
        reached = (gross > UNREACHED / len(gross)).nonzero().squeeze(-1)
        point, gradient = parameters.detach().requires_grad_(), torch.zeros_like(parameters)
        for rows in reached.split(self.phi.block):
            _, values, outcomes = self._step(point, rows)
            through_phi = (values * self.phi.slopes(rows)).sum()
            direct = (outcomes * solution.tallies[:, rows]).sum()
            # The last term gives a policy without any slope a gradient of 0.
            gradient += torch.autograd.grad(through_phi + direct + 0 * point.sum(), point)[0]
        return solution.value + gradient @ (parameters - parameters.detach())

    def distributions(self, parameters: Tensor) -> list[Distribution]:
        self.solve(parameters)
        return [Distribution(self.nodes, mass * self.alive) for mass in self.phi.masses]

    def report(self, parameters: Tensor) -> dict[str, float]:
        last = self.solved
        solution = last[1] if last and torch.equal(last[0], parameters) else self.solve(parameters)
        return {
            "predicted_return": solution.value.item(),
            "nodes": len(self.nodes),
            "lost_mass": solution.lost.abs().clamp_max(1).item(),
        }


def bytes_per_node(task: Task, policy: Policy, width: int, device: torch.device) -> int:
    """Masses and worths, Φ, the table of predictions, and the policy's basis."""
    size = len(task.space.states)
    # CUDA takes all columns as one block, so autograd's record of each entry counts too.
    entries = width * (9 + 3 * size if device.type == "cuda" else 3)
    return 8 * (4 * task.steps + entries + 24 * size + 3 * policy.basis_size)
