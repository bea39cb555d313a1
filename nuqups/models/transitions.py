"""Episodes as rows of (state, action, change of state)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from nuqups.problem.arrays import farthest_points
from nuqups.problem.space import Space, embed
from nuqups.problem.task import Task
from nuqups.problem.window import Window

MAX_CENTRES = 300  # up to here the GP is exact; beyond, it has this many inducing points
STILL, PAUSE = 0.005, 10  # of the largest change; the steps around a motion that still count
MAX_RUN = 150  # consecutive rows that are treated together


def runs_of(lengths: Sequence[int]) -> list[int]:
    """The lengths, with long ones cut into nearly equal runs."""
    counts = [math.ceil(length / MAX_RUN) for length in lengths]
    return [
        (n + k) // count for n, count in zip(lengths, counts, strict=True) for k in range(count)
    ]


@dataclass(frozen=True)
class Transitions:
    states: Tensor  # (N, Z), in time order within each episode; with memory, whole windows
    actions: Tensor  # (N, F)
    changes: Tensor  # (N, D), of the system's own state
    lengths: tuple[int, ...] = ()  # of the episodes; by default all rows are one

    def __len__(self) -> int:
        return len(self.states)

    @classmethod
    def of(
        cls,
        space: Space,
        episodes: Sequence[tuple[Tensor, Tensor]],
        window: Window | None = None,
        full: bool = True,
    ) -> "Transitions":
        """From (observations, actions) pairs. With `full`, only rows whose window is full."""
        window, rows = window or Window(space), []
        for observations, actions in episodes:
            path = space.state(observations)
            whole = window.along(path, actions)[:-1], actions, space.difference(path[1:], path[:-1])
            rows.append([values[window.depth * full :] for values in whole])
        states, actions, changes = map(torch.cat, zip(*rows, strict=True))
        return cls(states, actions, changes, tuple(len(row[0]) for row in rows if len(row[0])))

    @property
    def runs(self) -> list[int]:
        return runs_of(self.lengths or (len(self),))

    def holding(self, task: Task) -> "Transitions":
        """With no change in disturbances and goals: a model takes them, and predicts none."""
        given = {*task.disturbances, *task.goals}
        kept = self.changes.new_tensor([name not in given for name in task.space.states])
        return replace(self, changes=self.changes * kept)

    def select(self, rows: Tensor) -> "Transitions":
        return Transitions(self.states[rows], self.actions[rows], self.changes[rows])

    def representative(self, space: Space) -> Tensor:
        """At most MAX_CENTRES rows that cover all the others, however long the system sat still."""
        if len(self) <= MAX_CENTRES:
            return torch.arange(len(self), device=self.states.device)
        points = torch.cat([embed(self.states, space.is_angle), self.actions], -1)
        extent = (points.amax(0) - points.amin(0)).clamp_min(1e-100)
        return farthest_points(points / extent, MAX_CENTRES)[0].unique()

    def sample(self, space: Space, most: int) -> Tensor:
        """A mask of about `most` rows, in the runs that hold the most representative ones.

        Long rests are left out: without noise they would make all motion look like outliers.
        """
        size = self.changes.abs().amax(0)
        lively = (self.changes.abs() >= STILL * size)[:, size > 0].any(-1).to(size)
        near = torch.nn.functional.max_pool1d(lively[None], 2 * PAUSE + 1, 1, PAUSE)[0] > 0
        near = near | ~near.any()
        if len(data := self.kept(near)) <= most:
            return near
        lengths = torch.tensor(data.runs, device=size.device)
        owners = torch.repeat_interleave(lengths)
        counts = owners[data.representative(space)].bincount(minlength=len(lengths))
        order = (counts / lengths).argsort(descending=True, stable=True)
        kept = torch.zeros_like(lengths, dtype=torch.bool)
        kept[order] = lengths[order].cumsum(0) <= max(most, MAX_RUN)
        return near.masked_scatter(near, kept[owners])

    def kept(self, rows: Tensor) -> "Transitions":
        """The rows where a mask is true. A run ends wherever one is left out."""
        owners = torch.repeat_interleave(torch.tensor(self.runs, device=rows.device))
        pieces = (owners + (~rows).cumsum(0))[rows]
        lengths = pieces.unique_consecutive(return_counts=True)[1]
        return replace(self.select(rows), lengths=tuple(lengths.tolist()))
