"""The paper's Φ: each column holds weight times density at the nodes, normalised (equation 9)."""

import math

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from nuqups.propagation.base import ClosedLoop
from nuqups.propagation.checked import CrossChecked
from nuqups.propagation.quadrature.fixed import FixedNodes
from nuqups.propagation.quadrature.partition import Partition, Visits

NEIGHBOURS = (12, 48, 192)  # a column takes the first of these counts that covers its Gaussian
REACH = 3.5  # standard deviations to cover
NEGLIGIBLE = 1e-4  # of a column's largest entry


class DensityColumns(CrossChecked, FixedNodes):
    """The start points come first among the nodes. They have columns, but receive no mass."""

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
        self.targets, self.log_weights = map(starts.new_tensor, composed)
        self.box = starts.new_tensor(np.stack([partition.lows.min(0), partition.highs.max(0)]))
        self.floor = starts.new_tensor(visits.sds.min(0)) / 10
        self.unit = np.median(visits.sds, 0)
        self.index = KDTree(composed[0] / self.unit)
        share = torch.full_like(starts[:, 0], 1 / len(starts))
        start = torch.cat([share, torch.zeros_like(self.log_weights)])
        super().__init__(loop, torch.cat([starts, self.targets]), start, around)

    def columns(self, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        sd = (variance + self.floor.square()).sqrt()
        counts, near, covered = self._pattern(mean.detach(), sd.detach())
        sources = torch.repeat_interleave(counts)
        logs = self._log_entries(mean.index_select(0, sources), sd.index_select(0, sources), near)
        peaks = torch.full_like(self.alive, -torch.inf).scatter_reduce(
            0, sources, logs.detach(), "amax"
        )
        entries = (logs - peaks[sources]).exp()
        totals = torch.zeros_like(peaks).index_add(0, sources, entries)
        # What falls outside the box is lost. So is the rim of a Gaussian too wide for its column:
        # normalising would make the model look surer than it is.
        below = torch.special.ndtr((self.box.unsqueeze(1) - mean) / sd)
        inside = (below[1] - below[0]).prod(-1)
        sums = self.alive * inside * torch.erf(covered / (math.sqrt(2) * sd)).prod(-1)
        offsets = torch.nn.functional.pad(counts.cumsum(0), (1, 0))
        values = entries * (sums / totals).index_select(0, sources)
        return offsets.int(), near.int() + len(mean) - len(self.targets), values, sums

    def _log_entries(self, mean: Tensor, sd: Tensor, near: Tensor) -> Tensor:
        gaps = (self.targets[near] - mean) / sd
        return self.log_weights[near] - 0.5 * torch.einsum("...d,...d->...", gaps, gaps)

    def _pattern(self, mean: Tensor, sd: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each column's number of entries, their sorted rows, and how far they reach."""
        if not (mean + sd).isfinite().all():
            raise FloatingPointError("the model's prediction at a node is not finite")
        size, keys = len(self.targets), []
        centres, radii = mean.cpu().numpy() / self.unit, REACH * (sd.cpu().numpy() / self.unit)
        waiting, reach = np.arange(len(mean)), 10 * radii.max(1)
        for count in (min(count, size) for count in NEIGHBOURS):
            distances, ranks = self.index.query(centres[waiting], range(1, count + 1))
            covered = (distances[:, -1] >= radii[waiting].max(1)) | (count == size)
            done = covered | (count == NEIGHBOURS[-1])
            sources, near = (
                torch.as_tensor(values[done], device=mean.device) for values in (waiting, ranks)
            )
            logs = self._log_entries(mean[sources, None], sd[sources, None], near)
            matters = logs >= logs.amax(-1, keepdim=True) + math.log(NEGLIGIBLE)
            keys.append((sources.unsqueeze(-1) * size + near)[matters].cpu().numpy())
            reach[waiting[done & ~covered]] = distances[done & ~covered, -1]
            waiting = waiting[~covered]
        ordered = torch.as_tensor(np.sort(np.concatenate(keys)), device=mean.device)
        counts = torch.bincount(ordered // size, minlength=len(mean))
        return counts, ordered % size, mean.new_tensor(reach[:, None] * self.unit)

    @torch.no_grad()
    def report(self, parameters: Tensor) -> dict[str, float]:
        return super().report(parameters) | {"cells": len(self.partition.lows)}
