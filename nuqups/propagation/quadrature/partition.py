"""Algorithm 2: a partition of the state space that is fine where rollouts go."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from nuqups.closed_loop import ClosedLoop
from nuqups.problem.arrays import draw_seed, sobol
from nuqups.propagation.quadrature.cell_rules import CellRule

ROUNDS = 64  # groups of rollouts, taken in turn
MARGIN = 0.2  # of the visited range, on each side


@dataclass(frozen=True)
class Visits:
    """The Gaussian predictions along mean rollouts."""

    means: np.ndarray  # (V, D)
    sds: np.ndarray  # (V, D)
    rounds: np.ndarray  # (V,), sorted: the group of rollouts that each belongs to


@dataclass(frozen=True)
class Partition:
    lows: np.ndarray  # (L, D)
    highs: np.ndarray  # (L, D)

    def compose(self, rule: CellRule) -> tuple[np.ndarray, np.ndarray]:
        """The (L K, D) nodes of the rule in every cell, and the logarithms of their weights."""
        radii = (self.highs - self.lows)[:, None] / 2
        nodes = self.lows[:, None] + radii * (1 + rule.nodes)
        log_weights = np.log(2 * radii).sum(-1) + np.log(rule.weights)
        return nodes.reshape(-1, nodes.shape[-1]), log_weights.ravel()


@torch.no_grad()
def visit(loop: ClosedLoop, around: Tensor, noise: float, each: int, seed: int) -> Visits:
    """Lines 3 and 4: `each` perturbed policies a round, from a start and from the target."""
    rng, task, count = np.random.default_rng(seed), loop.task, ROUNDS * each
    parameters = around.repeat(count, 1)
    parameters[:, : loop.policy.size] += around.new_tensor(
        rng.normal(0, noise, (count, loop.policy.size))
    )
    state = loop.start.quantile(sobol(count, loop.size, draw_seed(rng), loop.device)).unsqueeze(1)
    if task.target is not None:
        target = state.new_tensor(task.space.vector(task.target, 0.0))
        state = torch.cat([state, target.expand_as(state)], 1)
    law, means, sds, running = loop.policy.bind(parameters), [], [], []
    alive = torch.ones_like(state[..., 0], dtype=torch.bool)
    for _ in range(task.steps):
        alive = alive & (task.survival(state) > 0.01)
        _, state, variance = loop.averaged_step(law, state)
        means.append(state)
        sds.append(variance.sqrt())
        running.append(alive & (state + variance).isfinite().all(-1))
    kept = torch.stack(running, 1)
    if not kept.any():
        raise FloatingPointError("no rollout on the model lasts a step")
    mean, sd = (torch.stack(values, 1)[kept].cpu().numpy() for values in (means, sds))
    # An exact model would otherwise ask for cells of no width.
    floor = 1e-6 * np.ptp(mean, axis=0) + 1e-9 * (1 + abs(mean).max(0))
    return Visits(mean, np.maximum(sd, floor), kept.nonzero()[:, 0].cpu().numpy() // each)


def refine(visits: Visits, cell_nodes: int, max_cells: int) -> Partition:
    """Lines 5 to 7, until the cell limit or until no rollout asks for a split."""
    means, log_sds = visits.means, np.log(visits.sds)
    log_spreads = log_sds.sum(1)  # a volume, where the paper's equation 23 has a variance
    lows, highs = np.empty((2, max_cells, means.shape[1]))
    margin = MARGIN * np.ptp(means, axis=0) + 5 * np.median(visits.sds, 0)
    lows[0], highs[0] = means.min(0) - margin, means.max(0) + margin
    homes, count = np.zeros(len(means), dtype=int), 1
    # Within each round the narrowest prediction comes first, so it speaks for its cell.
    order = np.lexsort((log_spreads, visits.rounds))
    rounds = np.split(order, np.flatnonzero(np.diff(visits.rounds)) + 1)
    turn = idle = 0
    while count < max_cells and idle < len(rounds):
        members = rounds[turn % len(rounds)]
        cells, first = np.unique(homes[members], return_index=True)
        narrowest, log_sides = members[first], np.log(highs[cells] - lows[cells])
        log_ratio = log_sides.sum(1) - math.log(cell_nodes) - log_spreads[narrowest]
        split = np.argsort(-log_ratio, kind="stable")[
            : min((log_ratio > 0).sum(), max_cells - count)
        ]
        axes = (log_sides - log_sds[narrowest])[split].argmax(1)
        old, new = cells[split], count + np.arange(len(split))
        middles = (lows[old, axes] + highs[old, axes]) / 2
        lows[new], highs[new] = lows[old], highs[old]
        highs[old, axes] = lows[new, axes] = middles

        rank = np.full(count, -1)
        rank[old] = np.arange(len(old))
        inside = np.flatnonzero(rank[homes] >= 0)
        which = rank[homes[inside]]
        above = means[inside, axes[which]] >= middles[which]
        homes[inside[above]] = new[which[above]]
        count, turn, idle = count + len(old), turn + 1, 0 if len(old) else idle + 1
    return Partition(lows[:count], highs[:count])
