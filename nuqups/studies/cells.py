"""Figure 3: a cell rule, and the partition that Algorithm 2 builds for it."""

from dataclasses import dataclass

import numpy as np
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure

from nuqups.errors import require
from nuqups.propagation.quadrature.composed import Composed
from nuqups.studies.base import Learned, Numbers, Study


@dataclass(frozen=True)
class Cells(Study):
    rules: dict[str, Composed]

    name = "figure3"

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, rule in self.rules.items():
            require(isinstance(rule, Composed), f"study.rules.{name} has no partition to draw")

    def run(self, learned: Learned) -> tuple[Figure, Numbers]:
        loop, numbers = learned.loop, {}
        figure = Figure(figsize=(10, 4.2 * len(self.rules)), layout="constrained")
        rows = figure.subplots(len(self.rules), 2, width_ratios=(1, 2.2), squeeze=False)
        for (left, right), (name, rule) in zip(rows, self.rules.items(), strict=True):
            cell, limit = rule.sized(loop.task)
            left.scatter(*cell.nodes.T, s=600 * cell.weights)
            left.set(xlim=(-1, 1), ylim=(-1, 1), aspect="equal")
            left.set_title(f"{name}: degree {cell.degree}", parse_math=False)

            partition = rule.partition(loop, learned.parameters, learned.seed)[0]
            lows, highs = partition.lows[:, None], partition.highs[:, None]
            corners = np.where([[0, 0], [1, 0], [1, 1], [0, 1]], highs, lows)
            right.add_collection(PolyCollection(list(corners), fc="none", ec="black", lw=0.25))
            # A few huge cells on the outside would squeeze all the others into a corner.
            low, high = np.quantile(corners.mean(1), [0.01, 0.99], axis=0)
            x, y = np.stack([low - 0.15 * (high - low) - 1e-6, high + 0.15 * (high - low)], 1)
            right.set(xlim=x, ylim=y, title=f"{len(corners):,} cells (limit {limit:,})")
            right.set_xlabel(loop.task.space.states[0], parse_math=False)
            right.set_ylabel(loop.task.space.states[1], parse_math=False)
            numbers[name] = {"cells": len(corners), "nodes": len(corners) * len(cell.weights)}
        return figure, numbers
