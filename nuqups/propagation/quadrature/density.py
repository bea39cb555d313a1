"""The paper's Φ: each column holds weight times density at the nodes, normalised (equation 9)."""

import math

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from nuqups.closed_loop import ClosedLoop
from nuqups.problem.cubature import chance_between
from nuqups.propagation.checked import CrossChecked
from nuqups.propagation.quadrature.fixed import FixedNodes
from nuqups.propagation.quadrature.partition import Partition, Visits

MIN_WIDTH, MAX_WIDTH = 32, 128  # entries in a column
REACH = 3.5  # standard deviations to cover
COVERED, SAMPLE = 0.99, 512  # the width covers this share of so many of the rollouts' Gaussians
SHAPES = (0.5, 0.9)  # quantiles of their standard deviations, to try as the unit of distance
NEGLIGIBLE = 1e-12  # of a column; products of smaller entries go subnormal, which is slow


class DensityColumns(CrossChecked, FixedNodes):
    """A column's rows are the neighbours of the node nearest to its mean, which are listed once.

    The start points come last among the nodes. They have columns, but receive no mass.
    """

    def __init__(
        self,
        loop: ClosedLoop,
        around: Tensor,
        partition: Partition,
        composed: tuple[np.ndarray, np.ndarray],
        starts: Tensor,
        visits: Visits,
        seed: int,
    ) -> None:
        self.partition, self.seed, self.name = partition, seed, "the composed rule"
        # In a tree's order, nodes that are close in space are close in memory.
        order = KDTree(composed[0] / np.median(visits.sds, 0)).indices
        places, log_weights = (values[order] for values in composed)
        self.targets, self.log_weights = map(starts.new_tensor, (places, log_weights))
        self.axes = self.targets.T.contiguous()
        self.box = starts.new_tensor(np.stack([partition.lows.min(0), partition.highs.max(0)]))
        self.floor = starts.new_tensor(visits.sds.min(0)) / 10
        self.unit, self.index, counts = min(
            (_spatial_index(places, visits, shape) for shape in SHAPES),
            key=lambda found: (_width(found[2]), (found[2] > MAX_WIDTH).sum()),
        )
        width = min(_width(counts), len(self.targets))
        self.neighbours, self.reach = self._neighbourhoods(width)
        share = torch.full_like(starts[:, 0], 1 / len(starts))
        start = torch.cat([torch.zeros_like(self.log_weights), share])
        super().__init__(loop, torch.cat([self.targets, starts]), start, width, around)

    def _neighbourhoods(self, width: int) -> tuple[Tensor, Tensor]:
        """Each node's nearest nodes, sorted by number, and (N, D) how far they reach."""
        lists, radii = [], []
        for points in np.array_split(self.index.data, 1 + self.index.n // 4096):
            distances, near = self.index.query(points, range(1, width + 2))
            lists.append(np.sort(near[:, :-1].astype(np.int32)))
            radii.append(distances[:, -1:].clip(max=1e100))  # infinite if no node is left out
        near = torch.as_tensor(np.concatenate(lists), device=self.targets.device)
        return near, self.targets.new_tensor(np.concatenate(radii) * self.unit)

    def columns(self, mean: Tensor, variance: Tensor, mass: Tensor) -> tuple[Tensor, Tensor]:
        sd = (variance + self.floor.square()).sqrt()
        if not (mean + sd).isfinite().all():
            raise FloatingPointError("the model's prediction at a node is not finite")
        found = self.index.query(mean.detach().cpu().numpy() / self.unit)[1]
        nearest = torch.as_tensor(found, device=mean.device)
        near = self.neighbours.index_select(0, nearest)

        def there(values: Tensor) -> Tensor:
            return values.index_select(0, near.view(-1)).view(near.shape)

        logs = there(self.log_weights)
        for axis, places in enumerate(self.axes):
            gaps = there(places).sub_(mean[:, axis, None])
            logs.addcmul_(gaps.square(), -0.5 / sd[:, axis, None].square())
        # What falls outside the box is lost. So is the rim of a Gaussian too wide for its column:
        # normalising would make the model look surer than it is.
        inside = chance_between(self.box[0], self.box[1], mean, sd)
        within = torch.erf(self.reach[nearest] / (2**0.5 * sd)) / math.erf(REACH / 2**0.5)
        sums = mass * (inside * within.clamp_max(1)).prod(-1)
        return near, torch.threshold(logs.softmax(-1), NEGLIGIBLE, 0) * sums.unsqueeze(-1)

    def report(self, parameters: Tensor) -> dict[str, float]:
        return super().report(parameters) | {"cells": len(self.partition.lows)}


def _spatial_index(
    nodes: np.ndarray, visits: Visits, shape: float
) -> tuple[np.ndarray, KDTree, np.ndarray]:
    """A (D,) unit of distance, an index in it, and how many nodes some Gaussians then need."""
    unit, some = np.quantile(visits.sds, shape, 0), slice(0, None, 1 + len(visits.sds) // SAMPLE)
    index, radii = (
        KDTree(nodes / unit, balanced_tree=False),
        REACH * (visits.sds[some] / unit).max(1),
    )
    return unit, index, index.query_ball_point(visits.means[some] / unit, radii, return_length=True)


def _width(counts: np.ndarray) -> int:
    return int(np.clip(np.quantile(counts, COVERED), MIN_WIDTH, MAX_WIDTH))
